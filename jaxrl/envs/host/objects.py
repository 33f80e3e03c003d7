"""Tasks from a user's Gymnasium objects: a factory, an environment or a vector environment."""

from collections.abc import Callable, Mapping
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from jaxrl.envs.host.copies import Original, copier, member_makers
from jaxrl.envs.host.instances import gymnasium_task
from jaxrl.envs.host.layers import GymnasiumEnv, WithMembers, fingerprint_of, with_limit
from jaxrl.envs.host.outputs import blamed
from jaxrl.envs.host.pettingzoo import ParallelAsGymnasium, is_pettingzoo
from jaxrl.envs.host.task import HostTask
from jaxrl.envs.host.vector import vector_task
from jaxrl.errors import UsageError
from jaxrl.settings import CUSTOM


def object_task(task: Any, settings: Mapping[str, Any], name: str = CUSTOM) -> HostTask:
    """A task from objects. Training and evaluation need their own instances, so it copies."""
    is_factory = not (isinstance(task, gymnasium.Env | VectorEnv) or is_pettingzoo(task))
    example = (
        _call(task if is_factory else copier(task)) if is_factory or is_pettingzoo(task) else task
    )
    if not isinstance(example, gymnasium.Env | VectorEnv):
        raise UsageError(
            f"the factory returned a {type(example).__name__}; it must make a Gymnasium environment"
        )
    with closing(example) if is_factory else nullcontext():
        # Stepping members here is faster, and needs no autoreset mode.
        members = list(member_makers(example)) if isinstance(example, WithMembers) else []
    makers = [partial(_call, x) for x in members or [task if is_factory else copier(task)]]
    limit = settings.get("max_episode_steps")

    def make(index: int, render: bool) -> GymnasiumEnv:
        return with_limit(makers[index % len(makers)](), limit)

    if isinstance(example, gymnasium.Env | WithMembers):
        made = gymnasium_task(make, name=name, settings=settings, kinds=len(makers))
    elif limit is not None:
        raise UsageError(
            "max_episode_steps cannot be imposed on a vector environment; set it in make_vec"
        )
    else:
        made = vector_task(makers[0], name=name, settings=settings)
    recipe = task if is_factory and not isinstance(task, type) else None
    original = None if is_factory else Original(task)
    return replace(made, fingerprint=partial(fingerprint_of, makers, recipe), original=original)


def _call(factory: Callable[[], Any]) -> Any:
    with blamed("the environment factory", "a call without arguments"):
        made = factory()
        return ParallelAsGymnasium(made) if is_pettingzoo(made) else made
