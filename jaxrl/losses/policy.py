"""Policy-gradient losses."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl.losses._arrays import constant_if, same_shape, without_illegal

# An infinite ratio would turn a zero gradient, as of a clipped or masked sample, into NaN.
_LARGEST_LOG_RATIO = 40.0


def policy_gradient(
    log_probs: ArrayLike, advantages: ArrayLike, *, stop_gradient: bool = True
) -> Array:
    """Score-function loss, `-log pi(a|s) * advantage` (Williams, 1992).

    Args:
        log_probs: Log-probabilities of the actions taken, `[...]`.
        advantages: Their weights, `[...]`.
        stop_gradient: Whether the advantages are constants. Turn it off for a meta-gradient.

    Returns:
        The loss of each sample, `[...]`.

    Example:
        >>> float(policy_gradient(-0.5, 4.0))
        2.0
    """
    log_probs, advantages = same_shape(log_probs, advantages)
    return -log_probs * constant_if(stop_gradient, advantages)


def clipped_surrogate(
    log_probs: ArrayLike,
    old_log_probs: ArrayLike,
    advantages: ArrayLike,
    clip: ArrayLike = 0.2,
    *,
    stop_gradient: bool = True,
) -> Array:
    """PPO's loss, `-min(ratio * A, clip(ratio, 1 - clip, 1 + clip) * A)` (Schulman et al., 2017).

    Args:
        log_probs: Of the actions taken, under the policy being trained, `[...]`.
        old_log_probs: Under the policy that took them, `[...]`; treated as constants.
        advantages: `[...]`.
        clip: How far the ratio of the probabilities may gain by moving from 1.
        stop_gradient: Whether the advantages are constants. Turn it off for a meta-gradient.

    Returns:
        The loss of each sample, `[...]`.

    Example:
        >>> print(f"{clipped_surrogate(jnp.log(2.0), 0.0, 10.0, 0.2):.1f}")  # The ratio is clipped.
        -12.0
    """
    log_probs, old_log_probs, advantages = same_shape(log_probs, old_log_probs, advantages)
    old_log_probs = jax.lax.stop_gradient(old_log_probs)
    advantages = constant_if(stop_gradient, advantages)
    ratio = jnp.exp(jnp.minimum(log_probs - old_log_probs, _LARGEST_LOG_RATIO))
    return -jnp.minimum(ratio * advantages, jnp.clip(ratio, 1 - clip, 1 + clip) * advantages)


def entropy(logits: ArrayLike, mask: ArrayLike | None = None) -> Array:
    """The entropy of a softmax over the legal actions, in nats. Subtract it from a loss.

    Args:
        logits: `[..., A]`.
        mask: The legal actions, `[..., A]`. A row with none counts as unmasked.

    Returns:
        `[...]`.

    Example:
        >>> print(f"{entropy(jnp.zeros(3), jnp.array([True, True, False])):.3f}")
        0.693
    """
    log_probs = jax.nn.log_softmax(without_illegal(logits, mask))
    return -(jnp.exp(log_probs) * jnp.where(jnp.isneginf(log_probs), 0, log_probs)).sum(-1)
