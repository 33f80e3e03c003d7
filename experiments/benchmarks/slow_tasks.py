"""Gymnasium tasks that stand for a slow simulator. A peer imports them too."""

import time
from typing import Any

from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.wrappers import TimeLimit

WAITING_SECONDS, BUSY_SECONDS = 0.004, 0.001


class _Waiting(CartPoleEnv):
    def step(self, action: Any) -> Any:
        time.sleep(WAITING_SECONDS)
        return super().step(action)


class _Busy(CartPoleEnv):
    def step(self, action: Any) -> Any:
        done = time.thread_time() + BUSY_SECONDS
        while time.thread_time() < done:
            pass
        return super().step(action)


def waiting() -> TimeLimit:
    """CartPole, which sleeps at each step."""
    return TimeLimit(_Waiting(), 500)


def busy() -> TimeLimit:
    """CartPole, which computes at each step."""
    return TimeLimit(_Busy(), 500)
