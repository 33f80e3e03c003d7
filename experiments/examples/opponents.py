"""Scripted opponents for games of turns. Each maps a key and a row, `[B]`, to actions."""

from collections.abc import Callable
from functools import cache
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxrl

Opponent = Callable[[Array, jaxrl.TimeStep], Array]

_LINES = (0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)


def _any_best(key: Array, values: Array, mask: Any) -> Array:
    """One of the legal actions of the highest value, at random."""
    values = jnp.where(mask, values, -jnp.inf)
    return jax.random.categorical(key, jnp.where(values == values.max(-1)[:, None], 0, -jnp.inf))


def looking_ahead(moves: int) -> Opponent:
    """Minimax over so many moves of either side, in any game whose rows have masks."""

    def choose(key: Array, row: Any) -> Array:
        keys, actions = jax.random.split(key, len(row.first)), jnp.arange(row.action_mask.shape[1])

        def values(states: Any, to_move: Array, depth: int) -> Array:
            def of_action(action: Array) -> Array:
                after, next_row = row.simulator.step(keys, states, jnp.full(len(keys), action))
                if depth == 1:
                    return next_row.reward
                later = values(after, next_row.to_move, depth - 1)
                best = jnp.where(next_row.action_mask, later, -jnp.inf).max(-1)
                best *= jnp.where(next_row.to_move == to_move, 1, -1)
                return next_row.reward + jnp.where(next_row.last, 0, best)

            return jax.lax.map(of_action, actions).T

        return _any_best(key, values(row.simulator.states, row.to_move, moves), row.action_mask)

    return choose


@cache
def _after(board: tuple[int, ...], cell: int) -> int:
    """The result of perfect play for the side that marks a cell. Its marks are 1, the other's 2."""
    board = (*board[:cell], 1, *board[cell + 1 :])
    if any(all(board[place] == 1 for place in line) for line in _LINES):
        return 1
    turned = tuple(-mark % 3 for mark in board)
    return -max((_after(turned, place) for place in range(9) if not board[place]), default=0)


def perfect_tic_tac_toe() -> Opponent:
    """Exact minimax for pgx's tic-tac-toe, from a table of every board."""
    boards = product(range(3), repeat=9)
    table = np.array(
        [[0 if one[cell] else _after(one, cell) for cell in range(9)] for one in boards]
    )

    def choose(key: Array, row: jaxrl.TimeStep) -> Array:
        marks = (row.obs[..., 0] + 2 * row.obs[..., 1]).reshape(-1, 9)
        return _any_best(
            key, jnp.asarray(table)[marks @ 3 ** jnp.arange(8, -1, -1)], row.action_mask
        )

    return choose
