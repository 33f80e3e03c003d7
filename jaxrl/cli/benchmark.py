"""`jaxrl benchmark`."""

import shlex
import statistics
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxrl.cli.distributed import DISTRIBUTED
from jaxrl.cli.flags import find_setting, flag_help, parse, settings_help
from jaxrl.cli.train import ALL_DIVERGED, OWN_FLAGS, new_folder, set_up, with_config
from jaxrl.errors import Stopped, UsageError
from jaxrl.runs.benchmarking.suites import all_suites
from jaxrl.runs.spec.options import DATA_OPTIONS, OPTIONS, SWEEP_OPTIONS
from jaxrl.settings import Setting

if TYPE_CHECKING:
    from jaxrl.runs import BenchmarkResult

_USAGE = "jaxrl benchmark --agents A,B (--suite NAME | --envs A,B) [FLAGS]"
_LISTS = "agents", "envs", "suite"
_FLAGS = {
    "--agents A,B": "Names or module:function. A variant is 'NAME=ppo(epochs=2,clip=0.1)'",
    "--envs A,B": "Tasks. A variant is 'NAME=CartPole-v1(gravity=20,steps=50k)'",
    "--suite NAME": "Tasks with a budget and reference scores; see below",
    "--out DIR": "By default a new folder in runs/. What it holds is not trained again",
    "--config FILE": "TOML, YAML or JSON with these names; flags win over it",
    "--NAME VALUE": "A setting of every agent",
    "--env.NAME VALUE": "A setting of every task",
    "--import MODULE": "Allow a resumed benchmark to import a module that it names",
    "--slurm [NAME=VALUE]": "Run a job for each pair, with submitit's parameters: partition=gpu",
    "--no-progress": "Show no progress bar",
}


def benchmark(arguments: Sequence[str]) -> int:
    """Train every agent on every task."""
    parsed = parse(
        arguments,
        OPTIONS | DISTRIBUTED | OWN_FLAGS | {name: Setting(name=name, kind=str) for name in _LISTS},
        repeatable=(*_LISTS, "slurm", "import"),
        find=partial(find_setting, arguments),
    )
    if parsed.wants_help:
        print(_help())
        return 0
    parsed.at_most(0, _USAGE)
    given = with_config(parsed) | {k: x for k, x in parsed.lists.items() if k in _LISTS}
    out = given.pop("out", None)
    if out is None and any(name in given for name in DISTRIBUTED):
        raise UsageError("several machines need an --out folder that they share; give one")
    launch, imports = set_up(parsed, given, may_only_plan=True)

    from jaxrl.runs.benchmarking.running import carry_out
    from jaxrl.runs.benchmarking.study import RECORD

    with nullcontext(Path(str(out)).expanduser()) if out else new_folder("benchmark") as folder:
        again = shlex.join(
            ["jaxrl", "benchmark", *arguments, *([] if out else [f"--out={folder}"])]
        )
        try:
            result = carry_out(given, folder, launch, imports)
        except (KeyboardInterrupt, SystemExit, Stopped, OSError):
            if (folder / RECORD).exists():
                print(f"stopped; to resume: {again}", file=sys.stderr)
            raise
    print(*_table(result), sep="\n")
    print(f"saved in {folder}; to compare: {shlex.join(['jaxrl', 'report', str(folder)])}")
    for (agent, task), reason in result.failures.items():
        print(f"error: {agent} on {task} failed: {reason}", file=sys.stderr)
    if result.failures:
        print(f"to try the failed pairs again: {again}", file=sys.stderr)
        return 1
    runs = [run for one in result.results.values() for run in one.summary["runs"]]
    return ALL_DIVERGED * all(run["status"] == "diverged" for run in runs)


def _table(result: "BenchmarkResult") -> list[str]:
    cells = {pair: _cell(one.summary["runs"]) for pair, one in result.results.items()}
    cells |= dict.fromkeys(result.failures, "failed")
    rows = [["mean return", *result.agents]]
    rows += [[task, *(cells[agent, task] for agent in result.agents)] for task in result.tasks]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]


def _cell(runs: Sequence[Mapping[str, Any]]) -> str:
    scores = [run["eval_return"] for run in runs if run["eval_return"] is not None]
    diverged = sum(run["status"] == "diverged" for run in runs)
    mean = f"{statistics.fmean(scores):.5g}" if scores else "-"
    return mean + f" ({diverged} diverged)" * bool(diverged)


def _help() -> str:
    options = {name: x for name, x in OPTIONS.items() if name not in SWEEP_OPTIONS}
    suites = (
        flag_help(name, f"{len(x.scores)} tasks, {x.steps:,} steps: {', '.join(x.scores)}")
        for name, x in all_suites().items()
    )
    parts = [
        f"usage: {_USAGE}",
        "\n".join(flag_help(*flag) for flag in _FLAGS.items()),
        settings_help(options | DATA_OPTIONS | DISTRIBUTED),
        "\n".join(["Suites:", *suites]),
    ]
    return "\n\n".join(parts)
