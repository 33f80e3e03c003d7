"""The workloads of the census."""

from dataclasses import replace
from typing import Any

from experiments.benchmarks.workloads import SELF_PLAY, WORKLOADS


def _settings(workload: str, **changes: Any) -> dict[str, Any]:
    return replace(WORKLOADS[workload], changes=changes).settings


def _ppo_on_minatar() -> dict[str, Any]:
    sizes = {"num_envs": 4096, "epochs": 3, "minibatches": 128, "steps": 5_242_880}
    settings = _settings("ppo-cartpole", env="MinAtar/Breakout-v1", activation="relu", **sizes)
    return {name: value for name, value in settings.items() if name != "hidden"}


ROWS = {
    "dqn-cartpole": _settings("dqn-cartpole"),
    "dqn-cartpole-64-seeds": _settings("dqn-cartpole", seeds=64),
    "iqn-cartpole": _settings("iqn-cartpole"),
    "sac-pendulum": _settings("sac-pendulum"),
    "ppo-cartpole": _settings("ppo-cartpole"),
    "ppo-cartpole-64-seeds": _settings("ppo-cartpole", seeds=64),
    "pqn-breakout-minatar-conv": _settings("pqn-breakout-minatar-conv"),
    "ppo-breakout-minatar-conv": _ppo_on_minatar(),
    "alphazero-connect-four": SELF_PLAY,
}
