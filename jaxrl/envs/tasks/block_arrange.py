"""BlockArrange: pick, place and look on a grid of any size.

The observation is `{"grid": [size, size], "hand": []}`, block ids with 0 for empty. An action is
`type * size**2 + row * size + column`. Success pays 10 and terminates.
"""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from jaxrl.cpu import random
from jaxrl.envs.tasks import canvas
from jaxrl.settings import About
from jaxrl.sharding import varying
from jaxrl.types import EnvSpec, TimeStep

PICK, PLACE = 0, 1
_FIRST_CUE = 3
_MOST_DEALS = 32  # At most a third of all deals are already solved.
_PALETTE = np.array(
    [canvas.WHITE, canvas.BLUE, canvas.ORANGE, canvas.GREEN, canvas.PURPLE], np.uint8
)


class Blocks(NamedTuple):
    """The state. `wanted` is the block that the cue names, or 0 on a task without a cue."""

    grid: Array
    hand: Array
    wanted: Array


@dataclass(frozen=True, kw_only=True)
class BlockArrange:
    """The rules of the grid. A task adds its blocks and its goal."""

    time_limit: ClassVar[int] = 12
    action_types: ClassVar[int]
    ids: ClassVar[int]
    size: Annotated[int, About("The side of the grid.", at_least=3, at_most=1024)] = 8

    def _deal(self, key: Array) -> tuple[Array, Array]:
        """The blocks' ids, and the one that is wanted."""
        raise NotImplementedError

    def _solved(self, state: Blocks) -> Array:
        raise NotImplementedError

    def _ended(self, state: Blocks) -> Array:
        return self._solved(state)

    @property
    def spec(self) -> EnvSpec:
        grid = spaces.MultiDiscrete(np.full((self.size, self.size), self.ids))
        return EnvSpec(
            observation_space=spaces.Dict(grid=grid, hand=spaces.Discrete(self.ids)),
            action_space=spaces.Discrete(self.action_types * self.size**2),
        )

    def reset(self, key: Array) -> tuple[Blocks, TimeStep]:
        def attempt(key: Array) -> tuple[Array, Blocks]:
            key, deal_key, cell_key = random.split(key, 3)
            blocks, wanted = self._deal(deal_key)
            cells = self.size**2
            ranks = jax.random.randint(
                random.fused(cell_key), blocks.shape, 0, cells - np.arange(blocks.size)
            )
            # Each rank counts the cells still free, so going backwards makes them distinct.
            for placed in reversed(range(blocks.size - 1)):
                ranks += (np.arange(blocks.size) > placed) & (ranks >= ranks[placed])
            grid = jnp.zeros(cells, jnp.int32).at[ranks].set(blocks)
            return varying((key, Blocks(grid.reshape(self.size, self.size), jnp.int32(0), wanted)))

        def until_unsolved(tried: tuple[Array, Blocks]) -> tuple[Array, Blocks]:
            return jax.lax.while_loop(
                lambda one: self._solved(one[1]), lambda one: attempt(one[0]), tried
            )

        def at_most(tried: tuple[Array, Blocks]) -> tuple[Array, Blocks]:
            def again(_: Array, one: tuple[Array, Blocks]) -> tuple[Array, Blocks]:
                return jax.tree.map(partial(jnp.where, self._solved(one[1])), attempt(one[0]), one)

            return jax.lax.fori_loop(0, _MOST_DEALS, again, tried)

        # An accelerator would wait for the host at each turn of a loop of unknown length.
        _, state = jax.lax.platform_dependent(
            varying(attempt(key)), cpu=until_unsolved, default=at_most
        )
        return state, TimeStep.start({"grid": state.grid, "hand": state.hand})

    def step(self, key: Array, state: Blocks, action: Array) -> tuple[Blocks, TimeStep]:
        kind, row, column = jnp.unravel_index(action, (self.action_types, self.size, self.size))
        block, hand = state.grid[row, column], state.hand
        swaps = ((kind == PICK) & (hand == 0)) | ((kind == PLACE) & (block == 0))
        grid = state.grid.at[row, column].set(jnp.where(swaps, hand, block))
        state = Blocks(grid, jnp.where(swaps, block, hand), state.wanted)
        obs = {"grid": state.grid, "hand": state.hand}
        reward = 10.0 * self._solved(state)
        return state, TimeStep.arrive(obs, reward, terminated=self._ended(state))

    def render(self, state: Blocks) -> Array:
        """The grid, with the hand as one more cell below it."""
        palette = jnp.asarray(_PALETTE)
        shelf = jnp.full((1, self.size, 3), canvas.BLACK[0], jnp.uint8)
        cells = jnp.concatenate([palette[state.grid], shelf.at[0, 0].set(palette[state.hand])])
        side = max(canvas.SIDE // self.size, 4)
        image = canvas.enlarge(cells, side)
        return image.at[::side].set(canvas.GREY[0]).at[:, ::side].set(canvas.GREY[0])


class Pair(BlockArrange):
    """Put two blocks side by side in one row."""

    action_types, ids = 2, 2
    blocks: ClassVar[int] = 2

    def _deal(self, key: Array) -> tuple[Array, Array]:
        return jnp.ones(self.blocks, jnp.int32), jnp.int32(0)

    def _solved(self, state: Blocks) -> Array:
        starts = self.size - self.blocks + 1
        run = jnp.stack([state.grid[:, shift : shift + starts] for shift in range(self.blocks)])
        return run.all(axis=0).any()


class Row(Pair):
    """Put three blocks in a horizontal run."""

    blocks = 3


class Look(BlockArrange):
    """Hold block 1 if the cue is 3, and block 2 if it is 4."""

    action_types, ids = 3, 5

    def _deal(self, key: Array) -> tuple[Array, Array]:
        cue = jax.random.bernoulli(random.fused(key)).astype(jnp.int32)
        return jnp.array([1, 2, _FIRST_CUE + cue], jnp.int32), 1 + cue

    def _solved(self, state: Blocks) -> Array:
        return state.hand == state.wanted


class LookStrict(Look):
    """As `Look`, but picking up any block ends the episode."""

    def _ended(self, state: Blocks) -> Array:
        return state.hand != 0
