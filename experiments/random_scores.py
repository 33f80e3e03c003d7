"""The mean return of uniformly random actions on the built-in tasks of the benchmark suites."""

import jax
import jax.numpy as jnp
from gymnasium import spaces

import jaxrl
from jaxrl.learner.evaluation import most_steps, play_round
from jaxrl.names import TASKS
from jaxrl.runs.benchmarking.suites import all_suites

EPISODES = 2000


class RandomAgent:
    """As much of an agent as an evaluation needs."""

    def __init__(self, space: spaces.Discrete | spaces.Box) -> None:
        self.space = space

    def initial_memory(self, batch: int) -> None:
        return None

    def act(self, key: jax.Array, *arguments: object, explore: bool) -> tuple:
        shape = (EPISODES, *self.space.shape)
        if isinstance(self.space, spaces.Discrete):
            return jax.random.randint(key, shape, 0, self.space.n), None, None
        low, high = self.space.low, self.space.high
        return jax.random.uniform(key, shape, minval=low, maxval=high), None, None


if __name__ == "__main__":
    for task in [task for suite in all_suites().values() for task in suite.scores if task in TASKS]:
        env = jaxrl.make_env(task)
        arguments = RandomAgent(env.spec.action_space), env, jax.random.key(0), None, jnp.int32(0)
        returns = play_round(
            *arguments, size=EPISODES, max_steps=most_steps(env.spec, None)
        ).returns
        print(f"{task}: {returns.mean():.5g} +- {returns.std() / EPISODES**0.5:.2g}", flush=True)
