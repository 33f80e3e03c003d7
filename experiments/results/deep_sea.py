"""DQN on DeepSea with and without the RND bonus. It rewrites its table in docs/results.md.

python -m experiments.results.deep_sea [SIZE ...]
"""

import sys

import numpy as np

import jaxrl
from experiments import publishing

EPISODES, SEEDS = 10_000, 5


def measure(size: int, **bonus: float) -> str:
    """How many seeds ever found the reward, and how many final policies earn it."""
    env = jaxrl.make_env("DeepSea-v0", size=size)
    steps = EPISODES * (size + 1)
    result = jaxrl.train("dqn", env, steps=steps, seeds=SEEDS, eval_episodes=1, **bonus)
    found = np.unique(result.metrics["run"][result.metrics["episode_success"] > 0])
    kept = sum(run["eval_info"]["success"] for run in result.summary["runs"])
    return f"{len(found)} found it, {kept:.0f} kept it"


if __name__ == "__main__":
    for size in map(int, sys.argv[1:] or (10, 14, 20)):
        line = {
            "Size": size,
            "Steps": f"{EPISODES * (size + 1):,}",
            "`dqn`": measure(size),
            "`dqn --rnd-scale 1`": measure(size, rnd_scale=1.0),
        }
        print(line, flush=True)
        publishing.record("results.md", "deep-sea", {f"{size:03}": line})
