"""What a task must be, in JAX or outside it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from jax import Array

from jaxrl.errors import UsageError
from jaxrl.types.rows import PyTree, TimeStep

if TYPE_CHECKING:
    from gymnasium import Space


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
