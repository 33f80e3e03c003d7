"""Distributions over discrete actions, which count from 0.

A mask is true for each legal action. A row with no legal action, as an episode's last row may be,
counts as unmasked. Each `sample` makes one call to `jax.random`, since it runs at every step.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.cpu import random

# The log-probability of an impossible action: its exponential is 0, and 0 times it is not NaN.
_IMPOSSIBLE = -1e9


def greedy(values: Array, mask: Array | None = None) -> Array:
    """The first legal action of the largest value, `[..., A] -> [...]`, int32.

    Args:
        values: One for each action.
        mask: True for each legal action; by default all.

    Example:
        >>> int(greedy(jnp.array([9.0, 1, 2]), jnp.array([False, True, True])))
        2
    """
    return _ranked(values, mask).argmax(-1).astype(jnp.int32)


@register_dataclass
@dataclass(frozen=True)
class Categorical:
    """A softmax over the legal actions.

    Attributes:
        logits: `[..., A]`.
        mask: The legal actions, `[..., A]`, or None for all.
    """

    logits: Array
    mask: Array | None = None

    @property
    def log_probs(self) -> Array:
        """`[..., A]`. An illegal action has -1e9 for minus infinity, so that sums stay finite."""
        logits = _floats(self.logits)
        if self.mask is not None:
            logits = jnp.where(_legal(logits, self.mask), logits, -jnp.inf)
        return jnp.maximum(jax.nn.log_softmax(logits), _IMPOSSIBLE)

    @property
    def probs(self) -> Array:
        """`[..., A]`; exactly 0 for an illegal action."""
        return jnp.exp(self.log_probs)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """A legal action for each row, `[*sample_shape, ...]`."""
        logits, mask = _repeated((_floats(self.logits), self.mask), sample_shape)
        noise = jax.random.gumbel(random.fused(key), logits.shape, logits.dtype)
        return greedy(logits + noise, mask)

    def mode(self) -> Array:
        """The likeliest action, `[...]`."""
        return greedy(self.logits, self.mask)

    def log_prob(self, action: Array) -> Array:
        """`[...] -> [...]`. An action out of range is as impossible as an illegal one."""
        log_probs, action = self.log_probs, jnp.asarray(action)
        if log_probs.ndim > 1 and action.ndim > 0:
            chex.assert_shape(action, (..., *log_probs.shape[:-1]))
            log_probs = _repeated(log_probs, action.shape[: action.ndim + 1 - log_probs.ndim])
        # A gather's gradient would be a scatter, which XLA cannot fuse.
        taken = jax.nn.one_hot(action, log_probs.shape[-1], dtype=bool)
        return jnp.where(taken.any(-1), jnp.where(taken, log_probs, 0).sum(-1), _IMPOSSIBLE)

    def entropy(self) -> Array:
        """In nats, `[...]`."""
        log_probs = self.log_probs
        return -(jnp.exp(log_probs) * log_probs).sum(-1)

    def kl(self, other: Categorical) -> Array:
        """KL(self || other), `[...]`."""
        ours, theirs = self.log_probs, other.log_probs
        chex.assert_equal_shape([ours, theirs])
        return (jnp.exp(ours) * (ours - theirs)).sum(-1)


@register_dataclass
@dataclass(frozen=True)
class MultiCategorical:
    """Independent categorical components. Every method gives `[..., len(choices)]`.

    Attributes:
        logits: Those of each component, one after another, `[..., sum(choices)]`.
        choices: How many actions each component has; static.
        mask: The legal actions, laid out as `logits`, or None for all.
    """

    logits: Array
    choices: tuple[int, ...] = field(metadata={"static": True})
    mask: Array | None = None

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """A legal action for each component."""
        return self._components().sample(key, sample_shape)

    def mode(self) -> Array:
        """The likeliest action of each component."""
        return self._components().mode()

    def log_prob(self, action: Array) -> Array:
        """Of each component of `action`, `[..., len(choices)]`."""
        return self._components().log_prob(action)

    def entropy(self) -> Array:
        """Of each component, in nats."""
        return self._components().entropy()

    def kl(self, other: MultiCategorical) -> Array:
        """KL(self || other) of each component."""
        chex.assert_equal(tuple(self.choices), tuple(other.choices))
        return self._components().kl(other._components())

    def _components(self) -> Categorical:
        mask = None if self.mask is None else self._rows(jnp.asarray(self.mask, bool), False)
        return Categorical(self._rows(_floats(self.logits), -jnp.inf), mask)

    def _rows(self, flat: Array, padding: float) -> Array:
        """`[..., sum(choices)] -> [..., len(choices), max(choices)]`."""
        chex.assert_axis_dimension(flat, -1, sum(self.choices))
        width = max(self.choices)
        if min(self.choices) == width:
            return flat.reshape(*flat.shape[:-1], len(self.choices), width)
        parts = jnp.split(flat, list(itertools.accumulate(self.choices))[:-1], axis=-1)
        leading = [(0, 0)] * (flat.ndim - 1)
        rows = [
            jnp.pad(part, [*leading, (0, width - part.shape[-1])], constant_values=padding)
            for part in parts
        ]
        return jnp.stack(rows, axis=-2)


@register_dataclass
@dataclass(frozen=True)
class EpsilonGreedy:
    """Any legal action with probability `epsilon`, else one of the best; ties share equally.

    Attributes:
        values: `[..., A]`.
        epsilon: A scalar, or one for each row, `[...]`.
        mask: The legal actions, `[..., A]`, or None for all.
    """

    values: Array
    epsilon: Array | float
    mask: Array | None = None

    @property
    def probs(self) -> Array:
        """`[..., A]`; exactly 0 for an illegal action."""
        legal, best, epsilon = self._choices()
        exploring = legal / legal.sum(-1, keepdims=True)
        return epsilon * exploring + (1 - epsilon) * best / best.sum(-1, keepdims=True)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """A legal action for each row, `[*sample_shape, ...]`."""
        legal, best, epsilon = _repeated(self._choices(), sample_shape)
        # One draw decides whether to explore; the others order the actions at random.
        draws = jax.random.uniform(random.fused(key), (*legal.shape[:-1], 1 + legal.shape[-1]))
        candidates = jnp.where(draws[..., :1] < epsilon, legal, best)
        return greedy(jnp.where(candidates, draws[..., 1:], -1))

    def mode(self) -> Array:
        """The first legal action of the largest value, `[...]`."""
        return greedy(self.values, self.mask)

    def log_prob(self, action: Array) -> Array:
        """`[...] -> [...]`."""
        return self._categorical().log_prob(action)

    def entropy(self) -> Array:
        """In nats, `[...]`."""
        return self._categorical().entropy()

    def _categorical(self) -> Categorical:
        probs = self.probs
        return Categorical(jnp.log(jnp.where(probs == 0, 1, probs)), probs != 0)

    def _choices(self) -> tuple[Array, Array, Array]:
        """The legal actions and the best of them, `[..., A]`, and epsilon, `[..., 1]`."""
        ranked, legal = _ranked(self.values, self.mask), _legal(self.values, self.mask)
        if jnp.ndim(self.epsilon):
            chex.assert_shape(self.epsilon, legal.shape[:-1])
        best = legal & ~(ranked < ranked.max(-1, keepdims=True))  # With a NaN, every legal one.
        return legal, best, jnp.broadcast_to(self.epsilon, legal.shape[:-1])[..., None]


def _repeated(arrays: Any, leading: tuple[int, ...]) -> Any:
    return jax.tree.map(lambda x: jax.lax.broadcast(x, leading), arrays) if leading else arrays


def _floats(values: Array) -> Array:
    values = jnp.asarray(values)
    return values.astype(jnp.result_type(values, jnp.float32))


def _legal(values: Array, mask: Array | None) -> Array:
    if mask is None:
        return jnp.ones_like(jnp.asarray(values), bool)
    mask = jnp.asarray(mask, bool)
    chex.assert_equal_shape([jnp.asarray(values), mask])
    return mask | ~mask.any(-1, keepdims=True)


def _ranked(values: Array, mask: Array | None) -> Array:
    """`values` with every illegal action below every legal one, even one at minus infinity."""
    values = _floats(values)
    if mask is None:
        return values
    lowest = jnp.finfo(values.dtype).min
    return jnp.where(_legal(values, mask), jnp.maximum(values, lowest), -jnp.inf)
