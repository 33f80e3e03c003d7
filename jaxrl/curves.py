"""A schedule written as text, such as `linear:0.2:0`."""

import math
from dataclasses import dataclass

from jaxrl.errors import UsageError

SHAPES = "linear", "cosine", "exponential"


@dataclass(frozen=True)
class Curve:
    """A value that goes from `start` to `end` in the first share `over` of a run, and then stays.

    Attributes:
        shape: The function of `jaxrl.schedules` that it follows.
    """

    shape: str
    start: float
    end: float
    over: float = 1.0

    @staticmethod
    def read(name: str, text: str) -> "Curve":
        """`SHAPE:START:END` or `SHAPE:START:END:OVER`, as the value of the setting `name`."""
        shape, *words = (word.strip() for word in text.lower().split(":"))
        try:
            numbers = [float(word) for word in words]
        except ValueError:
            numbers = []
        if shape not in SHAPES or len(numbers) not in (2, 3) or not math.isfinite(sum(numbers)):
            raise UsageError(
                f"{name} must be a number, or a schedule such as linear:0.2:0 (its shape is one of "
                f"{', '.join(SHAPES)}), not {text!r}"
            )
        curve = Curve(shape, *numbers)
        if not 0 < curve.over <= 1:
            raise UsageError(
                f"the last number in {name}={text} is a share of the run, so it must be above 0 "
                "and at most 1"
            )
        if shape == "exponential" and curve.start * curve.end <= 0:
            raise UsageError(f"an exponential schedule cannot reach 0, as {name}={text} would")
        return curve

    def __str__(self) -> str:
        numbers = self.start, self.end, *[self.over] * (self.over != 1)
        return ":".join([self.shape, *(repr(one).removesuffix(".0") for one in numbers)])
