"""The settings that every task takes: a time limit, and hiding part of the observation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from jaxrl.errors import UsageError
from jaxrl.settings import About, settings_of
from jaxrl.types import Env, EnvSpec, Goals, PyTree, TimeStep


@dataclass(frozen=True, kw_only=True)
class CommonSettings:
    """What `make_env` takes for any task."""

    max_episode_steps: Annotated[
        int | None, About("Truncate episodes after this many steps.", at_least=1)
    ] = None
    hide: Annotated[
        tuple[int, ...],
        About("Drop the entries at these indices from a vector observation.", at_least=0),
    ] = ()


@dataclass(frozen=True, kw_only=True)
class GymnasiumSettings(CommonSettings):
    """What `make_env` takes for any Gymnasium task."""

    log_info: Annotated[
        tuple[str, ...], About("Log these entries of an episode's last info, besides its success.")
    ] = ()


COMMON_SETTINGS = settings_of(CommonSettings)
GYMNASIUM_SETTINGS = settings_of(GymnasiumSettings)
_PRIVILEGED = "privileged_state"


def checked_info_names(names: Iterable[Any]) -> tuple[str, ...]:
    """The names in a task's info, each once and in order."""
    for name in (names := list(names)):
        if not isinstance(name, str) or name in ("return", "length"):
            raise UsageError(f"a task's info cannot have the name {name!r}; choose another")
    return tuple(sorted(set(names)))


def privileged_entries(space: spaces.Space[Any]) -> tuple[str, ...]:
    """The entries of an observation that, by MuJoCo Playground's name, only a critic may see."""
    names = space.keys() if isinstance(space, spaces.Dict) else ()
    return (_PRIVILEGED,) if _PRIVILEGED in names and len(names) > 1 else ()


def reported_names(env: Env) -> tuple[str, ...]:
    """The names in the info of a JAX task's rows, found by tracing a reset and a step."""

    def infos(key: Array) -> list[Any]:
        state, first = env.reset(key)
        space = (
            env.spec.lineup.joint_spec(env.spec) if env.spec.players else env.spec
        ).action_space
        action = jnp.zeros(space.shape, jax.dtypes.canonicalize_dtype(space.dtype))
        return [first.info or {}, env.step(key, state, action)[1].info or {}]

    try:
        found = jax.eval_shape(lambda: infos(jax.random.key(0)))
    except Exception:  # Training meets the same fault, and `jaxrl check` explains it.
        found = []
    for name, value in (item for info in found for item in info.items()):
        if value.size != 1:
            raise UsageError(
                f"the task's info[{name!r}] has shape {value.shape}; report one number"
            )
    return checked_info_names([*env.spec.info, *(name for info in found for name in info)])


def judge_of(env: Any) -> Goals | None:
    """How a JAX task judges a goal: as its spec says, or by its `compute_reward` method."""
    if env.spec.goals is not None or not hasattr(env, "compute_reward"):
        return env.spec.goals  # type: ignore[no-any-return]
    return Goals(env.compute_reward, getattr(env, "compute_terminated", None))


def hide_in_spec(spec: EnvSpec, hide: Sequence[int]) -> tuple[EnvSpec, np.ndarray | None]:
    """The spec without the hidden indices, and those that stay (None if nothing is hidden)."""
    if not hide:
        return spec, None
    space = spec.observation_space
    if spec.players:
        raise UsageError(f"hide needs a task with one player, which {spec.name} is not")
    if not isinstance(space, spaces.Box) or len(space.shape) != 1:
        shape = f" of shape {space.shape}" if space.shape else ""
        raise UsageError(
            f"hide needs a vector observation, but {spec.name} has a {type(space).__name__}{shape}"
        )
    (size,) = space.shape
    if max(hide) >= size:
        raise UsageError(f"hide takes indices from 0 to {size - 1} on {spec.name}, not {max(hide)}")
    kept = np.setdiff1d(np.arange(size), hide)
    if not kept.size:
        raise UsageError(f"hide would leave nothing of {spec.name}'s observation; keep one index")
    smaller = spaces.Box(space.low[kept], space.high[kept], dtype=space.dtype.type)
    return replace(spec, observation_space=smaller), kept


@dataclass(frozen=True, eq=False)
class JaxTask:
    """An `Env` under the common settings. Its state is the inner state and the steps taken.

    Attributes:
        settings: Those that this wrapper was given.
        kept: The indices of the observation that stay, or None for all of it.
        by_name: Its spec's name and settings make it again, though it is not built in.
    """

    env: Env
    spec: EnvSpec
    settings: Mapping[str, Any]
    kept: np.ndarray | None
    by_name: bool = False

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        state, row = self.env.reset(key)
        return (state, jnp.int32(0)), self._shown(row)

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        state, elapsed = state
        state, row = self.env.step(key, state, action)
        if (limit := self.settings.get("max_episode_steps")) is not None:
            elapsed = elapsed + 1
            row = replace(row, last=row.last | (elapsed >= limit))
        return (state, elapsed), self._shown(row)

    def _shown(self, row: TimeStep) -> TimeStep:
        return row if self.kept is None else replace(row, obs=row.obs[..., self.kept])

    def render(self, state: PyTree) -> Array:
        """A picture of a state, uint8 `[H, W, 3]`."""
        env: Any = self.env
        if not hasattr(env, "render"):
            raise UsageError(f"{self.spec.name} has no render method, so it gives no pictures")
        return env.render(state[0])


def checked_limit(spec: EnvSpec, limit: int | None) -> int | None:
    """A JAX task's limit under the one that was asked for. A wrapper cannot lift its own."""
    if limit is not None and limit > (spec.max_episode_steps or limit):
        raise UsageError(
            f"{spec.name} ends its episodes after {spec.max_episode_steps} steps, so "
            f"max_episode_steps={limit} would do nothing; raise its own limit (in Jumanji, "
            "--env.time-limit), or leave this out"
        )
    return limit or spec.max_episode_steps


def jax_task(env: Env, given: Mapping[str, Any], **changes: Any) -> JaxTask:
    """`env` under the common settings among `given`, with other values in some fields of its spec.

    The new spec records all that is given.
    """
    spec = replace(env.spec, goals=judge_of(env), **changes)
    if twice := [key for key in given if spec.settings.get(key) not in (None, ())]:
        raise UsageError(f"{spec.name} already has {twice[0]}; give the new value where it is made")
    limit = checked_limit(spec, given.get("max_episode_steps"))
    spec = replace(spec, max_episode_steps=limit, settings={**spec.settings, **given})
    spec, kept = hide_in_spec(spec, given.get("hide", ()))
    return JaxTask(env, spec, given, kept)
