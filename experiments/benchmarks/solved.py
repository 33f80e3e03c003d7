"""Seconds from typing a command to a trained and scored PPO, for us and for the peers."""

import argparse
import tempfile

from experiments import publishing
from experiments.benchmarks import sides
from experiments.benchmarks.environments import python_of
from experiments.benchmarks.tables import processor

SOLVED_AT = {"CartPole-v1": 475, "LunarLander-v3": 200}
PEERS = {"sb3": "Stable-Baselines3", "sbx": "SBX"}


def time_task(env: str) -> dict[str, str]:
    """One run on each side, with its final return."""
    with tempfile.TemporaryDirectory() as cache:
        ours = sides.ours(["train", "ppo", env], {}, cache)
    timed = {"jaxrl": (ours["wall_seconds"], ours["runs"][0]["eval_return"])}
    for peer, name in PEERS.items():
        score, cost = sides.script(python_of(peer), "zoo.py", peer, env)
        timed[name] = cost["wall_seconds"], score
    cells = {name: f"{seconds:.0f} s, return {x:.0f}" for name, (seconds, x) in timed.items()}
    return {"Task": f"{env}, solved at {SOLVED_AT[env]}", **cells, "Processor": processor()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SOLVED_AT)
    only = parser.parse_args().only
    for task in [only] if only else SOLVED_AT:
        row = time_task(task)
        print(row, flush=True)
        publishing.record("performance.md", "solved", {task: row})
