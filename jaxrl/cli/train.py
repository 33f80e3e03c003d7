"""`jaxrl train` and `jaxrl sweep`."""

import gc
import itertools
import os
import re
import shlex
import statistics
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxrl.cli.distributed import DISTRIBUTED, join_machines, leave_at_once
from jaxrl.cli.flags import Arguments, find_setting, flag_help, pairs, parse, settings_help
from jaxrl.errors import EnvFailure, Stopped, UsageError, unknown
from jaxrl.imports import import_module
from jaxrl.names import AGENTS
from jaxrl.runs.launch.watching import describe_scores
from jaxrl.runs.spec.config import read_config_file
from jaxrl.runs.spec.options import DATA_OPTIONS, OPTIONS, SWEEP_OPTIONS
from jaxrl.runs.spec.values import guess, read_value, read_values, respell
from jaxrl.runs.store.folder import SUMMARY, describe_point, read_config, read_summary
from jaxrl.runs.store.lineage import winners
from jaxrl.settings import Setting

if TYPE_CHECKING:
    from jaxrl.runs.launch.execution import Launch

ALL_DIVERGED = 3
_MOST_LINES = 12
OWN_FLAGS = {
    name: Setting(name=name, kind=kind)
    for name, kind in {"out": str, "config": str, "progress": bool}.items()
}
_FLAGS = {
    "--out DIR": "The run folder; by default a new one in runs/. If it holds this run, it resumes",
    "--config FILE": "TOML, YAML or JSON with these names, agent and env; flags win over it",
    "--env.NAME VALUE": "A setting of the task",
    "--import MODULE": "Allow a resumed run to import the module that it names",
    "--no-progress": "Show no progress bar",
}
_SWEEP_FLAGS = {
    "--grid NAME=A,B,C": "Values to try; repeat it for more settings. A task's are env.NAME",
    "--random NAME=log:LOW:HIGH": "A range to draw from, log or uniform; or choices, A,B,C",
    "--slurm [NAME=VALUE]": "Run as a job array, with submitit's parameters: partition=gpu",
}


def train(arguments: Sequence[str]) -> int:
    """Train an agent on a task."""
    return _run("train", arguments)


def sweep(arguments: Sequence[str]) -> int:
    """Train a search of settings."""
    return _run("sweep", arguments)


def _run(command: str, arguments: Sequence[str]) -> int:
    parsed = parse(
        arguments,
        OPTIONS | DISTRIBUTED | OWN_FLAGS,
        repeatable=("grid", "random", "slurm", "import"),
        find=partial(find_setting, arguments),
    )
    given = _given(command, parsed)
    if parsed.wants_help:
        print(_help(command, given.get("agent"), given.get("env")))
        return 0
    out = given.pop("out", None)
    name = str(given.get("agent", "dqn")).strip()
    if ":" not in name and name.lower() not in AGENTS:  # Before the seconds that importing takes.
        raise unknown("agent", name, AGENTS)
    is_spread = any(name in given for name in DISTRIBUTED)
    if is_spread and out is None:
        raise UsageError("several machines need an --out folder that they share; give one")
    share_runs = is_spread and command == "train" and _is_data_parallel(given, Path(str(out)))
    may_only_plan = command == "sweep" or "workers" in given
    launch, imports = set_up(parsed, given, may_only_plan=may_only_plan, share_runs=share_runs)

    from jaxrl.runs.training import carry_out

    folder = Path(str(out)).expanduser() if out else Path()
    title = f"{given.get('agent')}-{given.get('env') or Path(str(given.get('dataset'))).stem}"
    try:
        with nullcontext(folder) if out else new_folder(title) as folder:
            result = carry_out(given, folder, launch, sweeping=command == "sweep", imports=imports)
    except (KeyboardInterrupt, SystemExit, Stopped, EnvFailure, OSError) as error:
        if (folder / SUMMARY).exists():
            print(f"stopped; to resume: {_resuming(command, folder)}", file=sys.stderr)
        if share_runs and isinstance(error, Stopped):
            print(f"error: {error}", file=sys.stderr)
            leave_at_once(1)
        raise
    print(*_outcome(result.summary), f"saved in {folder}", sep="\n")
    return ALL_DIVERGED * all(run["status"] == "diverged" for run in result.summary["runs"])


