"""Training a benchmark's pairs here, in worker processes, or as a Slurm array.

Each process goes down the same list and takes the next pair that no other has, so a slow pair
holds up no other, on one machine or on several.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from jaxrl.errors import Stopped
from jaxrl.runs.benchmarking.pairs import Pair
from jaxrl.runs.benchmarking.progress import Progress
from jaxrl.runs.launch.execution import Launch
from jaxrl.runs.launch.grouping import Programs
from jaxrl.runs.launch.interrupts import Interrupts
from jaxrl.runs.launch.slurm import submitted
from jaxrl.runs.launch.slurm_request import Request
from jaxrl.runs.launch.watching import Watcher
from jaxrl.runs.launch.workers import Job, started
from jaxrl.runs.store.folder import read_summary

_POLL_SECONDS = 0.5


def _alone() -> Launch:
    """A pair trains on one machine, and shows no progress of its own."""
    return Launch(progress=False, process=(0, 1))


def train_here(pairs: Sequence[Pair], programs: dict[Path, Programs], progress: Progress) -> None:
    """In this process. Each pair's traced programs are used, and then dropped."""
    for pair in pairs:
        pair.train(replace(_alone(), callback=progress.glance, programs=programs.pop(pair.folder)))
        progress.update()


def _take(pairs: Sequence[Pair], interrupts: Interrupts, *, again: bool = False) -> None:
    for pair in pairs:
        pair.train(replace(_alone(), interrupts=interrupts), again=again)


def train_in_workers(pairs: Sequence[Pair], count: int, progress: Progress) -> None:
    """In `count` local processes. If pairs crash them all, new ones take the rest."""
    while waiting := [pair for pair in pairs if not pair.was_tried()]:
        job = Job.of(partial(_take, waiting), [pair.experiment for pair in waiting])
        with Interrupts() as interrupts, started([job] * min(count, len(waiting))) as workers:
            follow(progress, lambda: None in [one.process.poll() for one in workers], interrupts)
            if not any(pair.was_tried() for pair in waiting):
                workers[0].check()
                raise Stopped("the worker processes ended before they began a pair")


def train_on_slurm(
    pairs: Sequence[Pair],
    programs: dict[Path, Programs],
    request: Request,
    logs: Path,
    watcher: Watcher,
    progress: Progress,
) -> None:
    """As an array with a job for each pair. Stopping this process cancels it."""
    sizes = []
    for pair in pairs:
        summary = read_summary(pair.folder)
        for group in summary["batches"]:
            runs = [summary["runs"][index] for index in group["runs"]]
            plan, program = programs[pair.folder].program(pair.experiment, runs)
            sizes.append((plan, program.footprint))
    jobs = [Job.of(partial(_take, [pair], again=True), [pair.experiment]) for pair in pairs]
    with (
        Interrupts() as interrupts,
        submitted(jobs, request, request.parameters(sizes), logs, watcher) as is_queued,
    ):
        # A pair whose job was pre-empted is over for now, but its job is back in the queue.
        follow(progress, lambda: not all(map(_has_ended, pairs)) and is_queued(), interrupts)


def _has_ended(pair: Pair) -> bool:
    return pair.is_over() and pair.is_finished()


def follow(progress: Progress, is_working: Callable[[], bool], interrupts: Interrupts) -> None:
    """Show progress for as long as other processes work."""
    while is_working():
        interrupts.check()
        progress.glance()
        time.sleep(_POLL_SECONDS)
    progress.update()
