"""Carrying out an experiment in its folder: start, resume or extend it, here or elsewhere."""

import os
import tempfile
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax

from jaxrl.errors import Stopped, UsageError
from jaxrl.runs.launch.cache import compilation_cache
from jaxrl.runs.launch.dispatcher import Dispatcher
from jaxrl.runs.launch.driver import Driver
from jaxrl.runs.launch.groups import Programs, group_runs
from jaxrl.runs.launch.hardware import idle_gpu_notice
from jaxrl.runs.launch.interrupts import Interrupts
from jaxrl.runs.launch.jobs import LOCK, Job, Workplace
from jaxrl.runs.launch.loggers import check_loggers, open_loggers
from jaxrl.runs.launch.machines import Machines
from jaxrl.runs.launch.watcher import Watcher
from jaxrl.runs.results import Result, SweepResult, draw_learning_curve, point_scores
from jaxrl.runs.spec.data import NO_TASK, Shelf
from jaxrl.runs.spec.differences import check_unchanged
from jaxrl.runs.spec.experiment import Experiment
from jaxrl.runs.spec.resolve import resolve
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
from jaxrl.runs.store.policy_file import is_whole_policy, policy_path, stored_spec


@dataclass(frozen=True, kw_only=True)
class Launch:
    """How to run an experiment. None of it changes a result.

    Attributes:
        slurm: submitit's parameters, to train each group as a job of an array.
        process: This one's number and their count; by default as `jax.distributed` says.
        keep: Whether the folder outlives this process.
        interrupts: What holds signals back, if the caller already does.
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
    programs: Programs | None = None,
    has_callback: bool = False,
) -> Experiment:
    """The experiment that `given` asks for in a folder, checked before anything is written.

    Its program is traced into `programs` to be hashed. A temporary folder needs no hash.
    """
    stored = stored_config(folder)
    if (folder / SUMMARY).exists():
        read_summary(folder, to_train=True)
    learned_on = stored_spec(folder) if stored and stored["env"] == NO_TASK else None
    trace = programs.program if programs else None
    experiment = resolve(given, stored, imports, shelf, trace, learned_on)
    experiment = replace(experiment, has_callback=has_callback)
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


class Execution:
    """An experiment in its folder. It makes a job of each group that is left to train."""

    def __init__(
        self, experiment: Experiment, folder: Path, launch: Launch, temporary: Any = None
    ) -> None:
        self.experiment, self.folder, self.launch = experiment, folder, launch
        self._options, self._ledger, self._temporary = experiment.options, Ledger(folder), temporary
        is_sweep = bool(experiment.search.names)
        share_runs = self._options.data_parallel and not is_sweep
        self._machines = Machines.current(folder, launch.process, share_runs=share_runs)
        if self._machines.count > 1 and self._options.sampler == "optuna":
            raise UsageError("optuna needs a single process; leave out distributed")
        on_host = is_sweep and experiment.on_host and not experiment.has_callback
        self._dispatcher = Dispatcher.of(
            self._machines, launch.slurm, self._options.workers, on_host=on_host
        )
        self._to_repair: set[int] = set()

    @staticmethod
    def of(
        given: Mapping[str, Any],
        out: str | os.PathLike[str] | None,
        launch: Launch,
        *,
        sweeping: bool,
        imports: Collection[str] = (),
    ) -> "Execution":
        """That of the experiment which the entries of a config describe."""
        temporary = None
        if out is None:
            if launch.slurm is not None or jax.process_count() > 1:
                raise UsageError("several machines need an out folder that they share; give one")
            temporary = tempfile.TemporaryDirectory(prefix="jaxrl-")
            out, launch = temporary.name, replace(launch, keep=False)
        folder = Path(out).expanduser()
        programs = launch.programs if launch.keep else None
        experiment = prepare(
            given, folder, imports, programs=programs, has_callback=bool(launch.callback)
        )
        if sweeping and not experiment.search.names:
            raise UsageError("the sweep is empty; give it a grid, as in --grid gamma=0.9,0.99")
        if experiment.search.names and not sweeping:
            raise UsageError("these settings describe a sweep; run them with sweep, not train")
        if sweeping and experiment.options.eval_episodes == 0:
            raise UsageError("a sweep compares scores, so eval_episodes must be at least 1")
        return Execution(experiment, folder, launch, temporary)

    def run(self) -> bool:
        """Train whatever is left to train, and say whether there was any."""
        leads = self._machines.index == 0
        with compilation_cache(), ExitStack() as stack:
            if leads:
                stack.enter_context(self._opened())
            stack.enter_context(self._machines.together())
            if worked := bool(self._work_left()):
                place = self._workplace(stack)
                try:
                    while jobs := self._work_left():
                        self._train(jobs, place)
                except BaseException:
                    with suppress(OSError):
                        self._ledger.mark_stopped()
                    raise
            if leads and self.launch.keep and (worked or not (self.folder / PICTURE).exists()):
                draw_learning_curve(self.folder)
        return worked

    def result(self, *, worked: bool) -> Result:
        """What the user gets back. They are told if there was no work."""
        if not worked:
            Watcher().say(f"{self.folder} is already finished; a larger steps would extend it")
        kind = SweepResult if self.experiment.search.names else Result
        return kind(self.folder, self.experiment.agent_for, self._temporary)

    @contextmanager
    def _opened(self) -> Iterator[None]:
        """Hold the folder, with its config and its first runs written."""
        folder, config = self.folder, self.experiment.config
        first = None if (folder / SUMMARY).exists() else self._grouped(self._next_points([]))
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot make the folder {folder}: {error.strerror}") from error
        with claimed(folder):
            if any(is_claimed(home, LOCK) for home in (folder / CHECKPOINTS).glob("batch-*")):
                raise in_use(folder)
            stored = stored_config(folder)
            if stored is None:
                write_json(folder / CONFIG, config)
            elif first is not None:  # Another command may have begun here since the last look.
                check_unchanged(stored, self.experiment, folder)
            if first is None:
                self._check_progress()
            if stored and stored.get("steps") != config.get("steps"):
                Watcher().say(
                    f"extending from {stored['steps']:,} to {config['steps']:,} steps; schedules "
                    "(epsilon, annealing) now span the new budget, so they step back, and the "
                    "result differs from a run that had this budget from the start"
                )
            self._ledger.create(config["agent"], self.experiment.env.spec.name)
            if not read_summary(folder)["runs"]:
                self._ledger.add_runs(*first or self._grouped(self._next_points([])))
            for job in self._unfinished():
                job.forget()
            yield

    def _check_progress(self) -> None:
        """Refuse to extend what has no checkpoint, and find the policies to make again from one."""
        summary, unfinished = read_summary(self.folder), [job.group for job in self._unfinished()]
        if unfinished:
            read_metrics(self.folder)  # It names a file that could not be added to.
        for number, group in enumerate(summary["batches"]):
            finished = [i for i in group["runs"] if summary["runs"][i]["status"] == "finished"]
            if not has_checkpoint(self.folder, number):
                if finished and number in unfinished:
                    raise UsageError("the run's checkpoints are gone, so it cannot be extended")
            elif self._machines.count == 1 and not all(
                is_whole_policy(policy_path(self.folder, index)) for index in finished
            ):
                self._to_repair.add(number)

    def _next_points(self, runs: Sequence[Mapping[str, Any]]) -> list[Point]:
        search, options = self.experiment.search, self._options
        if options.sampler == "optuna":
            return search.suggest(options, point_scores(runs, options.seeds))
        return [] if runs else search.points(options)

    def _grouped(self, points: Sequence[Point]) -> tuple[Any, Any]:
        seeds = range(self._options.seed, self._options.seed + self._options.seeds)
        runs = [{"seed": seed, "settings": point} for point in points for seed in seeds]
        room = self._dispatcher.room(self._options.max_memory_gb, len(runs))
        processes = self._dispatcher.processes
        return group_runs(self.experiment, runs, self.launch.programs, processes, room)

    def _unfinished(self) -> list[Job]:
        left = unfinished_groups(read_summary(self.folder), self.experiment.steps)
        job = partial(Job, experiment=self.experiment, folder=self.folder.absolute())
        return [
            job(group=group, programs=self.launch.programs, train=Driver.drive)
            for group in sorted({*left, *self._to_repair})
        ]

    def _work_left(self) -> list[Job]:
        if not self._unfinished() and (
            points := self._next_points(read_summary(self.folder)["runs"])
        ):
            self._ledger.add_runs(*self._grouped(points))
        return self._unfinished()

    def _workplace(self, stack: ExitStack) -> Workplace:
        launch, machines = self.launch, self._machines
        if launch.slurm is None and (notice := idle_gpu_notice()):
            warnings.warn(notice, stacklevel=1)
        listeners = [launch.callback] if launch.callback else []
        original = getattr(self.experiment.env, "original", None)
        if original and self.experiment.has_callback:
            listeners.append(original.watch())
        if machines.writes:
            listeners[:0] = open_loggers(stack, self._options, self.folder, self.experiment.config)
        shows = launch.progress and machines.index == 0
        return Workplace(
            watcher=stack.enter_context(Watcher(shows, listeners)),
            interrupts=launch.interrupts or stack.enter_context(Interrupts()),
            machines=machines,
            process=machines.index,
            keep=launch.keep,
        )

    def _train(self, jobs: Sequence[Job], place: Workplace) -> None:
        summary = read_summary(self.folder)
        runs = {
            i: summary["runs"][i] for job in jobs for i in summary["batches"][job.group]["runs"]
        }
        total = sum(self.experiment.steps(run["settings"]) for run in runs.values())
        place.watcher.expect(total or 1, {index: run["steps"] for index, run in runs.items()})
        if self._dispatcher.delegates(jobs):
            place = replace(place, look=partial(place.watcher.relay, self.folder))
        self._dispatcher.run(jobs, place)
        self._to_repair.clear()
        if self._unfinished():
            self._machines.check()
            logs = f"; see the logs in {self.folder / 'slurm'}" * (self.launch.slurm is not None)
            raise Stopped(f"a process ended before its runs did{logs}")
