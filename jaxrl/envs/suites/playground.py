"""A MuJoCo Playground environment as an `Env`. Playground itself is not imported."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from gymnasium import spaces
from jax import Array

from jaxrl.envs.suites.adapter import RAW_KEY, Adapter, in_dtypes_of, numbers_in, raw_key, space_of
from jaxrl.envs.wrappers import COMMON_SETTINGS, jax_task, privileged_entries
from jaxrl.errors import UsageError
from jaxrl.settings import CUSTOM, check_settings
from jaxrl.types import Env, EnvSpec, PyTree, TimeStep

_PRECISION = "highest"  # A GPU would otherwise compute the physics with 10 bits of mantissa.


def from_playground(env: Any, *, max_episode_steps: int | None = None) -> Env:
    """A MuJoCo Playground environment, with actions in [-1, 1].

    Its `privileged_state`, if it has one, is for the critic only.

    Args:
        env: An environment without training wrappers, loaded with `impl="jax"`.
        max_episode_steps: By default the episode length in its configuration.

    Example:
        >>> made = registry.load("CartpoleBalance", config_overrides={"impl": "jax"})
        >>> env = jaxrl.envs.from_playground(made)
    """
    task, own_limit = _adapted(env)
    limit = {"max_episode_steps": own_limit if max_episode_steps is None else max_episode_steps}
    return jax_task(task, check_settings(COMMON_SETTINGS, limit, owner=CUSTOM))


def named_playground(registry: Any, name: str, keywords: Mapping[str, Any]) -> Env:
    """Playground's task of this name, which reports its metrics. `keywords` change its config."""
    task, limit = _adapted(registry.load(name, config_overrides={"impl": "jax", **keywords}))
    return jax_task(_SummingMetrics(task, task.spec), {"max_episode_steps": limit})


def _adapted(env: Any) -> tuple["_Playground", int | None]:
    """The task without a time limit, and the limit in its configuration."""
    if env.mjx_model.impl.value != "jax":
        raise UsageError(
            "from_playground needs MJX's JAX implementation; "
            "load the environment with config_overrides={'impl': 'jax'}"
        )
    config = env.unwrapped._config
    repeat = config.get("action_repeat", 1)
    limit = -(-config.episode_length // repeat) if "episode_length" in config else None
    space = space_of(jax.eval_shape(env.reset, RAW_KEY).obs)
    spec = EnvSpec(
        observation_space=space,
        action_space=spaces.Box(-1, 1, (env.action_size,)),
        critic_only=privileged_entries(space),
    )
    return _Playground(env, spec, repeat), limit


@dataclass(frozen=True, eq=False)
class _Playground(Adapter):
    repeat: int

    def _start(self, key: Array) -> tuple[PyTree, TimeStep]:
        with jax.default_matmul_precision(_PRECISION):
            state = self.env.reset(raw_key(key))
        return state, TimeStep.start(state.obs)

    def _advance(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        def once(state: PyTree, _: None) -> tuple[PyTree, tuple[Array, Array]]:
            # Playground writes into the state's dicts, so it gets a copy of them.
            after = in_dtypes_of(
                state, self.env.step(jax.tree.map(lambda leaf: leaf, state), action)
            )
            return after, (after.reward, after.done > 0)

        with jax.default_matmul_precision(_PRECISION):
            state, (rewards, done) = jax.lax.scan(once, state, length=self.repeat)
        reward = jnp.sum(rewards, where=jnp.cumsum(done) - done == 0)
        # Playground ends an episode whose physics has blown up, and that last step may hold NaN.
        obs, reward = jax.tree.map(
            lambda x: jnp.where(done.any() & ~jnp.isfinite(x), 0, x).astype(x.dtype),
            (state.obs, reward),
        )
        return state, TimeStep.arrive(obs, reward, terminated=done.any())


@dataclass(frozen=True, eq=False)
class _SummingMetrics:
    """Playground's metrics describe one step, so like Brax this reports their sums so far."""

    task: _Playground
    spec: EnvSpec

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        state, row = self.task.reset(key)
        return (state, dict.fromkeys(numbers_in(state.metrics), jnp.float32(0))), row

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        (inner, row), sums = self.task.step(key, state[0], action), state[1]
        latest = numbers_in(inner.metrics)
        sums = {name: total + jnp.nan_to_num(latest[name]) for name, total in sums.items()}
        return (inner, sums), replace(row, info=sums or None)
