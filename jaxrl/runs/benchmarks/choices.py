"""The agents and tasks of a benchmark, as a command line, a config or Python names them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jaxrl.errors import UsageError
from jaxrl.names import AGENTS, builtin_name
from jaxrl.runs.spec.values import Bare, plain_name, split_list
from jaxrl.runs.store.folder import describe_point

_ITEM = re.compile(r"(?:((?:[^=()]|\([^()]*+\))++)=)?([^=()]++)(?:\((.*)\))?", re.DOTALL)
_EXAMPLES = {
    "agent": "ppo,short=ppo(gae_lambda=0.5,epochs=2)",
    "env": "CartPole-v1,heavy=CartPole-v1(gravity=20)",
}


@dataclass(frozen=True)
class Choice:
    """An agent or a task, by name or as an object, and its settings, which may still be text."""

    what: Any
    settings: Mapping[str, Any]


def read_choices(kind: str, given: Any) -> dict[str, Choice]:
    """Each choice under its label.

    Args:
        kind: "agent" or "env".
        given: Text such as `ppo,short=ppo(epochs=2)`; a list of such texts, of objects, or of
            tables with `name`, `kind` and settings; or a table of any of those by label.
    """
    choices: dict[str, Choice] = {}
    for label, choice in _labelled(kind, given):
        if label in choices:
            raise UsageError(
                f"{label} is given twice; remove one, or name it as in {_EXAMPLES[kind]}"
            )
        choices[label] = choice
    if not choices:
        raise UsageError(f"{kind}s is empty; give some, as in {_EXAMPLES[kind]}")
    return choices


def _labelled(kind: str, given: Any) -> Iterator[tuple[str, Choice]]:
    if isinstance(given, Mapping):
        yield from (_read(kind, item, str(label)) for label, item in given.items())
        return
    is_list = isinstance(given, Sequence) and not isinstance(given, str)
    for item in given if is_list else [given]:
        yield from (_read(kind, x) for x in (split_list(item) if isinstance(item, str) else [item]))


def _read(kind: str, item: Any, label: str | None = None) -> tuple[str, Choice]:
    what, settings = item, {}
    if isinstance(item, Mapping):
        own = {plain_name(str(key)): key for key in item}
        label = str(item[own["name"]]) if "name" in own else label
        what = item[own[kind]] if kind in own else label
        settings = {k: x for k, x in item.items() if k not in (own.get("name"), own.get(kind))}
    elif isinstance(item, str):
        named, what, settings = _parse(kind, item.strip() or label or "")
        label = label or named
    if what is None or isinstance(what, bool | int | float | list | Mapping):
        raise UsageError(f"{item!r} names no {kind}; write them as in {_EXAMPLES[kind]}")
    if isinstance(what, str):
        what = str(what).strip()
        what = what.lower() if what.lower() in AGENTS else builtin_name(what) or what
    if not (label or "").strip():
        label = what if isinstance(what, str) else getattr(what, "__name__", type(what).__name__)
        varied = {k: x for k, x in settings.items() if (kind, k) != ("env", "steps")}
        label += f" ({describe_point(varied)})" * bool(varied)
    return str(label).strip(), Choice(what, settings)


def _parse(kind: str, text: str) -> tuple[str | None, str, dict[str, Any]]:
    match = _ITEM.fullmatch(text)
    pairs = [part.partition("=") for part in split_list(match[3] or "")] if match else []
    if not match or not all(equals for _, equals, _ in pairs):
        raise UsageError(
            f"cannot read {text!r}; write {kind}s as in {_EXAMPLES[kind]}, with lists as [1,2], "
            "and close each bracket of a name before you open another"
        )
    settings = {name.strip().replace("-", "_"): Bare(value.strip()) for name, _, value in pairs}
    if len(settings) < len(pairs):
        raise UsageError(f"{text} gives a setting twice; remove one")
    return match[1], match[2], settings
