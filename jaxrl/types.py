"""The contracts between environments, agents and the learner."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, runtime_checkable

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.errors import UsageError

if TYPE_CHECKING:
    from gymnasium import Space

__all__ = ["Agent", "Env", "EnvSpec", "HostBatch", "HostEnv", "Rollout", "Step", "TimeStep"]

PyTree: TypeAlias = Any
Metrics: TypeAlias = dict[str, Array]

# Begins the name of a metric that is not logged, and only shows where a run first went wrong. The
# rest is a rank, a colon and the place.
PROBE = "probe:"

COST = "cost"  # The entry of a task's info that `cost_limit` sums.
# The entry that a team method's observations have, and in it whether a player is in the game.
TEAM, PRESENT = "team", "present"

_LARGEST_INT32 = 2**31 - 1
_HOOK_KEYS = 2**30  # Far from the keys that an agent splits from the same one.


@register_dataclass
@dataclass(frozen=True)
class Simulator:
    """B instances of a JAX task as they stand, for an agent to try actions in.

    Attributes:
        states: `[B, ...]`.
        step: From keys, states and an agent's actions, each `[B]`, to the next states and rows.
    """

    states: PyTree
    step: Callable[[Array, PyTree, Array], tuple[PyTree, TimeStep]] = field(
        metadata={"static": True}
    )


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class TimeStep:
    """What is seen on arriving in a state.

    Attributes:
        obs: The observation, shaped as its space: arrays, or tuples and dicts of them.
        reward: Earned on arrival; 0 when `first`. float32.
        discount: 0 if the state is terminal, else 1. Gamma belongs to the agent. float32.
        first: An episode starts here, so memory resets here. bool.
        last: Terminal or truncated; the action taken here is ignored. bool.
        action_mask: True for each legal action, or None on a task without masks.
        info: Named scalars that the task reports on arrival, such as a cost, or None. The value on
            an episode's last row is the one that is logged.
        to_move: In a game of turns, the side that acts on this row, 0 or 1. The observation is that
            side's. The reward went to the side that moved before, and the other lost as much.
        simulator: Given to `act`, if the agent `reads_simulator`. No rollout holds it.
    """

    obs: PyTree
    reward: Array
    discount: Array
    first: Array
    last: Array
    action_mask: Array | None = None
    info: dict[str, Array] | None = None
    to_move: Array | None = None
    simulator: Simulator | None = None

    @staticmethod
    def start(
        obs: PyTree,
        *,
        action_mask: Array | None = None,
        info: Mapping[str, Any] | None = None,
        to_move: Array | int | None = None,
    ) -> TimeStep:
        """The first row of an episode."""
        return TimeStep(
            obs=obs,
            reward=jnp.zeros((), jnp.float32),
            discount=jnp.ones((), jnp.float32),
            first=jnp.array(True),
            last=jnp.array(False),
            action_mask=action_mask,
            info=_as_floats(info),
            to_move=jax.tree.map(jnp.int32, to_move),
        )

    @staticmethod
    def arrive(
        obs: PyTree,
        reward: Array | float,
        *,
        terminated: Array | bool = False,
        truncated: Array | bool = False,
        action_mask: Array | None = None,
        info: Mapping[str, Any] | None = None,
        to_move: Array | int | None = None,
    ) -> TimeStep:
        """Any later row. Only termination zeroes the discount: a time limit still bootstraps."""
        return TimeStep(
            obs=obs,
            reward=jnp.asarray(reward, jnp.float32),
            discount=jnp.logical_not(terminated).astype(jnp.float32),
            first=jnp.array(False),
            last=jnp.logical_or(terminated, truncated),
            action_mask=action_mask,
            info=_as_floats(info),
            to_move=jax.tree.map(jnp.int32, to_move),
        )


def _as_floats(info: Mapping[str, Any] | None) -> dict[str, Array] | None:
    return {name: jnp.asarray(value, jnp.float32) for name, value in info.items()} if info else None


def valid_transitions(timestep: TimeStep) -> Array:
    """Which of the T transitions between T+1 rows happened: `[T+1, ...] -> [T, ...]`.

    Going from an episode's last row to the next one's first is a reset, not a transition.
    """
    return ~timestep.last[:-1] & ~timestep.first[1:]


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Rollout:
    """T steps of B environments. Its last row is the next rollout's first.

    Attributes:
        timestep: `[T+1, B, ...]`.
        action: Taken on rows 0 to T-1, as the agent gave it (not clipped), `[T, B, ...]`.
        extras: Whatever else `act` returned on those rows, `[T, B, ...]`.
        memory: The agent's memory before it saw row 0, `[B, ...]`.
    """

    timestep: TimeStep
    action: Array
    extras: PyTree = None
    memory: PyTree = None

    @staticmethod
    def blank(
        length: int, timestep: TimeStep, action: Array, extras: PyTree, memory: PyTree
    ) -> Rollout:
        """A rollout in which no transition counts, shaped after one row, `[B]`."""

        def rows(row: PyTree, count: int) -> PyTree:
            return jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), row)

        timestep = rows(timestep, length + 1)
        return Rollout(
            timestep=replace(timestep, first=jnp.ones_like(timestep.first)),
            action=rows(action, length),
            extras=rows(extras, length),
            memory=memory,
        )

    @property
    def valid(self) -> Array:
        """The transitions that count, `[T, B]`. Every mean over a rollout must use this mask."""
        return valid_transitions(self.timestep)


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Step:
    """How far training has come. It counts iterations, so int32 is enough for any budget.

    Attributes:
        iteration: Iterations finished before this one. All seeds of a batch share it, so a
            `lax.cond` on it runs one branch only.
        iterations: The budget.
        size: Environment steps in an iteration: rollout length times environments.
        batch_hooks: What the `on_batch` of each wrapper does to the data, outermost first. They
            travel here so that they pass through any `learn` between the wrapper and the agent.
        dataset: The `jaxrl.replay.Dataset` to learn from, if there is one. It is no part of the
            state, so all seeds share one copy, and no checkpoint holds it.
        diagnostics: The run asks for the metrics that cost time, as `--diagnostics` does.
    """

    iteration: Array
    iterations: Array
    size: int = field(metadata={"static": True})
    batch_hooks: tuple[Callable[[Array, Rollout], Rollout], ...] = ()
    dataset: Any = None
    diagnostics: bool = field(default=False, metadata={"static": True})

    @staticmethod
    def final() -> Step:
        """The step of a trained policy: every schedule is at its end."""
        end = jnp.int32(_LARGEST_INT32)
        return Step(iteration=end, iterations=end, size=1)

    @property
    def fraction(self) -> Array:
        """The share of the budget spent before this iteration, from 0 to 1."""
        return jnp.minimum(self.iteration / self.iterations, 1.0)

    def on_batch(self, key: Array, batch: Rollout) -> Rollout:
        """A batch after the wrappers' hooks. An agent calls this on all that it learns from."""
        for number, hook in enumerate(self.batch_hooks):
            batch = hook(jax.random.fold_in(key, _HOOK_KEYS + number), batch)
        return batch

    def reached(self, steps: int) -> Array:
        """Whether `steps` environment steps have been taken by the end of this iteration."""
        return self.iteration >= min(-(-steps // self.size) - 1, _LARGEST_INT32)

    def crosses(self, period: int) -> Array:
        """Whether this iteration passes a multiple of `period` (below 2**31) environment steps."""
        if self.size >= period:
            return jnp.array(True)
        # (iteration * size) % period by doubling, since the product may not fit 32 bits.
        modulus = jnp.uint32(period)
        iteration = jax.lax.rem(self.iteration.astype(jnp.uint32), modulus)
        phase = jnp.uint32(0)
        for bit in f"{self.size:b}":
            phase = jax.lax.rem(phase + phase, modulus)
            if bit == "1":
                phase = jax.lax.rem(phase + iteration, modulus)
        return phase >= period - self.size


@dataclass(frozen=True)
class Goals:
    """How a goal-conditioned task judges one `achieved_goal` against one `desired_goal`.

    Attributes:
        reward: The reward of a step that arrives at the achieved goal.
        terminated: Whether that step ends the episode, if the task can say.
    """

    reward: Callable[[Array, Array], Array]
    terminated: Callable[[Array, Array], Array] | None = None


@dataclass(frozen=True, kw_only=True)
class EnvSpec:
    """What an agent needs to know of a task.

    Attributes:
        observation_space: A Gymnasium space.
        action_space: A Gymnasium space.
        name: The task's id; tuned settings are looked up by it.
        max_episode_steps: The time limit that the task enforces, if it has one.
        masked: Whether every timestep carries an action mask.
        settings: With `name`, the keywords that make this task again in `make_env`.
        info: The names in its timesteps' `info`. `make_env` finds them.
        critic_only: Entries of a dict observation that an actor should not see, unless it is told.
        goals: What `make_env` makes of the task's `compute_reward` and `compute_terminated`.
        players: The names of several players that move at once. A task of your own may then give
            either space as a dict by name. After `make_env`, the spaces are those that an agent has
            for any one player.
        lineup: What `make_env` keeps of the players' own spaces.
        turns: It is a game in which two sides take turns, and every row has `to_move`.
    """

    observation_space: Space[Any]
    action_space: Space[Any]
    name: str = "custom"
    max_episode_steps: int | None = None
    masked: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)
    info: tuple[str, ...] = ()
    critic_only: tuple[str, ...] = ()
    goals: Goals | None = field(default=None, compare=False, repr=False)
    players: tuple[str, ...] = ()
    lineup: Any = field(default=None, repr=False)
    turns: bool = False


def check_one_player(spec: EnvSpec) -> None:
    """Refuse a task whose steps no data set can hold."""
    if spec.players or spec.turns:
        raise UsageError(f"{spec.name} has several players, and a data set can hold only one")


class Env(Protocol):
    """One instance of a task as pure functions. The learner adds batching and resets."""

    @property
    def spec(self) -> EnvSpec: ...

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        """Start an episode: its state and first row."""

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        """Take an action that lies in the action space: the next state and row."""


class HostBatch(Protocol):
    """B live instances of a task that runs outside JAX. Rows hold fresh NumPy arrays, `[B]`."""

    def reset(self) -> TimeStep:
        """Start an episode in every instance."""

    def step(self, actions: Any) -> TimeStep:
        """Step every instance; one whose row was `last` ignores its action and resets."""

    def close(self) -> None:
        """Release the instances."""


@runtime_checkable
class HostEnv(Protocol):
    """A task that runs outside JAX, such as a Gymnasium environment."""

    @property
    def spec(self) -> EnvSpec: ...

    def open(self, seeds: Sequence[int]) -> HostBatch:
        """Make one instance for each seed."""


class Agent(Protocol):
    """A frozen dataclass of parts and settings. Its state is a pytree of arrays.

    An agent may also have these methods, which are used where they exist:

    - `distribution(policy, memory, timestep)`: its distribution over actions.
    - `values(policy, memory, timestep, action=None)`: `[B, actions]` from a Q agent, else `[B]`.
    - `quantiles(policy, memory, timestep, taus)`: `[B, actions, len(taus)]`.
    - `parameters(state)`: everything it trains, if that differs from `policy(state)`.
    - `weights(state)`, `with_weights(state, weights)` and `activations(state, rollout)`, which
      `init_from` and the add-ons need. `jaxrl.parts.Inspectable` describes them.
    - `with_dataset(state, dataset)`: the state, made ready to learn from `step.dataset`. Offline,
      each call of `learn` is one update, and no transition of its rollout counts.

    One whose values stop at a time limit, as Monte Carlo returns do, has `bootstraps = False`.
    One whose memory serves only to explore has `has_memory = False`.
    One whose `distribution` serves only to explore has `is_stochastic = False`.
    One that learns from the rewards and episodes of a whole team has `is_team = True`.
    One that can play both sides of a game of turns has `takes_turns = True`.
    One that tries actions in the task has `reads_simulator = True`, and gets `timestep.simulator`.
    One that acts by a search has `searches = True`. A `Policy` then gives `act` `search=False`.
    """

    @property
    def name(self) -> str: ...

    @property
    def settings(self) -> Mapping[str, Any]:
        """The keywords that build this agent again. A built part is recorded as "custom"."""

    @property
    def num_envs(self) -> int:
        """How many environments it trains on, unless told otherwise."""

    @property
    def rollout_length(self) -> int:
        """T, the steps each environment takes between calls of `learn`."""

    def init(self, key: Array, timestep: TimeStep) -> PyTree:
        """The state before training. `timestep`, `[B]`, is an example that gives the shapes."""

    def initial_memory(self, batch: int) -> PyTree:
        """The memory of `batch` environments before their first rows; None if it has none."""

    def policy(self, state: PyTree) -> PyTree:
        """The part of the state that acting needs."""

    def act(
        self,
        key: Array,
        policy: PyTree,
        memory: PyTree,
        timestep: TimeStep,
        step: Step,
        *,
        explore: bool,
    ) -> tuple[Array, PyTree, PyTree]:
        """Choose actions for a row, `[B]`: the actions, the new memory, and extras for `learn`.

        Discrete actions count from 0 and continuous ones may leave their bounds; the learner
        maps both into the action space.
        """

    def learn(
        self, key: Array, state: PyTree, rollout: Rollout, step: Step
    ) -> tuple[PyTree, Metrics]:
        """Learn from one rollout: the new state and scalar metrics.

        The metric `updates` is the number of gradient steps taken (1 if absent). Where it is 0
        the other metrics are not logged. `actor_updates`, if it is there, weighs the metrics whose
        names begin with `actor_`. A loss that is not finite marks the run as diverged.
        """


def has_memory(agent: Agent) -> bool:
    """Whether an agent's greedy action depends on earlier rows."""
    return bool(getattr(agent, "has_memory", jax.tree.leaves(agent.initial_memory(1))))


def is_stochastic(agent: Agent) -> bool:
    """Whether the policy that an agent learns is a distribution, and so has a sampled score."""
    return bool(getattr(agent, "is_stochastic", hasattr(agent, "distribution")))


def searches(agent: Agent) -> bool:
    """Whether an agent acts by a search, unless it is told to use its network alone."""
    return bool(getattr(agent, "searches", False))


def is_team(agent: Agent) -> bool:
    """Whether an agent learns for several players as a team, and not for each on its own."""
    return bool(getattr(agent, "is_team", False))
