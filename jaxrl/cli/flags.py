"""The command line, read by argparse once each flag is spelt in one way."""

import argparse
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from jaxrl.errors import UsageError
from jaxrl.names import AGENTS
from jaxrl.runs.spec.options import DATA_OPTIONS
from jaxrl.runs.spec.values import Bare, is_truth, plain_name, read_number, read_value, read_values
from jaxrl.settings import Setting

_HELP_WIDTH, _FLAG_WIDTH = 100, 34
_TASK, _WORDS, _HELP = "env.", "WORD", "HELP"


@dataclass(frozen=True)
class Arguments:
    """A command line.

    Attributes:
        words: Those that belong to no flag.
        flags: Under plain names, each as its declared type. One that nothing declares stays text.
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


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


class _Once(argparse.Action):
    def __call__(self, parser: Any, found: Any, value: Any, flag: str | None = None) -> None:
        if hasattr(found, self.dest):
            raise UsageError(f"--{self.dest.replace('_', '-')} is given twice; remove one")
        setattr(found, self.dest, value)


def parse(
    arguments: Sequence[str],
    declared: Mapping[str, Setting],
    *,
    repeatable: Collection[str] = (),
    find: Callable[[str], Setting | None] = lambda name: None,
) -> Arguments:
    """Read a command line.

    Args:
        arguments: Its words.
        declared: The command's own flags.
        repeatable: The flags that gather a list of texts.
        find: Says how many words another flag takes, by a setting of that name, if it knows one.
    """
    spelt = list(_spelt(arguments, repeatable, lambda name: declared.get(name) or find(name)))
    parser = _Parser(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    parser.add_argument(_WORDS, nargs="*", default=[])
    parser.add_argument("-h", "--help", action="store_true", dest=_HELP, default=False)
    for name in {word[2:].partition("=")[0] for word in spelt if word[:2] == "--" and "=" in word}:
        reader = partial(_read, declared[name]) if name in declared else Bare
        action: Any = "append" if name in repeatable else _Once
        parser.add_argument(f"--{name}", dest=name, type=reader, action=action)
    flags = vars(parser.parse_intermixed_args(spelt))
    lists = {name: [*filter(None, flags.pop(name))] for name in repeatable if name in flags}
    task = {
        name.removeprefix(_TASK): flags.pop(name) for name in [*flags] if name.startswith(_TASK)
    }
    return Arguments(flags.pop(_WORDS), flags, lists, task, flags.pop(_HELP))


def _read(setting: Setting, text: str) -> Any:
    try:
        return read_value(setting, text)
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _spelt(
    arguments: Sequence[str], repeatable: Collection[str], find: Callable[[str], Setting | None]
) -> Iterator[str]:
    """The words with each flag as `--plain_name=VALUE`, whatever its case, hyphens and spacing."""
    rest = list(arguments)
    while rest:
        word = rest.pop(0)
        if word in ("-h", "--help") or not _is_flag(word):
            yield word
            continue
        typed, equals, value = word.lstrip("-").partition("=")
        name = plain_name(typed)
        if name.startswith(_TASK):  # A task's keywords may have capitals.
            name = _TASK + typed[len(_TASK) :].replace("-", "_")
        if not name or name == "help":
            raise UsageError(f"{word!r} is no flag; see --help")
        if name.startswith("no_") and not equals:
            name, value = name[3:], "false"
            if (setting := find(name)) and setting.kind is not bool:
                if not setting.optional:
                    raise UsageError(
                        f"--{typed[3:]} is no switch; give it a value, or leave it out"
                    )
                value = "none"
        elif not equals:
            value = _take_value(rest, lambda name=name: find(name))  # type: ignore[misc]
            if not value and name not in repeatable:
                if name != "wandb" and (setting := find(name)) and setting.kind is not bool:
                    raise UsageError(f"--{typed} needs a value")
                value = "true"
        yield f"--{name}={value}"


def _take_value(rest: list[str], setting: Callable[[], Setting | None]) -> str:
    """Remove and return the words that belong to a flag. A switch takes only a yes or a no."""
    if not rest or _is_flag(rest[0]):
        return ""
    may_be_word = read_number(rest[0]) is None and not is_truth(rest[0])
    if may_be_word and getattr(setting(), "kind", None) is bool:
        return ""
    words = [rest.pop(0)]
    while rest and read_number(words[0]) and read_number(rest[0]) is not None:  # --hidden 64 64
        words.append(rest.pop(0))
    return " ".join(words)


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


def find_setting(arguments: Sequence[str], name: str) -> Setting | None:
    """A setting of this name, of the agent that comes first in `arguments` or of a built-in one."""
    if name.startswith(_TASK):
        return None
    from jaxrl.runs.spec.builders import find_builder

    own = [word for word in arguments[:1] if ":" in word and not _is_flag(word)]
    found = (find_builder(agent).own.get(name) for agent in [*own, *AGENTS])
    return next(filter(None, found), DATA_OPTIONS.get(name))


def new_file(path: str, *, overwrite: bool) -> Path:
    """A file that may be written."""
    file = Path(path).expanduser()
    if file.is_dir():
        raise UsageError(f"{file} is a folder; name a file")
    if file.exists() and not overwrite:
        raise UsageError(f"{file} exists; choose another name, or give --overwrite")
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
