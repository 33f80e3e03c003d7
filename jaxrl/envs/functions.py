"""A user's function or class that makes a task, named as `module:function`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium

from jaxrl.envs.host.registry import PREFIX
from jaxrl.errors import UsageError, unknown
from jaxrl.imports import import_module


def find_function(name: str) -> Callable[..., Any] | None:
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


def keywords_of(function: Callable[..., Any]) -> list[str]:
    """The names of a function's parameters, less its `*args` and `**kwargs`."""
    parameters = inspect.signature(function).parameters.values()
    return [one.name for one in parameters if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)]


def check_keywords(name: str, function: Callable[..., Any], keywords: Mapping[str, Any]) -> None:
    """Refuse keywords that the function does not take, and name any that it lacks."""
    parameters, own = inspect.signature(function).parameters, keywords_of(function)
    takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    for key in keywords:
        if key not in own and not takes_any:
            raise unknown(f"{name} setting", key, own)
    for key in own:
        if key not in keywords and parameters[key].default is inspect.Parameter.empty:
            raise UsageError(f"{name} needs {key}; give --env.{key.replace('_', '-')}")
