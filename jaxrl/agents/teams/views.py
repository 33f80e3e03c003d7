"""What a team method sees: each player its own observation, and a critic or a mixer all of them.

Samples come in whole teams, so that player p of team t is sample `t * P + p`.
"""

from dataclasses import dataclass, fields, replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from gymnasium import spaces
from jax import Array

from jaxrl.envs.players.lineup import OBSERVATION, PLAYER, STATE, flags, numbers
from jaxrl.errors import UsageError
from jaxrl.networks.observations import Encoder
from jaxrl.types import PRESENT, TEAM, EnvSpec, PyTree, Rollout


def team_spec(spec: EnvSpec) -> EnvSpec:
    """A player's spec, with the entry `TEAM` in its observation."""
    if not spec.players:
        others = "alphazero or muzero" if spec.turns else "ppo or dqn"
        raise UsageError(f"it needs a task with several players who move at once; use {others}")
    own, size = spec.observation_space, spec.lineup.state_size
    entries = dict(own.spaces) if isinstance(own, spaces.Dict) else {OBSERVATION: own}
    if TEAM in entries:
        raise UsageError(f"it adds the entry {TEAM!r} to observations; rename yours")
    team = spaces.Dict({PRESENT: flags(1)} | ({STATE: numbers(size)} if size else {}))
    return replace(spec, observation_space=spaces.Dict(entries | {TEAM: team}))


def present_players(rollout: Rollout) -> Array:
    """Who took each action, `[T, B * P]`."""
    return rollout.timestep.obs[TEAM][PRESENT][:-1, :, 0]  # type: ignore[no-any-return]


@dataclass(frozen=True)
class OwnView(Encoder):
    """Shows a torso what it would see as an independent learner, but normalises every entry."""

    @staticmethod
    def of(encoder: Encoder) -> "OwnView":
        """With the settings of an encoder of a `team_spec`'s observations."""
        return OwnView(*(getattr(encoder, one.name) for one in fields(Encoder)))

    def __call__(self, moments: PyTree, stacks: PyTree) -> PyTree:
        own = {name: x for name, x in self.whole(moments, stacks).items() if name != TEAM}
        return own if PLAYER in own else own[OBSERVATION]

    def whole(self, moments: PyTree, stacks: PyTree) -> PyTree:
        """All the entries, encoded."""
        return super().__call__(moments, stacks)


def by_team(samples: Array, players: int) -> Array:
    """`[R, ...] -> [R / P, P, ...]`. The one row that initialises a network is repeated."""
    teams = -(-len(samples) // players)
    return jnp.resize(samples, (teams, players, *samples.shape[1:]))


def central_view(encoded: PyTree, players: int) -> PyTree:
    """For each team, the global state and the observations side by side, `[R / P, ...]`."""

    def side_by_side(x: Array) -> Array:
        return jax.lax.collapse(jnp.moveaxis(by_team(x, players), 1, -2), -2)

    own = {name: x for name, x in encoded.items() if name not in (TEAM, PLAYER)}
    if PLAYER not in encoded:  # A place in the row says who a player is, so its code is left out.
        own = {OBSERVATION: own[OBSERVATION][..., :-players]}
    view = {"players": jax.tree.map(side_by_side, (own, encoded[TEAM][PRESENT]))}
    return view | ({STATE: encoded[TEAM][STATE][::players]} if STATE in encoded[TEAM] else {})


def central_example(encoder: Encoder, spec: EnvSpec) -> PyTree:
    """The shapes of one team's `central_view`."""

    def view() -> PyTree:
        encoded = Encoder.__call__(
            encoder, encoder.empty_moments(), encoder.zeros(1, encoder.frame_stack)
        )
        return jax.tree.map(lambda x: x[0], central_view(encoded, len(spec.players)))

    return jax.eval_shape(view)


class CentralTorso(nn.Module):
    """Runs a torso once for each team, on its `central_view`, and gives every player the result."""

    torso: Any
    players: int

    def __call__(self, encoded: PyTree) -> Array:
        features = self.torso(central_view(encoded, self.players))
        return jnp.repeat(features, self.players, 0)[: len(encoded[TEAM][PRESENT])]
