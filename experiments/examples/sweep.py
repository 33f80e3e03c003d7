"""PPO on CartPole-v1: 4 learning rates x 2 discounts x 10 seeds, from one compilation."""

import numpy as np

import jaxrl
from jaxrl.report import write_report

if __name__ == "__main__":
    grid = {"learning_rate": [1e-4, 3e-4, 1e-3, 3e-3], "gamma": [0.9, 0.99]}
    result = jaxrl.sweep("ppo", "CartPole-v1", grid=grid, seeds=10, steps=30_000, out="runs/sweep")
    print(f"mean return by {' and '.join(grid)}:", np.mean(result.scores, -1).round(), sep="\n")
    print("best, and its score on fresh seeds:", result.best)
    write_report([result.folder], "runs/sweep.html")
    print("wrote runs/sweep.html")
