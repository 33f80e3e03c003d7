"""`make_env`: from a name or an object to a task."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass, replace
from functools import partial
from typing import Any

import gymnasium

from jaxrl.envs.catalog import suite_of, suite_task
from jaxrl.envs.host.atari import Atari, atari_task, is_atari
from jaxrl.envs.host.objects import object_task
from jaxrl.envs.host.outputs import blamed
from jaxrl.envs.host.pettingzoo import is_pettingzoo
from jaxrl.envs.host.registry import PREFIX, find_registered, registered_task
from jaxrl.envs.host.task import HostTask
from jaxrl.envs.players.joint import Joint
from jaxrl.envs.suites.jaxmarl import from_jaxmarl, is_jaxmarl
from jaxrl.envs.tasks.builtin import builtin_class, builtin_settings, builtin_task
from jaxrl.envs.wrappers import (
    COMMON_SETTINGS,
    GYMNASIUM_SETTINGS,
    JaxTask,
    jax_task,
    judge_of,
    reported_names,
)
from jaxrl.errors import UsageError, unknown
from jaxrl.fingerprints import labelled
from jaxrl.imports import import_module
from jaxrl.names import builtin_name
from jaxrl.settings import CUSTOM, Setting, check_settings, settings_of
from jaxrl.types import HostEnv

_Gymnasium = gymnasium.Env | gymnasium.vector.VectorEnv


def task_settings(name: str) -> dict[str, Setting]:
    """The settings that a named task takes.

    For a Gymnasium id other than Atari's it is empty: the keywords go to `gymnasium.make`. A
    suite's task and a `module:function` may take keywords of other types besides these.

    Example:
        >>> jaxrl.envs.task_settings("CartPole-v1")["gravity"].default
        9.8
    """
    if builtin := builtin_name(name):
        return builtin_settings(builtin)
    if suite_of(name):
        return dict(COMMON_SETTINGS)
    if function := _find_function(name):
        own = _keywords_of(function)
        common = {key: x for key, x in GYMNASIUM_SETTINGS.items() if key not in own}
        return settings_of(function) | common
    find_registered(name)
    return settings_of(Atari) if is_atari(name) else {}


def takes_any_keyword(name: str) -> bool:
    """Whether a named task may take keywords that `task_settings` does not list."""
    return not (builtin_name(name) or is_atari(name))


def is_named(env: Any) -> bool:
    """Whether `make_env` gives this task again from its spec's name and settings."""
    if isinstance(env, HostTask):
        return env.spec.name != CUSTOM
    name = builtin_name(env.spec.name)
    is_builtin = name is not None and type(getattr(env, "env", None)) is builtin_class(name)
    return isinstance(env, JaxTask) and (is_builtin or env.by_name)


def settings_of_task(env: Any) -> dict[str, Setting]:
    """The settings of a task that is already made: by its name, or a dataclass's fields."""
    if is_named(env):
        return task_settings(env.spec.name)
    if isinstance(env, JaxTask | Joint):
        return settings_of_task(env.env)
    return settings_of(type(env)) if is_dataclass(env) else {}


def with_settings(env: Any, settings: Mapping[str, Any]) -> Any:
    """A task that is already made, with other values for some of `settings_of_task`."""
    if is_named(env):
        return make_env(env.spec.name, **{**env.spec.settings, **settings})
    if isinstance(env, JaxTask):
        inner = with_settings(env.env, settings)
        return jax_task(inner, env.settings, name=env.spec.name, info=env.spec.info)
    if isinstance(env, Joint):
        return Joint.of(with_settings(env.env, settings))
    return replace(env, **settings)


def module_of_task(name: str) -> str | None:
    """The module that making a named task would import, if it is not one of jaxrl's extras."""
    module = name.removeprefix(PREFIX).rpartition(":")[0]
    return None if module in ("", "ale_py", "jaxrl.gym") else module


def make_env(task: Any, /, **settings: Any) -> Any:
    """Make a task.

    Args:
        task: A built-in task's name, in any case; a suite's, such as `Jumanji/Snake-v1`; a
            Gymnasium id (`Id`, `module:Id`, or `gymnasium:Id` for the original of a built-in one);
            `module:function`, which makes a task of either kind; a Gymnasium environment, a vector
            environment or a function that makes one; the same of PettingZoo's parallel kind; a
            JaxMARL environment; or your own `Env`.
        **settings: Those that `task_settings` lists, or keywords for whatever makes the task. Every
            task takes `max_episode_steps`, and `hide`, the indices of a vector observation to drop.
            A Gymnasium task also takes `log_info`, the entries of an episode's last `info` to log
            besides `is_success` and `success`.

    Returns:
        An `Env`, which runs inside the compiled loop, or a `HostEnv` for a task outside JAX.

    Example:
        >>> env = jaxrl.make_env("CartPole-v1", gravity=5.0, max_episode_steps=200)
        >>> env.spec.action_space
        Discrete(2)
    """
    if isinstance(task, str):
        return _named_task(task, settings)
    if _is_jax_task(task := _with_joint_rows(task)):
        settings = check_settings(COMMON_SETTINGS, settings, owner="task")
        info = task.spec.info if isinstance(task, JaxTask) else reported_names(task)
        if not settings and (info, judge_of(task)) == (task.spec.info, task.spec.goals):
            return task
        return jax_task(task, settings, info=info)
    if isinstance(task, HostEnv) and not isinstance(task, type | _Gymnasium):
        if settings:
            raise UsageError(f"{task.spec.name} is already made; give settings with its name")
        return task
    if isinstance(task, _Gymnasium) or is_pettingzoo(task) or callable(task):
        settings = check_settings(GYMNASIUM_SETTINGS, settings, owner="task")
        return object_task(task, settings).hiding()
    raise UsageError(
        "a task is a name such as 'CartPole-v1', a Gymnasium environment, a function that makes "
        f"one, or an Env with spec, reset and step; not {type(task).__name__!r}"
    )


