"""The mean return of uniformly random actions. As a script, on the benchmark suites' own tasks."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

import jaxrl
from jaxrl.distributions import Categorical
from jaxrl.names import TASKS
from jaxrl.runs import playback
from jaxrl.runs.benchmarks.suites import all_suites

EPISODES = 2000


@dataclass(frozen=True)
class RandomAgent:
    """As much of an agent as an evaluation needs. It takes only legal actions."""

    space: spaces.Discrete | spaces.Box
    rollout_length = 1

    def initial_memory(self, batch: int) -> None:
        return None

    def act(
        self, key: jax.Array, policy: None, memory: None, row: Any, step: Any, *, explore: bool
    ) -> tuple[jax.Array, None, None]:
        size, space = len(row.first), self.space
        if isinstance(space, spaces.Discrete):
            return Categorical(np.zeros((size, space.n)), row.action_mask).sample(key), None, None
        shape = (size, *space.shape)
        return jax.random.uniform(key, shape, minval=space.low, maxval=space.high), None, None


def random_returns(env: Any, episodes: int) -> np.ndarray:
    """The return of each of some episodes of random play."""
    policy = jaxrl.Policy(RandomAgent(env.spec.action_space), None, env.spec)
    return playback.evaluate(policy, env, episodes=episodes, seed=0, num_envs=10).returns


if __name__ == "__main__":
    for task in [task for suite in all_suites().values() for task in suite.scores if task in TASKS]:
        returns = random_returns(jaxrl.make_env(task), EPISODES)
        print(f"{task}: {returns.mean():.5g} +- {returns.std() / EPISODES**0.5:.2g}", flush=True)
