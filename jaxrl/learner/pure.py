"""Training as pure functions. Every other way to train calls these."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.cpu import random
from jaxrl.errors import UsageError
from jaxrl.learner.episodes import count_episodes, no_episodes
from jaxrl.learner.evaluation import most_steps, play_round, rounds_of
from jaxrl.learner.instances import Collector, loop_ready, reset_envs, step_envs
from jaxrl.learner.keys import Stream, iteration_keys, one_key
from jaxrl.learner.resets import restart
from jaxrl.replay import Dataset
from jaxrl.settings import About, check_settings, settings_of
from jaxrl.sharding import split_over_devices
from jaxrl.spaces import zero_timestep
from jaxrl.types import Agent, HostEnv, Metrics, PyTree, Rollout, Step, TimeStep

MOST_ITERATIONS = 2**31 - 1
_RUN_COLUMNS = "run", "seed", "step", "eval_return"
_NEED_ROLLOUTS = "rnd_scale", "redo_period_steps"


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class LearnerState:
    """Everything that training carries from one iteration to the next.

    Attributes:
        key: The key that `init` was given. An iteration's randomness follows from it and the
            iteration's number, so it never changes.
        agent: The agent's state.
        collector: The environments, their latest row and the agent's memory.
        episodes: The return and the length so far of each environment's episode.
        lagged: With a `policy_lag`, the policy that collects the next rollout.
    """

    key: Array
    agent: PyTree
    collector: Any
    episodes: Array
    lagged: PyTree = None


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
    """

    agent: Agent
    env: Any
    num_envs: int
    iterations: Any
    policy_lag: int = 0
    dataset: Dataset | None = None

    def init(self, key: Array) -> LearnerState:
        """The state before training. `jax.random.key(seed)` gives the run that `train` does."""
        key, collector = one_key(key), None
        if not (isinstance(self.env, HostEnv) or is_offline(self.dataset)):
            keys = random.split(random.fold_in(key, Stream.RESET), self.num_envs)
            memory = self.agent.initial_memory(self.num_envs)
            collector = Collector(*reset_envs(self.env, keys), memory)
        example = loop_ready(zero_timestep(self.env.spec, self.num_envs))
        agent = self.agent.init(random.fold_in(loop_ready(key), Stream.AGENT), example)
        if self.dataset is not None:
            agent = _with_dataset(self.agent, agent, self.dataset)
        episodes = no_episodes(self.num_envs)
        lagged = self.agent.policy(agent) if self.policy_lag and collector else None
        return loop_ready(
            LearnerState(
                key=key, agent=agent, collector=collector, episodes=episodes, lagged=lagged
            )
        )

    def step(self, state: LearnerState, iteration: Array | int) -> tuple[LearnerState, Metrics]:
        """One iteration, as the body of a scan: `collect`, then `learn`."""
        return self.learn(*self.collect(state, iteration), iteration)

    def collect(self, state: LearnerState, iteration: Array | int) -> tuple[LearnerState, Rollout]:
        """Explore for one rollout. It is data, so no gradient flows into it."""
        step, length = self._step_at(iteration), self.agent.rollout_length
        act_key, env_key, _ = iteration_keys(state.key, step.iteration)
        policy = jax.lax.stop_gradient(self.agent.policy(state.agent))
        if is_offline(self.dataset):
            return state, blank_rollout(self, policy)
        if self.policy_lag:
            policy, state = state.lagged, replace(state, lagged=policy)

        def take_step(now: Collector, keys: PyTree) -> tuple[Collector, PyTree]:
            now, (act_key, step_keys, reset_keys) = split_over_devices(now), keys
            action, memory, extras = self.agent.act(
                act_key, policy, now.memory, now.timestep, step, explore=True
            )
            stepped = step_envs(self.env, step_keys, now.envs, action)
            # A reset takes a step of its own, so an episode's last observation keeps its row.
            envs, row = restart(self.env, now.timestep.last, reset_keys, stepped, action)
            taken = Collector(envs, row, loop_ready(memory)), (now.timestep, action, extras)
            return jax.lax.stop_gradient(taken)

        keys = random.split(act_key, length), *random.split(env_key, (2, length, self.num_envs))
        collector, (rows, action, extras) = jax.lax.scan(take_step, state.collector, keys)
        rows = jax.tree.map(lambda xs, x: jnp.concat([xs, x[None]]), rows, collector.timestep)
        rollout = Rollout(
            timestep=rows, action=action, extras=extras, memory=state.collector.memory
        )
        return replace(state, collector=collector), rollout

    def learn(
        self, state: LearnerState, rollout: Rollout, iteration: Array | int
    ) -> tuple[LearnerState, Metrics]:
        """Learn from a rollout, and count its episodes.

        Returns:
            The new state, and scalar metrics. `episodes`, `transitions` and `updates` are counts.
            `episode_return`, `episode_length` and `episode_NAME`, for each name in the task's
            info, are means over the episodes that ended, and NaN if none did. The others are the
            agent's, which mean nothing where `updates` is 0.
        """
        step = self._step_at(iteration)
        key = iteration_keys(state.key, step.iteration)[2]
        agent, episodes, metrics = learn_from(
            self.agent, key, state.agent, state.episodes, rollout, step
        )
        return replace(state, agent=agent, episodes=episodes), metrics

    def run(self, key: Array) -> tuple[LearnerState, Metrics]:
        """All of training: `init`, then a scan of `step`. Each metric is `[iterations]`."""
        return jax.lax.scan(self.step, self.init(key), jnp.arange(self.iterations))

    def evaluate(
        self,
        key: Array,
        state: LearnerState,
        episodes: Annotated[int, About(at_least=1)] = 100,
        max_steps: Annotated[int | None, About(at_least=1)] = None,
    ) -> Array:
        """The undiscounted return of each of some greedy episodes, `[episodes]`, as a constant.

        Args:
            key: Decides the episodes. They differ from those of training, even with its key.
            state: Holds the policy.
            episodes: How many to play.
            max_steps: Where to cut them; by default at the task's limit, or else at 27,000.
        """
        if isinstance(self.env, HostEnv):
            raise UsageError(f"evaluate needs a JAX task, which {self.env.spec.name} is not")
        given = {"episodes": episodes, "max_steps": max_steps}
        episodes, max_steps = check_settings(
            settings_of(self.evaluate), given, owner="evaluate"
        ).values()
        key, (rounds, size) = one_key(key), rounds_of(episodes)
        policy = jax.lax.stop_gradient(self.agent.policy(state.agent))
        limit = most_steps(self.env.spec, max_steps)

        def play(number: Array) -> Array:
            return play_round(
                self.agent, self.env, key, policy, number, size=size, max_steps=limit
            ).returns

        return jax.lax.stop_gradient(jax.lax.map(play, jnp.arange(rounds)).ravel()[:episodes])

    def _step_at(self, iteration: Array | int) -> Step:
        # XLA would divide by a constant budget in another way, and so round differently.
        iterations = jax.lax.optimization_barrier(jnp.asarray(self.iterations, jnp.int32))
        size = 1 if is_offline(self.dataset) else self.agent.rollout_length * self.num_envs
        iteration = jnp.asarray(iteration, jnp.int32)
        return Step(iteration=iteration, iterations=iterations, size=size, dataset=self.dataset)


