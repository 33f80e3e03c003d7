"""Training one batch from its latest checkpoint to its end: the loop around the learner."""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax

from jaxrl.errors import Stopped, UsageError
from jaxrl.learner import Evaluation, Evaluator
from jaxrl.runs.launch.grouping import Programs
from jaxrl.runs.launch.interrupts import Interrupts
from jaxrl.runs.launch.watching import Watcher
from jaxrl.runs.spec.experiment import Experiment
from jaxrl.runs.spec.options import default_eval_episodes, default_log_every
from jaxrl.runs.store.checkpoints import Checkpoints, batch_folder
from jaxrl.runs.store.files import claimed
from jaxrl.runs.store.folder import read_summary
from jaxrl.runs.store.ledger import Ledger
from jaxrl.runs.store.policy_file import policy_path, write_policy
from jaxrl.runs.store.schema import named_arrays

_PAUSE_SECONDS = 0.25  # How long a signal may wait.
_WRITE_SECONDS = 2.0
_MOST_STEPS_TALLIED = 2**30  # The device counts in int32.
_COUNTS = ("updates", "transitions", "episodes")


@dataclass(frozen=True, kw_only=True)
class Job:
    """What all the batches of one process share.

    Attributes:
        process: Its number among those that work on the folder.
        keep: Whether the folder outlives this process; if not, checkpoints are pointless.
        check: Raises if training must stop for a reason other than a signal.
    """

    experiment: Experiment
    ledger: Ledger
    programs: Programs
    watcher: Watcher
    interrupts: Interrupts
    process: int = 0
    keep: bool = True
    check: Callable[[], None] = lambda: None


def train_batch(job: Job, number: int, tracing_seconds: float = 0.0) -> None:
    """Train and evaluate a batch. However it stops, what was learned is saved first."""
    folder = batch_folder(job.ledger.folder, number)
    folder.mkdir(parents=True, exist_ok=True)
    with claimed(folder), closing(_Batch(job, number, tracing_seconds)) as batch:
        batch.start()
        try:
            batch.train()
            batch.finish()
        except BaseException as error:
            batch.stop(error)
            raise


