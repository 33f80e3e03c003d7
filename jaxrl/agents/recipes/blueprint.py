"""Blueprints: trees that say which parts an agent has, from which its keywords follow.

A part is any function or dataclass. Each argument of it that is annotated with an `About` becomes
a keyword of the agent. A `Condition` chooses between parts, and the keywords that only the other
branch declares then have no effect, for the reason that the condition gives.
"""

import inspect
import typing
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from types import SimpleNamespace
from typing import Annotated, Any, TypeAlias

from jaxrl.settings import About

Node: TypeAlias = Any  # A `Part`, `Choice`, `Unless` or `Keyword`. Anything else stands for itself.
Chosen: TypeAlias = SimpleNamespace  # The task's `spec`, and the value of each keyword.

_signature = cache(inspect.signature)


@dataclass(frozen=True)
class Keyword:
    """A setting of an agent, or a built part that it can be given, as `Annotated[type, About]`."""

    name: str
    annotation: Any
    default: Any


def keyword(name: str, default: Any, about: About, kind: Any = None) -> Keyword:
    """A keyword that no one part declares. Its type is `kind`, or else that of its default."""
    return Keyword(name, Annotated[kind or type(default), about], default)


@dataclass(frozen=True)
class Condition:
    """Something that holds or not, by the task and the keywords.

    Attributes:
        reason: Ends the sentence "X has no effect ..." where it holds. It may name keywords and the
            spec in braces.
        opposite: The same where it does not hold.
        harmless: A setting that it leaves without effect is warned of, and not refused.
        keyword: The keyword that it tests, if no part declares it.
    """

    holds: Callable[[Chosen], Any]
    reason: str
    opposite: str = ""
    harmless: bool = False
    keyword: Keyword | None = None

    def __invert__(self) -> "Condition":
        reasons = self.opposite, self.reason
        return Condition(lambda x: not self.holds(x), *reasons, self.harmless, self.keyword)

    def choose(self, then: Node, otherwise: Node = None) -> "Choice":
        """The first node where it holds, and the second elsewhere."""
        return Choice(self, then, otherwise)

    def or_else(self, otherwise: Node) -> "Choice":
        """The value of its keyword where that is given, and this node elsewhere."""
        return Choice(self, self.keyword, otherwise)


def given(name: str, about: About | None = None, kind: Any = bool) -> Condition:
    """Holds where a keyword is neither False nor None. With `about`, it declares that keyword."""
    kind, default = (bool, False) if kind is bool else (kind | None, None)
    return Condition(
        lambda chosen: (value := getattr(chosen, name)) is not None and value is not False,
        f"with {name}",
        f"without {name}",
        keyword=keyword(name, default, about, kind) if about else None,
    )


def own(name: str, kind: Any, help: str) -> Condition:
    """Declares the keyword of a built part, and holds where the user gives one."""
    return replace(given(name, About(help), kind), reason=f"with your own {name}")


@dataclass(frozen=True)
class Choice:
    """One of two nodes."""

    condition: Condition
    then: Node
    otherwise: Node


@dataclass(frozen=True)
class Unless:
    """A node that is always built, but that changes nothing where a condition holds."""

    node: Node
    condition: Condition


@dataclass(frozen=True, eq=False)
class Part:
    """A call of `make`, with a node for each argument.

    Attributes:
        others: Keywords that come with this part, although it is not given them.
    """

    make: Callable[..., Any]
    arguments: Mapping[str, Node]
    others: tuple[Node, ...] = ()

    def __getitem__(self, argument: str) -> Node:
        return self.arguments[argument]

    def but(self, **nodes: Node) -> "Part":
        """The same part with other nodes for some arguments."""
        return replace(self, arguments={**self.arguments, **nodes})

    def named(self, **names: str) -> "Part":
        """The same part, with the keywords of some arguments under other names."""
        return self.but(**{key: replace(self[key], name=name) for key, name in names.items()})

    def unless(self, condition: Condition, *arguments: str) -> "Part":
        """The same part, which some arguments do not change where a condition holds."""
        return self.but(**{key: Unless(self[key], condition) for key in arguments})

    def also(self, *others: Node) -> "Part":
        """The same part with these `others`."""
        return replace(self, others=others)


