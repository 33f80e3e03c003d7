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
from typing import Any

from jaxrl.cli.distributed import DISTRIBUTED, join_machines, leave_at_once
from jaxrl.cli.parsing import Arguments, find_setting, flag_help, pairs, parse, settings_help
from jaxrl.errors import EnvFailure, Stopped, UsageError, unknown
from jaxrl.imports import import_module
from jaxrl.names import AGENTS
from jaxrl.runs.spec.config import read_config_file
from jaxrl.runs.spec.options import OPTIONS, SWEEP_OPTIONS
from jaxrl.runs.spec.values import guess, read_value, read_values, respell
from jaxrl.runs.store.folder import SUMMARY, describe_point, read_config, read_summary
from jaxrl.settings import Setting

ALL_DIVERGED = 3
_MOST_LINES = 12
_OWN = {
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
        OPTIONS | DISTRIBUTED | _OWN,
        repeatable=("grid", "random", "slurm", "import"),
        find=partial(find_setting, arguments),
    )
    given = _given(command, parsed)
    if parsed.wants_help:
        print(_help(command, given.get("agent"), given.get("env")))
        return 0
    out, progress = given.pop("out", None), guess(given.pop("progress", True))
    name = str(given.get("agent", "dqn")).strip()
    if ":" not in name and name.lower() not in AGENTS:  # Before the seconds that importing takes.
        raise unknown("agent", name, AGENTS)
    cluster = {name: given.pop(name) for name in DISTRIBUTED if name in given}
    if cluster and out is None:
        raise UsageError("several machines need an --out folder that they share; give one")
    if command == "sweep" or "workers" in given:  # This process may only plan, while others train.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    share_runs = bool(cluster) and command == "train" and _is_data_parallel(given, Path(str(out)))
    process = join_machines(read_values(DISTRIBUTED, cluster, owner=command), share_runs=share_runs)

    from jaxrl.runs.launch.execution import Launch
    from jaxrl.runs.training import carry_out

    # Tracing makes many objects. Collect them seldom, and never walk those of the libraries.
    gc.freeze()
    gc.set_threshold(50_000)
    imports = [import_module(name).__name__ for name in parsed.lists.get("import", ())]
    slurm = None
    if "slurm" in parsed.lists:
        slurm = guess(dict(pairs("slurm", parsed.lists["slurm"], "partition=gpu")))
    launch = Launch(progress=bool(progress), slurm=slurm, process=process)
    folder = Path(str(out)).expanduser() if out else Path()
    try:
        with nullcontext(folder) if out else _new_folder(given) as folder:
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


def _given(command: str, parsed: Arguments) -> dict[str, Any]:
    """The entries of the config file, under those of the command line."""
    flags = dict(parsed.flags)
    config = read_config_file(flags.pop("config")) if "config" in flags else {}
    words = parsed.at_most(2, f"jaxrl {command} AGENT ENV [FLAGS]")
    flags |= {name: word for name, word in zip(("agent", "env"), words, strict=True) if word}
    if parsed.task:
        stored = config.get("env_settings", {})
        flags["env_settings"] = stored | respell(parsed.task, stored)
    for name, example in ("grid", "gamma=0.9,0.99"), ("random", "learning_rate=log:1e-4:1e-2"):
        if name in parsed.lists:
            flags[name] = pairs(name, parsed.lists[name], example)
    return config | flags


@contextmanager
def _new_folder(given: Mapping[str, Any]) -> Iterator[Path]:
    """A folder that no other command has taken. It goes again if it stays empty."""
    name = re.sub(r"[^\w.-]+", "-", f"{given.get('agent')}-{given.get('env')}")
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
    by_point: dict[str, list[Any]] = {}
    for run in summary["runs"]:
        by_point.setdefault(describe_point(run["settings"]), []).append(run)

    def mean(runs: Sequence[Any]) -> float:
        scores = [run["eval_return"] for run in runs]
        return -float("inf") if None in scores else statistics.fmean(scores)

    ranked = sorted(by_point, key=lambda point: -mean(by_point[point]))
    lines = [
        f"{summary['agent']} on {summary['env']}: compiled in {summary['compile_seconds']:.1f} s, "
        f"trained in {summary['train_seconds']:.1f} s",
        *(
            f"  {point}{': ' * bool(point)}{_scores(by_point[point])}"
            for point in ranked[:_MOST_LINES]
        ),
    ]
    if len(ranked) > _MOST_LINES:
        lines.append(f"  and {len(ranked) - _MOST_LINES} more settings in results.csv")
    if best := summary.get("best"):
        outcome = "not confirmed" if "seeds" not in best else "a fresh seed diverged"
        if best["eval_return"] is not None:
            outcome = f"return {best['eval_return']:.4g} on {len(best['seeds'])} fresh seed(s)"
        lines.append(f"best: {describe_point(best['settings'])}: {outcome}")
    return lines


def _scores(runs: Sequence[Mapping[str, Any]]) -> str:
    scores = [run["eval_return"] for run in runs if run["eval_return"] is not None]
    parts = [f"return {statistics.fmean(scores):.4g}"] if scores else []
    if len(scores) > 1:
        spread = f"from {min(scores):.4g} to {max(scores):.4g}"
        parts[0] += (
            f" (mean of {len(scores)} seeds; median {statistics.median(scores):.4g}, {spread})"
        )
    if diverged := sum(run["status"] == "diverged" for run in runs):
        parts.append(f"{diverged} of {len(runs)} diverged")
    if cut := sum(run.get("eval_episodes_cut", 0) for run in runs):
        parts.append(f"{cut} episodes cut at --eval-max-steps")
    return "; ".join(parts) or "not evaluated"


def _help(command: str, agent: str | None, env: str | None) -> str:
    sweeping = command == "sweep"
    options = {name: x for name, x in OPTIONS.items() if sweeping or name not in SWEEP_OPTIONS}
    flags = (_SWEEP_FLAGS if sweeping else {}) | _FLAGS
    parts = [
        f"usage: jaxrl {command} AGENT ENV [FLAGS]",
        "\n".join(flag_help(*flag) for flag in flags.items()),
        settings_help(options | DISTRIBUTED),
    ]
    if agent is None:
        return "\n\n".join([*parts, f"An agent's settings: jaxrl {command} AGENT [ENV] --help"])

    from jaxrl.agents.recipes.tuning import tuned_settings
    from jaxrl.envs import make_env, task_settings
    from jaxrl.runs.spec.builders import find_builder

    builder, spec = find_builder(agent), make_env(env).spec if env else None
    declared = builder.declared(spec) if spec else builder.own
    tuned = tuned_settings(builder.name, spec.name) if spec else {}
    parts.append(f"Settings of {builder.name}:\n{settings_help(declared, tuned)}")
    if env and task_settings(env):
        parts.append(f"Settings of {env}:\n{settings_help(task_settings(env), prefix='env.')}")
    return "\n\n".join(parts)
