"""`jaxrl benchmark`."""

import shlex
import statistics
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxrl.cli.flags import IMPORT_FLAG, TASK_FLAG, Arguments, Command, Sections, settings_help
from jaxrl.cli.launch import FLAG_TOPICS, RUN_FLAGS, exit_code, out_folder, set_up, with_config
from jaxrl.runs.benchmarks.suites import all_suites
from jaxrl.runs.spec.options import DATA_OPTIONS

if TYPE_CHECKING:
    from jaxrl.runs import BenchmarkResult

_LISTS = "agents", "envs", "suite"
_OTHERS = {
    "--agents A,B": "Train these agents. A variant is written as 'NAME=ppo(epochs=2,clip=0.1)'.",
    "--envs A,B": "Use these tasks. A variant is written as 'NAME=CartPole-v1(gravity=20)'.",
    "--suite NAME": "Use the tasks, the budget and the reference scores of one of the suites.",
    "--slurm [NAME=VALUE]": "Run a job for each pair, with submitit's parameters.",
    "--NAME VALUE": "Give every agent a setting.",
    **dict.fromkeys(TASK_FLAG, "Give every task a setting."),
    **IMPORT_FLAG,
}


def _more_help(line: Arguments) -> Sections:
    suites = {
        name: f"It trains for {suite.steps:,} steps on each of {', '.join(suite.scores)}."
        for name, suite in all_suites().items()
    }
    return {"Data sets": settings_help(DATA_OPTIONS), "Suites": suites}


@Command(
    "benchmark --agents A,B (--suite NAME | --envs A,B) [FLAGS]",
    RUN_FLAGS,
    _OTHERS,
    repeatable=(*_LISTS, "slurm", "import"),
    most_words=0,
    is_open=True,
    more_help=_more_help,
    topics=FLAG_TOPICS,
)
def benchmark(line: Arguments) -> int:
    """Train every agent on every task."""
    given = with_config(line) | {name: line.lists[name] for name in _LISTS if name in line.lists}
    launch = set_up(line, given, may_only_plan=True)
    out = given.pop("out", None)

    from jaxrl.runs.benchmarks.benchmark import carry_out
    from jaxrl.runs.benchmarks.study import RECORD

    def again(folder: Path) -> str:
        return shlex.join(
            ["jaxrl", "benchmark", *line.typed, *([] if out else [f"--out={folder}"])]
        )

    with out_folder(out, "benchmark", RECORD, again) as folder:
        result = carry_out(given, folder, launch, line.imports())
    print(*_table(result), sep="\n")
    print(f"saved in {folder}; to compare: {shlex.join(['jaxrl', 'report', str(folder)])}")
    for (agent, task), reason in result.failures.items():
        print(f"error: {agent} on {task} failed: {reason}", file=sys.stderr)
    if result.failures:
        print(f"to try the failed pairs again: {again(folder)}", file=sys.stderr)
        return 1
    return exit_code(run for one in result.results.values() for run in one.summary["runs"])


def _table(result: "BenchmarkResult") -> list[str]:
    cells = {pair: _cell(one.summary["runs"]) for pair, one in result.results.items()}
    cells |= dict.fromkeys(result.failures, "failed")
    rows = [["mean return", *result.agents]]
    rows += [[task, *(cells[agent, task] for agent in result.agents)] for task in result.tasks]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]


def _cell(runs: Sequence[Mapping[str, Any]]) -> str:
    """The mean of all seeds. One of the rest alone would let a failure raise it."""
    if diverged := sum(run["status"] == "diverged" for run in runs):
        return f"{diverged} of {len(runs)} diverged"
    scores = [run["eval_return"] for run in runs]
    return "-" if None in scores else f"{statistics.fmean(scores):.5g}"