def part(make: Callable[..., Any], prefix: str = "", /, **nodes: Node) -> Part:
    """A `Part` with these arguments, and the keywords that `make` declares, after a `prefix`.

    Any other argument that has no default is the spec, or the keyword of its name.
    """
    found = {}
    for name, one in _signature(make).parameters.items():
        if name in nodes:
            found[name] = nodes[name]
        elif about_of(one.annotation):
            found[name] = Keyword(prefix + name, one.annotation, one.default)
    return Part(make, found | nodes)


def about_of(annotation: Any) -> About | None:
    """The `About` in an annotation, if it has one."""
    return next((note for note in typing.get_args(annotation) if isinstance(note, About)), None)


def children(node: Node) -> tuple[Node, ...]:
    """The nodes directly under one, in every branch."""
    match node:
        case Part():
            return *node.arguments.values(), *node.others
        case Choice():
            return node.condition.keyword, node.otherwise, node.then
        case Unless():
            return (node.node,)
    return node if isinstance(node, tuple) else ()


def keywords_of(node: Node) -> dict[str, Keyword]:
    """Every keyword in a blueprint, or in a tuple of them, whichever branches are taken."""
    if isinstance(node, Keyword):
        return {node.name: node}
    return {name: x for child in children(node) for name, x in keywords_of(child).items()}


def _uses(node: Node, chosen: Chosen) -> Iterator[tuple[str, Condition | None]]:
    """Each place where a keyword is declared, with the condition that cuts it off, if any."""

    def cut_off(node: Node, cause: Condition) -> Iterator[tuple[str, Condition]]:
        uses = _uses(node, chosen) if cause.harmless else dict.fromkeys(keywords_of(node)).items()
        return ((name, inner or cause) for name, inner in uses)

    match node:
        case Keyword():
            yield node.name, None
        case Choice(condition, then, otherwise):
            holds = condition.holds(chosen)
            yield from _uses((condition.keyword, then if holds else otherwise), chosen)
            yield from cut_off(otherwise, condition) if holds else cut_off(then, ~condition)
        case Unless(inner, condition) if condition.holds(chosen):
            yield from cut_off(inner, condition)
        case _:
            for child in children(node):
                yield from _uses(child, chosen)


def without_effect(node: Node, chosen: Chosen) -> tuple[dict[str, str], dict[str, str]]:
    """The keywords that no chosen part reads, each with why: those to refuse, and the harmless."""
    causes: dict[str, list[Any]] = {}
    for name, cause in _uses(node, chosen):
        causes.setdefault(name, []).append(cause)
    refused, harmless = dict[str, str](), dict[str, str]()
    for name, each in causes.items():
        if None not in each:
            cause = max(each, key=lambda cause: cause.harmless)
            (harmless if cause.harmless else refused)[name] = cause.reason.format(**vars(chosen))
    return refused, harmless


def build(blueprint: Node, chosen: Chosen) -> Any:
    """What a blueprint describes. A part that it holds in several places is built once."""
    built: dict[Part, Any] = {}

    def value(node: Node) -> Any:
        match node:
            case Keyword():
                return getattr(chosen, node.name)
            case Choice():
                return value(node.then if node.condition.holds(chosen) else node.otherwise)
            case Unless():
                return value(node.node)
            case Part() if node not in built:
                arguments = {name: value(child) for name, child in node.arguments.items()}
                for name, one in _signature(node.make).parameters.items():
                    is_required = one.default is one.empty and one.kind is not one.VAR_KEYWORD
                    if is_required and name not in arguments:
                        arguments[name] = getattr(chosen, name)
                built[node] = node.make(**arguments)
        return built[node] if isinstance(node, Part) else node

    return value(blueprint)
