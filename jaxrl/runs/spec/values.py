"""Names and values as people type them, on a command line or in a config file."""

import ast
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from jaxrl.errors import UsageError
from jaxrl.settings import Setting, check_settings

_NUMBER = re.compile(
    r"([+-]?(?:\d++(?:_\d++)*+\.?\d*+|\.\d++)(?:e[+-]?\d{1,3})?) ?([kmb]?)", re.IGNORECASE
)
_SCALES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NOTHING = ("none", "null", "~", "")
_LONGEST_NUMBER = 100


class Bare(str):
    """Text without quotes, whose type is guessed where no setting declares one."""


def plain_name(name: str) -> str:
    """`Learning-Rate` as `learning_rate`."""
    return re.sub(r"[-\s]", "_", name.strip()).lower()


def read_number(text: str) -> int | float | None:
    """`3e-4`, `100k`, `1.5M` or `1_000` as a number; None for any other text."""
    match = _NUMBER.fullmatch(text.strip()) if len(text) <= _LONGEST_NUMBER else None
    if match is None:
        return None
    digits, suffix = match.groups()
    value = Decimal(digits) * _SCALES[suffix.lower()]
    written_whole = bool(suffix) or not set(digits) & set(".eE")
    return int(value) if written_whole and value == value.to_integral_value() else float(value)


def split_list(text: str) -> list[str]:
    """Split at the commas outside brackets."""
    parts, depth = [""], 0
    for letter in text:
        depth += (letter in "[(") - (letter in "])")
        if letter == "," and not depth:
            parts.append("")
        else:
            parts[-1] += letter
    return [Bare(part.strip()) for part in parts if part.strip()]


def is_truth(text: str) -> bool:
    """Whether text says yes or no."""
    return text.strip().lower() in _TRUTHS


def guess(value: Any) -> Any:
    """`value` with each piece of `Bare` text in it as the type that it looks like."""
    if isinstance(value, list):
        return [guess(item) for item in value]
    if isinstance(value, dict):
        return {name: guess(item) for name, item in value.items()}
    if not isinstance(value, Bare):
        return value
    word = value.strip().lower()
    if word in _TRUTHS or word in _NOTHING:
        return _TRUTHS.get(word)
    if (number := read_number(word)) is not None:
        return number
    if word[0] in "[({":
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(value)
    return str(value)


def read_value(setting: Setting, value: Any) -> Any:
    """`value`, which may be text, as the setting's type and within its range."""
    choices = {str(choice).lower() for choice in setting.choices}
    if isinstance(value, str) and setting.optional and value.lower() in set(_NOTHING) - choices:
        return None
    if isinstance(value, str) and setting.many:
        value = value.strip().strip("[]()").replace(",", " ").split()
    if isinstance(value, list | tuple):
        return setting.check([_read_item(setting.kind, item) for item in value])
    return setting.check(_read_item(setting.kind, value))


def _read_item(kind: type, value: Any) -> Any:
    if kind is bool and isinstance(value, str | int):
        return {**_TRUTHS, "1": True, "0": False}.get(str(value).strip().lower(), value)
    if not isinstance(value, str):
        return value
    number = None if kind is str else read_number(value)
    return str(value) if number is None else number


def respell(given: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """`given` with each key spelt as in `names`, whatever its case and hyphens."""
    spellings = {plain_name(name): name for name in names}
    respelt: dict[str, Any] = {}
    for name, value in given.items():
        known = name if name in spellings.values() else spellings.get(plain_name(name), name)
        if known in respelt:
            raise UsageError(f"{known} is given twice; remove one")
        respelt[known] = value
    return respelt


def read_values(
    declared: Mapping[str, Setting], given: Mapping[str, Any], *, owner: str
) -> dict[str, Any]:
    """Each of `given` read as the setting of that name. `owner` names the agent or task."""
    values = {
        name: read_value(declared[name], value) if name in declared else value
        for name, value in respell(given, declared).items()
    }
    return check_settings(declared, values, owner=owner)
