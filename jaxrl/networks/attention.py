"""Multi-head attention and the Transformer encoder (Vaswani et al., 2017)."""

from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxrl.errors import UsageError
from jaxrl.networks.layers import Dense, LayerNorm, Part, check_rank, length_mask
from jaxrl.networks.torsos import MLP


class MultiHeadAttention(Part):
    """Self- or cross-attention.

    Attributes:
        num_units: The width of the query, key and value projections, over all heads.
        output_dim: The width of the output projection.
        num_heads: It must divide `num_units`.
        dropout: The share of attention weights dropped when `train`.
        use_bias: Whether the four projections have biases.
    """

    num_units: int = 512
    output_dim: int = 512
    num_heads: int = 8
    dropout: float = 0.1
    use_bias: bool = False

    @nn.compact
    def __call__(
        self,
        queries: Array,
        memory: Array | None = None,
        *,
        mask: Array | None = None,
        causal: bool = False,
        train: bool = False,
    ) -> Array:
        """Attend.

        Args:
            queries: `[B, T, F]`.
            memory: What is attended to, `[B, S, G]`; None for the queries themselves.
            mask: True where a row of memory may be seen: `[B, S]`, or `[B, T, S]` for each query.
            causal: Query t sees only rows up to t.
            train: Apply dropout.

        Returns:
            `[B, T, output_dim]`; zeros for a query that may see nothing.
        """
        memory = queries if memory is None else memory
        check_rank("queries", queries, 3)
        check_rank("memory", memory, 3)
        if self.num_units % self.num_heads:
            raise UsageError(
                f"the attention width, {self.num_units}, must be a multiple of its "
                f"{self.num_heads} heads"
            )
        visible = jnp.ones((*queries.shape[:2], memory.shape[1]), bool)
        if mask is not None:
            if mask.shape not in (memory.shape[:2], visible.shape):
                raise UsageError(
                    f"mask has shape {mask.shape}; expected {memory.shape[:2]} or {visible.shape}"
                )
            visible = jnp.logical_and(visible, mask[:, None] if mask.ndim == 2 else mask)
        if causal:
            visible = jnp.tril(visible)
        # A weight of zero does not silence a NaN, so blank the rows that no query sees.
        memory = jnp.where(visible.any(axis=1)[..., None], memory, 0)
        outputs = nn.MultiHeadDotProductAttention(
            self.num_heads,
            qkv_features=self.num_units,
            out_features=self.output_dim,
            use_bias=self.use_bias,
            dropout_rate=self.dropout,
            broadcast_dropout=False,
            **self.inits,
        )(queries, memory, mask=visible[:, None], deterministic=not train)
        return jnp.where(visible.any(axis=2)[..., None], outputs, 0)


class TransformerEncoder(Part):
    """Residual blocks of self-attention and a feed-forward network.

    It adds no positions: add them to the inputs if order matters, as `WindowEncoder` does.

    Attributes:
        num_blocks: The depth.
        width: The model width, which the inputs must have.
        num_heads: The heads of the default attention.
        dropout: Applied when `train` to attention weights and to each residual branch.
        pre_norm: Normalise before each branch and once at the end, not after each sum.
        attention: The attention that each block copies; None builds one of the model width.
        feed_forward: The widths of its layers; None is `(4 * width, width)`.
    """

    num_blocks: int = 6
    width: int = 512
    num_heads: int = 8
    dropout: float = 0.1
    pre_norm: bool = True
    attention: MultiHeadAttention | None = None
    feed_forward: tuple[int, ...] | None = None

    @nn.compact
    def __call__(
        self,
        inputs: Array,
        lengths: Array | None = None,
        *,
        mask: Array | None = None,
        train: bool = False,
    ) -> Array:
        """`[B, T, width] -> [B, T, width]`.

        Rows past `lengths`, `[B]`, or false in `mask`, `[B, T]`, are padding: they affect
        nothing and come back as zeros.
        """
        check_rank("inputs", inputs, 3)
        attention = self.attention or MultiHeadAttention(
            self.width, self.width, self.num_heads, self.dropout, parent=None, **self.inits
        )
        *inner, outer = self.feed_forward or (4 * self.width, self.width)
        for what, width in (
            ("input", inputs.shape[-1]),
            ("attention output", attention.output_dim),
            ("feed-forward output", outer),
        ):
            if width != self.width:
                raise UsageError(
                    f"the {what} width, {width}, must equal the model width, {self.width}"
                )
        real = length_mask(lengths, *inputs.shape[:2])
        if mask is not None:
            if mask.shape != real.shape:
                raise UsageError(f"mask has shape {mask.shape}; expected {real.shape}")
            real = jnp.logical_and(real, mask)

        def attend(x: Array) -> Array:
            return attention.copy()(x, mask=real, train=train)

        def feed_forward(x: Array) -> Array:
            x = MLP(tuple(inner), **self.inits)(x.reshape(-1, self.width))
            return Dense(outer, **self.inits)(x).reshape(inputs.shape)

        def residual(branch: Callable[[Array], Array], x: Array) -> Array:
            update = branch(LayerNorm()(x) if self.pre_norm else x)
            x = x + nn.Dropout(self.dropout, deterministic=not train)(update)
            return x if self.pre_norm else LayerNorm()(x)

        x = jnp.where(real[..., None], inputs, 0)
        for _ in range(self.num_blocks):
            x = residual(feed_forward, residual(attend, x))
        return jnp.where(real[..., None], LayerNorm()(x) if self.pre_norm else x, 0)
