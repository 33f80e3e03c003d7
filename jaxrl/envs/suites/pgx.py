"""A pgx game as an `Env`. pgx itself is not imported."""

from collections.abc import Mapping
from typing import Any

import jax
from gymnasium import spaces
from jax import Array

from jaxrl.envs.suites.adapter import RAW_KEY, Adapter, space_of
from jaxrl.errors import UsageError
from jaxrl.types import Env, EnvSpec, PyTree, TimeStep


def from_pgx(env: Any) -> Env:
    """A pgx game for one player, or for two who take turns. Its legal actions become the mask.

    Args:
        env: What `pgx.make` gave.

    Example:
        >>> env = jaxrl.envs.from_pgx(pgx.make("2048"))
    """
    if env.num_players > 2:
        raise UsageError(
            f"jaxrl needs a game for one or two players, but {env.id} has {env.num_players}; "
            "write an Env that plays the others"
        )
    state = jax.eval_shape(env.init, RAW_KEY)
    spec = EnvSpec(
        observation_space=space_of(state.observation),
        action_space=spaces.Discrete(state.legal_action_mask.size),
        masked=True,
        turns=env.num_players == 2,
    )
    return _Pgx(env, spec)


def named_pgx(pgx: Any, name: str, keywords: Mapping[str, Any]) -> Env:
    """pgx's game of this name. `keywords` go to its constructor."""
    env = pgx.make(name)
    return from_pgx(type(env)(**keywords) if keywords else env)


class _Pgx(Adapter):
    def _start(self, key: Array) -> tuple[PyTree, TimeStep]:
        state = self.env.init(key)
        return state, TimeStep.start(state.observation, **self._choice(state))

    def _advance(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        after = self.env.step(state, action, key)
        return after, TimeStep.arrive(
            after.observation,
            after.rewards[state.current_player if self.spec.turns else 0],
            terminated=after.terminated,
            truncated=after.truncated,
            **self._choice(after),
        )

    def _choice(self, state: PyTree) -> dict[str, Any]:
        to_move = state.current_player if self.spec.turns else None
        return {"action_mask": state.legal_action_mask, "to_move": to_move}
