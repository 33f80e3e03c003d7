"""From raw observations to what a torso sees: frame stacks, one-hot codes, normalisation."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces
from jax import Array

from jaxrl.errors import UsageError, unknown
from jaxrl.networks.conv import looks_channels_first
from jaxrl.networks.moments import Moments
from jaxrl.spaces import array_dtype, space_tree
from jaxrl.types import PyTree

_MOST_CATEGORIES = 100_000
_IMAGE_RANK = 3


def stack_frames(obs: PyTree, first: Array, size: int) -> PyTree:
    """Each row with the rows before it, oldest first; an episode's first frame is its own past.

    Args:
        obs: `[size - 1 + T, B, ...]`: T rows, after the `size - 1` that came before them.
        first: `[size - 1 + T, B]`.
        size: Frames in a stack.

    Returns:
        `[T, B, size, ...]`.
    """
    length = len(first) - size + 1

    def stack(frames: Array) -> Array:
        newest_first, reached_start = [frames[size - 1 :]], jnp.zeros_like(first[:length])
        for start in reversed(range(size - 1)):
            reached_start |= first[start + 1 : start + 1 + length]
            repeat = jnp.expand_dims(reached_start, range(2, frames.ndim))
            newest_first.append(jnp.where(repeat, newest_first[-1], frames[start : start + length]))
        return jnp.stack(newest_first[::-1], axis=2)

    return jax.tree.map(stack, obs)


def can_normalize(space: Space[Any]) -> bool:
    """Whether any part of a space is a Box of numbers other than pixels and flags."""
    return any(
        isinstance(leaf, spaces.Box) and leaf.dtype != bool and not _is_pixels(leaf)
        for leaf in jax.tree.leaves(space_tree(space))
    )


@dataclass(frozen=True)
class Encoder:
    """Prepares observations for a torso.

    Discrete leaves become one-hot. With `normalize`, numeric Box leaves other than pixels and
    flags are standardised. A stack of images joins along channels; any other keeps its own axis.
    The entries of a dict that are `unseen` are left out. With `detect_channels`, stacked images
    that have their channels first are turned to have them last.
    """

    space: Space[Any]
    frame_stack: int = 1
    normalize: bool = False
    unseen: tuple[str, ...] = ()
    detect_channels: bool = False

    def __post_init__(self) -> None:
        leaves = jax.tree.leaves(space_tree(self.space))
        if not leaves or not all(np.prod(leaf.shape) for leaf in leaves):
            raise UsageError(f"the observation space {self.space} has an empty part; remove it")
        entries = list(self.space) if isinstance(self.space, spaces.Dict) else []
        if strangers := [name for name in self.unseen if name not in entries]:
            raise unknown("observation entry", strangers[0], entries)
        if self.unseen and set(entries) <= set(self.unseen):
            raise UsageError("critic_only would leave the actor nothing to see; keep one entry")
        for leaf in leaves:
            if sum(_categories(leaf)) > _MOST_CATEGORIES:
                raise UsageError(
                    f"{leaf} has over {_MOST_CATEGORIES} values, too many for a one-hot code; "
                    "describe it as a Box"
                )

    def zeros(self, *batch: int) -> PyTree:
        """Raw observations of zeros, `[*batch, ...]`."""
        leaves = space_tree(self.space)
        return jax.tree.map(
            lambda leaf: jnp.zeros((*batch, *leaf.shape), array_dtype(leaf)), leaves
        )

    def example(self) -> PyTree:
        """The shapes and dtypes that the torso sees, without the batch axis."""
        encoded = jax.eval_shape(
            lambda: self(self.empty_moments(), self.zeros(1, self.frame_stack))
        )
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), encoded)

    def empty_moments(self) -> PyTree:
        """For each leaf, its moments before training, or None if it is not normalised."""

        def moments(leaf: Space[Any]) -> Moments | None:
            wanted = self.normalize and can_normalize(leaf)
            return Moments.empty(leaf.shape or ()) if wanted else None

        return self._map(moments)

    def update_moments(self, moments: PyTree, obs: PyTree, mask: Array) -> PyTree:
        """Add raw observations, `[..., *shape]`, where `mask`, `[...]`, is true."""
        return self._map(
            lambda _, own, x: own and own.update(x.astype(jnp.float32), mask), moments, obs
        )

    def __call__(self, moments: PyTree, stacks: PyTree) -> PyTree:
        """Encode stacked observations, `[B, frame_stack, ...]`."""
        return self._map(self._encode, moments, stacks)

    def _map(self, function: Any, *trees: PyTree) -> PyTree:
        trees = space_tree(self.space), *trees
        if self.unseen:
            trees = tuple({k: x for k, x in tree.items() if k not in self.unseen} for tree in trees)
        return jax.tree.map(function, *trees)

    def _encode(self, leaf: Space[Any], moments: Moments | None, stack: Array) -> Array:
        if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            values, counts = stack.reshape(*stack.shape[:2], -1), _categories(leaf)
            elements = np.repeat(np.arange(len(counts)), counts)
            codes = np.concatenate(list(map(np.arange, counts))) + np.ravel(leaf.start)[elements]
            stack = (values[..., elements] == codes[None, None]).astype(jnp.float32)
        elif moments is not None:
            stack = moments.normalize(stack.astype(jnp.float32))
        elif stack.dtype != bool and not _is_pixels(leaf):
            stack = stack.astype(jnp.float32)
        if stack.ndim == 2:  # A scalar becomes a vector of one.
            stack = stack[..., None]
        if self.detect_channels and stacks_channels_first(leaf, self.frame_stack):
            return jnp.moveaxis(stack.reshape(len(stack), -1, *stack.shape[-2:]), 1, -1)
        if stack.ndim == 2 + _IMAGE_RANK:
            return jnp.concatenate(jnp.unstack(stack, axis=1), axis=-1)
        return stack if self.frame_stack > 1 else stack[:, 0]


def stacks_channels_first(space: Space[Any], frame_stack: int) -> bool:
    """Whether a part of a space is stacked, by the task or here, from channels-first images."""
    return any(
        isinstance(leaf, spaces.Box)
        and len(leaf.shape) in ((3, 4) if frame_stack > 1 else (4,))
        and looks_channels_first(leaf.shape[-3:])
        for leaf in jax.tree.leaves(space_tree(space))
    )


def _is_pixels(leaf: Space[Any]) -> bool:
    """Whether a leaf is bytes that a torso should divide by 255, not small codes or counts."""
    is_image = isinstance(leaf, spaces.Box) and len(leaf.shape) > 1
    return is_image and leaf.dtype == np.uint8 and leaf.high.max() == 255  # type: ignore[attr-defined]


def _categories(leaf: Space[Any]) -> list[int]:
    if isinstance(leaf, spaces.Discrete):
        return [int(leaf.n)]
    return leaf.nvec.ravel().tolist() if isinstance(leaf, spaces.MultiDiscrete) else []
