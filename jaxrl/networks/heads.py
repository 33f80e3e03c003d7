"""Heads: features `[..., F]` to action values, quantiles, logits, values or a Gaussian."""

import math
from typing import Annotated

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.nn.initializers import Initializer

from jaxrl.distributions import Gaussian
from jaxrl.errors import UsageError
from jaxrl.losses import cosine_embedding
from jaxrl.networks.layers import (
    Activation,
    Dense,
    NoisyDense,
    Part,
    activate,
    check_rank,
)
from jaxrl.settings import About, count

# A hundredth of the usual scale, so that a new policy hardly depends on the observation.
_POLICY_INIT = nn.initializers.variance_scaling(1e-4, "fan_in", "truncated_normal")

Dueling = Annotated[bool, About("Split the head into value and advantage streams.")]
Noisy = Annotated[bool, About("Give the head learned parameter noise.")]


class Head(Part, kw_only=True):
    """What all heads share: dense layers of the widths `hidden` before the output layer."""

    hidden: tuple[int, ...] = ()
    activation: Activation = "relu"

    @nn.nowrap
    def _hidden_layers(self, x: Array, dense: type[nn.Module] = Dense) -> Array:
        for width in self.hidden:
            x = activate(self.activation, dense(width, **self.inits)(x))
        return x

    @nn.nowrap
    def _action_values(
        self, x: Array, actions: int, atoms: int, dueling: bool, noisy: bool
    ) -> Array:
        """`[..., F] -> [..., actions, atoms]`. Each duelling stream has its own hidden layers."""
        dense = NoisyDense if noisy else Dense

        def stream(rows: int) -> Array:
            outputs = dense(rows * atoms, **self.inits)(self._hidden_layers(x, dense))
            return outputs.reshape(*x.shape[:-1], rows, atoms)

        values = stream(actions)
        return stream(1) + values - values.mean(axis=-2, keepdims=True) if dueling else values


class QHead(Head):
    """One value for each action: `[..., F] -> [..., A]`.

    Attributes:
        num_actions: A.
        dueling: `Q = V + advantage - mean(advantage)`, from two streams (Wang et al., 2016).
        noisy: Every layer is a `NoisyDense`.
    """

    num_actions: int
    dueling: Dueling = False
    noisy: Noisy = False

    @nn.compact
    def __call__(self, features: Array) -> Array:
        return self._action_values(features, self.num_actions, 1, self.dueling, self.noisy)[..., 0]


class QuantileHead(Head):
    """N quantiles, or C51's logits, for each action: `[..., F] -> [..., A, N]`.

    `dueling` and `noisy` are as in `QHead`.
    """

    num_actions: int
    num_atoms: int
    dueling: Dueling = False
    noisy: Noisy = False

    @nn.compact
    def __call__(self, features: Array) -> Array:
        return self._action_values(
            features, self.num_actions, self.num_atoms, self.dueling, self.noisy
        )


class ImplicitQuantileHead(Head):
    """Quantiles at any fractions, from `features * relu(dense(cos(pi i tau)))`.

    This is IQN's head (Dabney et al., 2018). `embedding_size` counts the cosines; `dueling` and
    `noisy` are as in `QHead`, and leave the embedding alone.
    """

    num_actions: int
    embedding_size: Annotated[int, count("How many cosines describe a fraction.")] = 64
    dueling: Dueling = False
    noisy: Noisy = False

    @nn.compact
    def __call__(self, features: Array, taus: Array) -> Array:
        """`[..., F]` and `[..., N]` to `[..., A, N]`. Taus `[N]` are embedded once for all."""
        if taus.ndim != 1 and taus.shape != (*features.shape[:-1], *taus.shape[-1:]):
            raise UsageError(
                f"taus has shape {taus.shape}; it needs one axis, or one after the leading axes "
                f"of the features, {features.shape[:-1]}"
            )
        embed = Dense(features.shape[-1], name="embedding", **self.inits)
        phi = nn.relu(embed(cosine_embedding(taus, self.embedding_size).astype(features.dtype)))
        mixed = features[..., None, :] * jnp.expand_dims(phi, range(features.ndim + 1 - phi.ndim))
        values = self._action_values(mixed, self.num_actions, 1, self.dueling, self.noisy)
        return values[..., 0].swapaxes(-1, -2)


class PolicyHead(Head):
    """Logits, close to uniform at first: `[..., F] -> [..., num_logits]`."""

    num_logits: int
    output_init: Initializer = _POLICY_INIT

    @nn.compact
    def __call__(self, features: Array) -> Array:
        x = self._hidden_layers(features)
        return Dense(self.num_logits, kernel_init=self.output_init, bias_init=self.bias_init)(x)


class ValueHead(Head):
    """One value: `[..., F] -> [...]`."""

    @nn.compact
    def __call__(self, features: Array) -> Array:
        x = self._hidden_layers(features)
        return Dense(1, **self.inits)(x)[..., 0]


class GaussianHead(Head):
    """A diagonal Gaussian over actions `[B, *action_shape]`, from an embedding `[B, ...]`.

    An embedding `[B, F]` gives all of the action at once. One with one or two axes of positions,
    `[B, *positions, F]`, is mapped position by position: to the action's last axis if `positions`
    is the rest of `action_shape`, or to one element if it is all of it.

    Attributes:
        action_shape: The shape of one action.
        free_log_std: The log standard deviation is a parameter, not a map of the embedding.
        initial_log_std: Its value at first.
        output_init: The initialiser of the output kernels.
    """

    action_shape: tuple[int, ...]
    free_log_std: bool = True
    initial_log_std: float = 0.0
    output_init: Initializer = _POLICY_INIT

    @nn.compact
    def __call__(self, embedding: Array) -> Gaussian:
        check_rank("embedding", embedding, 2, 3, 4)
        action_shape, positions = tuple(self.action_shape), embedding.shape[1:-1]
        if positions not in ((), action_shape[:-1], action_shape):
            raise UsageError(
                f"an embedding of shape {embedding.shape[1:]} cannot give actions of shape "
                f"{action_shape}: its leading axes must be {action_shape[:-1]} or {action_shape}"
            )
        x = self._hidden_layers(embedding)
        shape = (len(embedding), *action_shape)

        def output(name: str) -> Array:
            width = math.prod(action_shape[len(positions) :])
            dense = Dense(width, kernel_init=self.output_init, bias_init=self.bias_init, name=name)
            return dense(x).reshape(shape).astype(jnp.float32)

        if self.free_log_std:
            init = nn.initializers.constant(self.initial_log_std)
            log_std = jnp.broadcast_to(self.param("log_std", init, action_shape), shape)
        else:
            log_std = output("log_std") + self.initial_log_std
        return Gaussian(output("mean"), log_std.astype(jnp.float32))
