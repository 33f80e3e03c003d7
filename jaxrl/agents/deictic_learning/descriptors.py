"""What the deictic agent sees of an action, and what it remembers.

In a patch a block reads as its id and an empty or off-grid cell as -1. That leaves 0 for a
channel with nothing in it: another type of action, or a memory of what has not happened yet.
"""

import hashlib
from dataclasses import dataclass
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.errors import UsageError
from jaxrl.networks.zoo.patches import check_patch_size, extract_patches
from jaxrl.settings import count
from jaxrl.types import EnvSpec, TimeStep

EMPTY = -1
PICK, PLACE, LOOK = range(3)  # The first types of action, and the channels of the memory.
MEMORY_CHANNELS = 3


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Scene:
    """An observation with the memory that goes with it, `[B]`. This is what replay stores.

    Attributes:
        grid: Block ids, `[B, H, W]`.
        hand: The id that is held, or 0.
        memory: `[B, size, size, 3]`: the patch before the latest successful pick, that before the
            latest successful place, and the id of a cue that a look has shown, in every cell.
    """

    grid: Array
    hand: Array
    memory: Array


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Descriptor:
    """One action in each of B scenes: its type, and the patch it aims at, `[B, size, size]`."""

    kind: Array
    patch: Array
    hand: Array
    memory: Array


@dataclass(frozen=True)
class Descriptors:
    """The layout of a grid task, whose action is `type * H * W + row * W + column`.

    Attributes:
        shape: The grid's height and width.
        types: How many types of action there are.
        ids: How many values a cell takes, empty included.
        size: The side of a patch.
        first_cue: Blocks from this id up are cues.
    """

    shape: tuple[int, int]
    types: int
    ids: int
    size: int
    first_cue: int

    @staticmethod
    def of(
        spec: EnvSpec,
        patch_size: Annotated[int, count("The side of the window about a cell, which is odd.")] = 3,
        first_cue: Annotated[int, count("The lowest block id that a look remembers.")] = 3,
    ) -> "Descriptors":
        """The layout of a task, or an error that says what a grid task is."""
        check_patch_size(patch_size)
        seen, actions = spec.observation_space, spec.action_space
        parts = dict(seen.spaces) if isinstance(seen, spaces.Dict) else {}
        grid, hand = parts.pop("grid", None), parts.pop("hand", None)
        if (
            parts
            or not (isinstance(grid, spaces.MultiDiscrete) and grid.nvec.ndim == 2)
            or not isinstance(hand, spaces.Discrete)
            or grid.start.any()
            or hand.start
        ):
            raise UsageError(
                "it needs observations Dict(grid=MultiDiscrete [H, W], hand=Discrete) that count "
                "from 0, as on BlockArrange/Pair-v0; use dqn for other tasks"
            )
        height, width = grid.nvec.shape
        if not isinstance(actions, spaces.Discrete) or actions.n % grid.nvec.size:
            raise UsageError(
                f"a {height}x{width} grid needs Discrete actions in a multiple of "
                f"{grid.nvec.size}, one for each type and cell, not {actions}"
            )
        types, ids = int(actions.n) // grid.nvec.size, int(grid.nvec.max())
        return Descriptors((height, width), types, ids, patch_size, first_cue)

    def nothing(self, batch: int) -> Descriptor:
        """The action before an episode's first: it leaves the memory blank."""
        zeros = jnp.zeros((batch, self.size, self.size, MEMORY_CHANNELS), jnp.int32)
        scalars = jnp.zeros(batch, jnp.int32)
        return Descriptor(kind=scalars, patch=zeros[..., 0], hand=scalars, memory=zeros)

    def scene(self, previous: Descriptor | None, row: TimeStep) -> Scene:
        """What is known on a row, `[B]`, given the action before. The hand shows if it worked."""
        grid, hand = (jnp.asarray(row.obs[name], jnp.int32) for name in ("grid", "hand"))
        previous = self.nothing(len(hand)) if previous is None else previous
        patch, held, holds = previous.patch, previous.hand != 0, hand != 0
        cue = patch.max((1, 2), keepdims=True)
        happened = [
            (previous.kind == PICK) & ~held & holds,
            (previous.kind == PLACE) & held & ~holds,
            (previous.kind == LOOK) & (cue[:, 0, 0] >= self.first_cue),
        ]
        news = jnp.stack([patch, patch, jnp.broadcast_to(cue, patch.shape)], axis=-1)
        memory = jnp.where(jnp.stack(happened, axis=-1)[:, None, None], news, previous.memory)
        return Scene(
            grid=grid, hand=hand, memory=jnp.where(row.first[:, None, None, None], 0, memory)
        )

    def patches(self, scene: Scene) -> Array:
        """The patch about every cell, `[B, H, W, size, size]`."""
        return extract_patches(jnp.where(scene.grid == 0, EMPTY, scene.grid), self.size, EMPTY)

    def describe(self, scene: Scene, action: Array) -> Descriptor:
        """The descriptor of one action, `[B]`, in each scene."""
        kind, row, column = jnp.unravel_index(action, (self.types, *self.shape))
        patch = self.patches(scene)[jnp.arange(len(action)), row, column]
        return Descriptor(kind=kind, patch=patch, hand=scene.hand, memory=scene.memory)

    def sharing(self, scene: Scene, mask: Array | None) -> Array:
        """For each action, how many legal ones have its descriptor, `[B, actions]`."""
        batch = len(scene.hand)
        codes = fingerprint(self.patches(scene).reshape(batch, -1, self.size**2), "patch")
        same = codes[:, :, None] == codes[:, None]
        if mask is None:
            return jnp.tile(same.sum(-1), (1, self.types))
        return (same[:, None] & mask.reshape(batch, self.types, 1, -1)).sum(-1).reshape(batch, -1)


def fingerprint(cells: Array, salt: str) -> Array:
    """A 32-bit hash of integers, `[..., n] -> [...]`, the same in every version and process."""
    stream = hashlib.shake_128(salt.encode()).digest(4 * cells.shape[-1])
    multipliers = jax.lax.broadcast(np.frombuffer(stream, "<u4") | 1, cells.shape[:-1])
    return (cells.astype(jnp.uint32) * multipliers).sum(-1, dtype=jnp.uint32)
