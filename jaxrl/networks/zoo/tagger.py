"""A tagger of padded sequences, with its loss and accuracy."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl.errors import UsageError
from jaxrl.networks.layers import Dense, Part, check_rank, length_mask
from jaxrl.types import PyTree


class LSTMTagger(Part):
    """Stacked LSTMs of the widths `sizes`, then one dense layer that scores each token's tags."""

    num_tags: int
    sizes: tuple[int, ...] = (128, 128)

    @nn.compact
    def __call__(
        self, inputs: Array, lengths: Array | None = None, state: PyTree = None
    ) -> tuple[Array, PyTree]:
        """Tag sequences.

        Args:
            inputs: Embedded tokens, `[B, T, H]`.
            lengths: The unpadded lengths, `[B]`; None if there is no padding.
            state: The state that an earlier call returned, to go on from; None starts afresh.

        Returns:
            Logits `[B, T, num_tags]`, zero on padding, and each layer's `(cell, hidden)` after
            each sequence's last real token.
        """
        check_rank("inputs", inputs, 3)
        real = length_mask(lengths, *inputs.shape[:2])
        x, final = jnp.where(real[..., None], inputs, 0), []
        for layer, size in enumerate(self.sizes):
            blank = jnp.zeros((len(x), size), x.dtype)
            start = (blank, blank) if state is None else tuple(state[layer])
            rnn = nn.RNN(nn.OptimizedLSTMCell(size, **self.inits), return_carry=True)
            end, x = rnn(x, initial_carry=start, seq_lengths=real.sum(axis=1))
            # Flax gives an empty sequence the state after the padding.
            final.append(jax.tree.map(lambda a, b: jnp.where(real[:, :1], a, b), end, start))
        logits = Dense(self.num_tags, **self.inits)(x)
        return jnp.where(real[..., None], logits, 0), tuple(final)


def _real_tokens(logits: Array, tags: Array, lengths: Array | None) -> Array:
    check_rank("logits", logits, 3)
    if tags.shape != logits.shape[:2]:
        raise UsageError(f"tags has shape {tags.shape}, but the logits need {logits.shape[:2]}")
    return length_mask(lengths, *tags.shape)


def tagging_loss(logits: Array, tags: Array, lengths: Array | None = None) -> Array:
    """Cross-entropy of logits `[B, T, K]` and tags `[B, T]`, summed over real tokens, over B.

    Args:
        logits: `[B, T, K]`.
        tags: The right ones, `[B, T]`.
        lengths: The real tokens in each sequence, `[B]`.

    Example:
        >>> tagging_loss(jnp.zeros((1, 5, 3)), jnp.zeros((1, 5), int), jnp.array([4]))
    """
    real = _real_tokens(logits, tags, lengths)
    losses = optax.softmax_cross_entropy_with_integer_labels(
        jnp.where(real[..., None], logits, 0), jnp.where(real, tags, 0)
    )
    return losses.sum(where=real) / len(tags)


def tagging_accuracy(logits: Array, tags: Array, lengths: Array | None = None) -> Array:
    """The share of real tokens whose likeliest tag is the right one.

    Args:
        logits: `[B, T, K]`.
        tags: The right ones, `[B, T]`.
        lengths: The real tokens in each sequence, `[B]`.

    Example:
        >>> tagging_accuracy(jnp.zeros((1, 5, 3)), jnp.zeros((1, 5), int), jnp.array([4]))
    """
    real = _real_tokens(logits, tags, lengths)
    return jnp.mean(jnp.argmax(logits, axis=-1) == tags, where=real)
