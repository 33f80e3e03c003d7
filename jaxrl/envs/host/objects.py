"""Tasks from a user's Gymnasium objects: a factory, an environment or a vector environment."""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
from gymnasium.utils import EzPickle
from gymnasium.vector import VectorEnv

from jaxrl import fingerprints
from jaxrl.envs.host.instances import gymnasium_task
from jaxrl.envs.host.layers import GymnasiumEnv, WithMembers, changed_attributes, fingerprint_of
from jaxrl.envs.host.outputs import blamed
from jaxrl.envs.host.task import HostTask
from jaxrl.envs.host.vector import vector_task
from jaxrl.errors import UsageError
from jaxrl.settings import CUSTOM


def object_task(task: Any, settings: Mapping[str, Any], name: str = CUSTOM) -> HostTask:
    """A task from objects. Training and evaluation need their own instances, so it copies."""
    is_factory = not isinstance(task, gymnasium.Env | VectorEnv)
    example = _call(task) if is_factory else task
    if not isinstance(example, gymnasium.Env | VectorEnv):
        raise UsageError(
            f"the factory returned a {type(example).__name__}; it must make a Gymnasium environment"
        )
    with closing(example) if is_factory else nullcontext():
        factories = _members(example) or [task if is_factory else _copier(task)]
    limit = settings.get("max_episode_steps")

    def make(index: int, render: bool) -> GymnasiumEnv:
        env = _call(factories[index % len(factories)])
        return env if limit is None else gymnasium.wrappers.TimeLimit(env, limit)

    if isinstance(example, gymnasium.Env | WithMembers):
        made = gymnasium_task(make, name=name, settings=settings)
    elif limit is not None:
        raise UsageError(
            "max_episode_steps cannot be imposed on a vector environment; set it in make_vec"
        )
    else:
        made = vector_task(partial(_call, factories[0]), name=name, settings=settings)
    recipe = task if is_factory and not isinstance(task, type) else None
    return replace(made, fingerprint=partial(_fingerprint, factories, recipe))


def _members(env: Any) -> list[Callable[[], Any]]:
    """What makes each member, if any. Stepping them here is faster, and needs no autoreset mode."""
    if not isinstance(env, WithMembers):
        return []
    changes = changed_attributes(env)
    return [partial(_member, *one) for one in zip(env.env_fns, changes, strict=True)]


def _member(make: Callable[[], GymnasiumEnv], changes: Mapping[str, Any]) -> GymnasiumEnv:
    env = make()
    for name, value in changes.items():
        env.set_wrapper_attr(name, copy.deepcopy(value))
    return env


def _fingerprint(factories: Sequence[Callable[[], Any]], recipe: Any) -> str:
    """The `recipe` counts too, since it may set what no attribute shows, as in a physics model."""
    text = fingerprint_of([partial(_call, factory) for factory in factories])
    return fingerprints.labelled(fingerprints.split(text)[0], [text, recipe])


def _call(factory: Callable[[], Any]) -> Any:
    with blamed("the environment factory", "a call without arguments"):
        return factory()


def _copier(env: Any) -> Callable[[], Any]:
    fix = "pass make_env a function that makes it"
    if isinstance(env.unwrapped, EzPickle):
        warnings.warn(
            f"copies of {type(env.unwrapped).__name__} are rebuilt from its constructor's "
            f"arguments; if you changed it afterwards, {fix}",
            stacklevel=4,
        )
    try:
        template = copy.deepcopy(env)
    except Exception as error:
        raise UsageError(f"{type(env).__name__} cannot be copied ({error}); {fix}") from error
    return lambda: copy.deepcopy(template)
