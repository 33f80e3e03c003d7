"""Tuned settings: `tuned/AGENT.toml` has a table for each task, or pattern of tasks."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from importlib import resources
from typing import Any

from jaxrl.errors import UsageError
from jaxrl.types import EnvSpec

PRESETS = "paper", "accelerator", "cpu"
_FALLBACK_STEPS = 100_000
_ANY_TASK = "*"


@dataclass(frozen=True, kw_only=True)
class SpecWithDefaults(EnvSpec):
    """A task's spec, with `defaults` that win over the shipped ones but not over given keywords.

    A user's function passes its spec on to a built-in agent, and so can be made to build the agent
    of a run that an earlier version stored, when other defaults held.
    """

    defaults: Mapping[str, Any] = field(default_factory=dict)


def _tables(name: str) -> dict[str, Any]:
    """Those of a file. TOML has no null, so "none" stands for it."""
    file = resources.files("jaxrl.agents") / "tuned" / f"{name}.toml"
    if not name.isidentifier() or not file.is_file():
        return {}
    return {
        title: table
        if title == "like"
        else {k: None if x == "none" else x for k, x in table.items()}
        for title, table in tomllib.loads(file.read_text(encoding="utf-8")).items()
    }


def _matches(name: str, patterns: str) -> bool:
    return any(fnmatchcase(name.removeprefix("gymnasium:"), one) for one in patterns.split("|"))


def _tuned(agent: str, task: str) -> dict[str, Any]:
    """Merge every table that matches the task, in the file's order.

    A table's name is one or more patterns joined by "|". `like = "dqn"` at the top of a file
    starts from another agent's settings, and `like = "paper"` in a table from the paper's.
    """
    tables = _tables(agent)
    found = _tuned(tables.pop("like"), task) if "like" in tables else {}
    for patterns, settings in tables.items():
        if _matches(task, patterns):
            found |= _preset(agent, task, settings.pop("like"), False) if "like" in settings else {}
            found |= settings
    return found


def _preset(agent: str, task: str, preset: str, is_image: bool) -> dict[str, Any]:
    """`tuned/PRESET.toml` has tables named "AGENTS", "AGENTS on TASKS" or "AGENTS on images"."""
    found = None
    for title, settings in _tables(preset).items():
        agents, _, tasks = title.partition(" on ")
        if _matches(agent, agents) and (
            is_image if tasks == "images" else _matches(task, tasks or "*")
        ):
            found = (found or {}) | settings
    if found is None:
        raise UsageError(f"{agent} has no preset {preset}; leave it out")
    return found


def shipped_settings(
    agent: str, task: str, tuned: bool = True, preset: str | None = None, is_image: bool = False
) -> dict[str, Any]:
    """The settings for an agent on a task, with their budget as "steps". A paper's replace the
    tuned ones, and any other preset's are added to them.
    """
    found = _tuned(agent, task) if tuned and preset != "paper" else {}
    return found | (_preset(agent, task, preset, is_image) if preset else {})


def tuned_settings(agent: str, task: str) -> dict[str, Any]:
    """The settings shipped for an agent on a task; empty if there are none."""
    return {name: value for name, value in _tuned(agent, task).items() if name != "steps"}


def default_steps(agent: str, task: str, tuned: bool = True, preset: str | None = None) -> int:
    """The budget of a run that is not given one."""
    shipped = _tuned(agent, _ANY_TASK) | shipped_settings(agent, task, tuned, agent and preset)
    return int(shipped.get("steps", _FALLBACK_STEPS))
