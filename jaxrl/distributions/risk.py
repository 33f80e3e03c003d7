"""Risk measures as distortions of quantile fractions (Dabney, Ostrovski, Silver and Munos, 2018).

The mean of a return's quantiles at distorted uniform fractions is its risk-sensitive value.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr, ndtri

from jaxrl.errors import UsageError, unknown


def _cvar(fractions: Array, level: float) -> Array:
    return level * fractions


def _wang(fractions: Array, level: float) -> Array:
    return ndtr(ndtri(fractions) + level)


def _cpw(fractions: Array, level: float) -> Array:
    return fractions**level / (fractions**level + (1 - fractions) ** level) ** (1 / level)


@dataclass(frozen=True)
class _Measure:
    distort: Callable[[Array, float], Array]
    example: float
    allowed: str
    allows: Callable[[float], bool]


_MEASURES = {
    "cvar": _Measure(_cvar, 0.25, "above 0 and at most 1", lambda level: 0 < level <= 1),
    "wang": _Measure(_wang, -0.75, "that is finite", math.isfinite),
    # Below 0.28 this curve is not increasing; far above 1 its powers underflow.
    "cpw": _Measure(_cpw, 0.71, "from 0.28 to 100", lambda level: 0.28 <= level <= 100),
}


@dataclass(frozen=True)
class _Distortion:
    """Equal by value, unlike a closure, so that an agent holding one does not recompile."""

    distort: Callable[[Array, float], Array]
    level: float

    def __call__(self, fractions: Array) -> Array:
        return self.distort(jnp.asarray(fractions), self.level)


def parse_risk(text: str) -> Callable[[Array], Array]:
    """The function from uniform fractions to distorted ones, `[...] -> [...]`, that `text` names.

    Args:
        text: In any case, one of `neutral`; `cvar:0.25`, the mean of the worst quarter of
            outcomes; `wang:-0.75`, averse below 0 and seeking above; or `cpw:0.71`, which
            overweights both tails below 1.

    Raises:
        UsageError: If the name is unknown, or its number is missing or out of range.

    Example:
        >>> parse_risk("cvar:0.25")(jnp.array([0.5, 1.0])).tolist()
        [0.125, 0.25]
    """
    name, colon, number = (part.strip() for part in text.lower().partition(":"))
    if name == "neutral":
        if colon:
            raise UsageError(f"risk 'neutral' takes no number, but got {text!r}")
        return _Distortion(_cvar, 1.0)
    if name not in _MEASURES:
        raise unknown("risk", name, ["neutral", *_MEASURES])
    measure = _MEASURES[name]
    try:
        level = float(number)
    except ValueError:
        level = math.nan
    if not measure.allows(level):
        raise UsageError(
            f"risk {name!r} needs a number {measure.allowed}, "
            f"as in {name}:{measure.example}, but got {text!r}"
        )
    return _Distortion(measure.distort, level)
