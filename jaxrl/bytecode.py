"""What a function's compiled code reads and writes, found without its source."""

import dis
import inspect
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any

_MUTATORS = {"append", "appendleft", "extend", "add", "update", "pop", "put", "clear", "setdefault"}
_STORES = ("STORE_ATTR", "STORE_GLOBAL")


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def instructions(function: Any) -> list[tuple[str, Any]]:
    """What a function does, without its place in a file, its comments or its docstring."""
    return [
        (one.opname, None if isinstance(one.argval, CodeType) else one.argval)
        for code in _nested(function.__code__)
        for one in dis.get_instructions(code)
        if one.opname not in ("NOP", "EXTENDED_ARG")
    ]


def globals_read(function: Any) -> set[str]:
    """The names that a function looks up in its module."""
    return {name for kind, name in instructions(function) if kind == "LOAD_GLOBAL"}


def names_written(functions: Iterable[Any]) -> set[str]:
    """The attributes and outer variables that functions assign or fill. They hold state."""
    written = set()
    for function in functions:
        steps = [*instructions(function), ("", None), ("", None)]
        for (kind, name), (_, method), (then, _) in zip(steps, steps[1:], steps[2:], strict=False):
            if not isinstance(name, str) or kind == "LOAD_CONST":
                continue
            is_filled = isinstance(method, str) and method in _MUTATORS
            is_filled |= then in ("STORE_SUBSCR", "COPY") and not kind.startswith("LOAD_FAST")
            is_outer = kind == "STORE_DEREF" and name in function.__code__.co_freevars
            if kind in _STORES or is_outer or is_filled:
                written.add(name)
    return written


def methods_reached(kind: type, starts: Iterable[str]) -> list[Any]:
    """The methods of a class and its bases with these names, and those that they mention."""
    names, waiting, found = set(starts), list(starts), []
    while waiting:
        name = waiting.pop()
        for base in kind.__mro__:
            if inspect.isfunction(method := vars(base).get(name)):
                found.append(method := inspect.unwrap(method))
                mentioned = {one for code in _nested(method.__code__) for one in code.co_names}
                waiting += mentioned - names - {"__init__"}
                names |= mentioned
    return found
