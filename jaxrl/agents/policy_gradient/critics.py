"""What the output of a policy-gradient agent's value head means, and how it is trained."""

from dataclasses import dataclass

from jax import Array

from jaxrl import losses
from jaxrl.agents.parts.histogram import Histogram


@dataclass(frozen=True)
class ScalarValue:
    """One number, with a squared error. It gains nothing by moving further than `clip`."""

    clip: float | None = None

    def mean(self, output: Array) -> Array:
        """The value, `[R]`."""
        return output

    def loss(self, output: Array, targets: Array, before: Array) -> Array:
        """`[R]`, given the values `before` the epochs."""
        return losses.value_loss(
            output, targets, old_values=before, clip=self.clip, stop_gradient=False
        )


@dataclass(frozen=True)
class BinnedValue:
    """Logits over the bins of a histogram. Its methods are those of `ScalarValue`."""

    histogram: Histogram

    def mean(self, output: Array) -> Array:
        return self.histogram.mean(output)

    def loss(self, output: Array, targets: Array, before: Array) -> Array:
        return self.histogram.loss(output, targets)
