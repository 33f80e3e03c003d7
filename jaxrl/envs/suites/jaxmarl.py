"""A JaxMARL environment as a task with several players. JaxMARL itself is not imported."""

import copy
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from gymnasium import spaces
from jax import Array

from jaxrl.envs.players.lineup import numbers
from jaxrl.envs.suites.adapter import RAW_KEY, in_dtypes_of
from jaxrl.envs.suites.gymnax import NO_LIMIT, gymnasium_space
from jaxrl.errors import UsageError
from jaxrl.types import EnvSpec, PyTree, TimeStep

_WORLD_STATE, _SMAX = "world_state", "SMAX_"
_REFUSED = {
    "hanabi": "its players take turns, and the agents need players that move at once",
    "storm": "it does not give its players' observations by name",
    "mabrax": "it resets inside its step, so an episode's last observation is lost",
}


def is_jaxmarl(env: Any) -> bool:
    """Whether an object is a JaxMARL environment."""
    module = sys.modules.get("jaxmarl.environments.multi_agent_env")
    return module is not None and isinstance(env, module.MultiAgentEnv)


def jaxmarl_names(jaxmarl: Any) -> list[str]:
    """Its own ids, and one for each map of SMAX."""
    maps = jaxmarl.environments.smax.smax_env.MAP_NAME_TO_SCENARIO
    return [*jaxmarl.registered_envs, *(_SMAX + name for name in maps)]


def named_jaxmarl(jaxmarl: Any, name: str, keywords: Mapping[str, Any]) -> Any:
    """JaxMARL's task of this name. `keywords` go to its constructor."""
    if name.startswith(_SMAX):
        keywords, name = {"scenario": name.removeprefix(_SMAX), **keywords}, "HeuristicEnemySMAX"
    if isinstance(scenario := keywords.get("scenario"), str):
        keywords = {
            **keywords,
            "scenario": jaxmarl.environments.smax.map_name_to_scenario(scenario),
        }
    return from_jaxmarl(jaxmarl.make(name, **keywords))


def from_jaxmarl(env: Any) -> Any:
    """A JaxMARL environment, with final observations and with its time limit as a truncation."""
    for family, reason in _REFUSED.items():
        if f"environments.{family}" in type(env).__module__:
            raise UsageError(f"{type(env).__name__} cannot be trained on: {reason}")
    obs, state = jax.eval_shape(env.reset, RAW_KEY)
    try:
        masked = jax.eval_shape(env.get_avail_actions, state) is not None
    except NotImplementedError:
        masked = False
    actions = {name: gymnasium_space(env.action_space(name)) for name in env.agents}
    limit = getattr(env, "max_steps", None)
    spec = EnvSpec(
        players=tuple(env.agents),
        # Some of its tasks declare other shapes than they give, and their bytes are not pixels.
        observation_space={name: numbers(*obs[name].shape) for name in env.agents},  # type: ignore[arg-type]
        action_space=actions,  # type: ignore[arg-type]
        masked=masked and all(isinstance(one, spaces.Discrete) for one in actions.values()),
        # MPE and SMAX test their limit before they count the step.
        max_episode_steps=limit and int(limit) + ("overcooked" not in type(env).__module__),
    )
    if hasattr(getattr(state, "state", state), "unit_alive"):
        return _Smax(env, spec, has_state=True)
    return _JaxMarl(env, spec, has_state=_WORLD_STATE in obs)


@dataclass(frozen=True, eq=False)
class _JaxMarl:
    """Its state is JaxMARL's, and the global state that came with the latest observations."""

    env: Any
    spec: EnvSpec
    has_state: bool

    @property
    def global_state(self) -> Any:
        return (lambda state: state[1]) if self.has_state else None

    def reset(self, key: Array) -> tuple[PyTree, dict[str, TimeStep]]:
        obs, state = self.env.reset(key)
        masks, whole = self._masks(state), obs.get(_WORLD_STATE)
        rows = {x: TimeStep.start(obs[x], action_mask=masks.get(x)) for x in self.spec.players}
        return in_dtypes_of((state, whole), (state, whole)), rows

    def step(self, key: Array, before: PyTree, actions: PyTree) -> tuple[PyTree, PyTree]:
        for name, mask in self._masks(before[0]).items():  # A dead unit must take its one action.
            actions = actions | {name: jnp.where(mask[actions[name]], actions[name], mask.argmax())}
        # `step` would reset at once, and hide the last observation.
        obs, state, rewards, dones, _ = self.env.step_env(key, before[0], actions)
        ends, masks = self._ends(key, before[0], actions, state, dones), self._masks(state)
        rows = {
            name: TimeStep.arrive(
                obs[name],
                rewards[name],
                terminated=jnp.reshape(ends[name] | ends["__all__"], ()),
                truncated=jnp.reshape(dones[name] | dones["__all__"], ()),
                action_mask=masks.get(name),
                info=self._info(state, name),
            )
            for name in self.spec.players
        }
        return in_dtypes_of(before, (state, obs.get(_WORLD_STATE))), rows

    def _masks(self, state: PyTree) -> dict[str, Array]:
        masks = self.env.get_avail_actions(state) if self.spec.masked else {}
        return {name: masks[name].astype(bool) for name in self.spec.players if name in masks}

    def _ends(self, key: Array, before: PyTree, actions: PyTree, after: PyTree, dones: Any) -> Any:
        """`dones` without the time limit: those of the same step in a task that has none."""
        if self.spec.max_episode_steps is None:
            return dones
        endless = copy.copy(self.env)
        endless.max_steps = NO_LIMIT
        return endless.step_env(key, before, actions)[3]

    def _info(self, state: PyTree, name: str) -> dict[str, Array] | None:
        return None


class _Smax(_JaxMarl):
    def _sides(self, state: PyTree) -> tuple[Array, Array]:
        """Whether each side has a unit left."""
        units: Any = getattr(state, "state", state)
        alive, allies = units.unit_alive, self.env.num_allies
        return alive[:allies].any(), alive[allies:].any()

    def _ends(self, key: Array, before: PyTree, actions: PyTree, after: PyTree, dones: Any) -> Any:
        return dones | {"__all__": ~jnp.logical_and(*self._sides(after))}

    def _info(self, state: PyTree, name: str) -> dict[str, Array] | None:
        allies, enemies = self._sides(state)
        return {"won": allies & ~enemies} if name.startswith("ally") else None
