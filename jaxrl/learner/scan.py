"""The loop for JAX tasks and data sets: acting, stepping and learning in one compiled program."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.learner.devices import Layout
from jaxrl.learner.plan import Plan
from jaxrl.learner.program import RunProgram, RunState
from jaxrl.replay import Dataset


class ScanLoop:
    """One program runs any range of iterations, so no result depends on where training pauses.

    On a CPU the program loops to a bound that it is given. An accelerator would wait for the host
    at each turn of such a loop, so there the program is one iteration, and Python queues them.
    """

    def __init__(self, program: RunProgram, plan: Plan, layout: Layout) -> None:
        self._program, self._plan, self._loops = program, plan, layout.on_cpu
        function: Any = self._iterate if self._loops else program.step
        self.dataset_for = partial(layout.beside, shared=layout.share(plan.dataset))
        self.train = layout.jit(layout.over_runs(function), donate=(0,))

    def lower(self, state: RunState) -> list[jax.stages.Lowered]:
        """The loop's programs for a lane, which may be abstract."""
        return [self.train.lower(state, *self._calls(0, 1)[0], self.dataset_for(state))]

    def start(self, state: RunState, iteration: int) -> RunState:
        """Nothing lives outside the state, so it carries on as it is."""
        return state

    def advance(self, state: RunState, start: int, stop: int) -> RunState:
        """Run iterations `start` to `stop - 1`."""
        dataset = self.dataset_for(state)
        for arguments in self._calls(start, stop):
            state = self.train(state, *arguments, dataset)
        return state

    def close(self) -> None:
        """There is nothing to release."""

    def _calls(self, start: int, stop: int) -> list[tuple[Any, ...]]:
        places = [(start, stop)] if self._loops else [(one,) for one in range(start, stop)]
        return [tuple(map(np.int32, (*place, self._plan.iterations))) for place in places]

    def _iterate(
        self,
        state: RunState,
        start: Array,
        stop: Array,
        budget: Array,
        dataset: Dataset | None = None,
    ) -> RunState:
        def iterate(iteration: Array, state: RunState) -> RunState:
            # Without jit the loop counts in Python's ints.
            return self._program.step(state, jnp.asarray(iteration, jnp.int32), budget, dataset)

        return jax.lax.fori_loop(start, stop, iterate, state)
