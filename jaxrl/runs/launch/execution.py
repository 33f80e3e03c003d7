"""Carrying out an experiment in its folder: start, resume or extend it, here or elsewhere."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxrl.cpu.clients import count_cores
from jaxrl.errors import UsageError
from jaxrl.runs.launch import workers
from jaxrl.runs.launch.cache import enable_compilation_cache
from jaxrl.runs.launch.group import Job, train_batch
from jaxrl.runs.launch.grouping import Programs, deal
from jaxrl.runs.launch.interrupts import Interrupts
from jaxrl.runs.launch.machines import Hosts
from jaxrl.runs.launch.watching import Watcher, check_loggers, open_loggers
from jaxrl.runs.results import draw_learning_curve, point_scores
from jaxrl.runs.spec.experiment import Experiment
from jaxrl.runs.spec.resolve import check_unchanged, resolve
from jaxrl.runs.spec.search import Point
from jaxrl.runs.store.files import claimed, in_use, is_claimed, write_json
from jaxrl.runs.store.folder import CHECKPOINTS, CONFIG, PICTURE, SUMMARY, read_config, read_summary
from jaxrl.runs.store.ledger import Ledger, unfinished_batches


@dataclass(frozen=True, kw_only=True)
class Manner:
    """How to run an experiment. None of it changes a result.

    Attributes:
        slurm: submitit's parameters, to train each batch as a job.
        process: This one's number and their count; by default as `jax.distributed` says.
        keep: Whether the folder outlives this process.
    """

    progress: bool = True
    callback: Callable[[dict[str, Any]], Any] | None = None
    slurm: Mapping[str, Any] | None = None
    process: tuple[int, int] | None = None
    keep: bool = True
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


def prepare(given: Mapping[str, Any], folder: Path, imports: Collection[str] = ()) -> Experiment:
    """The experiment that `given` asks for in a folder, checked before anything is written."""
    stored = stored_config(folder)
    experiment = resolve(given, stored, imports)
    check_unchanged(stored or experiment.config, experiment.config, folder)
    check_loggers(experiment.options)
    return experiment


def execute(experiment: Experiment, folder: Path, manner: Manner) -> bool:
    """Train whatever is left to train, and say whether there was any."""
    enable_compilation_cache()
    hosts, options = Hosts.current(folder, manner.process), experiment.options
    if hosts.count > 1 and (options.sampler == "optuna" or manner.slurm is not None):
        raise UsageError("optuna and slurm each need a single process; leave out distributed")
    if manner.slurm is not None:
        workers.check_slurm(manner.slurm)
    execution = _Execution(experiment, folder, manner, hosts)
    with ExitStack() as stack:
        if hosts.index == 0:
            stack.enter_context(execution.opened())
        stack.enter_context(hosts.together())
        return execution.run(stack)


class _Execution:
    def __init__(self, experiment: Experiment, folder: Path, manner: Manner, hosts: Hosts) -> None:
        self._experiment, self._folder, self._manner, self._hosts = (
            experiment,
            folder,
            manner,
            hosts,
        )
        self._options, self._ledger = experiment.options, Ledger(folder)
        in_parallel = experiment.on_host and experiment.search.names
        self._workers = self._options.workers or (count_cores() if in_parallel else 1)
        self._tracing_seconds = 0.0

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Hold the folder, with its config and its first runs written."""
        folder, config = self._folder, self._experiment.config
        first = None if (folder / SUMMARY).exists() else self._deal(self._next_points([]))
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot make the folder {folder}: {error.strerror}") from error
        with claimed(folder):
            if any(map(is_claimed, (folder / CHECKPOINTS).glob("batch-*"))):
                raise in_use(folder)
            stored = stored_config(folder)
            check_unchanged(stored or config, config, folder)
            if stored is None or stored.get("steps") != config.get("steps"):
                write_json(folder / CONFIG, (stored or config) | _only(config, "steps"))
            if stored and stored.get("steps") != config.get("steps"):
                Watcher().say(
                    f"extending from {stored['steps']:,} to {config['steps']:,} steps; schedules "
                    "(epsilon, annealing) now span the new budget, so they step back, and the "
                    "result differs from a run that had this budget from the start"
                )
            self._ledger.create(config["agent"], self._experiment.env.spec.name)
            if not read_summary(folder)["runs"]:
                self._ledger.add_runs(*first or self._deal(self._next_points([])))
            yield

    def _next_points(self, runs: Sequence[Mapping[str, Any]]) -> list[Point]:
        search, options = self._experiment.search, self._options
        if options.sampler == "optuna":
            return search.suggest(options, point_scores(runs, options.seeds))
        return [] if runs else search.points(options)

    def _deal(self, points: Sequence[Point]) -> tuple[Any, Any]:
        first, started = self._options.seed, time.perf_counter()
        seeds = range(first, first + self._options.seeds)
        runs = [{"seed": seed, "settings": point} for point in points for seed in seeds]
        processes = self._workers * self._hosts.count
        sharing = 1 if self._manner.slurm is not None else min(self._workers, len(runs))
        dealt = deal(self._experiment, runs, self._manner.programs, processes, sharing)
        self._tracing_seconds += time.perf_counter() - started
        return dealt

    def _unfinished(self) -> list[int]:
        return unfinished_batches(read_summary(self._folder), self._experiment.steps)

    def _work_left(self) -> bool:
        if not self._unfinished() and (
            points := self._next_points(read_summary(self._folder)["runs"])
        ):
            self._ledger.add_runs(*self._deal(points))
        return bool(self._unfinished())

    def run(self, stack: ExitStack) -> bool:
        """Train until nothing is left."""
        experiment, manner, leads = self._experiment, self._manner, self._hosts.index == 0
        worked = self._work_left()
        if worked:
            listeners = open_loggers(stack, self._options, self._folder, experiment.config)
            listeners += [manner.callback] if manner.callback else []
            job = Job(
                experiment=experiment,
                ledger=self._ledger,
                programs=manner.programs,
                watcher=stack.enter_context(Watcher(manner.progress and leads, listeners)),
                interrupts=stack.enter_context(Interrupts()),
                process=self._hosts.index,
                check=self._hosts.check,
                keep=manner.keep,
            )
            try:
                while self._work_left():
                    self._train(job)
            except BaseException:
                with suppress(OSError):
                    self._ledger.mark_stopped()
                raise
        if leads and manner.keep and (worked or not (self._folder / PICTURE).exists()):
            draw_learning_curve(self._folder)
        return worked

    def _train(self, job: Job) -> None:
        hosts, summary = self._hosts, read_summary(self._folder)
        mine = [batch for batch in self._unfinished() if batch % hosts.count == hosts.index]
        runs = {i: summary["runs"][i] for batch in mine for i in summary["batches"][batch]["runs"]}
        total = sum(self._experiment.steps(run["settings"]) for run in runs.values())
        job.watcher.expect(total or 1, {index: run["steps"] for index, run in runs.items()})
        if self._manner.slurm is not None:
            workers.train_on_slurm(job, mine, self._manner.slurm)
        elif self._workers > 1 and len(mine) > 1:
            workers.train_in_workers(job, mine, self._workers)
        else:
            for batch in mine:
                train_batch(job, batch, self._tracing_seconds)
                self._tracing_seconds = 0.0
        hosts.wait(lambda: not self._unfinished(), job.interrupts.check)


def _only(table: Mapping[str, Any], name: str) -> dict[str, Any]:
    return {name: table[name]} if name in table else {}