class _Batch:
    def __init__(self, job: Job, number: int, tracing_seconds: float) -> None:
        self._job, self._number, self._options = job, number, job.experiment.options
        summary = read_summary(job.ledger.folder)
        self._indices = summary["batches"][number]["runs"]
        self._runs = [summary["runs"][index] for index in self._indices]
        self._learner = job.programs.learner(job.experiment, self._runs)
        self._plan = plan = self._learner.plan
        self._checkpoints = Checkpoints(batch_folder(job.ledger.folder, number))
        self._episodes = self._options.eval_episodes
        if self._episodes is None:
            self._episodes = default_eval_episodes(on_host=plan.on_host)
        limit = self._options.eval_max_steps
        self._evaluate = Evaluator(plan, episodes=max(self._episodes, 1), max_steps=limit)
        self._log_every = min(
            self._options.log_every or default_log_every(plan.steps), _MOST_STEPS_TALLIED
        )
        self._state: Any = None
        self._iteration = self._saved_iteration = 0
        self._totals: list[dict[str, Any]] = [dict.fromkeys(_COUNTS, 0) for _ in self._runs]
        self._seconds = {"compile_seconds": tracing_seconds, "train_seconds": 0.0}
        self._rows: list[dict[str, Any]] = []
        self._written_at = time.monotonic()

    @property
    def _step(self) -> int:
        return self._iteration * self._plan.iteration_size

    @contextmanager
    def _timed(self, name: str, sign: int = 1) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self._seconds[name] += sign * (time.perf_counter() - started)

    def start(self) -> None:
        """Compile, and take up the latest checkpoint if there is one."""
        self._job.watcher.doing("compiling")
        with self._job.interrupts.at_once():
            with self._timed("compile_seconds"):
                shapes = self._learner.abstract_state()
            restored = self._checkpoints.restore(shapes)
            if restored is None and any(run["status"] == "finished" for run in self._runs):
                raise UsageError("the run's checkpoints are gone, so it cannot be extended")
            with self._timed("compile_seconds"):
                self._learner.compile(resuming=restored is not None)
        if restored is None:
            self._state = self._learner.init()
        else:
            snapshot, record = restored
            self._iteration = self._saved_iteration = record["iteration"]
            self._totals = record["totals"]
            self._seconds = {name: x + record[name] for name, x in self._seconds.items()}
            self._state = self._learner.resume(snapshot, self._iteration)
            self._job.watcher.say(f"resuming from step {self._step:,}")
        self._job.ledger.rewind(self._indices, self._step)
        self._job.watcher.reached(self._indices, self._step, working=False)
        self._write("running")

    def train(self) -> None:
        """Advance in pieces that end wherever a row, an evaluation or a checkpoint is due."""
        self._job.watcher.doing("training")
        options, piece = self._options, 1
        while self._iteration < self._plan.iterations and not self._all_diverged():
            self._job.interrupts.check()
            self._job.check()
            log, evaluate, save = map(
                self._next, (self._log_every, options.eval_every, options.checkpoint_every)
            )
            with self._timed("train_seconds"):
                piece = self._advance(min(self._iteration + piece, log, evaluate, save), piece)
                if self._iteration in (log, evaluate):
                    self._log(evaluating=self._iteration == evaluate and bool(options.eval_every))
                self._job.watcher.reached(self._indices, self._step)
                is_due = self._job.keep and (self._iteration == save or self._checkpoints.due)
                if is_due and self._iteration < self._plan.iterations:
                    self._save()
                if time.monotonic() - self._written_at > _WRITE_SECONDS:
                    self._write("running")

    def _next(self, period: int | None) -> int:
        """The iteration that passes the next multiple of a period, or else the last."""
        if period is None:
            return self._plan.iterations
        multiple = (self._step // period + 1) * period
        return min(-(-multiple // self._plan.iteration_size), self._plan.iterations)

    def _advance(self, stop: int, piece: int) -> int:
        """Run up to an iteration, and say how many to run next time."""
        started, count = time.perf_counter(), stop - self._iteration
        state, self._state = self._state, None  # It is donated, so an error must not save it.
        self._state, self._iteration = self._learner.advance(state, self._iteration, stop), stop
        fitting = count * _PAUSE_SECONDS / max(time.perf_counter() - started, 1e-6)
        return max(1, min(int(fitting), 8 * piece))

    def _all_diverged(self) -> bool:
        return all("divergence" in totals for totals in self._totals)

    def _log(self, *, evaluating: bool) -> None:
        scores = []
        if evaluating and self._episodes:
            with self._timed("train_seconds", -1):
                scores = self._evaluate(self._learner.policies(self._state))
        self._state, reports = self._learner.drain(self._state)
        rows = []
        for i, (run, totals, report) in enumerate(
            zip(self._runs, self._totals, reports, strict=True)
        ):
            if "divergence" in totals:
                continue
            totals |= {name: totals[name] + getattr(report, name) for name in _COUNTS}
            row = {"run": self._indices[i], "seed": run["seed"], "step": self._step}
            row |= report.metrics | {name: totals[name] for name in _COUNTS}
            if report.divergence:
                step = (report.divergence.iteration + 1) * self._plan.iteration_size
                totals["divergence"] = {"step": step, "quantity": report.divergence.quantity}
                totals["steps"] = self._step
                warnings.warn(
                    f"run {row['run']} (seed {run['seed']}) diverged at step {step:,}: "
                    f"{report.divergence.quantity} is not finite",
                    stacklevel=1,
                )
            elif scores:
                row["eval_return"] = float(scores[i].returns.mean())
            rows.append(row)
        self._rows += rows
        self._job.watcher.rows(rows)

    def _write(self, status: str, scores: list[Evaluation] | None = None) -> None:
        self._flush()
        entries = []
        for i, totals in enumerate(self._totals):
            entry = {"steps": self._step, "eval_return": None, "status": status} | totals
            if "divergence" in totals:
                entry["status"] = "diverged"
            elif scores:
                entry["eval_return"] = float(scores[i].returns.mean())
                entry |= {"eval_episodes": self._episodes, "eval_episodes_cut": scores[i].cut}
            entries.append(entry)
        self._job.ledger.update(self._number, entries, process=self._job.process, **self._seconds)
        self._written_at = time.monotonic()

    def _flush(self, *, durably: bool = False) -> None:
        self._job.ledger.append(self._rows, durably=durably)
        self._rows = []

    def _save(self) -> None:
        self._flush(durably=True)
        totals = [dict(one) for one in self._totals]
        write_policies = partial(self._write_policies, self._learner.policies(self._state), totals)
        if self._iteration == self._saved_iteration or not self._job.keep:
            self._checkpoints.wait()
            write_policies()
            return
        record = {"iteration": self._iteration, "totals": totals, **self._seconds}
        snapshot = partial(self._learner.snapshot, self._state)
        self._checkpoints.save(self._step, snapshot, record, write_policies)
        self._saved_iteration = self._iteration

    def _write_policies(self, policies: Any, totals: list[dict[str, Any]]) -> None:
        arrays, spec = named_arrays(policies), self._plan.example[1].spec
        for i, index in enumerate(self._indices):
            if "divergence" not in totals[i]:
                own = jax.tree.map(lambda x, i=i: x[i], arrays)
                write_policy(policy_path(self._job.ledger.folder, index), own, spec)

    def finish(self) -> None:
        """Save the end state, which a larger budget goes on from, and score the final policies."""
        self._save()
        scores = None
        if self._episodes and not self._all_diverged():
            self._job.watcher.doing("evaluating")
            with self._job.interrupts.at_once():
                scores = self._evaluate(self._learner.policies(self._state))
        self._checkpoints.wait()
        self._write("finished", scores)

    def stop(self, error: BaseException) -> None:
        """Save what can be saved, without hiding the error that stopped training."""
        if hasattr(error, "state"):  # A Gymnasium task failed; the host loop kept the state.
            self._state, self._iteration = [error.state], error.iteration  # type: ignore[attr-defined]
        stopped = isinstance(error, KeyboardInterrupt | SystemExit | Stopped)
        with suppress(*([] if stopped else [OSError])):
            if self._state is not None and self._iteration and not isinstance(error, OSError):
                self._save()
            self._checkpoints.wait()
            self._write("interrupted" if stopped else "failed")

    def close(self) -> None:
        """Release the environments, and wait for a save in progress."""
        self._learner.close()
        with suppress(OSError):
            self._checkpoints.wait()
