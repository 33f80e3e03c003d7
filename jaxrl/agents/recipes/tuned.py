"""Tuned settings: `tuned/AGENT.toml` has a table for each task, or pattern of tasks."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from importlib import resources
from typing import Any

from jaxrl.errors import UsageError
from jaxrl.types import EnvSpec

PRESETS = "accelerator", "cpu"
_FALLBACK_STEPS = 100_000
_ANY_TASK = "*"


@dataclass(frozen=True, kw_only=True)
class SpecWithDefaults(EnvSpec):
    """A task's spec, with `defaults` that win over the shipped ones but not over given keywords.

    A user's function passes its spec on to a built-in agent, and so can be made to build the agent
    of a run that an earlier version stored, when other defaults held.
    """

    defaults: Mapping[str, Any] = field(default_factory=dict)


def _lookup(agent: str, task: str) -> dict[str, Any]:
    """Merge every table that matches the task, in the file's order.

    A table's name is one or more patterns joined by "|". `like = "dqn"` at the top of a file
    starts from another agent's settings.
    """
    file = resources.files("jaxrl.agents") / "tuned" / f"{agent}.toml"
    if not agent.isidentifier() or not file.is_file():
        return {}
    tables = tomllib.loads(file.read_text(encoding="utf-8"))
    found = _lookup(tables.pop("like"), task) if "like" in tables else {}
    for patterns, settings in tables.items():
        if any(fnmatchcase(task.removeprefix("gymnasium:"), one) for one in patterns.split("|")):
            found |= settings
    return found


def tuned_settings(agent: str, task: str) -> dict[str, Any]:
    """The settings shipped for an agent on a task; empty if there are none."""
    return {name: value for name, value in _lookup(agent, task).items() if name != "steps"}


def _preset(agent: str, preset: str | None) -> dict[str, Any]:
    """`tuned/PRESET.toml` has a table for each agent."""
    return _lookup(preset, agent) if preset else {}


def preset_settings(agent: str, preset: str | None) -> dict[str, Any]:
    """The settings of a preset; empty for None."""
    if preset and not _preset(agent, preset):
        raise UsageError(f"{agent} has no preset {preset}; leave it out")
    return {name: value for name, value in _preset(agent, preset).items() if name != "steps"}


def default_steps(agent: str, task: str, tuned: bool = True, preset: str | None = None) -> int:
    """The budget of a run that is not given one."""
    shipped = _lookup(agent, task if tuned else _ANY_TASK) | _preset(agent, preset)
    return int(shipped.get("steps", _FALLBACK_STEPS))
