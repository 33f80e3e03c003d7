"""A batch of runs in training, whichever loop their task needs."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
from jax import Array

from jaxrl.learner.compiling import compiled
from jaxrl.learner.devices import Layout
from jaxrl.learner.host import HostLoop
from jaxrl.learner.plan import Plan
from jaxrl.learner.run import RunState, Trainee
from jaxrl.learner.scan import ScanLoop
from jaxrl.learner.tally import Divergence, Report, Tally, all_finite, cleared, to_report
from jaxrl.types import PyTree


class Learner:
    """Trains a plan's runs in pieces, so that the caller can log and save between them.

    The state is one pytree of arrays with a leading axis of runs.

    Attributes:
        iterations: The budget.
        iteration_size: Environment steps in an iteration of one run.
        block: Iterations that are best run together.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._trainee, self._layout = Trainee(plan), Layout.of(plan)
        self.loop = (HostLoop if plan.on_host else ScanLoop)(self._trainee, self._layout)
        self.iterations, self.iteration_size = plan.iterations, plan.iteration_size
        self.block = self.loop.block
        self._iteration = 0
        self._init = compiled(self._layout.over_runs(self.loop.init), self._layout)
        self._inspect = compiled(self._layout.over_runs(self._inspect_one), self._layout)

    @cached_property
    def _placed_shapes(self) -> RunState:
        with self._layout.context():
            shapes = self._init.eval_shape(self._layout.place(self.plan.identities()))
        sharding = self._layout.sharding
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), shapes
        )

    def abstract_state(self) -> RunState:
        """The shapes and dtypes of a snapshot, found without allocating one."""
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((self._layout.runs, *x.shape[1:]), x.dtype),
            self._placed_shapes,
        )

    @property
    def parameters(self) -> int:
        """How many numbers each run trains."""
        agent = self.plan.example[0]
        trained = getattr(agent, "parameters", agent.policy)(self.abstract_state().agent)
        return sum(leaf.size for leaf in jax.tree.leaves(trained)) // self._layout.runs

    def compile(self) -> None:
        """Compile now, so that the time it takes is not counted as training."""
        self._programs  # noqa: B018

    def working_bytes(self) -> int:
        """The temporary memory that training needs beside its state. Finding it compiles."""
        largest = max(program.memory_analysis().temp_size_in_bytes for program in self._programs)
        return largest * self._layout.mesh.size

    @cached_property
    def _programs(self) -> list[Any]:
        state = self._placed_shapes
        with self._layout.context():
            inspect = self._inspect.lower((state.tally, self._trainee.policy(state)))
            return [lowered.compile() for lowered in (*self.loop.lower(state), inspect)]

    def init(self) -> RunState:
        """The state before training."""
        with self._layout.context():
            state = self._init(self._layout.place(self.plan.identities()))
        return jax.block_until_ready(self.loop.start(state, 0))

    def snapshot(self, state: RunState) -> RunState:
        """A copy on the host that does not depend on the number of devices."""
        return self._layout.fetch(state)

    def resume(self, snapshot: RunState, iteration: int) -> RunState:
        """The state to go on from. Episodes of a task outside JAX start again."""
        self._iteration = iteration
        return self.loop.start(self._layout.place(snapshot), iteration)

    def advance(self, state: RunState, start: int, stop: int) -> RunState:
        """Run iterations `start` to `stop - 1` and wait for them. `state` is donated."""
        self._iteration = stop
        with self._layout.context():
            return jax.block_until_ready(self.loop.advance(state, start, stop))

    def drain(self, state: RunState) -> tuple[RunState, list[Report]]:
        """Each run's report since the last drain, and the state with those totals cleared."""
        with self._layout.context():
            tally, finite = self._inspect((state.tally, self._trainee.policy(state)))
        totals, finite = self._layout.fetch((state.tally, finite))
        bad_parameters = Divergence(max(self._iteration - 1, 0), "parameters")
        reports = [
            to_report(
                jax.tree.map(lambda x, run=run: x[run], totals),
                self._trainee.metric_names,
                None if finite[run] else bad_parameters,
            )
            for run in range(self._layout.runs)
        ]
        return replace(state, tally=tally), reports

    def policies(self, state: RunState) -> PyTree:
        """Each run's policy, on the host."""
        return self._layout.fetch(self._trainee.policy(state))

    def close(self) -> None:
        """Release the environments."""
        self.loop.close()

    @staticmethod
    def _inspect_one(run: tuple[Tally, PyTree]) -> tuple[Tally, Array]:
        tally, policy = run
        return cleared(tally), all_finite(policy)
