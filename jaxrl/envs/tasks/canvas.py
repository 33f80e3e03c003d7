"""Anti-aliased shapes on a small picture, in pure `jax.numpy`."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array

Point: TypeAlias = tuple[Array | float, Array | float]
Colour: TypeAlias = tuple[int, int, int]

SIDE = 128
WHITE, GREY, BLACK = (255, 255, 255), (190, 190, 190), (30, 30, 30)
BLUE, ORANGE, GREEN, PURPLE = (0, 114, 178), (230, 159, 0), (0, 158, 115), (204, 121, 167)


@dataclass(frozen=True)
class Canvas:
    """A square window on the plane, y upwards. Each method returns it with one more shape."""

    x: np.ndarray
    y: np.ndarray
    pixel_width: float
    pixels: Array

    @staticmethod
    def around(x: float, y: float, *, radius: float) -> "Canvas":
        """A white canvas that reaches `radius` to each side of a point."""
        pixel_width = 2 * radius / SIDE
        offsets = (np.arange(SIDE, dtype=np.float32) + 0.5) * pixel_width - radius
        white = jnp.full((SIDE, SIDE, 3), 255.0)
        return Canvas(x + offsets[None, :], y - offsets[:, None], pixel_width, white)

    def fill(self, distance: Array | np.ndarray, colour: Colour) -> "Canvas":
        """Paint where a signed distance is negative."""
        cover = jnp.clip(0.5 - distance / self.pixel_width, 0, 1)[..., None]
        return replace(self, pixels=self.pixels + cover * (jnp.array(colour) - self.pixels))

    def line(self, start: Point, end: Point, radius: float, colour: Colour) -> "Canvas":
        """Paint a line with round ends."""
        x, y = self.x - start[0], self.y - start[1]
        dx, dy = end[0] - start[0], end[1] - start[1]
        along = jnp.clip((x * dx + y * dy) / (dx * dx + dy * dy + 1e-12), 0, 1)
        return self.fill(jnp.hypot(x - along * dx, y - along * dy) - radius, colour)

    def disc(self, centre: Point, radius: float, colour: Colour) -> "Canvas":
        """Paint a disc."""
        return self.line(centre, centre, radius, colour)

    def image(self) -> Array:
        """The picture, uint8 `[SIDE, SIDE, 3]`."""
        return jnp.round(self.pixels).astype(jnp.uint8)


def enlarge(cells: Array, factor: int) -> Array:
    """Draw each cell of `[H, W, 3]` as a square of `factor` pixels a side."""
    return cells.repeat(factor, axis=0).repeat(factor, axis=1)
