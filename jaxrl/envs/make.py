"""`make_env`: from a name or an object to a task."""

from collections.abc import Mapping
from dataclasses import is_dataclass, replace
from typing import Any

import gymnasium

from jaxrl.envs.host.atari import Atari, atari_task, is_atari
from jaxrl.envs.host.info import GYMNASIUM_SETTINGS
from jaxrl.envs.host.objects import object_task
from jaxrl.envs.host.registry import PREFIX, find_registered, registered_task
from jaxrl.envs.host.task import HostTask
from jaxrl.envs.tasks.builtin import builtin_class, builtin_settings, builtin_task
from jaxrl.envs.wrappers import COMMON_SETTINGS, JaxTask, hide_in_spec, jax_task, reported_names
from jaxrl.errors import UsageError
from jaxrl.names import builtin_name
from jaxrl.settings import CUSTOM, Setting, check_settings, settings_of
from jaxrl.types import HostEnv


def task_settings(name: str) -> dict[str, Setting]:
    """The settings that a named task takes.

    For a Gymnasium id other than Atari's it is empty: the keywords go to `gymnasium.make`.
    """
    if builtin := builtin_name(name):
        return builtin_settings(builtin)
    find_registered(name)
    return settings_of(Atari) if is_atari(name) else {}


def is_named(env: Any) -> bool:
    """Whether `make_env` gives this task again from its spec's name and settings."""
    if isinstance(env, HostTask):
        return env.spec.name != CUSTOM
    name = builtin_name(env.spec.name)
    return isinstance(env, JaxTask) and name is not None and type(env.env) is builtin_class(name)


def settings_of_task(env: Any) -> dict[str, Setting]:
    """The settings of a task that is already made: by its name, or a dataclass's fields."""
    if is_named(env):
        return task_settings(env.spec.name)
    if isinstance(env, JaxTask):
        return settings_of_task(env.env)
    return settings_of(type(env)) if is_dataclass(env) else {}


def with_settings(env: Any, settings: Mapping[str, Any]) -> Any:
    """A task that is already made, with other values for some of `settings_of_task`."""
    if is_named(env):
        return make_env(env.spec.name, **{**env.spec.settings, **settings})
    if isinstance(env, JaxTask):
        return jax_task(
            with_settings(env.env, settings), env.spec.name, env.settings, env.spec.info
        )
    return replace(env, **settings)


def module_of_task(name: str) -> str | None:
    """The module that making a named task would import, if it is not one of jaxrl's extras."""
    module = name.removeprefix(PREFIX).rpartition(":")[0]
    return None if module in ("", "ale_py", "jaxrl.gym") else module


def make_env(task: Any, /, **settings: Any) -> Any:
    """Make a task.

    Args:
        task: A built-in task's name, in any case; else a Gymnasium id (`Id`, `module:Id`, or
            `gymnasium:Id` for the original of a built-in one); a Gymnasium environment, a vector
            environment or a function that makes one; or your own `Env`.
        **settings: Those that `task_settings` lists, or keywords for `gymnasium.make`. Every task
            takes `max_episode_steps`, and `hide`, the indices of a vector observation to drop.
            A Gymnasium task also takes `log_info`, the entries of an episode's last `info` to log
            besides `is_success` and `success`.

    Returns:
        An `Env`, which runs inside the compiled loop, or a `HostEnv` for a task outside JAX.
    """
    if isinstance(task, str):
        return _named_task(task, settings)
    if isinstance(task, gymnasium.Env | gymnasium.vector.VectorEnv):
        return _object_task(task, settings)
    if not isinstance(task, type):
        if all(hasattr(task, part) for part in ("spec", "reset", "step")):
            settings = check_settings(COMMON_SETTINGS, settings, owner="task")
            info = task.spec.info if isinstance(task, JaxTask) else reported_names(task)
            is_as_given = not settings and info == task.spec.info
            return task if is_as_given else jax_task(task, task.spec.name, settings, info)
        if isinstance(task, HostEnv):
            if settings:
                raise UsageError(f"{task.spec.name} is already made; give settings with its name")
            return task
    if callable(task):
        return _object_task(task, settings)
    raise UsageError(
        "a task is a name such as 'CartPole-v1', a Gymnasium environment, a function that makes "
        f"one, or an Env with spec, reset and step; not {type(task).__name__!r}"
    )


def _object_task(task: Any, settings: Mapping[str, Any]) -> HostTask:
    return _hidden(object_task(task, check_settings(GYMNASIUM_SETTINGS, settings, owner="task")))


def _named_task(name: str, settings: Mapping[str, Any]) -> Any:
    if builtin := builtin_name(name):
        return builtin_task(builtin, settings)
    if is_atari(name):
        return _hidden(atari_task(name, settings))
    common = {key: settings[key] for key in GYMNASIUM_SETTINGS if key in settings}
    checked = check_settings(GYMNASIUM_SETTINGS, common, owner=name)
    return _hidden(registered_task(name, {**settings, **checked}))


def _hidden(task: HostTask) -> HostTask:
    spec, kept = hide_in_spec(task.spec, task.spec.settings.get("hide", ()))
    return replace(task, spec=spec, kept=kept)
