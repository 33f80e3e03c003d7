"""The built-in tasks, from a name and settings."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from jaxrl.envs.tasks import bit_flip, block_arrange, classic, deep_sea, minatar, probes
from jaxrl.envs.wrappers import COMMON_SETTINGS, JaxTask, jax_task
from jaxrl.settings import Setting, check_settings, settings_of

_MODULES = {
    "": classic,
    "BitFlip": bit_flip,
    "DeepSea": deep_sea,
    "MinAtar": minatar,
    "BlockArrange": block_arrange,
    "Probe": probes,
}


def builtin_class(name: str) -> Any:
    """`Family/Task-v0` is the class `Task` in its own module, or else in its family's."""
    family, _, task = name.rpartition("-")[0].rpartition("/")
    return getattr(_MODULES.get(task) or _MODULES[family], task)


def builtin_settings(name: str) -> dict[str, Setting]:
    """The task's own settings, then the common ones."""
    task = builtin_class(name)
    limit = replace(COMMON_SETTINGS["max_episode_steps"], default=task.time_limit)
    return settings_of(task) | COMMON_SETTINGS | {"max_episode_steps": limit}


def builtin_task(name: str, given: Mapping[str, Any]) -> JaxTask:
    """The task. Its spec records every setting, defaults included."""
    declared = builtin_settings(name)
    settings = {key: setting.default for key, setting in declared.items()}
    settings |= check_settings(declared, given, owner=name)
    own = {key: value for key, value in settings.items() if key not in COMMON_SETTINGS}
    return jax_task(builtin_class(name)(**own), settings, name=name)
