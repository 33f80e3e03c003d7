"""The rows of the benchmark: a config in `workloads/`, its peers, and what is changed in it."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_ALE = "SB3 has the Zoo's Atari wrappers, where we have ale-py's vector environment"
_GYMNASIUM = {"env": "gymnasium:CartPole-v1"}
_PGX = "the game is pgx's against gymnax's, and the network dominates both"


@dataclass(frozen=True)
class Workload:
    """One row.

    Attributes:
        differences: What the two sides still do differently.
    """

    config: str
    peers: tuple[str, ...]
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


WORKLOADS = {
    "dqn-breakout-minatar-conv": Workload(
        "dqn-breakout-minatar-conv",
        ("rejax",),
        differences=_PGX,
    ),
    "pqn-breakout-minatar-conv": Workload(
        "pqn-breakout-minatar-conv",
        ("rejax-pqn",),
        differences=_PGX,
    ),
    "iqn-cartpole": Workload(
        "iqn-cartpole",
        ("rejax",),
        differences="rejax's head has swish, and draws new fractions to choose the next action",
    ),
    "dqn-cartpole": Workload("dqn-cartpole", ("rejax",)),
    "dqn-cartpole-16-seeds": Workload("dqn-cartpole", ("rejax",), {"seeds": 16}),
    "ppo-cartpole": Workload("ppo-cartpole", ("rejax",)),
    "ppo-cartpole-16-seeds": Workload("ppo-cartpole", ("rejax",), {"seeds": 16}),
    "sac-pendulum": Workload("sac-pendulum", ("rejax",)),
    "dqn-cartpole-gymnasium": Workload("dqn-cartpole", ("sb3", "sbx"), _GYMNASIUM),
    "ppo-cartpole-gymnasium": Workload("ppo-cartpole", ("sbx", "sb3"), _GYMNASIUM),
    "ppo-atari": Workload("ppo-atari", ("sb3",), differences=_ALE),
    "dqn-atari": Workload("dqn-atari", ("sb3",), differences=_ALE),
}

# The work of search.py, whose peer is plain_alphazero.py.
SELF_PLAY: dict[str, Any] = {
    "agent": "alphazero",
    "env": "Pgx/connect_four",
    "network": "mlp-qrdqn",
    "simulations": 32,
    "num_envs": 64,
    "rollout_length": 4,
    "updates_per_rollout": 4,
    "batch_size": 256,
    "warmup_steps": 0,
    "seeds": 1,
    "steps": 25_600,
}