def _with_joint_rows(task: Any) -> Any:
    """A JAX task with several players as an `Env`. Anything else stays as it is."""
    task = from_jaxmarl(task) if is_jaxmarl(task) else task
    is_by_name = _is_jax_task(task) and task.spec.players and task.spec.lineup is None
    return Joint.of(task) if is_by_name else task


def _is_jax_task(task: Any) -> bool:
    is_alike = all(hasattr(task, part) for part in ("spec", "reset", "step"))
    return is_alike and not (isinstance(task, type | _Gymnasium) or is_pettingzoo(task))


def _named_task(name: str, settings: Mapping[str, Any]) -> Any:
    if builtin := builtin_name(name):
        return builtin_task(builtin, settings)
    if suite_of(name):
        return _suite_task(name, settings)
    if function := _find_function(name):
        return _function_task(name, function, settings)
    if is_atari(name):
        return atari_task(name, settings).hiding()
    common = _checked(GYMNASIUM_SETTINGS, settings, name)
    return registered_task(name, {**settings, **common}).hiding()


def _suite_task(name: str, settings: Mapping[str, Any]) -> Any:
    common = _checked(COMMON_SETTINGS, settings, name)
    limit, keywords = common.get("max_episode_steps"), _without(settings, common)
    name, task = suite_task(name, keywords, limit)
    if isinstance(task, HostTask):
        return replace(task, spec=replace(task.spec, settings=keywords | common)).hiding()
    return _under_name(_with_joint_rows(task), name, common, keywords | common)


def _function_task(name: str, function: Any, settings: Mapping[str, Any]) -> Any:
    typed = _checked(task_settings(name), settings, name)
    defaults = {key: one.default for key, one in settings_of(function).items()}
    settings = defaults | {**settings, **typed}
    common = {k: x for k, x in typed.items() if k in GYMNASIUM_SETTINGS and k not in defaults}
    keywords = _without(settings, common)
    _check_keywords(name, function, keywords)
    make = partial(function, **keywords)
    with blamed(name, f"a call with {keywords}"):
        made = _with_joint_rows(make())
    if isinstance(made, _Gymnasium) or is_pettingzoo(made):
        made.close()
        made = object_task(make, common, name).hiding()
    elif _is_jax_task(made):
        common = check_settings(COMMON_SETTINGS, common, owner=name)
        return _under_name(made, name, common, settings)
    elif not isinstance(made, HostTask):
        raise UsageError(
            f"{name} returned a {type(made).__name__}; it must return a Gymnasium or PettingZoo "
            "environment, an Env with spec, reset and step, or what make_env gives"
        )
    elif common:
        raise UsageError(f"{name} calls make_env itself; give {min(common)} there")
    else:
        inner = made.fingerprint or str
        made = replace(made, fingerprint=lambda: labelled(name, [function, inner()]))
    return replace(made, spec=replace(made.spec, name=name, settings=settings))


def _find_function(name: str) -> Callable[..., Any] | None:
    """What `module:function` names; None for any other name, `module:Id` included."""
    module_name, _, attribute = name.rpartition(":")
    if not module_name or name.startswith(PREFIX) or not attribute.isidentifier():
        return None
    module = import_module(module_name)
    if attribute in gymnasium.registry:
        return None
    function = getattr(module, attribute, None)
    if not callable(function):
        own = [key for key, x in vars(module).items() if callable(x) and key[0] != "_"]
        raise unknown(f"function of {module.__name__}", attribute, own)
    return function  # type: ignore[no-any-return]


def _keywords_of(function: Callable[..., Any]) -> list[str]:
    """The names of a function's parameters, less its `*args` and `**kwargs`."""
    parameters = inspect.signature(function).parameters.values()
    return [one.name for one in parameters if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)]


def _check_keywords(name: str, function: Callable[..., Any], keywords: Mapping[str, Any]) -> None:
    """Refuse keywords that the function does not take, and name any that it lacks."""
    parameters, own = inspect.signature(function).parameters, _keywords_of(function)
    takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    for key in keywords:
        if key not in own and not takes_any:
            raise unknown(f"{name} setting", key, own)
    for key in own:
        if key not in keywords and parameters[key].default is inspect.Parameter.empty:
            raise UsageError(f"{name} needs {key}; give --env.{key.replace('_', '-')}")


def _checked(declared: dict[str, Setting], given: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Those of a named task's settings that are declared."""
    return check_settings(declared, {k: x for k, x in given.items() if k in declared}, owner=name)


def _without(settings: Mapping[str, Any], others: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in others}


def _under_name(
    env: Any, name: str, common: Mapping[str, Any], settings: Mapping[str, Any]
) -> JaxTask:
    """A JAX task under the `common` settings, which `name` and `settings` make again."""
    task = jax_task(env, common, name=name, settings={}, info=reported_names(env))
    return replace(task, spec=replace(task.spec, settings=settings), by_name=True)
