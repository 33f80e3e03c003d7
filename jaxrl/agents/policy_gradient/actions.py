"""The head and distribution of a policy, for each kind of action space."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from jaxrl.distributions import Categorical, Gaussian, MultiCategorical
from jaxrl.errors import UsageError
from jaxrl.networks.heads import GaussianHead, PolicyHead
from jaxrl.settings import About
from jaxrl.spaces import action_choices, centre_and_radius
from jaxrl.types import EnvSpec, Metrics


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


def actions_for(
    spec: EnvSpec,
    hidden: tuple[int, ...],
    activation: str,
    initial_log_std: Annotated[
        float,
        About(
            "The log of the actions' first standard deviation, in half-widths of their bounds.",
            once=True,
        ),
    ] = 0.0,
    free_log_std: Annotated[
        bool, About("Learn the actions' standard deviation apart from the observation.")
    ] = True,
) -> Actions:
    """The actions of a task. `hidden` and `activation` are those of the head."""
    space, layers = spec.action_space, dict[str, Any](hidden=hidden, activation=activation)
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

    gaussian = GaussianHead(
        space.shape, initial_log_std=initial_log_std, free_log_std=free_log_std, **layers
    )
    return Actions(space.shape, gaussian, scaled, describe)


def per_row(values: Array) -> Array:
    """Sum over an action's axes: `[R, ...] -> [R]`."""
    return jnp.sum(values, range(1, values.ndim))
