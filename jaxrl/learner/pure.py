"""Training as pure functions. Every other way to train calls these."""

import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl import loops
from jaxrl.cpu import random
from jaxrl.errors import UsageError
from jaxrl.learner.diagnostics import Recent, layer_probes
from jaxrl.learner.episodes import count_episodes, no_episodes
from jaxrl.learner.instances import loop_ready, with_simulator
from jaxrl.learner.keys import Stream, iteration_keys, one_key
from jaxrl.learner.playing import Opponent, most_steps, play_in_jax, rounds_of
from jaxrl.learner.sources import Source, source_of
from jaxrl.learner.tally import FINITE_INPUTS, finite_inputs
from jaxrl.replay import Dataset
from jaxrl.replay.kept import without_unread
from jaxrl.settings import About, check_settings, settings_of
from jaxrl.spaces import zero_timestep
from jaxrl.types import Agent, HostEnv, Metrics, PyTree, Rollout, Step, TimeStep

MOST_ITERATIONS = 2**31 - 1
_RUN_COLUMNS = "run", "seed", "step", "eval_return"


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class LearnerState:
    """Everything that training carries from one iteration to the next.

    Attributes:
        key: The key that `init` was given. An iteration's randomness follows from it and the
            iteration's number, so it never changes.
        agent: The agent's state.
        collector: The environments, their latest row and the agent's memory. It is None
            on a host task and offline.
        episodes: The return and the length so far of each environment's episode.
        lagged: With a `policy_lag`, the policy that collects the next rollout.
        floats: In a sweep, this run's value of each float setting that differs between runs.
        tally: Under `train`, the totals of the metrics since they were last logged.
        recent: With `--diagnostics`, the latest steps, on which the networks are measured.
    """

    key: Array
    agent: PyTree
    collector: Any
    episodes: Array
    lagged: PyTree = None
    floats: dict[str, Array] = field(default_factory=dict)
    tally: Any = None
    recent: Any = None


