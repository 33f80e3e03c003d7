"""Run folders written by hand, and readers of the report that they give."""

import csv
import json
from pathlib import Path


def write_run(name, scores, agent="dqn", env="CartPole-v1", points=({},), **config):
    """A folder with a run for each score at each point: a number, or a status."""
    Path(name).mkdir(parents=True)
    runs = [
        {"seed": seed, "settings": point, "steps": 20}
        | (
            {"status": x, "eval_return": None}
            if isinstance(x, str)
            else {"status": "finished", "eval_return": x}
        )
        for point in points
        for seed, x in enumerate(scores)
    ]
    head = {"format_version": 1, "agent": agent, "env": env}
    Path(name, "summary.json").write_text(json.dumps(head | {"runs": runs}))
    Path(name, "config.json").write_text(json.dumps(head | {"env_settings": {}} | config))
    rows = [
        f"{i},{run['seed']},{step},{step + i}\n" for i, run in enumerate(runs) for step in (10, 20)
    ]
    Path(name, "metrics.csv").write_text("run,seed,step,episode_return\n" + "".join(rows) + "0,0,3")


def edit_summary(name, runs=(), **changes):
    path = Path(name, "summary.json")
    summary = json.loads(path.read_text()) | changes
    for run, own in zip(summary["runs"], runs, strict=False):
        run |= own
    path.write_text(json.dumps(summary))


def rows_of(file):
    return list(csv.DictReader(Path("report_files", file).read_text().splitlines()))


def table():
    return {row["name"]: row for row in rows_of("table.csv")}


def kinds():
    return {path.stem for path in Path("report_files").glob("*.pdf")}
