"""The errors that users meet, and the wording that goes with them."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

__all__ = ["EnvFailure", "Stopped", "UsageError"]

_MOST_CHOICES_LISTED = 20


class UsageError(ValueError):
    """Bad input. The message is one line that names the cause and the fix."""


class EnvFailure(RuntimeError):
    """A task outside JAX raised, or returned something unusable. The message names both."""


class Stopped(RuntimeError):
    """Training stopped early because another process did. Running it again resumes it."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> UsageError:
    """The error for a name that is not among `choices`, with the nearest one suggested."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    if nearest:
        hint = f"did you mean {by_lower_case[nearest[0]]!r}?"
    elif not by_lower_case:
        hint = "there are none to choose from"
    else:
        listed = list(by_lower_case.values())
        more = ", ..." if len(listed) > _MOST_CHOICES_LISTED else ""
        hint = f"choose from {', '.join(listed[:_MOST_CHOICES_LISTED])}{more}"
    return UsageError(f"unknown {kind} {name!r}; {hint}")


def missing_extra(purpose: str, extra: str) -> UsageError:
    """The error for an optional dependency that is not installed."""
    return UsageError(
        f"{purpose} needs the {extra!r} extra; in the jaxrl checkout run: pip install '.[{extra}]'"
    )


def import_extra(module: str, *, purpose: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(purpose, extra) from error


def one_line(error: BaseException) -> str:
    """Another library's error, to quote in a message."""
    return f"{type(error).__name__}: {' '.join(str(error).split())}"
