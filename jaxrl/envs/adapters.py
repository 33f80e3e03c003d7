"""A user's gymnax, pgx or MuJoCo Playground environment as an `Env`. None is imported here."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces
from jax import Array

from jaxrl.envs.wrappers import COMMON_SETTINGS, jax_task
from jaxrl.errors import UsageError
from jaxrl.settings import CUSTOM, check_settings
from jaxrl.spaces import array_dtype, space_tree
from jaxrl.types import Env, EnvSpec, PyTree, TimeStep

_NO_LIMIT = 2**31 - 1
_RAW_KEY = jax.ShapeDtypeStruct((2,), np.uint32)


def from_gymnax(env: Any, params: Any = None) -> Env:
    """A gymnax environment, with final observations and with its time limit as a truncation.

    Args:
        env: An environment without wrappers, as `gymnax.make` gives it.
        params: Its parameters; by default `env.default_params`.
    """
    if not hasattr(type(env), "step_env"):
        raise UsageError(
            "from_gymnax needs an environment without wrappers: from_gymnax(*gymnax.make(name))"
        )
    params = env.default_params if params is None else params
    limit = getattr(params, "max_steps_in_episode", None)
    spec = EnvSpec(
        observation_space=_gymnasium_space(env.observation_space(params)),
        action_space=_gymnasium_space(env.action_space(params)),
        max_episode_steps=None if limit is None else int(limit),
    )
    return _Gymnax(env, params, spec)


def from_pgx(env: Any) -> Env:
    """A pgx game for one player. Its legal actions become the action mask."""
    if env.num_players != 1:
        raise UsageError(
            f"from_pgx needs a game for one player, but {env.id} has {env.num_players}; "
            "write an Env that plays the opponents"
        )
    state = jax.eval_shape(env.init, _RAW_KEY)
    spec = EnvSpec(
        observation_space=_space_of(state.observation),
        action_space=spaces.Discrete(state.legal_action_mask.size),
        masked=True,
    )
    return _Pgx(env, spec)


def from_playground(env: Any, *, max_episode_steps: int | None = None) -> Env:
    """A MuJoCo Playground environment, with actions in [-1, 1].

    Args:
        env: An environment without training wrappers, loaded with `impl="jax"`.
        max_episode_steps: By default the episode length in its configuration.
    """
    if env.mjx_model.impl.value != "jax":
        raise UsageError(
            "from_playground needs MJX's JAX implementation; "
            "load the environment with config_overrides={'impl': 'jax'}"
        )
    config = env.unwrapped._config
    repeat = config.get("action_repeat", 1)
    if max_episode_steps is None and "episode_length" in config:
        max_episode_steps = -(-config.episode_length // repeat)
    spec = EnvSpec(
        observation_space=_space_of(jax.eval_shape(env.reset, _RAW_KEY).obs),
        action_space=spaces.Box(-1, 1, (env.action_size,)),
    )
    limit = check_settings(COMMON_SETTINGS, {"max_episode_steps": max_episode_steps}, owner=CUSTOM)
    return jax_task(_Playground(env, repeat, spec), CUSTOM, limit)


@dataclass(frozen=True, eq=False)
class _Gymnax:
    env: Any
    params: Any
    spec: EnvSpec

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        obs, state = self.env.reset_env(key, self.params)
        return jax.tree.map(_strong, state), TimeStep.start(_conform(self.spec, obs))

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        obs, after, reward, done, *_ = self.env.step_env(key, state, action, self.params)
        terminated, truncated = done, False
        if self.spec.max_episode_steps is not None:
            # `done` includes the time limit. The same step without one tells the two apart, and
            # the compiler merges the work that they share.
            endless = self.params.replace(max_steps_in_episode=_NO_LIMIT)
            terminated = self.env.step_env(key, state, action, endless)[3]
            truncated = done | (after.time >= self.spec.max_episode_steps)
        row = TimeStep.arrive(
            _conform(self.spec, obs),
            jnp.reshape(reward, ()),
            terminated=jnp.reshape(terminated, ()),
            truncated=jnp.reshape(truncated, ()),
        )
        return _like(state, after), row


@dataclass(frozen=True, eq=False)
class _Pgx:
    env: Any
    spec: EnvSpec

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        state = self.env.init(key)
        obs = _conform(self.spec, state.observation)
        return state, TimeStep.start(obs, action_mask=state.legal_action_mask)

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        state = self.env.step(state, action, key)
        return state, TimeStep.arrive(
            _conform(self.spec, state.observation),
            state.rewards[0],
            terminated=state.terminated,
            truncated=state.truncated,
            action_mask=state.legal_action_mask,
        )


@dataclass(frozen=True, eq=False)
class _Playground:
    env: Any
    repeat: int
    spec: EnvSpec

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        # The state keeps its key, and a raw one can be saved and selected like any array.
        state = self.env.reset(jax.random.bits(key, (2,), jnp.uint32))
        return jax.tree.map(_strong, state), TimeStep.start(_conform(self.spec, state.obs))

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        def once(state: PyTree, _: None) -> tuple[PyTree, tuple[Array, Array]]:
            # Playground writes into the state's dicts, so it gets a copy of them.
            after = _like(state, self.env.step(jax.tree.map(lambda leaf: leaf, state), action))
            return after, (after.reward, after.done > 0)

        state, (rewards, done) = jax.lax.scan(once, state, length=self.repeat)
        reward = jnp.sum(rewards, where=jnp.cumsum(done) - done == 0)
        return state, TimeStep.arrive(_conform(self.spec, state.obs), reward, terminated=done.any())


def _strong(leaf: Any) -> Array:
    array = jnp.asarray(leaf)
    return array.astype(array.dtype)


def _like(before: PyTree, after: PyTree) -> PyTree:
    """`after` in the dtypes of `before`, since a loop's state may not change its types."""
    return jax.tree.map(lambda old, new: jnp.asarray(new).astype(old.dtype), before, after)


def _conform(spec: EnvSpec, obs: PyTree) -> PyTree:
    return jax.tree.map(
        lambda space, leaf: jnp.reshape(leaf, space.shape).astype(array_dtype(space)),
        space_tree(spec.observation_space),
        dict(obs) if isinstance(spec.observation_space, spaces.Dict) else obs,
    )


def _space_of(example: PyTree) -> Space[Any]:
    """The widest space of observations that are shaped like `example`."""
    if hasattr(example, "items"):
        return spaces.Dict({name: _space_of(part) for name, part in example.items()})
    if example.dtype == np.bool_:
        return spaces.Box(0, 1, example.shape, example.dtype)
    if example.dtype == np.uint8:
        return spaces.Box(0, 255, example.shape, example.dtype)
    return spaces.Box(-np.inf, np.inf, example.shape)


def _gymnasium_space(space: Any) -> Space[Any]:
    if hasattr(space, "n"):
        return spaces.Discrete(space.n)
    if hasattr(space, "low"):
        shape = tuple(np.atleast_1d(space.shape).astype(int).tolist())
        low, high = (np.broadcast_to(np.float32(end), shape) for end in (space.low, space.high))
        return spaces.Box(low, high)
    if isinstance(space.spaces, dict):
        return spaces.Dict({name: _gymnasium_space(part) for name, part in space.spaces.items()})
    return spaces.Tuple([_gymnasium_space(part) for part in space.spaces])
