"""A user's own agent and tasks, small enough to compile at once."""

import subprocess
import sys
import time
from dataclasses import asdict, dataclass

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl import losses
from jaxrl.runs.store.folder import read_metrics


@dataclass(frozen=True)
class LinearQ:
    """Linear Q-learning on each rollout. `fault` plants a mistake."""

    size: int
    learning_rate: float = 0.1
    gamma: float = 0.8
    fault: str = ""
    name = "linear"
    num_envs = 4
    rollout_length = 4

    @property
    def settings(self):
        return {name: value for name, value in asdict(self).items() if name != "size"}

    def init(self, key, timestep):
        return 0.01 * jax.random.normal(key, (self.size + 1, 2))

    def initial_memory(self, batch):
        return None

    def policy(self, state):
        return state

    def values(self, policy, memory, timestep, action=None):
        return timestep.obs @ policy[1:] + policy[0]

    def act(self, key, policy, memory, timestep, step, *, explore):
        q = self.values(policy, memory, timestep)
        best = (-q if self.fault == "policy" else q).argmax(-1)
        return jax.random.randint(key, best.shape, 0, 2) if explore else best, None, None

    def learn(self, key, state, rollout, step):
        rows = rollout.timestep
        reward = rows.reward[:-1] if self.fault == "value" else rows.reward[1:]
        discount = 1.0 - rows.last if self.fault == "time-limit bootstrap" else rows.discount
        gamma = self.gamma**3 if self.fault == "discount" else self.gamma

        def loss(weights):
            q = self.values(weights, None, rows)
            target = jax.lax.stop_gradient(reward + gamma * discount[1:] * q[1:].max(-1))
            taken = jnp.take_along_axis(q[:-1], rollout.action[..., None], -1)[..., 0]
            return losses.masked_mean((taken - target) ** 2, rollout.valid)

        value, gradient = jax.value_and_grad(loss)(state)
        return state - self.learning_rate * gradient, {"loss": value}


def linear(spec, learning_rate: float = 0.1, gamma: float = 0.8, fault: str = ""):
    return LinearQ(spec.observation_space.shape[0], learning_rate, gamma, fault)


class Corridor(gymnasium.Env):
    """Observations 0 to 3 and rewards of 1. After `lifetime` steps it does as `then` says."""

    observation_space = gymnasium.spaces.Box(0, 3, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, lifetime=np.inf, then="raise"):
        self.left, self.then = lifetime, then

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.place, self.left = self.place + 1, self.left - 1
        obs = np.full(1, self.place, np.float32)
        if self.left < 0:
            if self.then == "raise":
                raise ZeroDivisionError("worn out")
            obs = obs * np.nan if self.then == "nan" else np.zeros(2, np.float32)
        return obs, 1.0, self.place == 3, False, {}


def start(*words, **options):
    """`jaxrl WORDS` in another process."""
    words = [sys.executable, "-m", "jaxrl", *map(str, words)]
    return subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def wait_for(condition, *processes):
    deadline = time.monotonic() + 240
    while not condition():
        assert all(one.poll() is None for one in processes), processes[0].communicate()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def assert_same_runs(first, second):
    """Their metrics and their policies are equal, bit for bit."""
    np.testing.assert_equal(read_metrics(first), read_metrics(second))
    paths = sorted((first / "policies").glob("*.npz"))
    assert paths
    for path in paths:
        np.testing.assert_equal(dict(np.load(path)), dict(np.load(second / "policies" / path.name)))
