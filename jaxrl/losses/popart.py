"""PopArt (van Hasselt et al., 2016): normalising targets without changing what a network says."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass
from jax.typing import ArrayLike

from jaxrl.losses.masked import masked_mean

_LEAST_SCALE, _MOST_SCALE = 1e-4, 1e6


@register_dataclass
@dataclass(frozen=True)
class PopArt:
    """The moving mean and variance of a value's targets. `PopArt()` is the state before any.

    A network learns `normalize(targets)`, and its value is `denormalize(output)`. After each
    `update`, pass its last layer through `preserve`, and that of any target network too.

    Example:
        >>> new = PopArt().update(jnp.array([3.0]), rate=0.5)
        >>> kernel, bias = new.preserve(PopArt(), 1.0, 0.0)
        >>> print(f"{new.scale:.4f} {kernel:.4f} {bias:.4f}")
        1.6583 0.6030 -0.9045
    """

    mean: Array | float = 0.0
    variance: Array | float = 1.0

    @property
    def scale(self) -> Array:
        """The standard deviation, kept between 1e-4 and 1e6."""
        return jnp.sqrt(jnp.clip(self.variance, _LEAST_SCALE**2, _MOST_SCALE**2))

    def update(
        self, targets: ArrayLike, mask: ArrayLike | None = None, *, rate: ArrayLike = 3e-4
    ) -> "PopArt":
        """Move the first two moments by `rate` towards those of the `targets`, `[...]`, in `mask`.

        The variance is moved in centred form, so a large mean costs no precision.
        """
        errors = jax.lax.stop_gradient(jnp.asarray(targets)) - self.mean
        mask = jnp.ones(errors.shape, bool) if mask is None else jnp.asarray(mask)
        rate = rate * mask.any()
        shift = rate * masked_mean(errors, mask)
        spread = (1 - rate) * self.variance + rate * masked_mean(errors**2, mask)
        return PopArt(self.mean + shift, spread - shift**2)

    def normalize(self, targets: ArrayLike) -> Array:
        """`(targets - mean) / scale`."""
        return (jnp.asarray(targets) - self.mean) / self.scale

    def denormalize(self, outputs: ArrayLike) -> Array:
        """`scale * outputs + mean`."""
        return self.scale * outputs + self.mean

    def preserve(self, old: "PopArt", kernel: ArrayLike, bias: ArrayLike) -> tuple[Array, Array]:
        """A last layer's kernel and bias, changed to give the values that they gave under `old`."""
        return old.scale / self.scale * kernel, self.normalize(old.denormalize(bias))
