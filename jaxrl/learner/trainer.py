"""A group of runs in training: their state on the devices, and the one loop that moves it on."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from jaxrl.learner.callback import CallbackStepper
from jaxrl.learner.host import HostStepper
from jaxrl.learner.lagged import LaggedStepper
from jaxrl.learner.layout import Layout
from jaxrl.learner.plan import Plan
from jaxrl.learner.program import Program
from jaxrl.learner.pure import LearnerState
from jaxrl.learner.start import Start
from jaxrl.learner.stepper import CompiledStepper, Reached, Stepper
from jaxrl.learner.tally import Report, cleared, to_reports
from jaxrl.types import PyTree

# On a CPU `vmap` pays only while a lane's temporaries stay in the cache.
_LANE_BYTES = 1_500_000
_WIDEST_LANE = 8
# Up to these sizes a second thread slows a run down.
_LIGHT_PARAMETERS, _LIGHT_BYTES = 40_000, 10_000_000


def _layout_for(plan: Plan, program: Program) -> Layout:
    largest = program.footprint.largest
    layout = Layout.of(plan, min(_LANE_BYTES // max(largest, 1), _WIDEST_LANE))
    light = program.parameters <= _LIGHT_PARAMETERS and largest * layout.width <= _LIGHT_BYTES
    return layout.on_lone_cores(light=light)


def _stepper_for(plan: Plan, layout: Layout) -> type[CompiledStepper | HostStepper]:
    if not plan.source.on_host:
        return CompiledStepper
    if plan.policy_lag:
        return LaggedStepper
    return CallbackStepper if CallbackStepper.suits(plan, layout) else HostStepper


class Trainer:
    """Trains a plan's runs in pieces, so that the caller can log and save between them.

    Args:
        plan: The runs.
        program: The functions of an earlier plan. Pass them if that plan differs from this one
            only in its seeds and floats, so that nothing is traced again.
        like: An earlier trainer, whose compiled programs this one uses if they fit.

    Attributes:
        lanes: The runs' state. There is none before the start, or after an error has lost it.
        iteration: The next one to run.
    """

    def __init__(
        self, plan: Plan, program: Program | None = None, like: "Trainer | None" = None
    ) -> None:
        self.plan = plan
        self.program: Program = program or Program(plan)
        self._layout: Layout = _layout_for(plan, self.program)
        self.lanes: list[LearnerState] = []
        self.iteration = 0
        if like and self._can_share(like):
            self._layout = replace(like._layout, lanes=len(plan.seeds) // like._layout.width)
            self.stepper: Stepper = like.stepper
        else:
            self.stepper = _stepper_for(plan, self._layout)(self.program, plan, self._layout)
        self._runs = self._layout.place((*plan.runs, None))

    def _can_share(self, other: "Trainer") -> bool:
        ours, theirs = self._layout, other._layout
        if other.program is not self.program or self.plan.source.on_host:
            return False
        fits = ours.width == theirs.width or theirs.lanes > 1
        fits &= len(self.plan.seeds) % theirs.width == 0
        return fits and ours.mesh == theirs.mesh and len(ours.cores) <= len(theirs.cores)

    @cached_property
    def _lane_shapes(self) -> LearnerState:
        runs = self._runs[0]
        with self._layout.context():
            return self.stepper.init.eval_shape(runs, self.stepper.dataset_for(runs))

    def abstract_state(self) -> LearnerState:
        """The shapes and dtypes of a snapshot, found without allocating one."""
        runs = len(self.plan.seeds)
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((runs, *x.shape[1:]), x.dtype), self._lane_shapes
        )

    def lower(self, place: int = 0) -> list[jax.stages.Lowered]:
        """The training programs of a lane."""
        with self._layout.context():
            return self.stepper.lower(self._layout.placed_shapes(self._lane_shapes, place))

    def temporary_bytes(self) -> int:
        """What XLA says that a lane needs besides its state. This compiles the programs."""
        analyses: list[Any] = [one.compile().memory_analysis() for one in self.lower()]
        return int(max(one.temp_size_in_bytes for one in analyses))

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
                        runs = self._runs[place]
                        init = self.stepper.init.lower(runs, self.stepper.dataset_for(runs))
                        jobs.append(threads.submit(init.compile))
                    lane = self._layout.placed_shapes(self._lane_shapes, place)
                    programs = *self.stepper.lower(lane), self.stepper.policy.lower(lane)
                    jobs += [threads.submit(program.compile) for program in programs]
                for job in jobs:
                    job.result()

    def start(self, starts: Start | None = None) -> None:
        """Begin at iteration 0, with the weights of `starts`, `[runs]`, if they are given."""
        lanes = self._layout.each(
            lambda runs: self.stepper.init(runs, self.stepper.dataset_for(runs)),
            self._layout.place((*self.plan.runs, starts)),
        )
        self.lanes, self.iteration = [self.stepper.start(lane, 0) for lane in lanes], 0

    def snapshot(self) -> LearnerState:
        """A copy on the host, `[runs]`, that does not depend on the devices or cores."""
        return self._layout.fetch(self.lanes)

    def resume(self, snapshot: LearnerState, iteration: int) -> None:
        """Go on from a snapshot. The episodes of a host task start again."""
        self.lanes = [self.stepper.start(lane, iteration) for lane in self._layout.place(snapshot)]
        self.iteration = iteration

    def advance(self, stop: int) -> None:
        """Run the iterations up to `stop - 1`. If a host task fails, the whole ones are kept."""
        donated, self.lanes = self.lanes, []
        reached = self._layout.each(partial(self._advance_lane, stop), donated)
        self.lanes = [lane for lane, _, _ in reached]
        _, self.iteration, failure = reached[0]
        if failure is not None:
            raise failure

    def _advance_lane(self, stop: int, lane: LearnerState) -> Reached:
        iteration, failure = self.iteration, None
        while iteration < stop and failure is None:
            lane, iteration, failure = self.stepper.advance(lane, iteration, stop)
        return lane, iteration, failure

    def drain(self) -> list[Report]:
        """Each run's report since the last drain."""
        tallies = self._layout.fetch([lane.tally for lane in self.lanes])
        bad: list[str | None] = [None] * len(self.plan.seeds)
        for path, leaf in jax.tree.leaves_with_path(self.policies()):
            for run in np.flatnonzero(~np.isfinite(leaf).reshape(len(bad), -1).all(-1)):
                bad[run] = (
                    bad[run]
                    or jax.tree_util.keystr(path, simple=True, separator="/")
                    or "parameters"
                )
        fresh = self._layout.place(cleared(tallies))
        self.lanes = [replace(lane, tally=new) for lane, new in zip(self.lanes, fresh, strict=True)]
        reports = to_reports(tallies, bad, max(self.iteration - 1, 0))
        for name, values in self._diagnosed().items():
            for report, value in zip(reports, values.tolist(), strict=True):
                report.metrics[name] = value if np.isfinite(value) else None
        return reports

    def _diagnosed(self) -> dict[str, np.ndarray]:
        def diagnose(lane: LearnerState) -> PyTree:
            return self.stepper.diagnose(lane, self.stepper.dataset_for(lane))

        return (
            self._layout.fetch(self._layout.each(diagnose, self.lanes))
            if self.plan.diagnostics
            else {}
        )  # type: ignore[no-any-return]

    def policies(self) -> PyTree:
        """Each run's policy, on the host."""
        return self._layout.fetch(self._layout.each(self.stepper.policy, self.lanes))

    def close(self) -> None:
        """Release the environments."""
        self.stepper.close()
