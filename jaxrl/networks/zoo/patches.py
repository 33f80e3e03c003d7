"""The window about each cell of a grid, and a score for each window."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxrl.cpu.queue import map_first
from jaxrl.errors import UsageError

_PATCHES_PER_CALL = 32  # For one grid. It grows as the root of their number.


def check_patch_size(size: int) -> None:
    """Refuse a window that has no centre."""
    if size < 1 or size % 2 == 0:
        nearest = f"{size - 1} or {size + 1}" if size > 1 else "1 or 3"
        raise UsageError(f"a {size}x{size} patch has no centre; use an odd size such as {nearest}")


def extract_patches(grids: Array, size: int, fill: float = 0) -> Array:
    """The square window centred on each cell.

    Args:
        grids: `[B, H, W, ...]`.
        size: The window's side, an odd number.
        fill: What cells off the grid read.

    Returns:
        `[B, H, W, size, size, ...]`.

    Example:
        >>> patches = extract_patches(jnp.zeros((1, 8, 8), int), 3)
    """
    check_patch_size(size)
    if grids.ndim < 3:
        raise UsageError(f"grids must be [batch, height, width, ...], not {list(grids.shape)}")
    _, height, width, *channels = grids.shape
    margins = [(0, 0), *[(size // 2, size // 2)] * 2, *[(0, 0)] * len(channels)]
    padded = jnp.pad(grids, margins, constant_values=fill)
    columns = jnp.stack([padded[:, :, j : j + width] for j in range(size)], axis=3)
    return jnp.stack([columns[:, i : i + height] for i in range(size)], axis=3)


def score_patches(
    score: Callable[[Array, Array], Array],
    patches: Array,
    background: float = 0,
    *,
    where: Array | None = None,
) -> Array:
    """Score every position, but all of a grid's blank patches only once.

    The result is exact at any density. On a CPU `score` sees only as many patches as there are
    cells near an object, however large the grid. A gradient scores them all, so to learn it is
    cheaper to call `score` on the patches that were chosen.

    Args:
        score: `(patches [n, size, size, ...], grid [n]) -> [n, ...]`, row by row. `grid` is the
            index of each patch's grid, for looking up what else is known of it.
        patches: `[B, H, W, size, size, ...]`, from `extract_patches`.
        background: A patch that holds only this value is blank.
        where: The grids to score, `[B]`; by default all. The others' scores are 0.

    Returns:
        `[B, H, W, ...]`.

    Example:
        >>> scores = score_patches(score, extract_patches(grids, 3))
    """
    batch, height, width = patches.shape[:3]
    cells = height * width
    flat = patches.reshape(batch * cells, *patches.shape[3:])
    where = jnp.ones(batch, bool) if where is None else where

    blank = (flat == background).reshape(batch, cells, -1).all(-1)
    own = jnp.arange(batch * cells).reshape(batch, cells)
    stand_in = jnp.where(blank, own[:, :1] + blank.argmax(-1, keepdims=True), own)
    needed = ((stand_in == own) & where[:, None]).ravel()

    chunk = min(_PATCHES_PER_CALL * math.isqrt(batch), batch * cells)
    room = -(-batch * cells // chunk) * chunk
    rank = jnp.cumsum(needed) - 1
    queue = jnp.zeros(room, int).at[jnp.where(needed, rank, room)].set(own.ravel(), mode="drop")
    scores = map_first(
        lambda flat, index: score(flat[index], index // cells),
        flat,
        queue.reshape(-1, chunk),
        (rank[-1] + chunk) // chunk,
    )
    scores = scores.reshape(room, *scores.shape[2:])
    scores = scores[rank[stand_in].reshape(batch, height, width)]
    return jnp.where(jnp.expand_dims(where, range(1, scores.ndim)), scores, 0)
