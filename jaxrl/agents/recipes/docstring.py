"""An agent's docstring, from the help of its settings, so that the two cannot disagree."""

import inspect
import re
import textwrap
from collections.abc import Mapping
from typing import Any

from jaxrl.names import OFFLINE_AGENTS
from jaxrl.settings import Setting

_WIDTH = 96
_ATTRIBUTE = re.compile(r"^    (\w+): (.*(?:\n        .*)*)", re.MULTILINE)
_SHAPES = "\nIn shapes, R counts samples, F features, A actions, and N and M atoms of the return."
_FIRST = {
    "spec": "The task's `jaxrl.EnvSpec`, as in `env.spec`.",
    "tuned": "Start from the settings that were tuned for this task, where there are any.",
}


def _of_parts(options_type: type) -> dict[str, str]:
    """What the `Attributes` of the options' docstrings say of each built part."""
    docstrings = (inspect.cleandoc(one.__doc__ or "") for one in reversed(options_type.__mro__))
    return {name: text for one in docstrings for name, text in _ATTRIBUTE.findall(one)}


def describe(
    summary: str,
    name: str,
    options_type: type,
    declared: Mapping[str, Setting],
    defaults: Mapping[str, Any],
    task: str,
) -> str:
    """The summary, then each keyword with its default, and an example on a task."""
    texts, parts = dict(_FIRST), _of_parts(options_type)
    for keyword, default in defaults.items():
        if keyword in declared:
            setting = declared[keyword]
            choices = f" One of {', '.join(map(repr, setting.choices))}." * bool(setting.choices)
            texts[keyword] = f"{setting.about.help}{choices} Default: {default!r}."
        else:
            texts[keyword] = " ".join(parts[keyword].split())
    arguments = (
        textwrap.fill(f"{k}: {x}", _WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for k, x in texts.items()
    )
    budget = 'dataset="mine-v0", updates=50_000' if name in OFFLINE_AGENTS else "steps=50_000"
    example = [
        f'env = jaxrl.make_env("{task}")',
        f"agent = jaxrl.agents.{name}(env.spec, learning_rate=3e-4)",
        f"jaxrl.train(agent, env, {budget}).eval_returns",
    ]
    return "\n".join(
        [inspect.cleandoc(summary), _SHAPES, "\nArgs:", *arguments, "\nExample:"]
        + [f"    >>> {line}" for line in example]
    )
