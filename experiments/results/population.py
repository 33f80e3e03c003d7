"""Population-based training against the same population left alone, at equal steps.

Both start 16 members of PPO from the same learning rates, drawn over four decades, on each seed.
"""

import numpy as np

import jaxrl
from experiments.publishing import OUTPUT, record
from jaxrl.report import write_report

TASK, STEPS, MEMBERS, SEEDS = "CartPole-v1", 20_000, 16, 3

if __name__ == "__main__":
    results = {
        sampler: jaxrl.sweep(
            "ppo",
            TASK,
            random={"learning_rate": "log:1e-5:1e-1"},
            sampler=sampler,
            samples=MEMBERS,
            seeds=SEEDS,
            steps=STEPS,
            confirm_seeds=0,
            out=OUTPUT / "population" / sampler,
        )
        for sampler in ("random", "pbt")
    }
    # A diverged member scores 0, which is below any return on this task.
    alone, together = (np.nan_to_num(result.scores) for result in results.values())
    rows = {
        str(seed): {
            "Seed": seed,
            "Median, left alone": f"{np.median(alone[:, seed]):.0f}",
            "Median, PBT": f"{np.median(together[:, seed]):.0f}",
            "Mean, left alone": f"{alone[:, seed].mean():.0f}",
            "Mean, PBT": f"{together[:, seed].mean():.0f}",
            "Best member, left alone": f"{alone[:, seed].max():.0f}",
            "PBT's winner": f"{results['pbt'].best['eval_returns'][seed]:.0f}",
        }
        for seed in range(SEEDS)
    }
    record("sweeps.md", "population", rows)
    write_report([results["pbt"].folder], OUTPUT / "population.html")
