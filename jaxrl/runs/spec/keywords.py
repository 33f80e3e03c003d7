"""A Gymnasium task's keywords in JSON, so that they come back as they were.

What JSON lacks becomes a table with one entry, such as `{"$tuple": [0.7, {"$float": "inf"}]}`.
"""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.errors import UsageError
from jaxrl.fingerprints import fingerprint, split

_SEQUENCES: dict[str, Any] = {"$tuple": tuple, "$set": set, "$frozenset": frozenset}


def encoded(value: Any) -> Any:
    """`value` as JSON can hold it. Any other object is recorded by its fingerprint."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufU":
        return {"$array": [value.dtype.str, encoded(value.tolist())]}
    if isinstance(value, Path):
        return {"$path": str(value)}
    if type(value) is list:
        return [encoded(item) for item in value]
    if type(value) is dict:
        if all(type(name) is str and not name.startswith("$") for name in value):
            return {name: encoded(item) for name, item in value.items()}
        return {"$dict": [encoded(list(pair)) for pair in value.items()]}
    for tag, kind in _SEQUENCES.items():
        if type(value) is kind:
            return {tag: encoded(list(value) if kind is tuple else sorted(value, key=repr))}
    return {"$object": fingerprint(value)}


def decoded(value: Any) -> Any:
    """What `encoded` was given."""
    if isinstance(value, list):
        return [decoded(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    match list(value.items()):
        case [("$float", text)]:
            return float(text)
        case [("$array", [dtype, items])]:
            return np.array(decoded(items), dtype)
        case [("$path", text)]:
            return Path(text)
        case [("$dict", pairs)]:
            return dict(decoded(pairs))
        case [("$object", text)]:
            raise UsageError(
                f"the task was given {split(text)[0]}, which no file holds; "
                "make it in Python and pass it as env"
            )
        case [(tag, items)] if tag in _SEQUENCES:
            return _SEQUENCES[tag](decoded(items))
    return {name: decoded(item) for name, item in value.items()}
