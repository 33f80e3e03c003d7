"""Importing the modules that a user names."""

import importlib
import os
import sys
from collections.abc import Collection
from types import ModuleType

from jaxrl.errors import UsageError


def check_trusted(what: str, name: str, module: str | None, imports: Collection[str]) -> None:
    """A stored file must not make jaxrl run code that the user did not name."""
    if module is not None and module not in map(_dotted, imports):
        raise UsageError(
            f"the run's {what} is {name}; if you trust that code, give --import {module} "
            f"(from Python, pass {what}=)"
        )


def _dotted(name: str) -> str:
    return name.removesuffix(".py").removeprefix("./").replace("/", ".")


def import_module(name: str) -> ModuleType:
    """Import a module that the user named, also from the working folder."""
    if "" not in sys.path and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    name = _dotted(name)
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"{name!r} is not a module's name; run from its folder and give its name")
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The module is there, and one of its own imports failed.
        raise UsageError(
            f"cannot import {name!r}; it must be installed, or be in the working folder"
        ) from error
