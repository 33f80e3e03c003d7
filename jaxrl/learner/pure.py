"""Training as pure functions. Every other way to train calls these."""

import warnings
from dataclasses import dataclass, replace
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.cpu import random
from jaxrl.envs import make_env
from jaxrl.errors import UsageError
from jaxrl.learner.episodes import count_episodes, no_episodes
from jaxrl.learner.evaluation import most_steps, play_round, rounds_of
from jaxrl.learner.instances import Collector, loop_ready, reset_envs, step_envs
from jaxrl.learner.keys import Stream, iteration_keys, one_key
from jaxrl.learner.resets import restart
from jaxrl.settings import About, check_settings, settings_of
from jaxrl.sharding import split_over_devices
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
    """

    agent: Agent
    env: Any
    num_envs: int
    iterations: Any
    policy_lag: int = 0

    def init(self, key: Array) -> LearnerState:
        """The state before training. `jax.random.key(seed)` gives the run that `train` does."""
        key, collector = one_key(key), None
        if not isinstance(self.env, HostEnv):
            keys = random.split(random.fold_in(key, Stream.RESET), self.num_envs)
            memory = self.agent.initial_memory(self.num_envs)
            collector = Collector(*reset_envs(self.env, keys), memory)
        example = loop_ready(zero_timestep(self.env.spec, self.num_envs))
        agent = self.agent.init(random.fold_in(loop_ready(key), Stream.AGENT), example)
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
        size = self.agent.rollout_length * self.num_envs
        return Step(iteration=jnp.asarray(iteration, jnp.int32), iterations=iterations, size=size)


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


@dataclass(frozen=True)
class _Sizes:
    steps: Annotated[int, About(at_least=1, at_most=2**62)] = 1
    num_envs: Annotated[int, About(at_least=1)] = 1
    policy_lag: Annotated[int, About(at_least=0, at_most=1)] = 0


def make_learner(
    agent: Agent, env: Any, *, steps: int, num_envs: int | None = None, policy_lag: int = 0
) -> PureLearner:
    """Training as pure functions, with no files, clock or threads.

    Build the agent and the task inside a `jit`, `vmap` or `grad` to trace their float settings.

    Args:
        agent: A built agent.
        env: A JAX task, or its name.
        steps: The budget in environment steps, which is rounded up to whole iterations.
        num_envs: Environments stepped together; by default the agent's number.
        policy_lag: With 1, each rollout is collected by the policy of one iteration earlier.

    Example:
        >>> env = jaxrl.make_env("CartPole-v1")
        >>> learner = jaxrl.make_learner(jaxrl.agents.dqn(env.spec), env, steps=50_000)
        >>> state, metrics = jax.jit(learner.run)(jax.random.key(0))
        >>> learner.evaluate(jax.random.key(1), state, episodes=32).mean()
    """
    if not hasattr(agent, "learn") or isinstance(agent, type):
        raise UsageError("make_learner takes a built agent, such as jaxrl.agents.dqn(env.spec)")
    env = make_env(env)
    if isinstance(env, HostEnv):
        raise UsageError(
            f"make_learner needs a JAX task, but {env.spec.name} is stepped by Python, as "
            "Gymnasium's are; use jaxrl.train"
        )
    given = {"steps": steps, "num_envs": agent.num_envs if num_envs is None else num_envs}
    given["policy_lag"] = policy_lag
    steps, envs, lag = check_settings(settings_of(_Sizes), given, owner="make_learner").values()
    return PureLearner(agent, env, envs, count_iterations(steps, envs * agent.rollout_length), lag)
