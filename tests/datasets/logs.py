"""Small data sets whose every value is known."""

import numpy as np
from gymnasium import spaces

import jaxrl

LINE = jaxrl.EnvSpec(
    observation_space=spaces.Box(-99, 99, (1,)), action_space=spaces.Box(-2, 2, (1,))
)


def counting(**changes):
    """Three episodes: 0, 1, 2 is cut by time; 10, 11 ends; 20, 21 runs to the end of the file."""
    obs = np.array([0, 1, 2, 10, 11, 20, 21], np.float32)[:, None]
    arrays = {
        "observations": obs,
        "actions": obs / 100,
        "rewards": np.array([1, 2, 3, 40, 50, -6, -7], np.float32),
        "terminals": np.arange(7) == 4,
        "timeouts": np.arange(7) == 2,
    }
    return {name: x for name, x in (arrays | changes).items() if x is not None}


def random_play(env, steps=60, seed=0):
    """Random arrays in the spaces of a task with vector observations, in episodes of 6 steps."""
    spec, generator = env.spec, np.random.default_rng(seed)
    spec.action_space.seed(seed)
    return {
        "observations": generator.normal(size=(steps, *spec.observation_space.shape)),
        "actions": np.array([spec.action_space.sample() for _ in range(steps)]),
        "rewards": generator.normal(size=steps),
        "terminals": np.arange(steps) % 12 == 5,
        "timeouts": np.arange(steps) % 12 == 11,
    }
