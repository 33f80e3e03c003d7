"""Carrying out an experiment in its folder: start, resume or extend it, here or elsewhere."""

import time
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxrl.errors import UsageError
from jaxrl.runs.launch import workers
from jaxrl.runs.launch.group import train_group
from jaxrl.runs.launch.grouping import Programs, group_runs
from jaxrl.runs.launch.hardware import count_workers, idle_gpu_notice
from jaxrl.runs.launch.interrupts import Interrupts
from jaxrl.runs.launch.loggers import check_loggers, open_loggers
from jaxrl.runs.launch.machines import Machines
from jaxrl.runs.launch.memory import room_here
from jaxrl.runs.launch.slurm import check_slurm, train_on_slurm
from jaxrl.runs.launch.slurm_request import Request
from jaxrl.runs.launch.watching import Watcher
from jaxrl.runs.launch.workplace import Workplace
from jaxrl.runs.results import draw_learning_curve, point_scores
from jaxrl.runs.spec.data import Shelf
from jaxrl.runs.spec.experiment import Experiment
from jaxrl.runs.spec.resolve import resolve
from jaxrl.runs.spec.resuming import check_unchanged
from jaxrl.runs.spec.search import Point
from jaxrl.runs.store.checkpoints import has_checkpoint
from jaxrl.runs.store.files import claimed, in_use, is_claimed, write_json
from jaxrl.runs.store.folder import (
    CHECKPOINTS,
    CONFIG,
    PICTURE,
    SUMMARY,
    read_config,
    read_metrics,
    read_summary,
)
from jaxrl.runs.store.ledger import Ledger, unfinished_groups
from jaxrl.runs.store.policy_file import is_whole_policy, policy_path


@dataclass(frozen=True, kw_only=True)
class Launch:
    """How to run an experiment. None of it changes a result.

    Attributes:
        slurm: submitit's parameters, to train each group as a workplace.
        process: This one's number and their count; by default as `jax.distributed` says.
        keep: Whether the folder outlives this process.
        interrupts: The signals to stop at, if not only the usual ones.
    """

    progress: bool = True
    callback: Callable[[dict[str, Any]], Any] | None = None
    slurm: Mapping[str, Any] | None = None
    process: tuple[int, int] | None = None
    keep: bool = True
    interrupts: Interrupts | None = None
    programs: Programs = field(default_factory=Programs)


def stored_config(folder: Path) -> dict[str, Any] | None:
    """The config of the run in a folder, or None if there is room for a new one."""
    if (folder / CONFIG).exists() and (folder / ".lock").exists():
        return read_config(folder)
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file; choose a new out folder")
    if (folder / SUMMARY).exists():
        return read_config(folder)
    if folder.exists() and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise UsageError(f"{folder} has files but is not a run folder; choose a new out folder")
    return None


def prepare(
    given: Mapping[str, Any],
    folder: Path,
    imports: Collection[str] = (),
    *,
    may_add_seeds: bool = False,
    shelf: Shelf | None = None,
) -> Experiment:
    """The experiment that `given` asks for in a folder, checked before anything is written."""
    stored = stored_config(folder)
    if (folder / SUMMARY).exists():
        read_summary(folder, to_train=True)
    experiment = resolve(given, stored, imports, shelf)
    if stored is not None:
        if may_add_seeds and stored.get("seeds") in range(experiment.options.seeds):
            stored["seeds"] = experiment.options.seeds
        check_unchanged(stored, experiment, folder)
    else:
        _ = experiment.config  # Finding it checks every setting.
        for sentence in experiment.idle_settings():
            warnings.warn(sentence, stacklevel=1)
        seeds = range(experiment.options.seed, experiment.options.seed + experiment.options.seeds)
        for point in experiment.examples:
            experiment.starts(point, seeds)
    check_loggers(experiment.options)
    return experiment


def execute(experiment: Experiment, folder: Path, launch: Launch) -> bool:
    """Train whatever is left to train, and say whether there was any."""
    options = experiment.options
    share_runs = options.data_parallel and not experiment.search.names
    machines = Machines.current(folder, launch.process, share_runs=share_runs)
    if machines.count > 1 and (options.sampler == "optuna" or launch.slurm is not None):
        raise UsageError("optuna and slurm each need a single process; leave out distributed")
    if machines.share_runs and (options.workers or 1) > 1:
        raise UsageError("a run that spans machines has one process on each; leave out workers")
    execution = _Execution(experiment, folder, launch, machines)
    with ExitStack() as stack:
        if machines.index == 0:
            stack.enter_context(execution.opened())
        stack.enter_context(machines.together())
        return execution.run(stack)


