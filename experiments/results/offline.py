"""Collect data from a poor and a good policy, learn from it offline, and publish the scores.

    python -m experiments.results.offline [TASK ...] [--seed 100 --seeds 1]

Seeds from 100 are for tuning, and are not published. The runs are kept in experiments/output.
"""

import argparse
import contextlib
import sys
from dataclasses import dataclass

import numpy as np

import jaxrl
from experiments import publishing
from jaxrl.cli import main as jaxrl_command


@dataclass(frozen=True, kw_only=True)
class Study:
    """The flags of `jaxrl train` for the two policies and the offline agents, and of `collect`."""

    poor: str
    good: str
    collect: str
    shared: str
    agents: tuple[str, ...]


_CLONING = "bc", "bc --best-fraction 0.1"
STUDIES = {
    "Pendulum-v1": Study(
        poor="sac {task} --steps 1500",
        good="sac {task}",
        collect="--steps 40k --noise 0.3",
        shared="--updates 20k --hidden 64,64 --learning-rate 1e-3",
        agents=(*_CLONING, "td3bc --alpha 10 --gamma 0.98", "iql"),
    ),
    "Hopper-v5": Study(
        poor="ppo {task} --steps 50k",
        good="ppo {task} --steps 400k --gamma 0.99",
        collect="--steps 200k --noise 0.2",
        shared="--updates 40k --hidden 64,64 --learning-rate 1e-3 --normalize-observations",
        agents=(*_CLONING, "td3bc --alpha 7 --n-step 5", "iql"),
    ),
    "CartPole-v1": Study(
        poor="dqn {task} --steps 1000",
        good="dqn {task}",
        collect="--steps 40k --noise 0.3",
        shared="--updates 20k --hidden 64,64",
        agents=(*_CLONING, "cql"),
    ),
}


def run(command: str) -> None:
    """Run a `jaxrl` command. One that has been run before finds its folder finished."""
    print(f"jaxrl {command}", flush=True)
    if code := jaxrl_command([*command.split(), *["--no-progress"] * command.startswith("train")]):
        sys.exit(code)


def making_data(task: str) -> list[str]:
    """The commands that make a task's data set."""
    study, name = STUDIES[task], task.partition("-")[0].lower()
    return [
        f"train {study.poor.format(task=task)} --out {name}-poor",
        f"train {study.good.format(task=task)} --out {name}-good",
        f"collect {name}-poor {name}-good {study.collect} --out {name}-data",
    ]


def study_rows(task: str, seed: int, seeds: int) -> dict[str, dict[str, str]]:
    """Make the data if it is missing, and give a row of the table for each agent."""
    study, name = STUDIES[task], task.partition("-")[0].lower()
    if not (publishing.OUTPUT / f"{name}-data").exists():
        for command in making_data(task):
            run(command)
    data_return, rows = jaxrl.load_dataset(f"{name}-data", task).whole_returns.mean(), {}
    for number, agent in enumerate(study.agents):
        words = f"{agent} --dataset {name}-data {study.shared}"
        out = f"{name}-{agent.split()[0]}-{number}-from-{seed}"
        run(f"train {words} --seed {seed} --seeds {seeds} --eval-every 1e9 --out {out}")
        scores = jaxrl.load_result(out).eval_returns
        rows[f"{task} {number}"] = {
            "Task": task,
            "Agent": f"`{agent}`",
            "Mean": f"**{np.mean(scores):,.0f}**",
            "Seeds": ", ".join(f"{score:.0f}" for score in scores),
            "The data's mean": f"{data_return:,.0f}",
        }
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(STUDIES))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    if strangers := set(arguments.tasks) - set(STUDIES):
        parser.error(f"unknown task {min(strangers)}; choose from {', '.join(STUDIES)}")
    publishing.OUTPUT.mkdir(exist_ok=True)
    for task in arguments.tasks:
        with contextlib.chdir(publishing.OUTPUT):
            rows = study_rows(task, arguments.seed, arguments.seeds)
        print(publishing.table(list(rows.values())))
        if not arguments.seed:
            publishing.record("offline.md", "offline", rows)


if __name__ == "__main__":
    main()
