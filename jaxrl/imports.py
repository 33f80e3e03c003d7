"""Importing the modules that a user names."""

import importlib
import os
import sys
from types import ModuleType

from jaxrl.errors import UsageError


def import_module(name: str) -> ModuleType:
    """Import a module that the user named, also from the working folder."""
    if "" not in sys.path and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    name = name.removesuffix(".py").removeprefix("./").replace("/", ".")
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
