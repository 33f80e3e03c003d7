"""Fingerprints of objects built in Python, which are the same in every process.

An object is known by its class and its fields, and a function by its name and the values that it
holds. The user's own source counts as well, but a library's does not, since its version is
recorded. What changes as an object is used, such as an episode's state or a counter, is left out.
This is for what JAX cannot trace. All else is known by `jaxrl.runs.spec.program_hash`.
"""

import ast
import contextlib
import dataclasses
import enum
import functools
import hashlib
import inspect
import linecache
import numbers
import os
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any

import jax
import numpy as np

_MARK = " #"
_DEEPEST = 40
_MOST_LABEL_FIELDS = 8
_RUNNING = ("reset", "step", "render", "close", "act", "learn", "sample", "__call__")
_SPECIAL_METHODS = ("__init__", "__post_init__", "__call__", "__getattr__")
_NOT_SETTINGS = ("parent", "_np_random", "_np_random_seed", "_cached_spec", "render_mode")
_OPAQUE = (sys.stdlib_module_names | {"jax", "jaxlib", "numpy"}) - {"types", "argparse"}


def fingerprint(value: Any) -> str:
    """A label that people can read, and a digest of all the rest: `Pay(pay=1.0) #3f2a9c0b71de`."""
    return labelled(label_of(value), value)


def labelled(label: str, value: Any) -> str:
    """The fingerprint of `value` under a label of one's own."""
    return f"{label}{_MARK}{digest(value)}"


def split(text: str) -> tuple[str, str]:
    """The label and the digest in a fingerprint."""
    label, _, rest = text.rpartition(_MARK)
    return label, rest


def label_of(value: Any, kept: Mapping[str, Any] | None = None) -> str:
    """An object's class and the simple values that it was made with, of `kept` or of them all."""
    if inspect.isroutine(value) or isinstance(value, type):
        return str(value.__name__)
    kept = settings_in(value) if kept is None else kept
    shown = [
        f"{name}={getattr(kept[name], '__name__', None) or repr(kept[name])}"
        for name in _parameters(type(value))
        if name in kept and (_is_simple(kept[name]) or _is_named_function(kept[name]))
    ]
    return type(value).__name__ + (f"({', '.join(shown[:_MOST_LABEL_FIELDS])})" if shown else "")


def settings_in(value: Any) -> dict[str, Any]:
    """An object's attributes, less those that running it changes."""
    kind = type(value)
    names = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
    names += vars(value) if kind.__dictoffset__ else ()
    if dataclasses.is_dataclass(kind):
        counts = {field.name: field.compare for field in dataclasses.fields(kind)}
        names = [name for name in (*counts, *names) if counts.get(name, name[0] != "_")]
    state, given = _state_of(kind), _parameters(kind)  # type: ignore[arg-type]
    found = {
        name: inspect.getattr_static(value, name, None)
        if name in getattr(value, "__dict__", ())
        else getattr(value, name, None)
        for name in names
        if name not in _NOT_SETTINGS
        and not name.startswith("__")
        and not isinstance(getattr(kind, name, None), functools.cached_property)
    }
    return {
        name: x
        for name, x in found.items()
        if name not in state or (name.lstrip("_") in given and _is_simple(x))
    }


def class_settings(kind: type) -> set[str]:
    """The names that the user's own classes define for all instances, less what running changes."""
    return {
        name for own in _class_parts(kind) for name, x in own.items() if not hasattr(x, "__get__")
    }


def is_users(kind: Any) -> bool:
    """Whether a class or function is the user's own code, and not part of an installed library."""
    name = getattr(kind, "__module__", None) or ""
    path = getattr(sys.modules.get(name), "__file__", None) or ""
    is_installed = "-packages" in path or path.startswith(sysconfig.get_path("stdlib"))
    return name.partition(".")[0] not in {*sys.stdlib_module_names, "jaxrl"} and not is_installed


def digest(value: Any) -> str:
    """Twelve hexadecimal digits that differ between objects that would behave differently."""
    known: dict[int, tuple[Any, str]] = {}

    def visit(node: Any, depth: int) -> str:
        if (text := _as_text(node)) is not None:
            return text
        if id(node) not in known:
            known[id(node)] = node, "itself"  # Holding the node keeps its id from being reused.
            name, parts = _parts(node) if depth < _DEEPEST else ("deep", [])
            texts = [visit(part, depth + 1) for part in parts]
            is_unordered = isinstance(node, set | frozenset | Mapping)
            known[id(node)] = node, _hashed(repr([name, sorted(texts) if is_unordered else texts]))
        return known[id(node)][1]

    return _hashed(visit(value, 0))


def digest_of_arrays(arrays: Iterable[Any]) -> str:
    """A hash of the bytes of some arrays."""
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(np.ravel(array).view(np.uint8).data)
    return hashed.hexdigest()[:16]


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]


def _is_simple(value: Any) -> bool:
    items = value if isinstance(value, tuple) else [value]
    return all(type(x) in (bool, int, float, str) for x in items) and len(repr(value)) <= 40


def _is_named_function(value: Any) -> bool:
    return callable(value) and getattr(value, "__name__", "init") not in ("init", "<lambda>")


def _parameters(kind: type) -> list[str]:
    init = inspect.getattr_static(kind, "__init__")
    return list(inspect.signature(init).parameters) if inspect.isfunction(init) else []