def is_offline(dataset: Dataset | None) -> bool:
    """Whether an agent learns from this data set alone, and takes no steps."""
    return dataset is not None and dataset.share is None


def _with_dataset(agent: Any, state: PyTree, dataset: Dataset) -> PyTree:
    if not hasattr(agent, "with_dataset"):
        raise UsageError(
            f"{agent.name} cannot learn from a data set; use bc, iql, td3bc, cql, "
            "or a Q agent or an actor-critic with replay"
        )
    for name in _NEED_ROLLOUTS if is_offline(dataset) else ():
        if agent.settings.get(name) is not None:
            raise UsageError(f"{name} needs the agent's own steps; leave it out offline")
    return agent.with_dataset(state, dataset)


def blank_rollout(learner: PureLearner, policy: PyTree) -> Rollout:
    """A rollout of zeros with the shapes that a learner's agent and task give."""
    memory = loop_ready(learner.agent.initial_memory(learner.num_envs))
    row, at = zero_timestep(learner.env.spec, learner.num_envs), (jnp.int32(0), jnp.int32(0))
    act = partial(act_on_row, learner)
    action, _, extras = jax.eval_shape(act, jax.random.key(0), policy, memory, row, at)
    return Rollout.blank(learner.agent.rollout_length, row, action, extras, memory)


def act_on_row(
    learner: PureLearner,
    key: Array,
    policy: PyTree,
    memory: PyTree,
    row: TimeStep,
    at: tuple[Array, Array],
) -> tuple[Array, PyTree, PyTree]:
    """The choice that `collect` makes `at` an iteration and a row, for a loop outside JAX."""
    key = random.fold_in(iteration_keys(key, at[0])[0], at[1])
    return learner.agent.act(key, policy, memory, row, learner._step_at(at[0]), explore=True)


def learn_from(
    agent: Agent, key: Array, state: PyTree, episodes: Array, rollout: Rollout, step: Step
) -> tuple[PyTree, Array, Metrics]:
    """The agent's new state, the episodes under way, and the metrics of both."""
    state, learned = agent.learn(key, state, rollout, step)
    episodes, metrics = count_episodes(episodes, rollout)
    metrics["updates"] = jnp.asarray(learned.get("updates", 1), jnp.int32)
    for name, value in learned.items():
        if jnp.size(value) != 1:
            raise UsageError(f"the metric {name} has shape {jnp.shape(value)}; give its mean")
        if name == "updates":
            continue
        if name in metrics or name in _RUN_COLUMNS:
            warnings.warn(f"the name {name} is taken, so that metric is agent_{name}", stacklevel=1)
            name = f"agent_{name}"
        metrics[name] = jnp.asarray(value, jnp.float32).reshape(())
    return loop_ready(state), episodes, metrics


def count_iterations(steps: int, iteration_size: int) -> int:
    """A budget of environment steps, rounded up to whole iterations."""
    iterations = -(-steps // iteration_size)
    if iterations > MOST_ITERATIONS:
        raise UsageError(
            f"{steps} steps are more than {MOST_ITERATIONS} iterations; "
            "lower steps, or raise num_envs or rollout_length"
        )
    return iterations
