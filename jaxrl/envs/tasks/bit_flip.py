"""Bit flipping (Andrychowicz et al., 2017), a test of learning from goals."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
from gymnasium import spaces
from jax import Array

from jaxrl.envs.tasks import canvas
from jaxrl.settings import About
from jaxrl.types import EnvSpec, TimeStep

_PARTS = "observation", "achieved_goal", "desired_goal"


@dataclass(frozen=True, kw_only=True)
class BitFlip:
    """Each action flips one of N bits. A step pays -1, or 0 if it makes them equal the goal.

    That ends the episode, and so do N steps. Both the start and the goal, which differ, are random.
    The state is the bits, the goal and the steps taken.
    """

    time_limit: ClassVar[None] = None
    bits: Annotated[int, About("How many bits there are.", at_least=1, at_most=1024)] = 15

    @property
    def spec(self) -> EnvSpec:
        return EnvSpec(
            observation_space=spaces.Dict({name: spaces.MultiBinary(self.bits) for name in _PARTS}),
            action_space=spaces.Discrete(self.bits),
            max_episode_steps=self.bits,
            info=("success",),
        )

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array) -> Array:
        """Whether the bits are the goal."""
        return (achieved_goal == desired_goal).all()

    def compute_reward(self, achieved_goal: Array, desired_goal: Array) -> Array:
        """The reward for arriving at these bits."""
        return self.compute_terminated(achieved_goal, desired_goal) - 1.0

    def reset(self, key: Array) -> tuple[tuple[Array, ...], TimeStep]:
        bits, goal = jax.random.bernoulli(key, shape=(2, self.bits))
        goal = goal.at[0].set(goal[0] ^ self.compute_terminated(bits, goal))
        row = TimeStep.start(_observe(bits, goal), info={"success": False})
        return (bits, goal, jnp.int32(0)), row

    def step(
        self, key: Array, state: tuple[Array, ...], action: Array
    ) -> tuple[tuple[Array, ...], TimeStep]:
        bits, goal, time = state
        bits ^= jnp.arange(self.bits) == action
        success = self.compute_terminated(bits, goal)
        return (bits, goal, time + 1), TimeStep.arrive(
            _observe(bits, goal),
            self.compute_reward(bits, goal),
            terminated=success,
            truncated=time + 1 >= self.bits,
            info={"success": success},
        )

    def render(self, state: tuple[Array, ...]) -> Array:
        colours = jnp.array([canvas.WHITE, canvas.BLUE], jnp.uint8)
        return canvas.enlarge(colours[jnp.stack(state[:2]).astype(int)], 12)


def _observe(bits: Array, goal: Array) -> dict[str, Array]:
    return {name: x.astype(jnp.int8) for name, x in zip(_PARTS, (bits, bits, goal), strict=True)}
