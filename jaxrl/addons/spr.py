"""Self-predictive representations (SPR; Schwarzer et al., 2021), as an auxiliary loss."""

from collections.abc import Callable
from typing import Annotated, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from gymnasium import spaces
from jax import Array

from jaxrl.errors import UsageError
from jaxrl.networks import MLP, Conv, unit_range
from jaxrl.settings import count
from jaxrl.types import EnvSpec

_LEAST_SQUARED_LENGTH = 1e-12


class _Transition(nn.Module):
    """The next latent: two layers on the latent and the action, convolutions if it is a map."""

    @nn.compact
    def __call__(self, latent: Array, action: Array) -> Array:
        width = latent.shape[-1]
        planes = jnp.expand_dims(action, range(1, latent.ndim - 1))
        x = jnp.concatenate(
            [latent, jnp.broadcast_to(planes, (*latent.shape[:-1], action.shape[-1]))], -1
        )
        if latent.ndim != 4:
            return unit_range(MLP((width, width))(x.reshape(-1, x.shape[-1])).reshape(latent.shape))
        for _ in range(2):
            x = nn.relu(Conv(width, (3, 3))(x))
        return unit_range(x)


class _SelfPrediction(nn.Module):
    encode_action: Callable[[Array], Array]
    scale: Any
    horizon: int

    @nn.compact
    def __call__(self, seen: Any) -> dict[str, Array]:
        transition, latent, latents = _Transition(name="transition"), unit_range(seen.latent), []
        for action in seen.window.action:
            latents.append(latent := transition(latent, self.encode_action(action)))
        predicted = seen.project(jnp.stack(latents).reshape(self.horizon, len(latent), -1))
        predicted = nn.Dense(predicted.shape[-1], name="predictor")(predicted)
        later = seen.encode(jax.tree.map(lambda x: x[1:], seen.window.timestep.obs), target=True)
        wanted = seen.project(jax.vmap(unit_range)(later), target=True)
        errors = jnp.square(_direction(predicted) - _direction(wanted)).sum(-1)
        return {
            "spr_loss": self.scale * seen.weight * jnp.where(seen.window.valid, errors, 0).mean(0)
        }


def _direction(x: Array) -> Array:
    square = jnp.square(x).sum(-1, keepdims=True)
    return x * jax.lax.rsqrt(jnp.where(square > 0, square + _LEAST_SQUARED_LENGTH, 1.0))


def spr(
    spec: EnvSpec,
    scale: float = 1.0,
    horizon: Annotated[int, count("How many steps ahead SPR predicts.", at_most=100)] = 5,
) -> nn.Module:
    """An auxiliary loss that predicts the target encoder's features, several steps ahead.

    From the torso's output, a learned model takes the sample's next K actions in turn. The loss is
    `scale / K` times the sum of the squared distances between two directions: that of a linear map
    of each prediction's projection, and that of the projection of what was seen. The projection is
    the head's first hidden layer, if it has one. Steps after an episode's end add nothing.

    Args:
        spec: The task's spec. Its actions are Discrete, or a bounded Box.
        scale: The weight of the loss.
        horizon: K.

    Example:
        >>> agent = jaxrl.agents.ppo(env.spec, auxiliary=jaxrl.addons.spr(env.spec))
    """
    space = spec.action_space
    if not (
        isinstance(space, spaces.Discrete) or (isinstance(space, spaces.Box) and space.is_bounded())
    ):
        raise UsageError(f"SPR needs Discrete or bounded Box actions, but the task's are {space}")

    def encode_action(action: Array) -> Array:
        if isinstance(space, spaces.Discrete):
            return jax.nn.one_hot(action, int(space.n))
        low, high = (end.reshape(1, -1).astype("float32") for end in (space.low, space.high))
        return (2 * action.reshape(len(action), -1) - low - high) / jnp.where(
            high > low, high - low, 1
        )

    return _SelfPrediction(encode_action, scale, horizon)
