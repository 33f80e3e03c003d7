"""What the network of an agent that searches is taught, along the steps after each sample."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl import losses
from jaxrl.types import Rollout


@register_dataclass
@dataclass(frozen=True)
class Move:
    """What replay keeps of a search.

    Attributes:
        probs: The improved policy, `[B, A]`.
        value: That of the search's choice, in the task's units, `[B]`.
        strayed: 1 where a random action was taken in place of that choice, and else 0, `[B]`.
    """

    probs: Array
    value: Array
    strayed: Array


@dataclass(frozen=True, kw_only=True)
class Targets:
    """Those of R samples and the K steps after each. Each counts only where its `has_` is true.

    Attributes:
        action: What the model follows, `[K, R]`.
        probs: `[K + 1, R, A]`.
        value: For the side to move, `[K + 1, R]`.
        reward: For the side that took the action, `[K, R]`.
        moves_again: Whether that side takes the next action too, `[K, R]`.
        has_next_row: Whether the model's next state stands for the next row, `[K, R]`. After a
            lost life it does not, since the model is absorbing there and the game goes on.
    """

    action: Array
    probs: Array
    has_probs: Array
    value: Array
    has_value: Array
    reward: Array
    has_reward: Array
    moves_again: Array
    has_next_move: Array
    has_next_row: Array

    def total(self, each: Array, counts: Array) -> Array:
        """Each sample's sum of a loss. The K steps that are unrolled weigh as much as row 0."""
        each, steps = jnp.where(counts, each, 0), max(len(self.action), 1)
        return each[:-steps].sum(0) + each[-steps:].mean(0)


def turn_signs(mover: Array | None, next_mover: Array | None) -> Array | float:
    """What turns the next mover's value into the mover's: -1 where they differ, and else 1."""
    return 1.0 if mover is None else jnp.where(mover == next_mover, 1.0, -1.0)


def targets_of(
    window: Rollout, last_value: Array, filler: Array, *, gamma: float, td_lambda: float
) -> Targets:
    """The targets along a window of steps from each sample.

    A value is the lambda-return over the values of the later searches, with a sign for each change
    of side. It never follows a random action, but takes the value of that move's search.

    After a termination the model is absorbing: every action pays 0 and leads to a value of 0. After
    a time limit nothing is known, so nothing counts.

    Args:
        window: More than K steps, whose extras are `Move`s in the unit of its rewards.
        last_value: The network's value of the last row that each window reaches, `[R]`.
        filler: Random actions, which stand in for those after the end, `[K, R]`.
        gamma: The discount factor.
        td_lambda: From 0, which trusts the next search, to 1, which follows the whole window.
    """
    rows, moves, valid, steps = window.timestep, window.extras, window.valid, len(filler)
    movers = (None, None) if rows.to_move is None else (rows.to_move[:-1], rows.to_move[1:])
    signs = jnp.broadcast_to(turn_signs(*movers), valid.shape)

    def ahead(x: Array) -> Array:
        return jnp.concatenate([x[1:], jnp.zeros_like(x[:1])])

    def arrived(of_steps: Array) -> Array:
        """From each step to the row after it."""
        return jnp.concatenate([jnp.zeros_like(of_steps[:1]), of_steps[:steps]])

    returns = losses.lambda_returns(
        rows.reward[1:],
        gamma * rows.discount[1:] * signs,
        jnp.where(ahead(valid), ahead(moves.value), last_value[None]),
        td_lambda * (1 - ahead(moves.strayed)),
        valid=valid,
    )
    returns = jnp.where(moves.strayed > 0, moves.value, returns)[: steps + 1]
    has_ended = jax.lax.cummax(1 * (valid & (rows.discount[1:] == 0))) > 0
    is_over, is_cut = arrived(has_ended), arrived(valid & ~ahead(valid) & ~has_ended)
    is_played = valid[: steps + 1] & ~is_over
    return Targets(
        action=jnp.where(is_played[:-1], window.action[:steps], filler),
        probs=moves.probs[: steps + 1],
        has_probs=is_played,
        value=jnp.where(is_played, returns, jnp.where(is_cut, last_value[None], 0)),
        has_value=is_played | is_over | is_cut,
        reward=jnp.where(is_played[:-1], rows.reward[1 : steps + 1], 0),
        has_reward=(is_played | is_over)[:-1],
        moves_again=signs[:steps] > 0,
        has_next_move=is_played[:-1] & ~is_over[1:],
        has_next_row=is_played[:-1] & (~is_over[1:] | rows.last[1 : steps + 1]),
    )
