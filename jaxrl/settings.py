"""Settings: typed keywords with a description and a range, read from signatures.

A function's keyword is a setting when its type is bool, int, float, str, a `Literal`, a tuple
of one of these, or any of them or None. `Annotated[float, About(...)]` adds help and a range.
"""

import inspect
import math
import numbers
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import NoneType, UnionType
from typing import Annotated, Any, Literal

from jaxrl.curves import Curve
from jaxrl.errors import UsageError, unknown

__all__ = ["About"]

CUSTOM = "custom"  # Stands for a built part in recorded settings.
_SCALARS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_LARGEST_INT = 2**31 - 1


@dataclass(frozen=True)
class About:
    """A setting's help text and range, for use in `Annotated`.

    Attributes:
        once: An agent reads it only before training, so a schedule for it is refused.
    """

    help: str = ""
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None
    once: bool = False


def count(help: str, at_most: int | None = None) -> About:
    """A whole number from 1."""
    return About(help, at_least=1, at_most=at_most)


def share(help: str) -> About:
    """A number from 0 to 1."""
    return About(help, at_least=0, at_most=1)


@dataclass(frozen=True, kw_only=True)
class Setting:
    """One keyword of an agent or a task.

    Attributes:
        kind: bool, int, float or str; for a tuple, the kind of its items.
        many: The value is a tuple.
        optional: The value may be None.
        choices: The values that a `Literal` allows.
        takes_schedule: The value may also be the text of a `Curve`, or a function.
    """

    name: str
    kind: type
    default: Any = None
    about: About = About()
    many: bool = False
    optional: bool = False
    choices: tuple[Any, ...] = ()
    takes_schedule: bool = False

    @property
    def traces(self) -> bool:
        """Whether one compiled program can serve many values of it."""
        return self.kind is float and not self.many

    def check(self, value: Any) -> Any:
        """`value` as the declared type, or a `UsageError`. A traced float passes unchecked."""
        if value is None and self.optional:
            return None
        if self.takes_schedule and is_schedule(value):
            return self._check_schedule(value)
        if not self.many:
            return self._check_item(value)
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(self._check_item(item) for item in items)

    def _check_schedule(self, value: Any) -> Any:
        if self.about.once:
            raise UsageError(f"{self.name} is read only before training; give it one number")
        if callable(value):
            return value
        curve = Curve.read(self.name, value)
        self._check_range(curve.start)
        # Training stops just short of the end of a whole run, so that may lie on an open bound.
        if curve.over < 1 or curve.end not in (self.about.above, self.about.below):
            self._check_range(curve.end)
        return str(curve)

    def _check_item(self, value: Any) -> Any:
        if self.kind is float and _is_traced(value):
            return value
        if getattr(value, "shape", None) == ():
            value = value.item()
        if self.choices:
            by_text = {str(choice).lower(): choice for choice in self.choices}
            if str(value).lower() not in by_text:
                raise unknown(self.name, str(value), map(str, self.choices))
            return by_text[str(value).lower()]
        if not _is_kind(value, self.kind):
            raise UsageError(f"{self.name} must be {_SCALARS[self.kind]}, not {value!r}")
        value = self.kind(value)
        if self.kind in (int, float):
            self._check_range(value)
        return value

    def _check_range(self, value: float) -> None:
        about = self.about
        at_most = _LARGEST_INT if self.kind is int and about.at_most is None else about.at_most
        for words, bound, holds in (
            ("at least", about.at_least, lambda bound: value >= bound),
            ("above", about.above, lambda bound: value > bound),
            ("at most", at_most, lambda bound: value <= bound),
            ("below", about.below, lambda bound: value < bound),
        ):
            if bound is not None and not holds(bound):
                raise UsageError(f"{self.name} must be {words} {bound}, not {value}")


def is_schedule(value: Any) -> bool:
    """Whether the value of a float setting changes over a run."""
    return callable(value) or (isinstance(value, str) and ":" in value)


def _is_traced(value: Any) -> bool:
    if isinstance(value, numbers.Number | str):
        return False
    import jax  # Late, so that the command line can describe settings without it.

    return isinstance(value, jax.core.Tracer)


def _is_kind(value: Any, kind: type) -> bool:
    if kind in (bool, str):
        return isinstance(value, kind)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return False
    if isinstance(value, numbers.Integral):
        return abs(int(value)) < 2**1023
    return math.isfinite(value) and (kind is float or float(value).is_integer())


def _describe(name: str, annotation: Any, default: Any) -> Setting | None:
    about, optional, many = About(), False, False
    choices: tuple[Any, ...] = ()
    if typing.get_origin(annotation) is Annotated:
        annotation, *notes = typing.get_args(annotation)
        about = next((note for note in notes if isinstance(note, About)), about)
    if typing.get_origin(annotation) in (typing.Union, UnionType):
        members = [member for member in typing.get_args(annotation) if member is not NoneType]
        if len(members) > 1:
            return None
        annotation, optional = members[0], True
    if typing.get_origin(annotation) is tuple:
        annotation, many = typing.get_args(annotation)[0], True
    if typing.get_origin(annotation) is Literal:
        choices = typing.get_args(annotation)
        annotation = type(choices[0])
    if not any(annotation is kind for kind in _SCALARS):
        return None
    return Setting(
        name=name,
        kind=annotation,
        default=default,
        about=about,
        many=many,
        optional=optional,
        choices=choices,
    )


def settings_of(function: Callable[..., Any]) -> dict[str, Setting]:
    """The settings among the keywords of a function or dataclass.

    A keyword without an annotation takes the type of its default.
    """
    try:
        signature = inspect.signature(function, eval_str=True)
    except NameError:  # Some annotation names a type that is imported for type checkers only.
        signature = inspect.signature(function)
    found = {}
    for name, parameter in signature.parameters.items():
        annotation, default = parameter.annotation, parameter.default
        if default is parameter.empty:
            continue
        if annotation is parameter.empty or isinstance(annotation, str):
            declared: dict[Any, Any] = {kind.__name__: kind for kind in _SCALARS}
            is_tuple = isinstance(default, tuple) and default
            inferred = tuple[type(default[0]), ...] if is_tuple else type(default)  # type: ignore[misc]
            annotation = declared.get(annotation, inferred)
        if setting := _describe(name, annotation, default):
            found[name] = setting
    return found


def agent_settings_of(function: Callable[..., Any]) -> dict[str, Setting]:
    """`settings_of` a function that builds an agent, whose floats take schedules."""
    return {name: replace(x, takes_schedule=x.traces) for name, x in settings_of(function).items()}


def check_settings(
    declared: Mapping[str, Setting], given: Mapping[str, Any], *, owner: str
) -> dict[str, Any]:
    """`given` with each value checked and converted. `owner` names the agent or task in errors."""
    for name in given:
        if name not in declared:
            raise unknown(f"{owner} setting", name, declared)
    return {name: declared[name].check(value) for name, value in given.items()}
