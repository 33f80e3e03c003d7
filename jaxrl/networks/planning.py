"""The heads of agents that search: a policy and a value, and a model that looks ahead."""

from dataclasses import dataclass
from typing import Annotated, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.networks.heads import Head, PolicyHead
from jaxrl.networks.latent import unit_range
from jaxrl.networks.layers import Dense
from jaxrl.networks.torsos import MLP
from jaxrl.settings import count

_ZERO = nn.initializers.zeros


@register_dataclass
@dataclass(frozen=True)
class Forecast:
    """What a head expects of R positions, and of those after each of K actions.

    A head without a model gives None for the last three.

    Attributes:
        logits: The policy, `[K + 1, R, A]`.
        value: For the side to move, `[K + 1, R]`.
        reward: What each action pays the side that takes it, `[K, R]`.
        moves_again: The logit that this side also takes the next action, `[K, R]`.
        latent: The model's state, `[K + 1, R, L]`.
    """

    logits: Array
    value: Array
    reward: Any = None
    moves_again: Any = None
    latent: Any = None


class PolicyValueHead(Head):
    """AlphaZero's head: features `[R, F]` to a `Forecast` of those positions alone."""

    num_actions: int

    @nn.compact
    def __call__(self, features: Array) -> Forecast:
        x = self._hidden_layers(features)
        value = Dense(1, kernel_init=_ZERO)(x)[:, 0]
        return Forecast(PolicyHead(self.num_actions)(x)[None], value[None])


class ModelHead(Head):
    """MuZero's dynamics and prediction (Schrittwieser et al., 2020), each with layers `hidden`.

    Every latent state is scaled to span [0, 1], and each step halves the gradient that it passes
    back to the state before.
    """

    num_actions: int
    latent_size: Annotated[int, count("The width of the model's state.")] = 64

    @nn.compact
    def __call__(self, x: Array, actions: Array, is_latent: bool = False) -> Forecast:
        """Follow actions `[K, R]` from a torso's features, or from an earlier `latent`."""
        dynamics = MLP(self.hidden, self.activation, name="dynamics", **self.inits)
        change = Dense(self.latent_size, name="change", **self.inits)
        outcome = Dense(2, kernel_init=_ZERO, name="outcome")
        layers: Any = {"hidden": self.hidden, "activation": self.activation}
        predict = PolicyValueHead(self.num_actions, name="prediction", **layers, **self.inits)

        encode = Dense(self.latent_size, name="encoding", **self.inits)
        latents, outcomes = [x if is_latent else unit_range(encode(x))], [jnp.zeros((0, len(x), 2))]
        for action in actions:
            before = (latents[-1] + jax.lax.stop_gradient(latents[-1])) / 2
            hidden = dynamics([before, jax.nn.one_hot(action, self.num_actions, dtype=x.dtype)])
            latents.append(unit_range(before + change(hidden)))
            outcomes.append(outcome(hidden)[None])
        each = [predict(latent) for latent in latents]
        both = jax.tree.map(lambda *parts: jnp.concatenate(parts), *each)
        reward, moves_again = jnp.unstack(jnp.concatenate(outcomes), axis=-1)
        return Forecast(both.logits, both.value, reward, moves_again, jnp.stack(latents))
