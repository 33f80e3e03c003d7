"""A group of runs in training, whichever loop their task needs."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

import jax
import numpy as np

from jaxrl.learner.calling import CallingHostLoop
from jaxrl.learner.devices import Layout
from jaxrl.learner.footprint import Footprint
from jaxrl.learner.host import HostLoop
from jaxrl.learner.lagged import LaggedHostLoop
from jaxrl.learner.plan import Plan
from jaxrl.learner.program import RunProgram, RunState
from jaxrl.learner.scan import ScanLoop
from jaxrl.learner.starting import Start
from jaxrl.learner.tally import Divergence, Report, cleared, to_reports
from jaxrl.types import PyTree

Lanes: TypeAlias = Sequence[RunState]

# On a CPU `vmap` pays only while a lane's temporaries stay in the cache.
_LANE_BYTES = 1_500_000
_WIDEST_LANE = 8
# Up to these sizes a second thread slows a run down.
_LIGHT_PARAMETERS, _LIGHT_BYTES = 40_000, 10_000_000


def _loop_for(plan: Plan, layout: Layout) -> type[HostLoop | ScanLoop]:
    if not plan.on_host:
        return ScanLoop
    if plan.policy_lag:
        return LaggedHostLoop
    return CallingHostLoop if CallingHostLoop.suits(plan, layout) else HostLoop


class Trainer:
    """Trains a plan's runs in pieces, so that the caller can log and save between them.

    Args:
        plan: The runs.
        program: The functions of an earlier plan. Pass them if that plan differs from this one
            only in its seeds and floats, so that nothing is traced again.
        like: An earlier trainer, whose compiled programs this one uses if they fit.
    """

    def __init__(
        self, plan: Plan, program: RunProgram | None = None, like: "Trainer | None" = None
    ) -> None:
        self.plan = plan
        self._program: RunProgram = program or RunProgram(plan)
        self._layout: Layout = Layout.of(plan)
        self._iteration, runs = 0, len(plan.seeds)
        working = self._program.footprint.working
        if self._layout.lanes > 1:
            self._layout = Layout.of(plan, min(_LANE_BYTES // max(working, 1), _WIDEST_LANE))
        light = self._program.parameters <= _LIGHT_PARAMETERS
        light &= working * self._layout.width <= _LIGHT_BYTES
        self._layout = self._layout.on_lone_cores(light=light)
        reusable = like is not None and like._program is self._program and not plan.on_host
        if like and reusable and runs % like._layout.width == 0 and self._is_laid_out_as(like):
            self._layout = replace(like._layout, lanes=runs // like._layout.width)
            self.loop: HostLoop | ScanLoop = like.loop
            self._init: Any = like._init
            self._policy: Any = like._policy
        else:
            self.loop = _loop_for(plan, self._layout)(self._program, plan, self._layout)
            self._init = self._layout.jit(
                self._layout.over_runs(
                    lambda run, dataset: self._program.init(run[0], run[1], dataset)
                )
            )
            self._policy = self._layout.jit(self._layout.over_runs(self._program.policy))
        self._identities = self._layout.place(plan.identities())

    def _is_laid_out_as(self, other: "Trainer") -> bool:
        ours, theirs = self._layout, other._layout
        fits = ours.width == theirs.width or theirs.lanes > 1
        return fits and ours.mesh == theirs.mesh and len(ours.cores) <= len(theirs.cores)

    @cached_property
    def _lane_shapes(self) -> RunState:
        with self._layout.context():
            return self._init.eval_shape(*self._init_arguments((self._identities[0], None)))

    def _init_arguments(self, lane: PyTree) -> tuple[PyTree, PyTree]:
        return lane, self.loop.dataset_for(lane)

    def abstract_state(self) -> RunState:
        """The shapes and dtypes of a snapshot, found without allocating one."""
        runs = len(self.plan.seeds)
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((runs, *x.shape[1:]), x.dtype), self._lane_shapes
        )

    def lower(self, place: int = 0) -> list[jax.stages.Lowered]:
        """The training programs of a lane."""
        with self._layout.context():
            return self.loop.lower(self._layout.placed_shapes(self._lane_shapes, place))

    def compile(self, *, resuming: bool = False) -> None:
        """Compile now, so that the time it takes is not counted as training."""
        if jax.config.values["jax_disable_jit"]:
            return
        first, *others = range(min(len(self._layout.shardings), self._layout.lanes))
        with ThreadPoolExecutor() as threads, self._layout.context():
            for places in [first], others:  # The other cores find the first one's in the cache.
                jobs = []
                for place in places:
                    if not resuming:
                        arguments = self._init_arguments((self._identities[place], None))
                        jobs.append(threads.submit(self._init.lower(*arguments).compile))
                    lane = self._layout.placed_shapes(self._lane_shapes, place)
                    programs = *self.loop.lower(lane), self._policy.lower(lane)
                    jobs += [threads.submit(program.compile) for program in programs]
                for job in jobs:
                    job.result()

    def init(self, starts: Start | None = None) -> Lanes:
        """The state before training, with the weights of `starts`, `[runs]`, if they are given."""
        placed = self._layout.place((self.plan.identities(), starts))
        lanes = self._layout.each(lambda lane: self._init(*self._init_arguments(lane)), placed)
        return [self.loop.start(lane, 0) for lane in lanes]

    def snapshot(self, lanes: Lanes) -> RunState:
        """A copy on the host, `[runs]`, that does not depend on the devices or cores."""
        return self._layout.fetch(lanes)

    def resume(self, snapshot: RunState, iteration: int) -> Lanes:
        """The state to go on from. Episodes of a task outside JAX start again."""
        self._iteration = iteration
        return [self.loop.start(lane, iteration) for lane in self._layout.place(snapshot)]

    def advance(self, lanes: Lanes, start: int, stop: int) -> Lanes:
        """Run iterations `start` to `stop - 1` and wait for them. `lanes` are donated."""
        self._iteration = stop
        return self._layout.each(lambda lane: self.loop.advance(lane, start, stop), lanes)

    def drain(self, lanes: Lanes) -> tuple[Lanes, list[Report]]:
        """Each run's report since the last drain, and the state with those totals cleared."""
        tallies = self._layout.fetch([lane.tally for lane in lanes])
        finite = np.ones(len(self.plan.seeds), bool)
        for leaf in jax.tree.leaves(self.policies(lanes)):
            finite &= np.isfinite(leaf).reshape(len(finite), -1).all(-1)
        bad_parameters = Divergence(max(self._iteration - 1, 0), "parameters")
        reports = [
            report if healthy or report.divergence else replace(report, divergence=bad_parameters)
            for report, healthy in zip(to_reports(tallies, finite), finite, strict=True)
        ]
        fresh = self._layout.place(cleared(tallies))
        return [replace(lane, tally=new) for lane, new in zip(lanes, fresh, strict=True)], reports

    def policies(self, lanes: Lanes) -> PyTree:
        """Each run's policy, on the host."""
        return self._layout.fetch(self._layout.each(self._policy, lanes))

    @property
    def footprint(self) -> Footprint:
        """What one run needs."""
        return self._program.footprint

    def reported_info(self) -> set[str]:
        """The names in the task's info that it has given a value for."""
        return (
            self.loop.reported()
            if isinstance(self.loop, HostLoop)
            else set(self.plan.example[1].spec.info)
        )

    def close(self) -> None:
        """Release the environments."""
        self.loop.close()
