"""`benchmark`."""

import os
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.errors import EnvFailure, UsageError
from jaxrl.runs.benchmarks.pairs import Pair
from jaxrl.runs.benchmarks.progress import Progress
from jaxrl.runs.benchmarks.study import RECORD, Study, read_study
from jaxrl.runs.launch.cache import compilation_cache
from jaxrl.runs.launch.dispatcher import Dispatcher
from jaxrl.runs.launch.execution import Launch
from jaxrl.runs.launch.groups import group_runs
from jaxrl.runs.launch.interrupts import Interrupts
from jaxrl.runs.launch.jobs import Workplace
from jaxrl.runs.launch.machines import Machines
from jaxrl.runs.launch.watcher import Watcher
from jaxrl.runs.results import Result
from jaxrl.runs.spec.config import read_config_file
from jaxrl.runs.spec.data import Shelf
from jaxrl.runs.spec.options import OPTIONS
from jaxrl.runs.spec.values import guess, read_value
from jaxrl.runs.store.files import claimed, write_json
from jaxrl.runs.store.ledger import Ledger

_MOST_FAULTS_NAMED = 3


@dataclass(frozen=True)
class BenchmarkResult:
    """A finished `benchmark`.

    Attributes:
        folder: It holds a run folder for each pair, as `TASK/AGENT`.
        agents: Their labels, in order.
        tasks: Likewise.
        results: What `train` would have returned for each `(agent, task)`.
        failures: For each pair that did not finish, the reason.
    """

    folder: Path
    agents: list[str]
    tasks: list[str]
    results: dict[tuple[str, str], Result] = field(repr=False)
    failures: dict[tuple[str, str], str]

    @property
    def scores(self) -> dict[str, np.ndarray]:
        """Each agent's final returns, `[seeds, tasks]`, as rliable takes them once normalised.

        A run that diverged or failed has NaN.
        """
        return {
            agent: np.stack([self.results[agent, task].eval_returns for task in self.tasks], -1)
            for agent in self.agents
        }


def benchmark(
    agents: Any = None,
    envs: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    suite: str | Sequence[str] | None = None,
    steps: int | None = None,
    seeds: int | None = None,
    seed: int | None = None,
    config: str | os.PathLike[str] | None = None,
    progress: bool = True,
    slurm: Mapping[str, Any] | None = None,
    **settings: Any,
) -> BenchmarkResult:
    """Train every agent on every task. Every pair is checked before any trains.

    A pair that fails gives a warning, and the others go on.

    Args:
        agents: A list of names, `module:function`s or functions that build an agent; or a dict of
            them by label. A variant is a dict such as `{"agent": "ppo", "epochs": 2}`.
        envs: Likewise, of whatever `make_env` takes. A variant is a dict such as
            `{"env": "CartPole-v1", "gravity": 20}`, and may have its own `steps`.
        out: The benchmark's folder. What it holds is not trained again, and it remembers any
            argument that is left out.
        suite: Adds the tasks of "classic", "classic-continuous", "minatar", "mujoco", "atari-5"
            or "atari-100k", with their budget and reference scores.
        steps: For each seed; by default the suite's budget, or else each agent's tuned one.
        seeds: For each pair.
        seed: The first of them.
        config: A TOML, YAML or JSON file with these names. The other arguments win over it.
        progress: Show one progress bar for all pairs.
        slurm: submitit's parameters, to run a job for each pair.
        **settings: The other options of `train`, such as `workers`; `env_settings`, a dict for
            every task; and settings for every agent.

    Example:
        >>> result = jaxrl.benchmark(["ppo", "pqn"], suite="classic", seeds=5, out="runs/study")
        >>> result.scores["ppo"].shape
        (5, 3)
    """
    named = {"agents": agents, "envs": envs, "suite": suite}
    named |= {"steps": steps, "seeds": seeds, "seed": seed, "out": out}
    given = ({} if config is None else read_config_file(config)) | settings
    given |= {name: value for name, value in named.items() if value is not None}
    if (folder := given.pop("out", None)) is None:
        raise UsageError('a benchmark needs a folder; pass one, as in out="runs/study"')
    launch = Launch(progress=bool(guess(given.pop("progress", True))) and progress, slurm=slurm)
    result = carry_out(given, Path(str(folder)).expanduser(), launch)
    for (agent, task), reason in result.failures.items():
        warnings.warn(f"{agent} on {task} failed: {reason}", stacklevel=2)
    return result