def set_up(
    parsed: Arguments, given: dict[str, Any], *, may_only_plan: bool, share_runs: bool = False
) -> tuple["Launch", list[str]]:
    """Ready this process to train, and take the flags that say how out of `given`.

    Args:
        parsed: The command line.
        given: The entries of its config, and its flags.
        may_only_plan: Other processes may do the training, so this one must leave them the GPU.
        share_runs: Several machines train each run together.

    Returns:
        How to run, and the modules that the user allowed.
    """
    cluster = {name: given.pop(name) for name in DISTRIBUTED if name in given}
    if may_only_plan:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    process = join_machines(
        read_values(DISTRIBUTED, cluster, owner="cluster"), share_runs=share_runs
    )

    from jaxrl.runs.launch.execution import Launch

    # Tracing makes many objects. Collect them seldom, and never walk those of the libraries.
    gc.freeze()
    gc.set_threshold(50_000)
    imports = [import_module(name).__name__ for name in parsed.lists.get("import", ())]
    slurm = None
    if "slurm" in parsed.lists:
        slurm = guess(dict(pairs("slurm", parsed.lists["slurm"], "partition=gpu")))
    progress = bool(guess(given.pop("progress", True)))
    return Launch(progress=progress, slurm=slurm, process=process), imports


def _is_data_parallel(given: Mapping[str, Any], folder: Path) -> bool:
    folder = folder.expanduser()
    stored = read_config(folder) if (folder / SUMMARY).exists() else {}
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


def with_config(parsed: Arguments) -> dict[str, Any]:
    """The entries of the config file, under the flags of the command line."""
    flags = dict(parsed.flags)
    config = read_config_file(flags.pop("config")) if "config" in flags else {}
    if parsed.task:
        stored = config.get("env_settings", {})
        flags["env_settings"] = stored | respell(parsed.task, stored)
    for name, example in ("grid", "gamma=0.9,0.99"), ("random", "learning_rate=log:1e-4:1e-2"):
        if name in parsed.lists:
            flags[name] = pairs(name, parsed.lists[name], example)
    return config | flags


def _given(command: str, parsed: Arguments) -> dict[str, Any]:
    given, words = with_config(parsed), parsed.at_most(2, f"jaxrl {command} AGENT ENV [FLAGS]")
    return given | {name: word for name, word in zip(("agent", "env"), words, strict=True) if word}


@contextmanager
def new_folder(title: str) -> Iterator[Path]:
    """A folder that no other command has taken. It goes again if it stays empty."""
    name = re.sub(r"[^\w.-]+", "-", title)
    had_parent = Path("runs").exists()
    for number in itertools.count(1):
        with suppress(FileExistsError):
            (folder := Path("runs", f"{name}-{number}")).mkdir(parents=True)
            break
    try:
        yield folder
    finally:
        with suppress(OSError):
            folder.rmdir() if had_parent else os.removedirs(folder)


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
    if best := summary.get("best"):
        outcome = "not confirmed" if "seeds" not in best else "a fresh seed diverged"
        if best["eval_return"] is not None:
            outcome = f"return {best['eval_return']:.4g} on {len(best['seeds'])} fresh seed(s)"
        lines.append(f"best: {describe_point(best['settings'])}: {outcome}")
    return lines


def _help(command: str, agent: str | None, env: str | None) -> str:
    sweeping = command == "sweep"
    options = {name: x for name, x in OPTIONS.items() if sweeping or name not in SWEEP_OPTIONS}
    flags = (_SWEEP_FLAGS if sweeping else {}) | _FLAGS
    parts = [
        f"usage: jaxrl {command} AGENT ENV [FLAGS]",
        "\n".join(flag_help(*flag) for flag in flags.items()),
        settings_help(options | DATA_OPTIONS | DISTRIBUTED),
    ]
    if agent is None:
        return "\n\n".join([*parts, f"An agent's settings: jaxrl {command} AGENT [ENV] --help"])

    from jaxrl.agents.recipes.tuned import tuned_settings
    from jaxrl.envs import make_env, task_settings
    from jaxrl.runs.spec.builders import find_builder

    builder, spec = find_builder(agent), make_env(env).spec if env else None
    declared = builder.declared(spec) if spec else builder.own
    tuned = tuned_settings(builder.name, spec.name) if spec else {}
    parts.append(f"Settings of {builder.name}:\n{settings_help(declared, tuned)}")
    if env and task_settings(env):
        parts.append(f"Settings of {env}:\n{settings_help(task_settings(env), prefix='env.')}")
    return "\n\n".join(parts)
