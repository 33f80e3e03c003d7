"""A user's module of tasks, for worker processes and for `module:function`."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import jaxrl

PAY = 1.0


class Dice(gymnasium.Env):
    """Random dict observations, masks and ends. After `lifetime` steps it does as `then` says."""

    observation_space = spaces.Dict(face=spaces.Discrete(6), noise=spaces.Box(0, 1, (2,)))
    action_space = spaces.Discrete(3)

    def __init__(self, pay: float = 1.0, wait=0.0, lifetime=10**9, then="raise", pids=None):
        self.pay, self.wait, self.left, self.then = pay, wait, lifetime, then
        if pids:
            Path(pids, str(os.getpid())).touch()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe()

    def step(self, action):
        assert self.mask[action]
        self.left -= 1
        if self.left < 0:
            self.go_wrong()
        if self.wait:
            time.sleep(self.wait)
        end, (obs, info) = self.np_random.integers(8), self.observe()
        reward = PAY * self.pay * (1 + action)
        return obs, reward, end == 0, end == 1, info | {"is_success": action == 2}

    def observe(self):
        self.mask = np.arange(3) != self.np_random.integers(3)
        obs = {"face": self.np_random.integers(6), "noise": self.np_random.random(2, np.float32)}
        return obs, {"action_mask": self.mask}

    def go_wrong(self):
        if self.then == "raise":
            raise ZeroDivisionError("worn out")
        if self.then == "die":
            os.kill(os.getpid(), signal.SIGABRT)
        time.sleep(10_000)


class Careless(Dice):
    def observe(self):
        obs, info = super().observe()
        return obs | {"noise": np.random.random(2).astype(np.float32)}, info


@dataclass(frozen=True)
class Paying:
    """One step that pays `pay`, in a space that `reach` sizes."""

    pay: float
    reach: float

    @property
    def spec(self):
        space = spaces.Box(-self.reach, self.reach, (1,))
        return jaxrl.EnvSpec(observation_space=space, action_space=spaces.Discrete(2))

    def reset(self, key):
        return jnp.zeros(()), jaxrl.TimeStep.start(jax.random.uniform(key, (1,)))

    def step(self, key, state, action):
        return state, jaxrl.TimeStep.arrive(jnp.zeros(1), self.pay, terminated=True)


def make_paying(pay: float = 1.0, reach: float = 1.0, bonuses=None):
    return Paying(pay + sum(bonuses or ()), reach)


def make_named(size: int):
    return jaxrl.make_env("DeepSea-v0", size=size)


def make_nothing():
    return 3
