"""Catch: a task small enough to train any network on in seconds, seen in three ways."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from jaxrl import EnvSpec, TimeStep

STEPS, SPEED, REACH = 5, 0.2, 0.12


class Scene(NamedTuple):
    """Places across the screen, from 0 to 1, and how many steps the ball has fallen."""

    ball: Array
    paddle: Array
    time: Array


@dataclass(frozen=True)
class Catch:
    """A ball falls for five steps. The last pays 1 if the paddle is under it."""

    view: Literal["vector", "entities", "image"] = "vector"
    side: int = 36
    continuous: bool = False

    @property
    def spec(self) -> EnvSpec:
        seen = {
            "vector": spaces.Box(-1, 1, (3,)),
            "entities": spaces.Box(-1, 1, (2, 3)),
            "image": spaces.Box(0, 255, (self.side, self.side, 1), np.uint8),
        }
        return EnvSpec(
            observation_space=seen[self.view],
            action_space=spaces.Box(-1, 1, (1,)) if self.continuous else spaces.Discrete(3),
            max_episode_steps=STEPS,
        )

    def reset(self, key: Array) -> tuple[Scene, TimeStep]:
        ball, paddle = jax.random.uniform(key, (2,))
        scene = Scene(ball, paddle, jnp.int32(0))
        return scene, TimeStep.start(self.observe(scene))

    def step(self, key: Array, scene: Scene, action: Array) -> tuple[Scene, TimeStep]:
        push = action[0] if self.continuous else action - 1
        scene = Scene(scene.ball, jnp.clip(scene.paddle + SPEED * push, 0, 1), scene.time + 1)
        landed = scene.time == STEPS
        caught = landed & (jnp.abs(scene.ball - scene.paddle) < REACH)
        return scene, TimeStep.arrive(self.observe(scene), caught, terminated=landed)

    def observe(self, scene: Scene) -> Array:
        """The scene in this task's view."""
        ball, paddle, depth = 2 * scene.ball - 1, 2 * scene.paddle - 1, scene.time / STEPS
        if self.view == "vector":
            return jnp.array([ball, paddle, depth])
        if self.view == "entities":
            return jnp.array([[ball, depth, 1], [paddle, 1, -1]])
        across = jnp.linspace(-0.1, 1.1, self.side)
        down = jnp.linspace(-0.1, 1.3, self.side)[:, None]
        in_ball = (across - scene.ball) ** 2 + (down - 0.8 * depth) ** 2 < 0.1**2
        in_paddle = (jnp.abs(across - scene.paddle) < REACH) & (down > 1.0)
        return (255 * (in_ball | in_paddle)).astype(jnp.uint8)[..., None]
