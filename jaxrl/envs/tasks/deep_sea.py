"""DeepSea (Osband et al., 2019), a test of directed exploration."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from jaxrl.envs.tasks import canvas
from jaxrl.settings import About
from jaxrl.types import EnvSpec, TimeStep

_COST_OF_ALL_MOVES = 0.01


@dataclass(frozen=True, kw_only=True)
class DeepSea:
    """A diver sinks one row of an N by N grid at each step, and moves left or right.

    It starts top left. A move right costs `0.01 / N`, and one in the last column pays 1, so the
    best return is 0.99 and random play earns it once in `2**N` episodes. The observation is the
    one-hot grid, all zeros after the last step. The state is the row and the column.
    """

    time_limit: ClassVar[None] = None
    size: Annotated[int, About("The side of the grid.", at_least=1, at_most=1024)] = 10
    mapping_seed: Annotated[
        int, About("The seed that decides which action moves right in each cell.", at_least=0)
    ] = 42

    @property
    def spec(self) -> EnvSpec:
        return EnvSpec(
            observation_space=spaces.Box(0, 1, (self.size, self.size)),
            action_space=spaces.Discrete(2),
            max_episode_steps=self.size,
            info=("success",),
        )

    def reset(self, key: Array) -> tuple[Array, TimeStep]:
        place = jnp.zeros(2, jnp.int32)
        return place, TimeStep.start(self._observe(place), info={"success": False})

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, TimeStep]:
        row, column = state
        rightwards = np.random.RandomState(self.mapping_seed).binomial(1, 0.5, (self.size,) * 2)
        goes_right = action == jnp.asarray(rightwards)[row, column]
        success = goes_right & (column == self.size - 1)
        column = jnp.clip(column + jnp.where(goes_right, 1, -1), 0, self.size - 1)
        place = jnp.stack([row + 1, column])
        return place, TimeStep.arrive(
            self._observe(place),
            success - goes_right * _COST_OF_ALL_MOVES / self.size,
            terminated=row + 1 == self.size,
            info={"success": success},
        )

    def render(self, state: Array) -> Array:
        colours = jnp.array([canvas.WHITE, canvas.BLUE], jnp.uint8)
        return canvas.enlarge(colours[self._observe(state).astype(int)], 12)

    def _observe(self, place: Array) -> Array:
        cells = jnp.arange(self.size)
        return jnp.outer(cells == place[0], cells == place[1]).astype(jnp.float32)
