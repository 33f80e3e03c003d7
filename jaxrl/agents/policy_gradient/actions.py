"""The head and distribution of a policy, for each kind of action space."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces
from jax import Array

from jaxrl.distributions import Categorical, Gaussian, MultiCategorical
from jaxrl.errors import UsageError
from jaxrl.networks.heads import GaussianHead, PolicyHead
from jaxrl.spaces import action_choices, centre_and_radius
from jaxrl.types import Metrics


@dataclass(frozen=True)
class Actions:
    """How a head's output becomes actions.

    Attributes:
        shape: Of one action.
        head: The default head.
        distribution: From the head's output and the action mask.
        describe: A distribution's own metrics, each `[R, ...]`.
    """

    shape: tuple[int, ...]
    head: nn.Module
    distribution: Callable[[Any, Array | None], Any]
    describe: Callable[[Any], Metrics] = lambda _: {}


def actions_for(space: Space[Any], layers: dict[str, Any], **gaussian: Any) -> Actions:
    """The actions of a space. `layers` go to the head, and `gaussian` to a Gaussian one."""
    if isinstance(space, spaces.Discrete):
        return Actions((), PolicyHead(int(space.n), **layers), Categorical)
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        choices = action_choices(space)
        head = PolicyHead(sum(choices), **layers)
        return Actions(space.shape, head, lambda out, mask: MultiCategorical(out, choices, mask))
    if not isinstance(space, spaces.Box) or space.dtype.kind == "b":
        raise UsageError(
            f"{space} actions are not supported; use Discrete, MultiDiscrete, MultiBinary "
            "or a Box of numbers"
        )
    centre, radius = (part[None] for part in centre_and_radius(space))

    def scaled(unit: Gaussian, mask: Array | None) -> Gaussian:
        """The head works in [-1, 1], so that bounds of any size learn alike."""
        return Gaussian(centre + radius * unit.mean, unit.log_std + np.log(radius))

    def describe(policy: Gaussian) -> Metrics:
        return {"action_mean": policy.mean, "action_std": policy.std}

    return Actions(space.shape, GaussianHead(space.shape, **layers, **gaussian), scaled, describe)


def per_row(values: Array) -> Array:
    """Sum over an action's axes: `[R, ...] -> [R]`."""
    return jnp.sum(values, range(1, values.ndim))
