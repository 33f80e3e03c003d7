"""A command's flags and its help, which argparse reads once each flag is spelt in one way."""

import argparse
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

from jaxrl.errors import UsageError
from jaxrl.imports import import_module
from jaxrl.names import AGENTS
from jaxrl.runs.spec.options import DATA_OPTIONS
from jaxrl.runs.spec.values import Bare, is_truth, plain_name, read_number, read_values
from jaxrl.settings import Setting

Sections = dict[str, dict[str, str]]  # Of a help text: under each title, the help of each flag.

TASK_FLAG = {"--env.NAME VALUE": "Give the task a setting."}
IMPORT_FLAG = {"--import MODULE": "Allow importing a module that a stored run names."}
_TASK, _WORDS, _HELP = "env.", "WORD", "HELP"


@dataclass(frozen=True)
class Arguments:
    """A command line.

    Attributes:
        typed: All its words, as they were given.
        words: Those that belong to no flag.
        flags: Under plain names, each as its declared type. One that nothing declares stays text.
        lists: The values of each flag that may be repeated and was given.
        task: The `--env.NAME` flags.
    """

    typed: Sequence[str]
    words: list[str]
    flags: dict[str, Any]
    lists: dict[str, list[str]]
    task: dict[str, Any]
    wants_help: bool

    def imports(self) -> list[str]:
        """Import the modules that `--import` allows, and return their names."""
        return [import_module(name).__name__ for name in self.lists.get("import", ())]


@dataclass(frozen=True)
class Command:
    """What a command takes.

    Attributes:
        usage: Its name and its words, as they follow `jaxrl`.
        declared: Its flags that are settings.
        others: The help of each of its other flags.
        repeatable: The flags that gather a list of texts.
        most_words: How many words may belong to no flag, if there is a limit.
        is_open: It takes an agent's settings too, and is told only of the flags that were given.
            Any other command refuses what it does not declare, and gets the defaults of the rest.
        topics: The flags that its help lists apart, under each title.
        more_help: The further sections of its help.
    """

    usage: str
    declared: Mapping[str, Setting]
    others: Mapping[str, str]
    repeatable: Collection[str] = ("import",)
    most_words: int | None = None
    is_open: bool = False
    topics: Mapping[str, Collection[str]] = field(default_factory=dict)
    more_help: Callable[[Arguments], Sections] = lambda line: {}

    def __call__(self, run: Callable[[Arguments], int]) -> Callable[[Sequence[str]], int]:
        """As a decorator, give `run` the command line that was read, or else print the help."""

        def read_and_run(arguments: Sequence[str]) -> int:
            line = self.parse(arguments)
            if line.wants_help:
                print(
                    _help(self.usage, run.__doc__, self._sections() | self.more_help(line)), end=""
                )
                return 0
            if self.most_words is not None and (more := line.words[self.most_words :]):
                raise self.misused(f"{more[0]!r} is one word too many")
            return run(line)

        return read_and_run

    def _sections(self) -> Sections:
        titles = {name: title for title, names in self.topics.items() for name in names}
        sections: Sections = {title: {} for title in ("Flags", *self.topics)}
        for name, setting in self.declared.items():
            sections[titles.get(name, "Flags")] |= settings_help({name: setting})
        return sections | {"Flags": sections["Flags"] | dict(self.others)}

    def misused(self, reason: str) -> UsageError:
        """The error for a line that does not follow the usage."""
        return UsageError(f"{reason}; usage: jaxrl {self.usage}")

    def parse(self, arguments: Sequence[str]) -> Arguments:
        """Read the words that follow the command's name."""

        def find(name: str) -> Setting | None:
            return self.declared.get(name) or (_find(arguments, name) if self.is_open else None)

        spelt = list(_spelt(arguments, self.repeatable, find))
        parser = _Parser(add_help=False, allow_abbrev=False)
        parser.add_argument(_WORDS, nargs="*", default=[])
        parser.add_argument("-h", "--help", action="store_true", dest=_HELP)
        for flag in {word.partition("=")[0] for word in spelt if _is_flag(word) and "=" in word}:
            parser.add_argument(flag, dest=flag[2:], type=Bare, action="append")
        found = vars(parser.parse_intermixed_args(spelt))
        line = Arguments(arguments, found.pop(_WORDS), {}, {}, {}, found.pop(_HELP))
        for name, values in found.items():
            if name in self.repeatable:
                line.lists[name] = [str(value) for value in values if value]
            elif len(values) > 1:
                raise UsageError(f"--{name.replace('_', '-')} is given twice; remove one")
            elif name.startswith(_TASK) and TASK_FLAG.keys() <= self.others.keys():
                line.task[name.removeprefix(_TASK)] = values[0]
            else:
                line.flags[name] = values[0]
        own = {k: x for k, x in line.flags.items() if k in self.declared or not self.is_open}
        defaults = {} if self.is_open else {k: x.default for k, x in self.declared.items()}
        line.flags.update(defaults | read_values(self.declared, own, owner=self.usage.split()[0]))
        return line


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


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


def _find(arguments: Sequence[str], name: str) -> Setting | None:
    """A setting of this name, of the agent that comes first in `arguments` or of a built-in one."""
    if name.startswith(_TASK):
        return None
    from jaxrl.runs.spec.builders import find_builder

    own = [word for word in arguments[:1] if ":" in word and not _is_flag(word)]
    found = (find_builder(agent).own.get(name) for agent in [*own, *AGENTS])
    return next(filter(None, found), DATA_OPTIONS.get(name))


def _help(usage: str, summary: str | None, sections: Sections) -> str:
    layout = partial(argparse.HelpFormatter, max_help_position=34, width=100)
    parser = argparse.ArgumentParser(
        usage=f"jaxrl {usage}", description=summary, add_help=False, formatter_class=layout
    )
    for title, flags in sections.items():
        group = parser.add_argument_group(title)
        for flag, about in flags.items():
            group.add_argument("flag", metavar=flag, help=about.replace("%", "%%"))
    return parser.format_help()


def settings_help(
    settings: Mapping[str, Setting], values: Mapping[str, Any] | None = None, prefix: str = ""
) -> dict[str, str]:
    """The help of settings as flags, each with its default or the value in `values`."""
    flags = {}
    for name, setting in settings.items():
        flag = (prefix + name).replace("_", "-")
        kind = "|".join(map(str, setting.choices)) or setting.kind.__name__.upper()
        shown = (
            f"--[no-]{flag}" if setting.kind is bool else f"--{flag} {kind}{',...' * setting.many}"
        )
        value = (values or {}).get(name, setting.default)
        text = ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value).lower()
        text = {"true": "on", "false": "off"}.get(text, text) if setting.kind is bool else text
        about = setting.about.help.rstrip(".")
        lead = "Here it is" if "default" in about else "The default is"
        default = "" if value in (None, (), "") else f" {lead} {text}."
        flags[shown] = (f"{about}." * bool(about) + default).strip()
    return flags
