"""A JAX task with several players, as an `Env` of joint rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.envs.players.lineup import Lineup
from jaxrl.errors import UsageError
from jaxrl.types import EnvSpec, PyTree, TimeStep


@dataclass(frozen=True, eq=False)
class Joint:
    """Its state is that of the task `env`, who is playing, and each player's return so far.

    The task's `reset` and `step` give a `TimeStep` for each player by name, and `step` takes their
    actions by name. It may have `global_state(state)`, which gives a vector.
    """

    env: Any
    spec: EnvSpec

    @staticmethod
    def of(env: Any) -> "Joint":
        """From a task whose spec has `players`, and one space for all or a dict of them by name."""
        spec, names = env.spec, tuple(env.spec.players)

        def own(field: str) -> tuple[Any, ...]:
            given = getattr(spec, field)
            if isinstance(given, dict) and given.keys() != {*names}:
                raise UsageError(f"the task's {field} must name its players, {list(names)}")
            return tuple(given[name] if isinstance(given, dict) else given for name in names)

        def state_of(key: Array) -> Array:
            return jnp.ravel(env.global_state(env.reset(key)[0]))

        size = jax.eval_shape(state_of, jax.random.key(0)).size if _has_state(env) else 0
        lineup = Lineup(names, own("observation_space"), own("action_space"), spec.masked, size)
        return Joint(env, lineup.player_spec(spec))

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        nobody = jnp.zeros(len(self.spec.lineup.names), bool)
        return self._joined(self.env.reset(key), nobody, jnp.zeros(len(nobody)))

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        state, playing, returns = state
        actions = self.spec.lineup.own_actions(jnp.where(playing, action.T, 0).T)
        state, row = self._joined(self.env.step(key, state, actions), playing, returns)
        return state, replace(row, first=jnp.array(False))

    def render(self, state: PyTree) -> Array:
        """A picture of a state, uint8 `[H, W, 3]`."""
        if not hasattr(self.env, "render"):
            raise UsageError(f"{self.spec.name} has no render method, so it gives no pictures")
        return self.env.render(state[0])

    def _joined(
        self, given: tuple[PyTree, Mapping[str, TimeStep]], playing: Array, returns: Array
    ) -> tuple[PyTree, TimeStep]:
        (state, rows), lineup = given, self.spec.lineup
        if not isinstance(rows, Mapping) or rows.keys() != {*lineup.names}:
            raise UsageError(f"the task must give a TimeStep for each of {list(lineup.names)}")
        if any((row.action_mask is not None) > lineup.gives_masks for row in rows.values()):
            raise UsageError("the task gives action masks, so its spec needs masked=True")
        whole = self.env.global_state(state) if _has_state(self.env) else None
        row = lineup.joint_row(rows, playing, whole)
        returns += row.obs["reward"]
        infos = [one.info or {} for one in rows.values()]
        info = {
            name: jnp.stack([own[name] for own in infos if name in own]).mean()
            for name in sorted({name for own in infos for name in own})
        }
        row = replace(row, info=info | lineup.returns_as_info(returns))
        return (state, ~row.obs["last"], returns), row


def _has_state(env: Any) -> bool:
    return getattr(env, "global_state", None) is not None


@dataclass(frozen=True, eq=False)
class SideBySide:
    """Players that each play a task for one player, and never meet."""

    env: Any
    players: tuple[str, ...]

    @property
    def spec(self) -> EnvSpec:
        return replace(self.env.spec, players=self.players, name="custom", settings={}, goals=None)

    def reset(self, key: Array) -> tuple[PyTree, dict[str, TimeStep]]:
        state, rows = jax.vmap(self.env.reset)(jax.random.split(key, len(self.players)))
        return (state, rows.last), self._by_name(rows)

    def step(self, key: Array, state: PyTree, actions: PyTree) -> tuple[PyTree, PyTree]:
        (state, is_over), keys = state, jax.random.split(key, len(self.players))
        stacked = jnp.stack([actions[name] for name in self.players])
        state, rows = jax.vmap(self.env.step)(keys, state, stacked)
        rows = replace(rows, reward=jnp.where(is_over, 0.0, rows.reward))
        return (state, is_over | rows.last), self._by_name(rows)

    def _by_name(self, rows: TimeStep) -> dict[str, TimeStep]:
        return {x: jax.tree.map(lambda y, i=i: y[i], rows) for i, x in enumerate(self.players)}
