"""Named sets of tasks, each with a budget and with scores to normalise by."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

from jaxrl.errors import unknown

_OTHER_NAMES = {"classiccontrol": "classic"}


@dataclass(frozen=True, kw_only=True)
class Suite:
    """A table of `suites.toml`.

    Attributes:
        steps: The budget of each run.
        scores: For each task, a random policy's return and an expert's.
        source: Where those come from, in a sentence that a report can quote.
        env_settings: Of every task.
    """

    name: str
    steps: int
    scores: Mapping[str, tuple[float, float]]
    source: str
    env_settings: Mapping[str, Any] = field(default_factory=dict)


def all_suites() -> dict[str, Suite]:
    """Every suite by name."""
    text = (resources.files(__package__) / "suites.toml").read_text(encoding="utf-8")
    return {name: Suite(name=name, **table) for name, table in tomllib.loads(text).items()}


def suite_named(name: str) -> Suite | None:
    """The suite that `name` spells, in any case and with or without hyphens."""

    def plain(text: str) -> str:
        return re.sub(r"[-_\s]", "", text.lower())

    wanted = _OTHER_NAMES.get(plain(name), plain(name))
    return next((suite for suite in all_suites().values() if plain(suite.name) == wanted), None)


def find_suite(name: str) -> Suite:
    """`suite_named`, or an error that suggests one."""
    if (suite := suite_named(name)) is None:
        raise unknown("suite", name, all_suites())
    return suite
