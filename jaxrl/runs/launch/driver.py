"""Training one group from its latest checkpoint to its end: the loop around the trainer."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import jax

from jaxrl.errors import Stopped
from jaxrl.learner.episodes import EPISODE
from jaxrl.learner.evaluator import Evaluator
from jaxrl.learner.playing import Scores
from jaxrl.runs.launch.hardware import describe_hardware
from jaxrl.runs.launch.jobs import Job, Workplace
from jaxrl.runs.launch.lines import COUNTS, check_costs, line_and_totals, scored
from jaxrl.runs.launch.memory import naming_what_to_lower
from jaxrl.runs.launch.population import Member, Populations, default_exploit_every
from jaxrl.runs.spec.options import default_eval_episodes, default_log_every
from jaxrl.runs.store.checkpoints import Checkpoints
from jaxrl.runs.store.folder import read_summary
from jaxrl.runs.store.ledger import Ledger
from jaxrl.runs.store.policy_file import policy_path, write_policy
from jaxrl.runs.store.schema import named_arrays
from jaxrl.types import HostEnv, is_stochastic

_PAUSE_SECONDS = 0.25  # How long a signal may wait.
_WRITE_SECONDS = 2.0
_MOST_STEPS_TALLIED = 2**30  # The device counts in int32.
_CLOCK_READINGS = 100


class Driver:
    """Advances a group in pieces, and in between logs, evaluates, saves and answers signals."""

    def __init__(self, job: Job, place: Workplace) -> None:
        assert job.group is not None, "a driver's job is one group"
        self._job, self._place, self._number = job, place, job.group
        self._options, self._machines = job.experiment.options, place.machines
        self._ledger, summary = Ledger(job.folder), read_summary(job.folder)
        self._indices = summary["batches"][job.group]["runs"]
        self._runs = [summary["runs"][index] for index in self._indices]
        self._trainer = job.programs.trainer(
            job.experiment, self._runs, across_machines=self._machines.share_runs
        )
        self._plan = plan = self._trainer.plan
        self._checkpoints = Checkpoints(job.home, writes=self._machines.writes)
        self._hardware = describe_hardware(across_machines=self._machines.share_runs)
        self._episodes = self._options.eval_episodes
        if self._episodes is None:
            self._episodes = default_eval_episodes(on_host=isinstance(plan.source.env, HostEnv))
        self._evaluate = self._evaluator(plan.floats)
        self._log_every = min(
            self._options.log_every or default_log_every(plan.steps), _MOST_STEPS_TALLIED
        )
        self._saved_iteration, self._stops_together = 0, False
        self._totals: list[dict[str, Any]] = [dict.fromkeys(COUNTS, 0) for _ in self._runs]
        self._seconds = {"compile_seconds": job.programs.take_seconds(), "train_seconds": 0.0}
        self._lines: list[dict[str, Any]] = []
        self._reported: set[str] = set()
        self._written_at = time.monotonic()
        self._clock: dict[str, float] = summary["batches"][job.group].get("clock", {})
        self._populations: Populations | None = None
        self._exploit_every: int | None = None
        if self._options.sampler == "pbt":
            self._exploit_every = self._options.exploit_every or default_exploit_every(plan.steps)
            members = [
                Member(run=index, seed=run["seed"], settings=run["settings"])
                for index, run in zip(self._indices, self._runs, strict=True)
            ]
            self._populations = Populations(members=members, num_envs=plan.num_envs)

    @classmethod
    def drive(cls, job: Job, place: Workplace) -> None:
        """Train and evaluate a group. However it stops, what was learned is saved first."""
        with place.machines.in_step(), closing(cls(job, place)) as driver:
            footprint = driver._trainer.program.footprint
            with naming_what_to_lower(footprint, len(driver._runs)):
                driver._start()
                try:
                    driver._train()
                    driver._finish()
                except BaseException as error:
                    driver._stop(error)
                    raise

    def _evaluator(self, floats: Any) -> Evaluator:
        plan, limit = replace(self._plan, floats=floats), self._options.eval_max_steps
        return Evaluator(plan, episodes=max(self._episodes or 0, 1), max_steps=limit)

    @property
    def _iteration(self) -> int:
        return self._trainer.iteration

    @property
    def _step(self) -> int:
        return self._iteration * self._plan.source.iteration_size

    @contextmanager
    def _timed(self, name: str, sign: int = 1) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self._seconds[name] += sign * (time.perf_counter() - started)

    def _start(self) -> None:
        """Compile, and take up the latest checkpoint if there is one."""
        self._place.watcher.doing("compiling")
        with self._place.interrupts.at_once():
            with self._timed("compile_seconds"):
                shapes = self._trainer.abstract_state()
            restored = self._checkpoints.restore(shapes, self._plan.source.iteration_size)
            starts = (
                None
                if restored
                else self._job.experiment.starts(self._runs[0]["settings"], self._plan.seeds)
            )
            with self._timed("compile_seconds"):
                self._trainer.compile(resuming=restored is not None or starts is not None)
        if restored is None:
            self._trainer.start(starts)
        else:
            snapshot, record = restored
            self._saved_iteration = record["iteration"]
            self._totals = record["totals"]
            self._reported = {*record.get("reported", ())} & {*self._plan.source.episode_measures}
            self._seconds = {name: x + record[name] for name, x in self._seconds.items()}
            self._trainer.resume(snapshot, record["iteration"])
            if self._populations:
                self._populations = Populations.from_record(record["populations"])
                self._evaluate = self._evaluator(self._populations.floats)
            self._place.watcher.say(f"resuming from step {self._step:,}")
        self._clock = {step: x for step, x in self._clock.items() if int(step) <= self._step}
        if self._machines.writes:  # Only now, when nothing is left that could refuse the command.
            self._ledger.adopt(self._job.experiment.config)
            self._ledger.rewind(self._indices, self._step)
        self._place.watcher.reached(self._indices, self._step, working=False)
        self._write("running")

    def _train(self) -> None:
        """Advance in pieces that end wherever a line, evaluation, checkpoint or ranking is due."""
        self._place.watcher.doing("training")
        options, piece = self._options, 1
        while self._iteration < self._plan.iterations and not self._all_diverged():
            piece, is_due = self._decide(piece)
            periods = self._log_every, options.eval_every, options.checkpoint_every
            log, evaluate, save, rank = map(self._next, (*periods, self._exploit_every))
            with self._timed("train_seconds"):
                self._exploit()
                pause = self._trainer.stepper.pause_at(self._iteration + piece)
                stop = min(pause, log, evaluate, save, rank)
                piece = self._advance(stop, piece)
                if self._iteration in (log, evaluate, rank):
                    self._log(evaluating=self._iteration == evaluate and bool(options.eval_every))
                self._place.watcher.reached(self._indices, self._step)
                is_due = self._place.keep and (is_due or self._iteration == save)
                if is_due and self._iteration < self._plan.iterations:
                    self._save()
                if time.monotonic() - self._written_at > _WRITE_SECONDS:
                    self._write("running")
            last_read = int(next(reversed(self._clock), 0))
            if self._has_passed(-(-self._plan.steps // _CLOCK_READINGS), since=last_read):
                self._clock[str(self._step)] = round(self._seconds["train_seconds"], 4)

    def _has_passed(self, period: int, since: int) -> bool:
        return self._step // period > since // period

    def _exploit(self) -> None:
        """Rank the populations if that is due. A save before this leaves it to the resumed run."""
        before, period = self._populations, self._exploit_every
        if not (before and period and self._has_passed(period, since=before.ranked_at)):
            return
        diverged = ["divergence" in totals for totals in self._totals]
        after, sources = before.ranked(self._step, diverged, self._job.experiment.search)
        if sources:
            state = after.copied(self._trainer.snapshot(), sources)
            self._trainer.resume(state, self._iteration)
            self._evaluate = self._evaluator(after.floats)
        self._populations = after
        for place in sources:  # It no longer counts as diverged.
            self._totals[place] = {name: self._totals[place][name] for name in COUNTS}

    def _decide(self, piece: int) -> tuple[int, bool]:
        """Stop if a signal has come; else, how far to go next and whether to save after that."""
        interrupts = self._place.interrupts
        self._machines.check()
        wishes = bool(interrupts.received), piece, self._checkpoints.due
        stops, piece, is_due = self._machines.agree(*wishes)
        if stops:
            self._stops_together = True
            interrupts.check()
            raise Stopped("another process got a signal, so this one stopped too")
        return piece, bool(is_due)

    def _next(self, period: int | None) -> int:
        """The iteration that passes the next multiple of a period, or else the last."""
        if period is None:
            return self._plan.iterations
        multiple = (self._step // period + 1) * period
        return min(-(-multiple // self._plan.source.iteration_size), self._plan.iterations)

    def _advance(self, stop: int, piece: int) -> int:
        """Run up to an iteration, and say how many to run next time."""
        started, count = time.perf_counter(), stop - self._iteration
        self._trainer.advance(stop)
        fitting = count * _PAUSE_SECONDS / max(time.perf_counter() - started, 1e-6)
        return max(1, min(int(fitting), 8 * piece, _MOST_STEPS_TALLIED))

    def _all_diverged(self) -> bool:
        return all("divergence" in totals for totals in self._totals)

    def _log(self, *, evaluating: bool) -> None:
        scores = []
        if evaluating and self._episodes:
            with self._timed("train_seconds", -1):
                scores = self._evaluate(self._trainer.policies())
        reports = self._trainer.drain()
        self._populations = self._populations and self._populations.after(reports)
        self._reported |= self._trainer.stepper.reported()
        source, lines = self._plan.source, []
        check_costs(source, self._reported, reports)
        measured = {*source.episode_measures} - {*source.env.spec.info} | self._reported
        silent = {EPISODE + name for name in {"return", "length", *source.env.spec.info} - measured}
        for i, report in enumerate(reports):
            if "divergence" not in self._totals[i]:
                score = scores[i] if scores else None
                line, self._totals[i] = line_and_totals(
                    self._where(i), self._totals[i], report, score, source.iteration_size
                )
                lines.append({name: x for name, x in line.items() if name not in silent})
        self._lines += lines
        self._place.watcher.lines(lines)

    def _where(self, i: int) -> dict[str, int]:
        return {"run": self._indices[i], "seed": self._runs[i]["seed"], "step": self._step}

    def _write(
        self, status: str, scores: list[Scores] | None = None, sampled: list[Scores] | None = None
    ) -> None:
        if not self._machines.writes:
            return
        self._flush()
        entries, of_members = [], self._populations and self._populations.entries()
        for i, totals in enumerate(self._totals):
            entry = {"steps": self._step, "eval_return": None, "status": status} | totals
            entry |= {"sampled_return": None} if is_stochastic(self._plan.source.agent) else {}
            entry |= {name: self._hardware[name] for name in ("device", "matmul_precision")}
            if "divergence" in totals:
                entry["status"] = "diverged"
            elif scores:
                entry |= scored(
                    self._where(i), scores[i], sampled[i] if sampled else None, self._reported
                )
            entries.append(entry | (of_members[i] if of_members else {}))
        self._ledger.update(
            self._number,
            entries,
            process=self._place.process,
            hardware=self._hardware,
            clock=self._clock,
            **({"env_workers": self._plan.in_workers[1]} if self._plan.source.on_host else {}),
            **self._seconds,
        )
        self._written_at = time.monotonic()

    def _flush(self, *, durably: bool = False) -> None:
        if self._machines.writes:
            self._ledger.append(self._lines, durably=durably)
        self._lines = []

    def _save(self) -> None:
        self._flush(durably=True)
        totals = [dict(one) for one in self._totals]
        write_policies = partial(self._write_policies, self._trainer.policies(), totals)
        if self._iteration == self._saved_iteration or not self._place.keep:
            self._checkpoints.wait()
            write_policies()
            return
        record = {"iteration": self._iteration, "totals": totals, **self._seconds}
        record["reported"] = sorted(self._reported)
        if self._populations:
            record["populations"] = asdict(self._populations)
        self._checkpoints.save(self._step, self._trainer.snapshot, record, write_policies)
        self._saved_iteration = self._iteration

    def _write_policies(self, policies: Any, totals: list[dict[str, Any]]) -> None:
        arrays, spec = named_arrays(policies), self._plan.source.env.spec
        for i, index in enumerate(self._indices):
            if self._machines.writes and "divergence" not in totals[i]:
                own = jax.tree.map(lambda x, i=i: x[i], arrays)
                write_policy(policy_path(self._job.folder, index), own, spec)

    def _finish(self) -> None:
        """Save the end state, which a larger budget goes on from, and score the final policies."""
        self._save()
        self._trainer.close()  # A simulator may admit no more clients than it trained with.
        scores = sampled = None
        if self._episodes and not self._all_diverged():
            self._place.watcher.doing("evaluating")
            with self._place.interrupts.at_once():
                scores = self._evaluate(policies := self._trainer.policies())
                if is_stochastic(self._plan.source.agent):
                    sampled = self._evaluate(policies, sample=True)
        self._checkpoints.wait()
        self._write("finished", scores, sampled)

    def _stop(self, error: BaseException) -> None:
        """Save what can be saved, without hiding the error that stopped training."""
        stopped = isinstance(error, KeyboardInterrupt | SystemExit | Stopped)
        with suppress(*([] if stopped else [OSError])):
            can_save = self._stops_together or not self._machines.share_runs
            has_learned = self._trainer.lanes and self._iteration
            if can_save and has_learned and not isinstance(error, OSError):
                self._save()
            self._checkpoints.wait()
            self._write("interrupted" if stopped else "failed")
        if self._stops_together:
            self._machines.agree(0)  # None may leave while the checkpoint is being written.

    def close(self) -> None:
        """Release the environments, and wait for a save in progress."""
        self._trainer.close()
        with suppress(OSError):
            self._checkpoints.wait()
