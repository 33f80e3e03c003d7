"""Tasks from a user's Gymnasium objects: a factory, an environment or a vector environment."""

import copy
import warnings
from collections.abc import Callable, Mapping
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
from gymnasium.utils import EzPickle
from gymnasium.vector import VectorEnv

from jaxrl.envs.host.instances import gymnasium_task
from jaxrl.envs.host.layers import GymnasiumEnv, WithMembers, fingerprint_of, member_makers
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
        # Stepping members here is faster, and needs no autoreset mode.
        members = list(member_makers(example)) if isinstance(example, WithMembers) else []
    makers = [partial(_call, x) for x in members or [task if is_factory else _copier(task)]]
    limit = settings.get("max_episode_steps")

    def make(index: int, render: bool) -> GymnasiumEnv:
        env = makers[index % len(makers)]()
        return env if limit is None else gymnasium.wrappers.TimeLimit(env, limit)

    if isinstance(example, gymnasium.Env | WithMembers):
        made = gymnasium_task(make, name=name, settings=settings)
    elif limit is not None:
        raise UsageError(
            "max_episode_steps cannot be imposed on a vector environment; set it in make_vec"
        )
    else:
        made = vector_task(makers[0], name=name, settings=settings)
    recipe = task if is_factory and not isinstance(task, type) else None
    return replace(made, fingerprint=partial(fingerprint_of, makers, recipe))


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