@functools.lru_cache(64)
def _functions_by_line(source: str) -> dict[int, list[Any]]:
    found: dict[int, list[Any]] = {}
    with contextlib.suppress(SyntaxError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.FunctionDef | ast.Lambda):
                first = [*getattr(node, "decorator_list", ()), node][0]
                found.setdefault(first.lineno, []).append(node)
    return found


def _statements(function: Any) -> list[ast.AST]:
    """A function's source, without comments or docstring. It is empty if no file holds it."""
    code = function.__code__
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    found: list[ast.AST] = []
    for node in _functions_by_line(source).get(code.co_firstlineno, ()):
        is_lambda = isinstance(node, ast.Lambda)
        found += [node.body] if is_lambda else node.body[bool(ast.get_docstring(node)) :]
    return found


def _names_written(statements: Iterable[ast.AST]) -> set[str]:
    """The attributes and outer variables that statements assign or fill. They hold state."""
    written = set()
    for node in (node for statement in statements for node in ast.walk(statement)):
        match node:
            case ast.Attribute(attr=name, ctx=ast.Store()):
                written.add(name)
            case ast.Global(names) | ast.Nonlocal(names):
                written.update(names)
            case ast.Subscript(filled, ctx=ast.Store()) | ast.Attribute(
                filled, "append" | "appendleft" | "extend" | "put"
            ):
                written.add(getattr(filled, "attr", None) or getattr(filled, "id", ""))
    return written


@functools.lru_cache(256)
def _state_of(kind: type) -> set[str]:
    """What is written by the methods that run an object, and by those that they mention."""
    if getattr(getattr(kind, "__dataclass_params__", None), "frozen", False) and not is_users(kind):
        return set()
    waiting, statements = list(_RUNNING), []
    for name in waiting:
        for method in filter(inspect.isfunction, (vars(base).get(name) for base in kind.__mro__)):
            statements += (own := _statements(inspect.unwrap(method)))
            mentioned = {getattr(node, "attr", name) for one in own for node in ast.walk(one)}
            waiting += mentioned - {*waiting, "__init__"}
    return _names_written(statements)


def _as_text(node: Any) -> str | None:
    """A value that has no parts, as text."""
    if isinstance(node, jax.Array) and jax.dtypes.issubdtype(node.dtype, jax.dtypes.prng_key):
        node = jax.random.key_data(node)
    if isinstance(node, np.generic):
        node = node.item()
    if isinstance(node, np.ndarray | jax.Array) and node.dtype != object:
        return f"{node.dtype}{node.shape}{digest_of_arrays([node])}"
    if isinstance(node, ModuleType):
        return node.__name__
    plain = numbers.Number | str | bytes | range | slice | enum.Enum | np.dtype | os.PathLike
    return repr(node) if node is None or isinstance(node, plain) else None


def _parts(node: Any) -> tuple[str, list[Any]]:
    """What kind of thing a node is, and what it holds."""
    kind = type(node)
    if isinstance(node, type):
        return node.__name__, _class_parts(node)
    if inspect.isfunction(node):
        return node.__qualname__, _function_parts(node)
    if inspect.ismethod(node):
        return "method", [node.__func__, node.__self__]
    if isinstance(node, functools.partial):
        return "partial", [node.func, node.args, node.keywords]
    if isinstance(node, Mapping):
        return "mapping", list(node.items())
    if isinstance(node, list | tuple | set | frozenset | np.ndarray):
        return kind.__name__, list(np.ravel(node) if isinstance(node, np.ndarray) else node)
    if isinstance(node, property | functools.cached_property):
        return "property", [node.fget if isinstance(node, property) else node.func]
    if kind.__module__.partition(".")[0] in _OPAQUE:  # Such as a jitted function, or a lock.
        return kind.__name__, [getattr(node, name, None) for name in ("__name__", "__wrapped__")]
    return "object", [kind, settings_in(node)]


def _class_parts(kind: type) -> list[Any]:
    own = [base for base in kind.__mro__ if is_users(base)]
    state = _state_of(kind) if own else set()
    if any(map(dataclasses.is_dataclass, own)):  # Its fields stand for what is generated from them.
        state = state | {"__init__", *(field.name for field in dataclasses.fields(kind))}
    return [
        {
            name: inspect.unwrap(x) if inspect.isfunction(x) else x
            for name, x in vars(base).items()
            if name not in state
            and (
                name in _SPECIAL_METHODS
                or name[0] != "_"
                or (name[:2] != "__" and (inspect.isfunction(x) or _is_simple(x)))
            )
        }
        for base in own
    ]


def _function_parts(function: Any) -> list[Any]:
    held = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            held[name] = cell.cell_contents
        except ValueError:  # The outer function never set it.
            continue
    source: list[Any] = []
    if is_users(function) or function.__name__ == "<lambda>":
        statements = _statements(function)
        nodes = [node for statement in statements for node in ast.walk(statement)]
        read = {node.id for node in nodes if isinstance(node, ast.Name)}
        local = {*held, *function.__code__.co_varnames}
        local |= {x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
        if is_users(function):
            held |= {k: x for k, x in function.__globals__.items() if k in read - local}
        held = {name: held[name] for name in held.keys() - _names_written(statements)}
        # Its constants tell it from another on its line, or where no file holds it.
        constants = [x for x in function.__code__.co_consts if _is_simple(x)]
        source = [*map(ast.unparse, statements), *(x for x in constants if x != function.__doc__)]
    return [source, held, function.__defaults__, function.__kwdefaults__]