@dataclass(frozen=True, eq=False)
class PureLearner:
    """An agent, a task and a budget. Its methods work under `jit`, `vmap`, `grad` and `shard_map`.

    An iteration takes `agent.rollout_length` steps in each environment, and then learns from them.
    Under `vmap`, leave `iteration` unbatched, so that a branch on it runs one side only.

    Attributes:
        agent: The agent.
        env: The task.
        num_envs: How many instances of the task are stepped together.
        iterations: The budget, which schedules span.
        policy_lag: With 1, a rollout is collected by the policy from before the latest `learn`, as
            if the two had run side by side.
        dataset: What the agent learns from, besides or in place of its own steps. Offline, an
            iteration is one update, and `collect` gives a rollout in which nothing counts.
        checks_inputs: Also give a metric that says if the observations and rewards were finite.
        diagnostics: Also keep the latest steps, and give metrics of each layer.
    """

    agent: Agent
    env: Any
    num_envs: int
    iterations: Any
    policy_lag: int = 0
    dataset: Dataset | None = None
    checks_inputs: bool = False
    diagnostics: bool = False

    @cached_property
    def source(self) -> Source:
        """Where the experience comes from."""
        return source_of(self.agent, self.env, self.num_envs, self.dataset)

    def init(self, key: Array) -> LearnerState:
        """The state before training. `jax.random.key(seed)` gives the run that `train` does."""
        key = one_key(key)
        collector = self.source.start(random.fold_in(key, Stream.RESET))
        example = loop_ready(zero_timestep(self.env.spec, self.num_envs))
        agent = self.agent.init(random.fold_in(loop_ready(key), Stream.AGENT), example)
        if self.dataset is not None:
            if not hasattr(self.agent, "with_dataset"):
                raise UsageError(
                    f"{self.agent.name} cannot learn from a data set; use bc, iql, td3bc, cql, "
                    "or a Q agent or an actor-critic with replay"
                )
            agent = self.agent.with_dataset(agent, self.dataset)
        episodes = no_episodes(self.num_envs)
        lagged = self.agent.policy(agent) if self.policy_lag and collector else None
        state = loop_ready(
            LearnerState(
                key=key, agent=agent, collector=collector, episodes=episodes, lagged=lagged
            )
        )

        def learn(agent: PyTree) -> PyTree:
            blank = loop_ready(self.blank_rollout(state))
            return self.agent.learn(
                state.key, agent, blank, replace(self._step_at(0), diagnostics=False)
            )

        recent = loop_ready(Recent.empty(self.blank_rollout(state))) if self.diagnostics else None
        return replace(state, agent=without_unread(learn, state.agent), recent=recent)

    def step(self, state: LearnerState, iteration: Array | int) -> tuple[LearnerState, Metrics]:
        """One iteration, as the body of a scan: `collect`, then `learn`."""
        return self.learn(*self.collect(state, iteration), iteration)

    def collect(self, state: LearnerState, iteration: Array | int) -> tuple[LearnerState, Rollout]:
        """Explore for one rollout. It is data, so no gradient flows into it."""
        step = self._step_at(iteration)
        policy = jax.lax.stop_gradient(self.agent.policy(state.agent))
        if state.lagged is not None:
            policy, state = state.lagged, replace(state, lagged=policy)

        def act(key: Array, memory: PyTree, row: TimeStep) -> tuple[Array, PyTree, PyTree]:
            return self.agent.act(key, policy, memory, row, step, explore=True)

        keys = iteration_keys(state.key, step.iteration)
        collector, rollout = self.source.collect(state.collector, act, keys)
        return replace(state, collector=collector), rollout

    def learn(
        self, state: LearnerState, rollout: Rollout, iteration: Array | int
    ) -> tuple[LearnerState, Metrics]:
        """Learn from a rollout, and count its episodes.

        Returns:
            The new state, and scalar metrics. `episodes`, `transitions` and `updates` are counts.
            `episode_return`, `episode_length` and `episode_NAME`, for each name in the task's
            info, are means over the episodes that ended, and NaN if none did, or infinite under
            `jax_debug_nans`. The others are the agent's, which mean nothing where `updates` is 0.
        """
        step = self._step_at(iteration)
        key = iteration_keys(state.key, step.iteration)[2]
        agent, learned = self.agent.learn(key, state.agent, rollout, step)
        episodes, metrics = count_episodes(state.episodes, rollout)
        if self.checks_inputs:
            metrics[FINITE_INPUTS] = finite_inputs(rollout)
        if self.diagnostics:
            learned = learned | layer_probes(self.agent, state.agent, rollout)
            state = replace(state, recent=state.recent.after(rollout, step.iteration))
        return replace(state, agent=loop_ready(agent), episodes=episodes), _joined(metrics, learned)

    def run(self, key: Array) -> tuple[LearnerState, Metrics]:
        """All of training: `init`, then a scan of `step`. Each metric is `[iterations]`."""
        return loops.scan(self.step, self.init(key), jnp.arange(self.iterations))

    def evaluate(
        self,
        key: Array,
        state: LearnerState,
        episodes: Annotated[int, About(at_least=1)] = 100,
        max_steps: Annotated[int | None, About(at_least=1)] = None,
        opponent: Opponent | None = None,
    ) -> Array:
        """The undiscounted return of each of some greedy episodes, `[episodes]`, as a constant.

        Args:
            key: Decides the episodes. They differ from those of training, even with its key.
            state: Holds the policy.
            episodes: How many to play.
            max_steps: Where to cut them; by default at the task's limit, or else at 27,000.
            opponent: In a game of turns, the other side's actions for a key and a row, `[B]`, which
                has a `simulator`. By default it plays at random. The agent starts every other game.
        """
        if isinstance(self.env, HostEnv):
            raise UsageError(f"evaluate needs a JAX task, which {self.env.spec.name} is not")
        given = {"episodes": episodes, "max_steps": max_steps}
        episodes, max_steps = check_settings(
            settings_of(self.evaluate), given, owner="evaluate"
        ).values()
        if self.env.spec.turns and episodes % 2:
            raise UsageError(
                f"each side starts half of the games, so episodes cannot be {episodes}"
            )
        key, (rounds, size) = one_key(key), rounds_of(episodes)
        policy = jax.lax.stop_gradient(self.agent.policy(state.agent))
        limit = most_steps(self.env.spec, max_steps)

        def play(number: Array) -> Array:
            return play_in_jax(
                self.agent,
                self.env,
                key,
                policy,
                number,
                size=size,
                max_steps=limit,
                opponent=opponent,
            ).returns

        return jax.lax.stop_gradient(jax.lax.map(play, jnp.arange(rounds)).ravel()[:episodes])

    def act(
        self, policy: PyTree, at: tuple[Any, Any], key: Array, memory: PyTree, row: TimeStep
    ) -> tuple[Array, PyTree, PyTree]:
        """The choice that `collect` makes `at` an iteration and a row, given the run's key."""
        key = random.fold_in(iteration_keys(key, at[0])[0], at[1])
        row = with_simulator(self.agent, self.env, row)
        return self.agent.act(key, policy, memory, row, self._step_at(at[0]), explore=True)

    def blank_rollout(self, state: LearnerState) -> Rollout:
        """A rollout of zeros with the shapes that `learn` takes."""
        return self.source.blank_rollout(partial(self.act, self.agent.policy(state.agent), (0, 0)))

    def _step_at(self, iteration: Array | int) -> Step:
        # XLA would divide by a constant budget in another way, and so round differently.
        iterations = jax.lax.optimization_barrier(jnp.asarray(self.iterations, jnp.int32))
        iteration, size = jnp.asarray(iteration, jnp.int32), self.source.iteration_size
        return Step(
            iteration=iteration,
            iterations=iterations,
            size=size,
            dataset=self.dataset,
            diagnostics=self.diagnostics,
        )


def _joined(ours: Metrics, learned: Metrics) -> Metrics:
    """The learner's metrics, and the agent's as scalars under names that are free."""
    metrics = {**ours, "updates": jnp.asarray(learned.get("updates", 1), jnp.int32)}
    for name, value in learned.items():
        if jnp.size(value) != 1:
            raise UsageError(f"the metric {name} has shape {jnp.shape(value)}; give its mean")
        if name == "updates":
            continue
        if name in metrics or name in _RUN_COLUMNS:
            warnings.warn(f"the name {name} is taken, so that metric is agent_{name}", stacklevel=1)
            name = f"agent_{name}"
        metrics[name] = jnp.asarray(value, jnp.float32).reshape(())
    return metrics


def count_iterations(steps: int, iteration_size: int) -> int:
    """A budget of environment steps, rounded up to whole iterations."""
    iterations = -(-steps // iteration_size)
    if iterations > MOST_ITERATIONS:
        raise UsageError(
            f"{steps} steps are more than {MOST_ITERATIONS} iterations; "
            "lower steps, or raise num_envs or rollout_length"
        )
    return iterations
