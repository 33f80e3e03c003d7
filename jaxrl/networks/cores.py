"""Memory cores: what lies between a torso and a head.

A core has `initial_memory(batch)`, a pytree with leading axis B, and is called as
`core(memory, features [T, B, F], first [T, B]) -> (memory, outputs [T, B, H])`. Memory resets
where `first` is set, before that row is read. T calls of one row equal one call of T rows.
Memory stays float32 whatever the features are: in bfloat16 a small update would round away.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.nn.initializers import Initializer

from jaxrl.errors import UsageError
from jaxrl.networks.layers import Dense, LayerNorm, Part
from jaxrl.types import PyTree

_FEATURE_EMBEDDING, _ACTION_EMBEDDING = 32, 16


class IdentityCore(nn.Module):
    """No memory: the core of a feed-forward network."""

    @nn.nowrap
    def initial_memory(self, batch: int) -> None:
        return None

    def __call__(self, memory: None, features: Array, first: Array) -> tuple[None, Array]:
        return memory, features


def _unroll(
    cell: Callable[[PyTree, Array], tuple[PyTree, Array]],
    memory: PyTree,
    inputs: Array,
    first: Array,
) -> tuple[PyTree, Array]:
    """Scan a cell over time, zeroing its memory before each first row."""

    def step(memory: PyTree, row: tuple[Array, Array]) -> tuple[PyTree, Array]:
        inputs, first = row
        return cell(jax.tree.map(lambda leaf: jnp.where(first[:, None], 0, leaf), memory), inputs)

    return jax.lax.scan(step, memory, (inputs, first))


class GRUCore(Part):
    """A gated recurrent unit (Cho et al., 2014). Its memory is `[B, size]`."""

    size: int
    recurrent_init: Initializer = nn.initializers.orthogonal()

    @nn.nowrap
    def initial_memory(self, batch: int) -> Array:
        return jnp.zeros((batch, self.size), jnp.float32)

    @nn.compact
    def __call__(self, memory: Array, features: Array, first: Array) -> tuple[Array, Array]:
        kernel = self.param("recurrent_kernel", self.recurrent_init, (self.size, 3 * self.size))
        bias = self.param("candidate_bias", self.bias_init, (self.size,))

        def cell(hidden: Array, inputs: Array) -> tuple[Array, Array]:
            reset_in, keep_in, candidate_in = jnp.split(inputs, 3, axis=-1)
            reset, keep, candidate = jnp.split(hidden.astype(inputs.dtype) @ kernel, 3, axis=-1)
            reset, keep = nn.sigmoid(reset_in + reset), nn.sigmoid(keep_in + keep)
            candidate = jnp.tanh(candidate_in + reset * (candidate + bias))
            hidden = keep * hidden + (1 - keep) * candidate
            return hidden, hidden.astype(inputs.dtype)

        inputs = Dense(3 * self.size, name="input", **self.inits)(features)
        return _unroll(cell, memory, inputs, first)


class LSTMCore(Part):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997).

    Its memory is `(cell, hidden)`, each `[B, size]`. `forget_bias` is added to the forget gate,
    so that an untrained cell tends to remember.
    """

    size: int
    forget_bias: float = 1.0
    recurrent_init: Initializer = nn.initializers.orthogonal()

    @nn.nowrap
    def initial_memory(self, batch: int) -> tuple[Array, Array]:
        shape = (batch, self.size)
        return jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.float32)

    @nn.compact
    def __call__(self, memory: PyTree, features: Array, first: Array) -> tuple[PyTree, Array]:
        kernel = self.param("recurrent_kernel", self.recurrent_init, (self.size, 4 * self.size))

        def cell(memory: PyTree, inputs: Array) -> tuple[PyTree, Array]:
            state, hidden = memory
            gates = inputs + hidden.astype(inputs.dtype) @ kernel
            write, forget, candidate, read = jnp.split(gates, 4, axis=-1)
            state = nn.sigmoid(forget + self.forget_bias) * state
            state = state + nn.sigmoid(write) * jnp.tanh(candidate)
            hidden = nn.sigmoid(read) * jnp.tanh(state)
            return (state, hidden), hidden.astype(inputs.dtype)

        inputs = Dense(4 * self.size, name="input", **self.inits)(features)
        return _unroll(cell, tuple(memory), inputs, first)


