"""Mixers, which make a team's value of its players' values."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array


class SumMixer(nn.Module):
    """The sum of the players' values, as in VDN (Sunehag et al., 2018).

    It maps values, `[..., P]`, and a state that it does not read to `[...]`.
    """

    def __call__(self, values: Array, state: Array | None = None) -> Array:
        return values.sum(-1)


class QMixer(nn.Module):
    """QMIX's mixer (Rashid et al., 2018): `elu(q @ |W1(s)| + b1(s)) @ |w2(s)| + b2(s)`.

    It maps the players' values q, `[..., P]`, and a state s, `[..., S]`, to `[...]`. No weight is
    negative, so the players' own best actions are together the team's best.

    Attributes:
        width: That of the mixing layer.
        hidden: That of the hidden layer of the networks that make `W1` and `w2`.

    Example:
        >>> mixer, values, state = QMixer(), jnp.ones((5, 3)), jnp.ones((5, 8))
        >>> mixer.init_with_output(jax.random.key(0), values, state)[0].shape
        (5,)
    """

    width: int = 32
    hidden: int = 64

    @nn.compact
    def __call__(self, values: Array, state: Array) -> Array:
        def of_state(name: str, outputs: int, hidden: int, scale: float = 1.0) -> Array:
            x = nn.relu(nn.Dense(hidden, name=f"{name}_hidden")(state)) if hidden else state
            init = nn.initializers.variance_scaling(scale**2, "fan_in", "truncated_normal")
            return nn.Dense(outputs, name=name, kernel_init=init)(x)

        # Small weights keep the first gradients of the players' values near those of a sum.
        players, scale = values.shape[-1], self.width**-0.5
        w1 = jnp.abs(of_state("w1", players * self.width, self.hidden, scale))
        w1 = w1.reshape(*values.shape, self.width)
        mixed = nn.elu((values[..., None] * w1).sum(-2) + of_state("b1", self.width, 0, scale))
        w2 = jnp.abs(of_state("w2", self.width, self.hidden, scale))
        return (mixed * w2).sum(-1) + of_state("b2", 1, self.width, scale)[..., 0]
