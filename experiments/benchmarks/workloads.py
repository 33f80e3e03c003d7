"""The rows of the benchmark: a config in `workloads/`, its peers, and what is changed in it."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_CARTPOLE_MLP = 4 * 64 + 64 * 64 + 64 * 2
_BREAKOUT_CONV, _BREAKOUT_DENSE = 64 * 36 * 16, 1024 * 128 + 128 * 3
_IQN_HEAD, _SAC_MLP = 64 * 64 * 2 + 64 * 2, 256 * 256 + 5 * 256
_NATURE_FIRST = 400 * 256 * 32  # No gradient flows into its input.
_NATURE = _NATURE_FIRST + 81 * 512 * 64 + 49 * 576 * 64 + 3136 * 512
_NATURE_UPDATE = 3 * _NATURE - _NATURE_FIRST
_ALE = "SB3 has the Zoo's Atari wrappers, where we have ale-py's vector environment"
_GYMNASIUM = {"env": "gymnasium:CartPole-v1"}
_PGX = "the game is pgx's against gymnax's, and the network dominates both"


@dataclass(frozen=True)
class Workload:
    """One row.

    Attributes:
        multiply_adds: Those of the matrix products for one environment step. A forward pass
            counts once, and with its gradient three times.
        differences: What the two sides still do differently.
    """

    config: str
    peers: tuple[str, ...]
    multiply_adds: int
    changes: dict[str, Any] = field(default_factory=dict)
    differences: str = ""

    @property
    def path(self) -> Path:
        """The file for `jaxrl train --config`."""
        return Path(__file__).parent / "workloads" / f"{self.config}.toml"

    @property
    def settings(self) -> dict[str, Any]:
        """What both sides run."""
        return {"seeds": 1, **tomllib.loads(self.path.read_text()), **self.changes}


_DQN, _PPO = _CARTPOLE_MLP * (1 + 64 * 4), _CARTPOLE_MLP * 2 * (1 + 4 * 3)
WORKLOADS = {
    "dqn-breakout-minatar-conv": Workload(
        "dqn-breakout-minatar-conv",
        ("rejax",),
        (_BREAKOUT_CONV + _BREAKOUT_DENSE) * (1 + 64 * 4),
        differences=_PGX,
    ),
    "pqn-breakout-minatar-conv": Workload(
        "pqn-breakout-minatar-conv",
        ("rejax-pqn",),
        (_BREAKOUT_CONV + _BREAKOUT_DENSE) * (1 + 2 * 3),
        differences=_PGX,
    ),
    "iqn-cartpole": Workload(
        "iqn-cartpole",
        ("rejax",),
        (_CARTPOLE_MLP + 32 * _IQN_HEAD) * (1 + 64 * 4),
        differences="rejax's head has swish, and draws new fractions to choose the next action",
    ),
    "dqn-cartpole": Workload("dqn-cartpole", ("rejax",), _DQN),
    "dqn-cartpole-16-seeds": Workload("dqn-cartpole", ("rejax",), _DQN, {"seeds": 16}),
    "ppo-cartpole": Workload("ppo-cartpole", ("rejax",), _PPO),
    "ppo-cartpole-16-seeds": Workload("ppo-cartpole", ("rejax",), _PPO, {"seeds": 16}),
    "sac-pendulum": Workload("sac-pendulum", ("rejax",), _SAC_MLP * (1 + 256 * 16)),
    "dqn-cartpole-gymnasium": Workload("dqn-cartpole", ("sb3", "sbx"), _DQN, _GYMNASIUM),
    "ppo-cartpole-gymnasium": Workload("ppo-cartpole", ("sbx", "sb3"), _PPO, _GYMNASIUM),
    "ppo-atari": Workload("ppo-atari", ("sb3",), _NATURE + 4 * _NATURE_UPDATE, differences=_ALE),
    "dqn-atari": Workload(
        "dqn-atari", ("sb3",), _NATURE + 8 * (_NATURE + _NATURE_UPDATE), differences=_ALE
    ),
}
