"""The weights and dual losses of maximum a posteriori policy optimisation (MPO).

They are from Abdolmaleki et al. (2018). The last axis holds the N actions of a state, which are
either drawn from the old policy, or all the discrete actions with their `log_probs` under it.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl.losses._arrays import same_shape


def _tempered(q: ArrayLike, temperature: ArrayLike, log_probs: ArrayLike | None) -> Array:
    """`log(prior) + q / temperature`, in which only the temperature is no constant."""
    q = jnp.asarray(q)
    priors = jnp.full(q.shape, -jnp.log(q.shape[-1])) if log_probs is None else log_probs
    q, priors = jax.lax.stop_gradient(same_shape(q, priors))
    return priors + q / temperature


def mpo_weights(q: ArrayLike, temperature: ArrayLike, log_probs: ArrayLike | None = None) -> Array:
    """The improved policy, in proportion to `prior * exp(q / temperature)`. It is a constant.

    Args:
        q: The actions' values, `[..., N]`.
        temperature: A positive scalar.
        log_probs: The prior, `[..., N]`. By default it is uniform, as it is for drawn actions.

    Returns:
        Weights that sum to 1, `[..., N]`.

    Example:
        >>> print(f"{mpo_weights(jnp.array([0.0, 1]), 1.0)[1]:.4f}")
        0.7311
    """
    return jax.lax.stop_gradient(jax.nn.softmax(_tempered(q, temperature, log_probs)))


def mpo_temperature_loss(
    q: ArrayLike, temperature: ArrayLike, bound: ArrayLike, log_probs: ArrayLike | None = None
) -> Array:
    """`temperature * (bound + log sum(prior * exp(q / temperature)))`, for each state, `[...]`.

    At the temperature that minimises its mean, the mean KL divergence of `mpo_weights` from the
    prior is `bound`. The other arguments are those of `mpo_weights`.

    Example:
        >>> print(f"{mpo_temperature_loss(jnp.array([0.0, 1]), 1.0, 0.1):.4f}")
        0.7201
    """
    # Without the shift, the gradient is a difference of two large numbers at a small temperature.
    best = jax.lax.stop_gradient(jnp.max(q, -1, keepdims=True))
    tempered = _tempered(q - best, temperature, log_probs)
    return temperature * (bound + jax.nn.logsumexp(tempered, -1)) + best[..., 0]


def kl_constraint_loss(kl: ArrayLike, multiplier: ArrayLike, bound: ArrayLike) -> Array:
    """`sg(multiplier) * kl + multiplier * (bound - sg(kl))`, where `sg` stops the gradient.

    Descending it lowers the divergence `kl`, and raises the positive `multiplier` for as long as
    the divergence is above `bound`. The arguments broadcast.

    Example:
        >>> float(kl_constraint_loss(3.0, 2.0, 0.5))
        1.0
    """
    fixed_kl, fixed_multiplier = jax.lax.stop_gradient((jnp.asarray(kl), jnp.asarray(multiplier)))
    return fixed_multiplier * kl + multiplier * (bound - fixed_kl)
