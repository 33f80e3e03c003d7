"""A gymnax or Craftax environment as an `Env`. Neither library is imported here."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from jax import Array

from jaxrl.envs.suites.adapter import Adapter, numbers_in, raw_key
from jaxrl.errors import UsageError
from jaxrl.types import Env, EnvSpec, PyTree, TimeStep

NO_LIMIT = 2**31 - 1


def from_gymnax(env: Any, params: Any = None) -> Env:
    """A gymnax environment, with final observations and with its time limit as a truncation.

    Args:
        env: An environment without wrappers, as `gymnax.make` gives it.
        params: Its parameters; by default `env.default_params`.

    Example:
        >>> env = jaxrl.envs.from_gymnax(*gymnax.make("Catch-bsuite"))
    """
    if not hasattr(type(env), "step_env"):
        raise UsageError(
            "from_gymnax needs an environment without wrappers: from_gymnax(*gymnax.make(name))"
        )
    params = env.default_params if params is None else params
    limit = getattr(params, "max_steps_in_episode", None)
    return _Gymnax(env, _spec_of(env, params, limit), params)


def named_gymnax(gymnax: Any, name: str, keywords: Mapping[str, Any]) -> Env:
    """gymnax's task of this name. `keywords` are its parameters, or else go to its constructor."""
    fields = vars(gymnax.make(name)[1])
    env, params = gymnax.make(name, **{k: x for k, x in keywords.items() if k not in fields})
    return from_gymnax(env, params.replace(**{k: x for k, x in keywords.items() if k in fields}))


def named_craftax(craftax_env: Any, name: str, keywords: Mapping[str, Any]) -> Env:
    """Craftax's task of this name. `keywords` are its parameters."""
    env = craftax_env.make_craftax_env_from_name(f"Craftax-{name}", auto_reset=False)
    params = env.default_params.replace(**keywords)
    return _Craftax(env, _spec_of(env, params, params.max_timesteps), params)


def _spec_of(env: Any, params: Any, limit: int | None) -> EnvSpec:
    return EnvSpec(
        observation_space=gymnasium_space(env.observation_space(params)),
        action_space=gymnasium_space(env.action_space(params)),
        max_episode_steps=None if limit is None else int(limit),
    )


@dataclass(frozen=True, eq=False)
class _Gymnax(Adapter):
    params: Any

    def _start(self, key: Array) -> tuple[PyTree, TimeStep]:
        obs, state = self.env.reset_env(key, self.params)
        return state, TimeStep.start(obs)

    def _advance(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        obs, after, reward, done, *_ = self.env.step_env(key, state, action, self.params)
        terminated, truncated = done, False
        if self.spec.max_episode_steps is not None:
            # `done` includes the time limit. The same step without one tells the two apart, and
            # the compiler merges the work that they share.
            endless = self.params.replace(max_steps_in_episode=NO_LIMIT)
            terminated = self.env.step_env(key, state, action, endless)[3]
            truncated = done | (after.time >= self.spec.max_episode_steps)
        return after, TimeStep.arrive(obs, reward, terminated=terminated, truncated=truncated)


class _Craftax(_Gymnax):
    def _start(self, key: Array) -> tuple[PyTree, TimeStep]:
        return super()._start(raw_key(key))

    def _advance(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        obs, after, reward, done, info = self.env.step_env(raw_key(key), state, action, self.params)
        terminated = self.env.is_terminal(after, self.params.replace(max_timesteps=NO_LIMIT))
        info = numbers_in(info, skipping=("discount",))
        return after, TimeStep.arrive(obs, reward, terminated=terminated, truncated=done, info=info)


def gymnasium_space(space: Any) -> Space[Any]:
    """One of gymnax's spaces, or of JaxMARL's, which follow them."""
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    if hasattr(space, "num_categories"):
        return spaces.MultiDiscrete(np.asarray(space.num_categories))
    if hasattr(space, "low"):
        shape = tuple(np.atleast_1d(space.shape).astype(int).tolist())
        low, high = (np.broadcast_to(np.float32(end), shape) for end in (space.low, space.high))
        return spaces.Box(low, high)
    if isinstance(space.spaces, dict):
        return spaces.Dict({name: gymnasium_space(part) for name, part in space.spaces.items()})
    return spaces.Tuple([gymnasium_space(part) for part in space.spaces])
