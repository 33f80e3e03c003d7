"""The MinAtar games (Young and Tian, 2019), as pgx implements them."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from jaxrl.cpu import random
from jaxrl.envs.tasks import canvas
from jaxrl.errors import import_extra
from jaxrl.settings import About
from jaxrl.types import EnvSpec, PyTree, TimeStep

_PALETTE = np.array(
    [
        *(canvas.BLACK, canvas.WHITE, canvas.ORANGE, canvas.BLUE, canvas.GREEN),
        *(canvas.PURPLE, (86, 180, 233), (213, 94, 0), (240, 228, 66), canvas.GREY, (120, 70, 0)),
    ],
    np.uint8,
)


@dataclass(frozen=True, kw_only=True)
class MinAtar:
    """A game with its minimal action set. Observations are bool `[10, 10, channels]`."""

    module: ClassVar[str]
    time_limit: ClassVar[int | None] = None
    sticky_actions: Annotated[
        float, About("The chance that the previous action repeats.", at_least=0, at_most=1)
    ] = 0.1

    def _game(self) -> Any:
        # pgx makes arrays on import, which must not be those of a caller's trace.
        with jax.ensure_compile_time_eval():
            module = import_extra(f"pgx.minatar.{self.module}", purpose="MinAtar", extra="minatar")
            game = getattr(module, f"MinAtar{type(self).__name__}")
            return game(sticky_action_prob=self.sticky_actions)

    @property
    def spec(self) -> EnvSpec:
        state = jax.eval_shape(self._game().init, jax.ShapeDtypeStruct((2,), jnp.uint32))
        return EnvSpec(
            observation_space=spaces.Box(0, 1, state.observation.shape, np.bool_),  # type: ignore[arg-type]
            action_space=spaces.Discrete(state.legal_action_mask.size),
        )

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        state = self._observed(self._game().init(random.fused(key)))
        return state, TimeStep.start(state.observation)

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        # pgx's public step guards against illegal and late moves. All are legal, and none is late.
        state = self._game()._step(state, jnp.asarray(action, jnp.int32), random.fused(key))
        state = self._observed(state)
        return state, TimeStep.arrive(
            state.observation, state.rewards[0], terminated=state.terminated
        )

    def _observed(self, state: PyTree) -> PyTree:
        return state.replace(observation=self._game().observe(state))

    def render(self, state: PyTree) -> Array:
        obs = state.observation
        channel = jnp.where(obs.any(axis=-1), obs.argmax(axis=-1) + 1, 0)
        return canvas.enlarge(jnp.asarray(_PALETTE)[channel], 12)


class Asterix(MinAtar):
    module = "asterix"


class Breakout(MinAtar):
    module = "breakout"

    def _observed(self, state: PyTree) -> PyTree:
        """pgx sets each cell by a scatter, which suits a CPU but is a kernel each on a GPU."""

        def compared(state: PyTree) -> Array:
            rows, columns = np.indices(state._brick_map.shape)
            cells = (9, state._pos), (state._ball_y, state._ball_x), (state._last_y, state._last_x)
            channels = [(rows == row) & (columns == column) for row, column in cells]
            return jnp.stack([*channels, state._brick_map], -1)

        seen = jax.lax.platform_dependent(state, cpu=self._game().observe, default=compared)
        return state.replace(observation=seen)


class Freeway(MinAtar):
    """Its own timer terminates the game on step 2501, as in the original."""

    module = "freeway"
    time_limit = 2501


class Seaquest(MinAtar):
    """pgx's game, with three departures from the original put right."""

    module = "seaquest"

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        state, row = super().reset(key)
        # pgx counts a surfacing before it tests the count's parity, so enemies speed up early.
        return state.replace(_ramp_index=state._ramp_index - 1), row

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        suffocated = state._oxygen <= 0  # pgx allows one more step.
        state, row = super().step(key, state, action)
        # pgx keeps bullets that have left the screen: they reappear, and freeze the others.
        bullets = state._e_bullets
        on_screen = (bullets[:, 0] >= 0) & (bullets[:, 0] <= 9)
        slots = jnp.where(on_screen, jnp.cumsum(on_screen) - 1, len(bullets))
        state = state.replace(
            _e_bullets=jnp.full_like(bullets, -1).at[slots].set(bullets, mode="drop"),
            _oxygen=jnp.maximum(state._oxygen, 0),
        )
        state = self._observed(state)
        ended = row.last | suffocated
        return state, TimeStep.arrive(state.observation, row.reward, terminated=ended)


class SpaceInvaders(MinAtar):
    module = "space_invaders"
