"""Flags as people type them. Values stay text until the setting that takes one reads it."""

import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxrl.errors import UsageError
from jaxrl.runs.spec.values import Bare, plain_name, read_number, read_values
from jaxrl.settings import Setting

_HELP_WIDTH, _FLAG_WIDTH = 100, 34


@dataclass(frozen=True)
class Arguments:
    """A command line.

    Attributes:
        words: Those that belong to no flag.
        flags: Under plain names. A flag without a value is "true", and `--no-NAME` is "false".
        lists: The values of each flag that may be repeated and was given.
        task: The `--env.NAME` flags.
    """

    words: list[str]
    flags: dict[str, Any]
    lists: dict[str, list[str]]
    task: dict[str, Any]
    wants_help: bool

    def at_most(self, count: int, usage: str) -> list[str | None]:
        """The words, padded with None."""
        if len(self.words) > count:
            raise UsageError(f"{self.words[count]!r} is one word too many; usage: {usage}")
        return [*self.words, *[None] * (count - len(self.words))]

    def read(self, declared: Mapping[str, Setting], command: str) -> dict[str, Any]:
        """The value of every declared flag; any other is refused."""
        given = read_values(declared, self.flags, owner=command)
        return {name: setting.default for name, setting in declared.items()} | given


def parse(
    arguments: Sequence[str],
    *,
    repeatable: Collection[str] = (),
    texts: Collection[str] = (),
    switches: Collection[str] = (),
) -> Arguments:
    """Split a command line. The flags in `texts` need a value, and `switches` take none."""
    words: list[str] = []
    flags: dict[str, Any] = {}
    lists: dict[str, list[str]] = {}
    task: dict[str, Any] = {}
    rest = [one for one in arguments if one not in ("-h", "--help")]
    wants_help = len(rest) < len(arguments)
    while rest:
        word = rest.pop(0)
        if not _is_flag(word):
            words.append(word)
            continue
        typed, equals, value = word.lstrip("-").partition("=")
        name = plain_name(typed)
        if name.startswith("no_") and not equals:
            name, typed, value = name[3:], typed[3:], "false"
        elif not equals and name not in switches:
            value = rest.pop(0) if rest and not _is_flag(rest[0]) else ""
            # Widths may follow one another, as in --hidden 64 64.
            while rest and read_number(value.split(" ")[0]) and read_number(rest[0]) is not None:
                value += f" {rest.pop(0)}"
        if name in texts and not value:
            raise UsageError(f"--{typed} needs a value")
        if name in repeatable:
            lists.setdefault(name, []).extend([value] if value else [])
            continue
        table = task if name.startswith("env.") else flags
        name = typed[len("env.") :].replace("-", "_") if table is task else name
        if name in table:
            raise UsageError(f"--{typed} is given twice; remove one")
        table[name] = Bare(value if value or equals else "true")
    return Arguments(words, flags, lists, task, wants_help)


def _is_flag(word: str) -> bool:
    return word.startswith("--") or (word[:1] == "-" and word[1:2].isalpha())


def pairs(flag: str, values: Iterable[str], example: str) -> dict[str, Bare]:
    """Values such as `gamma=0.9,0.99`, by name."""
    table = {}
    for text in values:
        name, equals, value = text.partition("=")
        if not equals:
            raise UsageError(f"--{flag} takes NAME=VALUE, as in {example}, not {text!r}")
        if name in table:
            raise UsageError(f"--{flag} {name} is given twice; remove one")
        table[name] = Bare(value)
    return table


def new_file(path: str, *, overwrite: bool) -> Path:
    """A file to write, whose folder now exists."""
    file = Path(path).expanduser()
    if file.is_dir():
        raise UsageError(f"{file} is a folder; name a file")
    if file.exists() and not overwrite:
        raise UsageError(f"{file} exists; choose another name, or give --overwrite")
    file.parent.mkdir(parents=True, exist_ok=True)
    return file


def flag_help(flag: str, about: str) -> str:
    """One flag in a help text."""
    indent = " " * _FLAG_WIDTH
    first = f"  {flag}".ljust(_FLAG_WIDTH)
    if len(flag) + 4 > _FLAG_WIDTH:
        return f"  {flag}\n" + textwrap.indent(
            textwrap.fill(about, _HELP_WIDTH - len(indent)), indent
        )
    return (
        textwrap.fill(about, _HELP_WIDTH, initial_indent=first, subsequent_indent=indent) or first
    )


def settings_help(
    settings: Mapping[str, Setting], values: Mapping[str, Any] | None = None, prefix: str = ""
) -> str:
    """Settings as flags, each with its default or the value in `values`."""
    lines = []
    for name, setting in settings.items():
        flag = (prefix + name).replace("_", "-")
        kind = "|".join(map(str, setting.choices)) or setting.kind.__name__.upper()
        shown = (
            f"--[no-]{flag}" if setting.kind is bool else f"--{flag} {kind}{',...' * setting.many}"
        )
        value = (values or {}).get(name, setting.default)
        text = ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value).lower()
        default = "" if value in (None, ()) else f" [{text}]"
        lines.append(flag_help(shown, setting.about.help.rstrip(".") + default))
    return "\n".join(lines)
