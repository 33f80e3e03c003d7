"""Tasks from Gymnasium's registry."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import gymnasium
from gymnasium.envs import registration

from jaxrl.envs.host.as_gymnasium import OWN_FAMILIES, register_tasks
from jaxrl.envs.host.instances import gymnasium_task
from jaxrl.envs.host.layers import GymnasiumEnv, with_limit
from jaxrl.envs.host.outputs import failure
from jaxrl.envs.host.task import HostTask
from jaxrl.errors import UsageError, import_extra, missing_extra, one_line, unknown
from jaxrl.imports import import_module
from jaxrl.names import TASKS

PREFIX = "gymnasium:"
_EXTRAS = {"gymnasium.envs.box2d": "box2d", "gymnasium.envs.mujoco": "mujoco"}
_ROBOTICS = "gymnasium_robotics"
# How the ids of other packages start, and the module and the extra that register them.
_PACKAGES = {
    "MiniGrid-|BabyAI-": ("minigrid", "minigrid"),
    "Fetch|HandReach|HandManipulate|AdroitHand": (_ROBOTICS, "robotics"),
    "PointMaze|AntMaze|FrankaKitchen": (_ROBOTICS, "robotics"),
}


def find_registered(name: str) -> registration.EnvSpec:
    """The registry's entry for `Id`, `module:Id`, or either after `gymnasium:`."""
    module, _, env_id = name.removeprefix(PREFIX).rpartition(":")
    if module and module != "ale_py":
        import_module(module)
    elif env_id.startswith(OWN_FAMILIES):
        register_tasks()
    elif module or env_id.upper().startswith("ALE/") or "NoFrameskip" in env_id:
        import_extra("ale_py", purpose="Atari", extra="atari")
    for starts, (package, extra) in _PACKAGES.items():
        if env_id not in gymnasium.registry and re.match(starts, env_id, re.IGNORECASE):
            import_extra(package, purpose=env_id, extra=extra)
    if env_id not in gymnasium.registry:
        ours = TASKS if env_id == name else ()
        prefix = name.removesuffix(env_id)
        raise unknown("task", name, [*ours, *(prefix + known for known in gymnasium.registry)])
    return gymnasium.registry[env_id]


def registered_task(name: str, settings: Mapping[str, Any]) -> HostTask:
    """The task with a Gymnasium id. Its settings, but for our own, go to `gymnasium.make`."""
    # The loop resets in order and checks every output, so Gymnasium's guards would only cost time.
    entry = replace(find_registered(name), order_enforce=False, disable_env_checker=True)
    if str(entry.entry_point).startswith("__main__:"):  # A worker process has another `__main__`.
        creator: Any = registration.load_env_creator(str(entry.entry_point))
        entry = replace(entry, entry_point=creator)
    keywords = {key: value for key, value in settings.items() if key not in ("hide", "log_info")}
    limit = settings.get("max_episode_steps")

    def make(index: int, render: bool) -> GymnasiumEnv:
        drawn: dict[str, Any] = {"render_mode": "rgb_array"} if render else {}
        try:
            env = gymnasium.make(entry, **keywords | drawn)
            return with_limit(env, limit)
        except UsageError:
            raise
        except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
            for package, extra in _EXTRAS.items():
                if str(entry.entry_point).startswith(package):
                    raise missing_extra(name, extra) from error
            raise UsageError(f"{name} cannot be made: {one_line(error)}") from error
        except Exception as error:
            if isinstance(error, AssertionError) and str(entry.entry_point).startswith(_ROBOTICS):
                raise missing_extra(
                    f"{name}, which fails on MuJoCo 3.12 or later,", "robotics"
                ) from error
            if keywords or render:
                cause = error.__cause__ or error
                raise UsageError(
                    f"{name} cannot be made with {keywords | drawn}: {one_line(cause)}"
                ) from error
            raise failure(name, "its constructor", error) from error

    return gymnasium_task(make, name=name, settings=settings)
