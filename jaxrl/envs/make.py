"""`make_env`: from a name or an object to a task."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import gymnasium

from jaxrl.envs import block_arrange, classic, minatar, probes
from jaxrl.envs.gymnasium_ids import find_registered, registered_task
from jaxrl.envs.gymnasium_objects import object_task
from jaxrl.envs.host import HostTask
from jaxrl.envs.wrappers import CommonSettings, JaxTask, hide_in_spec
from jaxrl.errors import UsageError
from jaxrl.settings import Setting, check_settings, settings_of
from jaxrl.task_names import TASKS, builtin_name
from jaxrl.types import Env, HostEnv

_FAMILIES = {"": classic, "MinAtar": minatar, "BlockArrange": block_arrange, "Probe": probes}
_COMMON = settings_of(CommonSettings)


def _builtin_class(name: str) -> Any:
    """`Family/Task-v0` is the class `Task` in its family's module."""
    family, _, task = name.rpartition("-")[0].rpartition("/")
    return getattr(_FAMILIES[family], task)


def task_settings(name: str) -> dict[str, Setting]:
    """The settings that a named task takes.

    For a Gymnasium id it is empty: its keywords go to `gymnasium.make` unchecked.
    """
    if builtin := builtin_name(name):
        task = _builtin_class(builtin)
        limit = replace(_COMMON["max_episode_steps"], default=task.time_limit)
        return settings_of(task) | _COMMON | {"max_episode_steps": limit}
    find_registered(name)
    return {}


def make_env(task: str | Env | HostEnv | Callable[[], Any] | Any, /, **settings: Any) -> Any:
    """Make a task.

    Args:
        task: A built-in task's name, in any case; else a Gymnasium id (`Id`, `module:Id`, or
            `gymnasium:Id` for the original of a built-in one); a Gymnasium environment, a vector
            environment or a function that makes one; or your own `Env`.
        **settings: Those that `task_settings` lists, or keywords for `gymnasium.make`. Every task
            takes `max_episode_steps`, and `hide`, the indices of a vector observation to drop.

    Returns:
        An `Env`, which runs inside the compiled loop, or a `HostEnv` for a task outside JAX.
    """
    if isinstance(task, str):
        if builtin := builtin_name(task):
            return _builtin_task(builtin, settings)
        common = {name: settings[name] for name in _COMMON if name in settings}
        return _hidden(registered_task(task, settings | _checked_common(common)))
    settings = _checked_common(settings)
    if isinstance(task, gymnasium.Env | gymnasium.vector.VectorEnv):
        return _hidden(object_task(task, settings))
    if not isinstance(task, type):
        if all(hasattr(task, part) for part in ("spec", "reset", "step")):
            return _jax_task(task, task.spec.name, settings) if settings else task
        if isinstance(task, HostEnv):
            if settings:
                raise UsageError(f"{task.spec.name} is already made; give settings with its name")
            return task
    if callable(task):
        return _hidden(object_task(task, settings))
    raise UsageError(
        f"a task is a name such as {next(iter(TASKS))!r}, a Gymnasium environment, a function that "
        f"makes one, or an Env with spec, reset and step; not a {type(task).__name__}"
    )


def _checked_common(settings: Mapping[str, Any]) -> dict[str, Any]:
    return check_settings(_COMMON, settings, owner="task")


def _builtin_task(name: str, given: Mapping[str, Any]) -> JaxTask:
    declared = task_settings(name)
    settings = {key: setting.default for key, setting in declared.items()}
    settings |= check_settings(declared, given, owner=name)
    own = {key: value for key, value in settings.items() if key not in _COMMON}
    return _jax_task(_builtin_class(name)(**own), name, settings)


def _jax_task(env: Env, name: str, settings: Mapping[str, Any]) -> JaxTask:
    spec, limit = env.spec, settings.get("max_episode_steps")
    if twice := [key for key in settings if spec.settings.get(key) not in (None, ())]:
        raise UsageError(f"{name} already has {twice[0]}; give the new value with the task's name")
    limits = [steps for steps in (limit, spec.max_episode_steps) if steps is not None]
    spec = replace(
        spec,
        name=name,
        max_episode_steps=min(limits, default=None),
        settings={**spec.settings, **settings},
    )
    spec, kept = hide_in_spec(spec, settings.get("hide", ()))
    return JaxTask(env, spec, limit, kept)


def _hidden(task: HostTask) -> HostTask:
    spec, kept = hide_in_spec(task.spec, task.spec.settings.get("hide", ()))
    return replace(task, spec=spec, kept=kept)
