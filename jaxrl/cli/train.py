"""`jaxrl train` and `jaxrl sweep`."""

import shlex
import statistics
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from jaxrl.cli.distributed import leaving_with_peers
from jaxrl.cli.flags import IMPORT_FLAG, TASK_FLAG, Arguments, Command, Sections, settings_help
from jaxrl.cli.launch import (
    FLAG_TOPICS,
    RUN_FLAGS,
    SWEEP_FLAGS,
    exit_code,
    out_folder,
    set_up,
    with_config,
)
from jaxrl.errors import UsageError, unknown
from jaxrl.names import AGENTS
from jaxrl.runs.launch.watcher import describe_scores
from jaxrl.runs.spec.options import DATA_OPTIONS, OPTIONS
from jaxrl.runs.spec.values import read_value
from jaxrl.runs.store.folder import SUMMARY, bests, describe_point, read_config, read_summary
from jaxrl.runs.store.lineage import winners

_MOST_LINES = 12
_OTHERS = {
    "--NAME VALUE": "Give the agent a setting. To list them, put AGENT before --help.",
    **TASK_FLAG,
    **IMPORT_FLAG,
}
_SEARCH = {
    "--grid NAME=A,B,C": "Try these values of a setting, or of env.NAME. It may be repeated.",
    "--random NAME=log:LOW:HIGH": "Draw a setting from a log or uniform range, or from A,B,C.",
    "--slurm [NAME=VALUE]": "Run as a job array, with submitit's parameters, as in partition=gpu.",
}


def _more_help(line: Arguments) -> Sections:
    given, sections = with_config(line), {"Data sets": settings_help(DATA_OPTIONS)}
    if (agent := given.get("agent")) is None:
        return sections

    from jaxrl.agents.recipes.topics import TOPICS
    from jaxrl.agents.recipes.tuned import tuned_settings
    from jaxrl.envs import make_env, task_settings
    from jaxrl.runs.spec.builders import find_builder

    env = given.get("env")
    builder, spec = find_builder(agent), make_env(env).spec if env else None
    declared = builder.declared(spec) if spec else builder.own
    tuned = tuned_settings(builder.name, spec.name) if spec else {}
    declared, name = {k: x for k, x in declared.items() if k not in OPTIONS}, builder.name
    with suppress(UsageError):  # Some defaults depend on others.
        if spec:
            built = builder.build(spec, {})
            name, tuned = built.name, {**tuned, **built.settings}
    topics = find_builder(name).function.topics() if name in AGENTS else {}  # type: ignore[attr-defined]
    for topic in TOPICS:
        if own := {k: x for k, x in declared.items() if topics.get(k, TOPICS[0]) == topic}:
            sections[f"Settings of {builder.name}, {topic.lower()}"] = settings_help(own, tuned)
    if env:
        sections[f"Settings of {env}"] = settings_help(task_settings(env), prefix="env.")
    return sections


_command = partial(
    Command,
    repeatable=("grid", "random", "slurm", "import"),
    most_words=2,
    is_open=True,
    more_help=_more_help,
    topics=FLAG_TOPICS,
)


@_command("train AGENT ENV [FLAGS]", RUN_FLAGS, _OTHERS)
def train(line: Arguments) -> int:
    """Train an agent on a task."""
    return _run("train", line)


@_command("sweep AGENT ENV [FLAGS]", SWEEP_FLAGS, _SEARCH | _OTHERS)
def sweep(line: Arguments) -> int:
    """Train a search of settings."""
    return _run("sweep", line)


def _run(command: str, line: Arguments) -> int:
    given, sweeping = with_config(line), command == "sweep"
    name = str(given.get("agent", "dqn")).strip()
    if ":" not in name and name.lower() not in AGENTS:  # Before the seconds that importing takes.
        raise unknown("agent", name, AGENTS)
    share_runs = not sweeping and _is_data_parallel(given)
    may_only_plan = sweeping or "workers" in given
    launch = set_up(line, given, may_only_plan=may_only_plan, share_runs=share_runs)

    from jaxrl.runs.launch.execution import Execution
    from jaxrl.runs.training import run_sweep

    title = f"{given.get('agent')}-{given.get('env') or Path(str(given.get('dataset'))).stem}"
    with (
        leaving_with_peers() if share_runs else nullcontext(),
        out_folder(given.pop("out", None), title, SUMMARY, partial(_resuming, command)) as folder,
    ):
        execution = Execution.of(given, folder, launch, sweeping=sweeping, imports=line.imports())
        result = execution.result(worked=run_sweep(execution) if sweeping else execution.run())
    print(*_outcome(result.summary), f"saved in {folder}", sep="\n")
    return exit_code(result.summary["runs"])


def _is_data_parallel(given: Mapping[str, Any]) -> bool:
    folder = Path(str(given.get("out"))).expanduser()
    stored = read_config(folder) if given.get("out") and (folder / SUMMARY).exists() else {}
    return bool(
        read_value(OPTIONS["data_parallel"], {**stored, **given}.get("data_parallel", False))
    )


def _resuming(command: str, folder: Path) -> str:
    """The command that resumes a run, with leave to import the user's modules."""
    from jaxrl.envs.make import module_of_task

    summary = read_summary(folder)
    modules = summary["agent"].rpartition(":")[0], module_of_task(summary["env"])
    imports = [f"--import={module}" for module in dict.fromkeys(modules) if module]
    return shlex.join(["jaxrl", command, "--out", str(folder), *imports])


def _outcome(summary: Mapping[str, Any]) -> list[str]:
    head = (
        f"{summary['agent']} on {summary['env']}: compiled in {summary['compile_seconds']:.1f} s, "
        f"trained in {summary['train_seconds']:.1f} s"
    )
    is_population = "copies" in summary["runs"][0]
    return [head, *(_of_populations(summary["runs"]) if is_population else _of_points(summary))]


def _of_populations(runs: Sequence[Mapping[str, Any]]) -> list[str]:
    lines = [
        f"  seed {runs[i]['seed']}: run {i} won, ending with "
        f"{describe_point(runs[i]['final_settings'])}: {describe_scores([runs[i]])}"
        for i in winners(runs)[:_MOST_LINES]
    ]
    copies, steps = sum(len(run["copies"]) for run in runs), sum(run["steps"] for run in runs)
    return [
        *lines,
        f"all members: {describe_scores(runs, 'runs')}",
        f"they made {copies} copies, and took {steps:,} steps between them",
    ]


def _of_points(summary: Mapping[str, Any]) -> list[str]:
    by_point: dict[str, list[Any]] = {}
    for run in summary["runs"]:
        by_point.setdefault(describe_point(run["settings"]), []).append(run)

    def mean(runs: Sequence[Any]) -> float:
        scores = [run["eval_return"] for run in runs]
        return -float("inf") if None in scores else statistics.fmean(scores)

    ranked = sorted(by_point, key=lambda point: -mean(by_point[point]))
    lines = [
        f"  {point}{': ' * bool(point)}{describe_scores(by_point[point])}"
        for point in ranked[:_MOST_LINES]
    ]
    if len(ranked) > _MOST_LINES:
        lines.append(f"  and {len(ranked) - _MOST_LINES} more settings in results.csv")
    for best in bests(summary):
        outcome = "not confirmed" if "seeds" not in best else "a fresh seed diverged"
        if best["eval_return"] is not None:
            outcome = f"return {best['eval_return']:.4g} on {len(best['seeds'])} fresh seed(s)"
        lines.append(f"best: {describe_point(best['settings'])}: {outcome}")
    return lines
