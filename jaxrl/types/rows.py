"""Experience as arrays: a row, and a rollout of rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

PyTree: TypeAlias = Any

COST = "cost"  # The entry of a task's info that `cost_limit` sums.
# The entry that a team method's observations have, and in it whether a player is in the game.
TEAM, PRESENT = "team", "present"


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