class _Execution:
    def __init__(
        self, experiment: Experiment, folder: Path, launch: Launch, machines: Machines
    ) -> None:
        self._experiment, self._folder, self._launch, self._machines = (
            experiment,
            folder,
            launch,
            machines,
        )
        self._options, self._ledger = experiment.options, Ledger(folder)
        is_host_sweep = experiment.on_host and bool(experiment.search.names)
        self._request = None if launch.slurm is None else Request.of(launch.slurm)
        if self._request is None:
            self._workers = count_workers(self._options.workers, is_host_sweep=is_host_sweep)
        else:
            check_slurm(self._request)
            self._workers = self._options.workers or 1
        self._tracing_seconds = 0.0
        self._to_repair: set[int] = set()

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Hold the folder, with its config and its first runs written."""
        folder, config = self._folder, self._experiment.config
        first = None if (folder / SUMMARY).exists() else self._grouped(self._next_points([]))
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot make the folder {folder}: {error.strerror}") from error
        with claimed(folder):
            if any(map(is_claimed, (folder / CHECKPOINTS).glob("batch-*"))):
                raise in_use(folder)
            stored = stored_config(folder)
            if stored is None:
                write_json(folder / CONFIG, config)
            elif first is not None:  # Another command may have begun here since the last look.
                check_unchanged(stored, self._experiment, folder)
            if first is None:
                self._check_progress()
            if stored and stored.get("steps") != config.get("steps"):
                Watcher().say(
                    f"extending from {stored['steps']:,} to {config['steps']:,} steps; schedules "
                    "(epsilon, annealing) now span the new budget, so they step back, and the "
                    "result differs from a run that had this budget from the start"
                )
            self._ledger.create(config["agent"], self._experiment.env.spec.name)
            if not read_summary(folder)["runs"]:
                self._ledger.add_runs(*first or self._grouped(self._next_points([])))
            yield

    def _check_progress(self) -> None:
        """Refuse to extend what has no checkpoint, and find the policies to make again from one."""
        summary, unfinished = read_summary(self._folder), self._unfinished()
        if unfinished:
            read_metrics(self._folder)  # It names a file that could not be added to.
        for number, group in enumerate(summary["batches"]):
            finished = [i for i in group["runs"] if summary["runs"][i]["status"] == "finished"]
            if not has_checkpoint(self._folder, number):
                if finished and number in unfinished:
                    raise UsageError("the run's checkpoints are gone, so it cannot be extended")
            elif self._machines.count == 1 and not all(
                is_whole_policy(policy_path(self._folder, index)) for index in finished
            ):
                self._to_repair.add(number)

    def _next_points(self, runs: Sequence[Mapping[str, Any]]) -> list[Point]:
        search, options = self._experiment.search, self._options
        if options.sampler == "optuna":
            return search.suggest(options, point_scores(runs, options.seeds))
        return [] if runs else search.points(options)

    def _grouped(self, points: Sequence[Point]) -> tuple[Any, Any]:
        first, started = self._options.seed, time.perf_counter()
        seeds = range(first, first + self._options.seeds)
        runs = [{"seed": seed, "settings": point} for point in points for seed in seeds]
        processes = 1 if self._machines.share_runs else self._workers * self._machines.count
        most_gb = self._options.max_memory_gb
        room = (
            self._request.room(most_gb)
            if self._request
            else room_here(most_gb, min(self._workers, len(runs)))
        )
        grouped = group_runs(self._experiment, runs, self._launch.programs, processes, room)
        self._tracing_seconds += time.perf_counter() - started
        return grouped

    def _unfinished(self) -> list[int]:
        left = unfinished_groups(read_summary(self._folder), self._experiment.steps)
        return sorted({*left, *self._to_repair})

    def _work_left(self) -> bool:
        if not self._unfinished() and (
            points := self._next_points(read_summary(self._folder)["runs"])
        ):
            self._ledger.add_runs(*self._grouped(points))
        return bool(self._unfinished())

    def run(self, stack: ExitStack) -> bool:
        """Train until nothing is left."""
        experiment, launch, leads = self._experiment, self._launch, self._machines.index == 0
        worked = self._work_left()
        if worked:
            if self._request is None and (notice := idle_gpu_notice()):
                warnings.warn(notice, stacklevel=1)
            listeners = (
                open_loggers(stack, self._options, self._folder, experiment.config)
                if self._machines.writes
                else []
            )
            listeners += [launch.callback] if launch.callback else []
            workplace = Workplace(
                experiment=experiment,
                ledger=self._ledger,
                programs=launch.programs,
                watcher=stack.enter_context(Watcher(launch.progress and leads, listeners)),
                interrupts=stack.enter_context(launch.interrupts or Interrupts()),
                process=self._machines.index,
                machines=self._machines,
                keep=launch.keep,
            )
            try:
                while self._work_left():
                    self._train(workplace)
            except BaseException:
                with suppress(OSError):
                    self._ledger.mark_stopped()
                raise
        if leads and launch.keep and (worked or not (self._folder / PICTURE).exists()):
            draw_learning_curve(self._folder)
        return worked

    def _train(self, workplace: Workplace) -> None:
        machines, summary = self._machines, read_summary(self._folder)
        mine = [
            group
            for group in self._unfinished()
            if machines.share_runs or group % machines.count == machines.index
        ]
        runs = {i: summary["runs"][i] for group in mine for i in summary["batches"][group]["runs"]}
        total = sum(self._experiment.steps(run["settings"]) for run in runs.values())
        workplace.watcher.expect(total or 1, {index: run["steps"] for index, run in runs.items()})
        if self._request is not None:
            train_on_slurm(workplace, mine, self._request)
        elif self._workers > 1 and len(mine) > 1:
            workers.train_in_workers(workplace, mine, self._workers)
        else:
            for group in mine:
                train_group(workplace, group, self._tracing_seconds)
                self._tracing_seconds = 0.0
        self._to_repair.clear()
        machines.wait(lambda: not self._unfinished(), workplace.interrupts.check)
