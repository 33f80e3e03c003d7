"""Seconds from starting a process to PPO's first evaluation above a task's threshold.

    python -m experiments.benchmarks.solved [--only TASK] [--peers sb3 sbx]

It prints a table. All sides start with a cold cache, evaluate equally often, and take turns.
"""

import argparse
import json
import math
import sys
import tempfile
from dataclasses import asdict, dataclass
from statistics import median
from typing import Any

from experiments import publishing
from experiments.benchmarks import sides
from experiments.benchmarks.environments import python_of

SEEDS = 0, 1, 2
PEERS = {"sb3": "Stable-Baselines3", "sbx": "SBX"}
_PLAIN = {"tuned": False, "normalize_observations": False, "normalize_rewards": False, "clip": 0.2}


@dataclass(frozen=True)
class Race:
    """A task, how it is evaluated, and RL Baselines3 Zoo's settings for it under our names.

    Where the Zoo anneals the learning rate it also anneals `clip`, which jaxrl cannot do.
    """

    env: str
    threshold: float
    eval_every: int
    zoo: dict[str, Any]
    episodes: int = 20


RACES = {
    race.env: race
    for race in (
        Race(
            "CartPole-v1",
            475,
            5120,
            _PLAIN
            | {"steps": 100_000, "num_envs": 8, "rollout_length": 32, "minibatches": 1}
            | {"epochs": 20, "gamma": 0.98, "gae_lambda": 0.8, "entropy_coefficient": 0.0}
            | {"learning_rate": 1e-3, "anneal_learning_rate": True},
        ),
        Race(
            "LunarLander-v3",
            200,
            49_152,
            _PLAIN
            | {"steps": 1_000_000, "num_envs": 16, "rollout_length": 1024, "minibatches": 256}
            | {"epochs": 4, "gamma": 0.999, "gae_lambda": 0.98, "entropy_coefficient": 0.01}
            | {"learning_rate": 3e-4, "anneal_learning_rate": False},
        ),
    )
}


def run_once(race: Race, side: str | dict[str, Any], seed: int) -> tuple[float, float]:
    """The seconds and steps until a peer, or jaxrl with these settings, solves it; or infinity."""
    if isinstance(side, str):
        command = python_of(side), "zoo.py", side, json.dumps(asdict(race)), seed
    else:
        evaluation = {"eval_every": race.eval_every, "eval_episodes": race.episodes}
        settings = json.dumps({"env": race.env, "seed": seed, **evaluation, **side})
        command = sys.executable, "until_solved.py", settings, race.threshold
    with tempfile.TemporaryDirectory() as cache:
        steps, cost = sides.script(*command, XDG_CACHE_HOME=cache)
    print(race.env, side, seed, steps, round(cost["wall_seconds"]), file=sys.stderr, flush=True)
    return (cost["wall_seconds"], steps) if steps else (math.inf, math.inf)


def time_race(race: Race, peers: list[str]) -> dict[str, dict[str, str]]:
    """A line of the table for each side. The sides take turns, a seed at a time."""
    entrants: dict[str, Any] = {"jaxrl, its tuned settings": {}}
    if not race.zoo["anneal_learning_rate"]:
        entrants["jaxrl, the Zoo's settings"] = race.zoo
    entrants |= {f"{PEERS[peer]}, the Zoo's settings": peer for peer in peers}
    turns = [[run_once(race, side, seed) for side in entrants.values()] for seed in SEEDS]
    lines = {}
    for number, (label, runs) in enumerate(zip(entrants, zip(*turns, strict=True), strict=True)):
        seconds, steps = zip(*runs, strict=True)
        lines[f"{race.env} {number}"] = {
            "Task": f"{race.env}, solved at {race.threshold}",
            "Side": label,
            "Median seconds": f"**{median(seconds):,.0f}**".replace("inf", "unsolved"),
            "Each seed's": ", ".join(f"{x:.0f}" for x in seconds).replace("inf", "unsolved"),
            "Median steps": f"{median(steps):,.0f}".replace("inf", "-"),
        }
    return lines


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--only", choices=RACES)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    arguments = parser.parse_args()
    for task in [arguments.only] if arguments.only else RACES:
        print(publishing.table([*time_race(RACES[task], arguments.peers).values()]), flush=True)