class ActionCore(nn.Module):
    """A core that also reads the previous action, with a shortcut around it (Ni et al., 2022).

    The features and the action are embedded apart, so that neither drowns the other. The output
    joins that of the inner core with the features.

    Attributes:
        core: The inner core.
        encode: From actions, `[R, ...]`, to floats, `[R, K]`.
        code_size: K.
    """

    core: Any
    encode: Callable[[Array], Array]
    code_size: int

    @nn.nowrap
    def initial_memory(self, batch: int) -> PyTree:
        return self.core.initial_memory(batch)

    @nn.compact
    def __call__(
        self, memory: PyTree, features: Array, first: Array, action: Array | None = None
    ) -> tuple[PyTree, Array]:
        """`action`, `[T, B, ...]`, led to each row. It may be left out to initialise the core."""
        code = jnp.zeros((*first.shape, self.code_size))
        if action is not None:
            taken = self.encode(action.reshape(-1, *action.shape[2:])).reshape(code.shape)
            code = jnp.where(first[..., None], code, taken)
        embedded = [Dense(_FEATURE_EMBEDDING)(features), Dense(_ACTION_EMBEDDING)(code)]
        memory, outputs = self.core(memory, nn.relu(jnp.concatenate(embedded, -1)), first)
        return memory, jnp.concatenate([outputs, features], -1)


def _recency_bias(key: Array, shape: tuple[int, int]) -> Array:
    """Attention biases `[heads, distances]` that range from flat to strongly recent."""
    heads, distances = shape
    return -jnp.outer(jnp.linspace(0.0, 1.0, heads) ** 2, jnp.arange(distances))


class TransformerCore(Part):
    """Pre-norm causal attention over the episode's latest rows, as in Transformer-XL.

    Each layer caches its inputs, so all T rows are computed at once. Position enters as a learned
    bias for each head and distance.

    Attributes:
        size: The model width, a multiple of `heads`.
        window: How many earlier rows a layer attends to, besides the current one.
        layers: The number of blocks; together they reach `layers * window` rows back.
        heads: The number of attention heads.
    """

    size: int
    window: int = 16
    layers: int = 1
    heads: int = 4

    def __post_init__(self) -> None:
        for name in ("size", "window", "layers", "heads"):
            if getattr(self, name) < 1:
                raise UsageError(f"a transformer's {name} must be at least 1")
        if self.size % self.heads:
            raise UsageError(
                f"a transformer's width, {self.size}, must be a multiple of its {self.heads} heads"
            )
        super().__post_init__()

    @nn.nowrap
    def initial_memory(self, batch: int) -> dict[str, Array]:
        """Each layer's latest inputs, oldest first, and how many belong to this episode."""
        return {
            "rows": jnp.zeros((batch, self.layers, self.window, self.size), jnp.float32),
            "length": jnp.zeros(batch, jnp.int32),
        }

    @nn.compact
    def __call__(self, memory: PyTree, features: Array, first: Array) -> tuple[PyTree, Array]:
        time = jnp.arange(len(features))
        # Cached rows have negative times, and so has the start of an episode under way.
        start = jax.lax.cummax(jnp.where(first.T, time, -memory["length"][:, None]), axis=1)
        reach = jnp.minimum(time - start, self.window)
        distance = time[:, None] - jnp.arange(-self.window, len(features))
        visible = (distance >= 0) & (distance <= reach[..., None])  # [B, T, window + T]

        x = Dense(self.size, **self.inits)(features.swapaxes(0, 1))
        cached = []
        for layer in range(self.layers):
            rows = jnp.concatenate([memory["rows"][:, layer].astype(x.dtype), x], axis=1)
            cached.append(rows[:, -self.window :])
            bias = self.param(
                f"distance_bias_{layer}", _recency_bias, (self.heads, self.window + 1)
            )
            x = x + self._attend(rows, jnp.take(bias, distance.clip(0, self.window), 1), visible)
            inner = nn.relu(Dense(2 * self.size, **self.inits)(LayerNorm()(x)))
            x = x + Dense(self.size, **self.inits)(inner)

        length = jnp.minimum(reach[:, -1] + 1, self.window)
        kept = jnp.arange(self.window, 0, -1) <= length[:, None]
        rows = jnp.where(kept[:, None, :, None], jnp.stack(cached, axis=1, dtype=jnp.float32), 0)
        return {"rows": rows, "length": length}, LayerNorm()(x).swapaxes(0, 1)

    def _attend(self, rows: Array, bias: Array, visible: Array) -> Array:
        rows = LayerNorm()(rows)
        query, key, value = (
            Dense(self.size, use_bias=False, **self.inits)(x).reshape(*x.shape[:2], self.heads, -1)
            for x in (rows[:, self.window :], rows, rows)
        )
        mixed = nn.dot_product_attention(query, key, value, bias[None], visible[:, None])
        return Dense(self.size, **self.inits)(mixed.reshape(*mixed.shape[:2], self.size))
