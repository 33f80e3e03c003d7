"""Handing jobs to this process, to worker processes or to Slurm.

Each process goes down the same list and takes the next job that no other has, so a slow job holds
up no other, on one machine or on several.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from jaxrl.errors import Stopped, UsageError
from jaxrl.runs.launch.hardware import count_workers
from jaxrl.runs.launch.jobs import LOCK, TRIED, Job, Workplace
from jaxrl.runs.launch.machines import Machines
from jaxrl.runs.launch.memory import Room, room_here
from jaxrl.runs.launch.slurm import check_slurm, submitted
from jaxrl.runs.launch.slurm_request import Request
from jaxrl.runs.launch.workers import Errand, started
from jaxrl.runs.store.files import locked

_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Dispatcher:
    """Where the jobs of `train`, `sweep` and `benchmark` run.

    Attributes:
        workers: The processes on each machine; under Slurm, the least number of jobs.
        request: What to ask Slurm for, if it is used.
    """

    machines: Machines
    workers: int
    request: Request | None = None

    @staticmethod
    def of(
        machines: Machines, slurm: Mapping[str, Any] | None, workers: int | None, *, on_host: bool
    ) -> "Dispatcher":
        """With the user's choices checked. Jobs that are `on_host` get workers by default."""
        if slurm is None:
            if machines.share_runs and (workers or 1) > 1:
                raise UsageError(
                    "a run that spans machines has one process on each; leave out workers"
                )
            return Dispatcher(machines, count_workers(workers, is_host_sweep=on_host))
        if machines.count > 1:
            raise UsageError("slurm needs a single process; leave out distributed")
        check_slurm(request := Request.of(slurm))
        return Dispatcher(machines, workers or 1, request)

    @property
    def processes(self) -> int:
        """How many jobs can train at once."""
        return 1 if self.machines.share_runs else self.workers * self.machines.count

    def room(self, most_gb: float | None, jobs: int) -> Room:
        """What each of this many jobs may use."""
        if self.request is not None:
            return self.request.room(most_gb)
        return room_here(most_gb, min(self.workers, jobs))

    def delegates(self, jobs: Sequence[Job]) -> bool:
        """Whether other processes than this one would train these jobs."""
        return self.request is not None or min(self.workers, len(jobs)) > 1

    def run(self, jobs: Sequence[Job], place: Workplace) -> None:
        """Have each job tried once, and wait. Stopping this process stops those that it began."""
        if self.request is not None:
            return self._run_on_slurm(jobs, place, self.request)
        if self.delegates(jobs):
            self._run_in_workers(jobs, place)
        else:
            self.take(jobs, place)
        _follow(place, lambda: not all(job.is_over() for job in jobs))  # Other machines' jobs.

    @staticmethod
    def take(jobs: Sequence[Job], place: Workplace, *, again: bool = False) -> None:
        """Train each job, unless another process is doing so or, without `again`, has tried."""
        for job in jobs:
            place.interrupts.check()
            if not place.machines.writes:  # It helps the machine that holds the job.
                job.train(job, place)
                continue
            job.home.mkdir(parents=True, exist_ok=True)
            with suppress(BlockingIOError), locked(job.home / LOCK, wait=again):
                if again or not job.was_tried():
                    (job.home / TRIED).touch()
                    job.train(job, place)
            place.look()

    def _run_in_workers(self, jobs: Sequence[Job], place: Workplace) -> None:
        """An error ends them all. A crash loses one job, and new workers take what is left."""
        while waiting := [job for job in jobs if not job.was_tried()]:
            first, count = self.machines.index * self.workers, min(self.workers, len(waiting))
            errand = Errand.of(self.take, waiting)
            with started([errand.for_process(first + i) for i in range(count)]) as workers:
                _follow(place, workers.are_working)
                workers.check()
            if not any(job.was_tried() for job in waiting):
                raise Stopped("the worker processes ended before they began to train")

    def _run_on_slurm(self, jobs: Sequence[Job], place: Workplace, request: Request) -> None:
        parameters = request.parameters([size for job in jobs for size in job.sizes()])
        take = partial(self.take, again=True)
        errands = [Errand.of(take, [job]).for_process(i) for i, job in enumerate(jobs)]
        logs = self.machines.folder / "slurm"

        def is_work_left() -> bool:
            # A job that was pre-empted is over for now, but it is back in the queue.
            return not all(job.is_over() and job.is_finished() for job in jobs)

        with submitted(errands, request, parameters, logs, place.watcher) as is_queued:
            _follow(place, lambda: is_work_left() and is_queued())


def _follow(place: Workplace, is_working: Callable[[], bool]) -> None:
    """Show progress for as long as other processes work."""
    while is_working():
        place.interrupts.check()
        place.look()
        time.sleep(_POLL_SECONDS)
    place.look()
    place.interrupts.check()