def carry_out(
    given: Mapping[str, Any], folder: Path, launch: Launch, imports: Collection[str] = ()
) -> BenchmarkResult:
    """Run the benchmark that the entries of a config describe."""
    study = read_study(given, folder, imports)
    machines = Machines.current(folder, launch.process, share_runs=False)
    with (
        compilation_cache(),
        Watcher(launch.progress and machines.index == 0, of_one_task=False) as watcher,
    ):
        watcher.doing("checking")
        pairs = _checked_pairs(study, folder, imports)
        if left := [pair for pair in pairs if not pair.is_finished()]:
            workers = read_value(OPTIONS["workers"], study.options.get("workers"))
            on_host = any(pair.experiment.on_host for pair in left)
            dispatcher = Dispatcher.of(machines, launch.slurm, workers, on_host=on_host)
            _train(study, left, dispatcher, watcher)
        else:
            watcher.say(
                f"{folder} is already finished; more agents, tasks or seeds would add to it"
            )
    results = {(x.agent, x.task): Result(x.folder, x.experiment.agent_for) for x in pairs}
    failures = {(x.agent, x.task): reason for x in left if (reason := x.failure())}
    return BenchmarkResult(folder, list(study.agents), list(study.tasks), results, failures)


@contextmanager
def _noting(faults: dict[str, str], pair: str) -> Iterator[None]:
    """Keep a pair's bad input for later, so that one error can name every such pair."""
    try:
        yield
    except (UsageError, EnvFailure) as error:
        faults[pair] = str(error)
    except Exception as error:
        error.add_note(f"This came from checking {pair}. Nothing was trained.")
        raise


def _refuse(faults: Mapping[str, str]) -> None:
    by_reason: dict[str, list[str]] = {}
    for pair, reason in faults.items():
        by_reason.setdefault(reason, []).append(pair)
    parts = [
        f"{first}{f' and {len(others)} more' * bool(others)}: {reason}"
        for reason, (first, *others) in list(by_reason.items())[:_MOST_FAULTS_NAMED]
    ]
    if faults:
        raise UsageError(f"{len(faults)} pair(s) cannot train, so none did. {'. '.join(parts)}")


def _checked_pairs(study: Study, folder: Path, imports: Collection[str]) -> list[Pair]:
    pairs, shelf = [], Shelf()
    faults: dict[str, str] = {}
    for task in study.tasks:
        for agent in study.agents:
            with _noting(faults, f"{agent} on {task}"):
                pairs.append(Pair.of(study, agent, task, folder, imports, shelf))
    _refuse(faults)
    return pairs


def _grouped(pairs: Sequence[Pair], dispatcher: Dispatcher) -> list[Any]:
    """Each pair's new runs and their groups. This traces its training, and plans its memory."""
    grouped = []
    faults: dict[str, str] = {}
    for pair in pairs:
        room = dispatcher.room(pair.experiment.options.max_memory_gb, len(pairs))
        with _noting(faults, str(pair)):
            grouped.append(group_runs(pair.experiment, pair.new_runs(), pair.programs, 1, room))
    _refuse(faults)
    return grouped


def _train(study: Study, pairs: list[Pair], dispatcher: Dispatcher, watcher: Watcher) -> None:
    machines, folder = dispatcher.machines, dispatcher.machines.folder
    with ExitStack() as stack:
        if machines.index == 0:
            grouped = _grouped(pairs, dispatcher)
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(claimed(folder))
            write_json(folder / RECORD, study.record)
            stack.callback(_mark_stopped, pairs)
            for pair, (runs, groups) in zip(pairs, grouped, strict=True):
                pair.register(runs, groups, study.labels(pair.agent, pair.task))
        stack.enter_context(machines.together())
        interrupts, look = stack.enter_context(Interrupts()), Progress(pairs, watcher).update
        dispatcher.run(pairs, Workplace(interrupts=interrupts, watcher=watcher, look=look))


def _mark_stopped(pairs: Sequence[Pair]) -> None:
    for pair in pairs:
        with suppress(OSError, UsageError):  # It may have no folder yet.
            if pair.is_over() or not pair.was_tried():
                Ledger(pair.folder).mark_stopped()
