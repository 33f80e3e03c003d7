"""Whether a task is stepped in worker processes, and in how many."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle

from jaxrl.envs.host.pool import Pool
from jaxrl.envs.host.task import HostTask
from jaxrl.envs.host.trial import Trial, try_out
from jaxrl.errors import EnvFailure, UsageError
from jaxrl.limits import count_cores

MOST_WORKERS = 256
# Workers must save more than it costs to wake them at each step, and to start them once.
_LEAST_STEP_SECONDS, _LEAST_RUN_SECONDS = 2.5e-4, 2.0


def takes_workers(task: Any) -> bool:
    """Whether a task's instances are separate Gymnasium environments, which workers can share."""
    return isinstance(task, HostTask) and task.divisible


def best_count(trial: Trial, instances: int, steps: int) -> int:
    """None for a cheap task, one a core for a busy one, and one an instance for one that waits."""
    count = min(instances, MOST_WORKERS if trial.waits else count_cores())
    is_dear = trial.seconds >= _LEAST_STEP_SECONDS and trial.seconds * steps >= _LEAST_RUN_SECONDS
    return count if is_dear and count > 1 else 0


def in_workers(
    task: Any, count: int | None, *, instances: int, steps: int, timeout: float | None = None
) -> tuple[Any, int]:
    """The task with its instances in worker processes, if it takes them, and how many those are.

    Args:
        task: Any task.
        count: How many workers; 0 for none, and None to choose by timing the task.
        instances: How many will be stepped together.
        steps: How many steps they will take in all.
        timeout: As in `Pool`.
    """
    if count == 0 or not takes_workers(task) or (count is None and instances == 1):
        return task, 0
    try:
        trial = try_out(task)
    except EnvFailure:
        if count is None:  # Training meets the same fault, and keeps what it had learned by then.
            return task, 0
        trial = None
    chosen = count or (best_count(trial, instances, steps) if trial else 0)
    if not chosen:
        return task, 0
    if trial and trial.draws_globally:
        warnings.warn(
            f"{task.spec.name} draws from a global random generator, so its results depend on the "
            "number of workers; draw from self.np_random instead",
            stacklevel=1,
        )
    opener = _Opener(task, chosen, trial, timeout, is_required=count is not None)
    return replace(task, start=opener, divisible=False), min(chosen, instances)


@dataclass(frozen=True)
class _Opener:
    task: HostTask
    count: int
    trial: Trial | None
    timeout: float | None
    is_required: bool

    def __call__(self, seeds: Sequence[int], render: bool) -> Any:
        try:
            return self._pool(seeds)
        except (UsageError, EnvFailure) as error:
            if self.is_required:
                raise
            reason = str(error).splitlines()[0].removesuffix("; or give env_workers=0")
            warnings.warn(f"the task is stepped without workers, since {reason}", stacklevel=1)
            return self.task.open(seeds)

    def _pool(self, seeds: Sequence[int]) -> Pool:
        task, trial = self.task, self.trial
        try:
            pickled = cloudpickle.dumps(replace(task, fingerprint=None))
        except Exception as error:
            raise UsageError(
                f"{task.spec.name} cannot be sent to another process ({error}); make what it needs "
                "inside the function that makes it; or give env_workers=0"
            ) from error
        count, steps = min(self.count, len(seeds)), trial.steps if trial else 0
        pool = Pool(task.spec, pickled, seeds, count, trial_steps=steps, timeout=self.timeout)
        if trial is None or pool.trial_rows == trial.rows:
            return pool
        pool.close()
        if try_out(task, trial.steps).rows == trial.rows:
            raise UsageError(
                f"{task.spec.name} acts otherwise in a fresh process, as it does when a script "
                "changes its module or class; pass such values to its constructor; "
                "or give env_workers=0"
            )
        # It does not repeat itself here either, so the trial shows nothing.
        return Pool(task.spec, pickled, seeds, count, trial_steps=0, timeout=self.timeout)
