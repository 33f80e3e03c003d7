"""JAX tasks in other units, to show that an agent's defaults do not depend on them."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

import jaxrl

OFFSET = 5.0  # In the task's own units.


@dataclass(frozen=True)
class Rescaled:
    """Rewards times `reward_scale`. With an `observation_scale`, observations are shifted too."""

    task: str = "CartPole-v1"
    reward_scale: float = 1.0
    observation_scale: float = 1.0

    @property
    def spec(self) -> jaxrl.EnvSpec:
        own = jaxrl.make_env(self.task).spec
        return jaxrl.EnvSpec(
            observation_space=spaces.Box(-np.inf, np.inf, own.observation_space.shape),
            action_space=own.action_space,
            max_episode_steps=own.max_episode_steps,
        )

    def reset(self, key: jax.Array) -> Any:
        return self._rescaled(*jaxrl.make_env(self.task).reset(key))

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> Any:
        return self._rescaled(*jaxrl.make_env(self.task).step(key, state, action))

    def _rescaled(self, state: Any, row: jaxrl.TimeStep) -> Any:
        obs = self.observation_scale * (row.obs + OFFSET * (self.observation_scale != 1))
        return state, replace(row, obs=obs, reward=self.reward_scale * row.reward)
