"""The steps that `rlpd` and `sac` need to learn Pendulum. It fills a table in docs/results.md.

    python -m experiments.results.prior_data [FIRST_SEED]

The data comes from a half-trained `sac`. Seeds from 100 are for tuning, and are not published.
"""

import sys

import numpy as np

import jaxrl
from experiments import publishing

TASK, GOAL, EVERY = "Pendulum-v1", -180, 100
BUDGETS = {"rlpd": 2000, "sac": 6000}


def medium_data() -> str:
    """A data set of 20,000 steps, which is made if it is missing."""
    data, policy = publishing.OUTPUT / "pendulum-medium", publishing.OUTPUT / "pendulum-half"
    if not data.exists():
        jaxrl.train("sac", TASK, steps=2200, seed=200, out=policy, progress=False)
        jaxrl.collect(policy, data, steps=20_000, noise=0.3)
    return str(data)


def main(seed: int) -> None:
    data = medium_data()
    data_return = jaxrl.load_dataset(data, TASK).whole_returns.mean()
    for agent, steps in BUDGETS.items():
        given = {"dataset": data} if agent == "rlpd" else {}
        result = jaxrl.train(
            agent, TASK, steps=steps, seed=seed, seeds=3, eval_every=EVERY, **given
        )
        lines = result.metrics
        reached = [
            lines["step"][(lines["run"] == i) & (lines["eval_return"] >= GOAL)] for i in range(3)
        ]
        row = {
            "Agent": f"`{agent}`" + f", with data that scores {data_return:,.0f}" * bool(given),
            "Warm-up": f"{result.policy().agent.settings['warmup_steps']:,}",
            f"Steps until {GOAL}": ", ".join(
                f"{x.min():,}" if len(x) else "never" for x in reached
            ),
            "Budget": f"{steps:,}",
            "Final returns": ", ".join(map(str, np.round(result.eval_returns).astype(int))),
        }
        print(row, flush=True)
        if not seed:
            publishing.record("results.md", "prior-data", {agent: row})


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
