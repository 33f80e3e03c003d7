"""Gymnasium spaces as pytrees of arrays: their shapes, and the way in and out of them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces

from jaxrl.errors import UsageError
from jaxrl.types import EnvSpec, PyTree, TimeStep

_LEAVES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
# Tasks write float32's largest value, or near it, where they mean no bound.
_UNBOUNDED = 1e30


def space_tree(space: Space[Any]) -> PyTree:
    """An observation space as the tuples and dicts that its observations are, spaces as leaves."""
    if isinstance(space, spaces.Dict):
        return {name: space_tree(part) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(space_tree(part) for part in space)
    if isinstance(space, _LEAVES):
        return space
    raise UsageError(
        f"{type(space).__name__} observations are not supported; "
        "use Box, Discrete, MultiDiscrete or MultiBinary, or a Tuple or Dict of them"
    )


def array_dtype(space: Space[Any]) -> np.dtype[Any]:
    """The dtype in which a leaf's observations are held: at most 32 bits wide.

    A 64-bit integer Box becomes float32, which rounds large values where int32 would wrap them.
    """
    dtype = np.dtype(space.dtype)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return np.dtype(np.int32)
    return np.dtype(np.float32) if dtype.kind == "f" or dtype.itemsize > 4 else dtype


def zero_timestep(spec: EnvSpec, batch: int) -> TimeStep:
    """A first row, `[batch]`, with the task's shapes and dtypes, to initialise an agent from."""
    obs = jax.tree.map(
        lambda leaf: jnp.zeros(leaf.shape, array_dtype(leaf)), space_tree(spec.observation_space)
    )
    mask = jnp.ones(mask_size(spec.action_space), bool) if spec.masked else None
    info, to_move = dict.fromkeys(spec.info, 0.0), 0 if spec.turns else None
    row = TimeStep.start(obs, action_mask=mask, info=info, to_move=to_move)
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (batch, *leaf.shape)), row)


def mask_size(space: Space[Any]) -> int:
    """The length of an action mask: the choices of every component, one after another."""
    return sum(action_choices(space))


def action_choices(space: Space[Any]) -> tuple[int, ...]:
    """How many choices each component of a discrete action has, flattened."""
    if isinstance(space, spaces.Discrete):
        return (int(space.n),)
    if isinstance(space, spaces.MultiDiscrete):
        return tuple(int(n) for n in space.nvec.flat)
    if isinstance(space, spaces.MultiBinary):
        return (2,) * int(np.prod(space.shape))
    raise UsageError(f"action masks need discrete actions, but the action space is {space}")


def is_bounded(space: spaces.Box) -> np.ndarray:
    """Which elements of a Box have both bounds."""
    return (space.low.astype(float) > -_UNBOUNDED) & (space.high.astype(float) < _UNBOUNDED)


def centre_and_radius(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """The affine map from [-1, 1] to a Box. Where a bound is missing the radius is 1."""
    bounded = is_bounded(space)
    nearest_to_zero = np.clip(0.0, space.low.astype(float), space.high.astype(float))
    low = np.where(bounded, space.low, nearest_to_zero - 1)
    high = np.where(bounded, space.high, nearest_to_zero + 1)
    radius = np.where(high > low, (high - low) / 2, 1.0)
    return ((high + low) / 2).astype(np.float32), radius.astype(np.float32)


def to_env_action(space: Space[Any], action: Any) -> Any:
    """An agent's actions, `[...]`, as the environment takes them.

    They are clipped to a Box and rounded if it holds integers, or counted from a space's `start`.

    NumPy actions come back in the space's own dtype; JAX ones stay 32 bits wide.
    """
    on_host = not isinstance(action, jax.Array)
    if isinstance(space, spaces.Box) and space.dtype.kind in "iu":
        numbers = np if on_host else jnp
        nearest = numbers.round(numbers.clip(action, space.low, space.high))
        return nearest.astype(space.dtype if on_host else jnp.int32)
    if on_host:
        action = np.asarray(action, space.dtype)
    if isinstance(space, spaces.Box):
        if on_host:  # `np.clip` takes several times as long.
            return np.minimum(np.maximum(action, space.low), space.high)
        return jnp.clip(action, space.low, space.high)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return action + (space.start if on_host else np.asarray(space.start, action.dtype))
    return action
