"""What the commands that train share: their flags, their process and their folder."""

import gc
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from jaxrl.cli.distributed import DISTRIBUTED, join_machines
from jaxrl.cli.flags import Arguments
from jaxrl.errors import EnvFailure, Stopped, UsageError
from jaxrl.runs.spec.config import read_config_file
from jaxrl.runs.spec.options import OPTIONS, SWEEP_OPTIONS
from jaxrl.runs.spec.values import Bare, guess, read_values, respell
from jaxrl.settings import About, settings_of

if TYPE_CHECKING:
    from jaxrl.runs.launch.execution import Launch

_ALL_DIVERGED = 3


@dataclass(frozen=True)
class _Flags:
    out: Annotated[
        str, About("Write to this folder, or resume the run in it. By default a new one is made.")
    ] = ""
    config: Annotated[
        str, About("Read settings from this TOML, YAML or JSON file. Flags overrule it.")
    ] = ""
    progress: Annotated[bool, About("Show a progress bar.")] = True


SWEEP_FLAGS = settings_of(_Flags) | OPTIONS | DISTRIBUTED
RUN_FLAGS = {name: flag for name, flag in SWEEP_FLAGS.items() if name not in SWEEP_OPTIONS}
FLAG_TOPICS = {
    "Sweeps": SWEEP_OPTIONS,
    "Evaluation": ("eval_episodes", "eval_max_steps", "eval_every"),
    "Logs and checkpoints": (
        "log_every",
        "checkpoint_every",
        "diagnostics",
        "tensorboard",
        "wandb",
    ),
    "Starting from an earlier run": ("init_from", "init_run", "init_keep"),
    "Processes and devices": (
        *("workers", "env_workers", "env_timeout", "policy_lag", "max_memory_gb", "data_parallel"),
        *DISTRIBUTED,
    ),
}


def with_config(line: Arguments) -> dict[str, Any]:
    """The entries of the config file, under the words and flags of the command line."""
    named = zip(("agent", "env"), line.words, strict=False)
    flags, config = line.flags | {name: word for name, word in named if word}, {}
    if "config" in flags:
        config = read_config_file(flags.pop("config"), line.lists.get("import", ()), flags)
    if line.task:
        stored = config.get("env_settings", {})
        flags["env_settings"] = stored | respell(line.task, stored)
    for name, example in ("grid", "gamma=0.9,0.99"), ("random", "learning_rate=log:1e-4:1e-2"):
        if name in line.lists:
            flags[name] = _pairs(name, line.lists[name], example)
    return config | flags


def _pairs(flag: str, values: Iterable[str], example: str) -> dict[str, Bare]:
    """Values such as `gamma=0.9,0.99`, by name."""
    table = {}
    for text in values:
        name, equals, value = text.partition("=")
        if not equals:
            raise UsageError(f"--{flag} takes NAME=VALUE, as in {example}, not {text!r}")
        if name in table:
            raise UsageError(f"--{flag} {name} is given twice; remove one")
        table[name] = Bare(value)
    return table


def set_up(
    line: Arguments, given: dict[str, Any], *, may_only_plan: bool, share_runs: bool = False
) -> "Launch":
    """Ready this process to train, and take the flags that say how out of `given`.

    Args:
        line: The command line.
        given: The entries of its config, and its flags.
        may_only_plan: Other processes may do the training, so this one must leave them the GPU.
        share_runs: If there are several machines, they train each run together.
    """
    cluster = {name: given.pop(name) for name in DISTRIBUTED if name in given}
    if cluster and not given.get("out"):
        raise UsageError("several machines need an --out folder that they share; give one")
    if may_only_plan:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    process = join_machines(
        read_values(DISTRIBUTED, cluster, owner="cluster"), share_runs=share_runs
    )

    from jaxrl.runs.launch.execution import Launch

    # Tracing makes many objects. Collect them seldom, and never walk those of the libraries.
    gc.freeze()
    gc.set_threshold(50_000)
    slurm = None
    if "slurm" in line.lists:
        slurm = guess(_pairs("slurm", line.lists["slurm"], "partition=gpu"))
    return Launch(progress=bool(guess(given.pop("progress", True))), slurm=slurm, process=process)


@contextmanager
def out_folder(out: Any, title: str, record: str, again: Callable[[Path], str]) -> Iterator[Path]:
    """The folder to train in. If training stops, this prints how to resume it.

    Args:
        out: The folder that was asked for, if any.
        title: The start of the name of a new folder.
        record: The file that shows that the folder holds something to resume.
        again: The command that resumes a folder.
    """
    with nullcontext(Path(str(out)).expanduser()) if out else new_folder(title) as folder:
        try:
            yield folder
        except (KeyboardInterrupt, SystemExit, Stopped, EnvFailure, OSError):
            if (folder / record).exists():
                print(f"stopped; to resume: {again(folder)}", file=sys.stderr)
            raise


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


def exit_code(runs: Iterable[Mapping[str, Any]]) -> int:
    """That of a command which trained these runs to their ends."""
    return _ALL_DIVERGED if all(run["status"] == "diverged" for run in runs) else 0
