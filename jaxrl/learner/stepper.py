"""How a lane of runs is moved on, and the way for sources that are compiled with the learner."""

from abc import ABC, abstractmethod
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.learner.layout import Layout
from jaxrl.learner.plan import Plan
from jaxrl.learner.program import Program
from jaxrl.learner.pure import LearnerState
from jaxrl.loops import packed_scan
from jaxrl.replay import Dataset

# A lane's state, the iteration that it is to run next, and the task's error if that stopped it.
Reached: TypeAlias = tuple[LearnerState, int, Exception | None]

_CHUNK, _MOST_STEPS_IN_A_CHUNK = 32, 256


class Stepper(ABC):
    """A program, compiled for the lanes of a layout."""

    def __init__(self, program: Program, plan: Plan, layout: Layout) -> None:
        self._program, self._plan, self._layout = program, plan, layout
        self.init = layout.jit(layout.over_runs(program.init))
        self.policy = layout.jit(layout.over_runs(program.policy))
        self.diagnose = layout.jit(layout.over_runs(program.diagnose))
        self.dataset_for = partial(layout.beside, shared=layout.share(plan.dataset))

    @abstractmethod
    def lower(self, state: LearnerState) -> list[jax.stages.Lowered]:
        """The programs that `advance` calls for a lane, which may be abstract."""

    @abstractmethod
    def advance(self, state: LearnerState, iteration: int, stop: int) -> Reached:
        """Run some of the iterations up to `stop - 1`, as many as one call takes. It donates."""

    def start(self, state: LearnerState, iteration: int) -> LearnerState:
        """The state to go on from, once all that lives outside it is ready."""
        return state

    def pause_at(self, iteration: int) -> int:
        """The first iteration from this one on before which a pause costs nothing."""
        return iteration

    def reported(self) -> set[str]:
        """The names in the task's info that it has given a value for."""
        return set(self._plan.source.episode_measures) - {"return", "length"}

    def close(self) -> None:  # noqa: B027
        """Release what lives outside the state."""


class CompiledStepper(Stepper):
    """Acting, stepping and learning in one program, for a JAX task or a data set.

    On a CPU the program loops to a bound that it is given. An accelerator would wait for the host
    at each turn of such a loop, so there a call runs a chunk of a fixed size, or one iteration.
    The two programs may round differently, so the clock never decides which one runs: chunks and
    pauses begin at multiples of the size.
    """

    def __init__(self, program: Program, plan: Plan, layout: Layout) -> None:
        super().__init__(program, plan, layout)
        is_short = _CHUNK * plan.source.agent.rollout_length <= _MOST_STEPS_IN_A_CHUNK
        sizes = [None] if layout.on_cpu else [_CHUNK] * is_short + [1]
        self.chunks = {
            size: layout.jit(layout.over_runs(partial(self._run_chunk, size)), donate=(0,))
            for size in sizes
        }

    def lower(self, state: LearnerState) -> list[jax.stages.Lowered]:
        arguments = state, np.zeros(3, np.int32), self.dataset_for(state)
        return [chunk.lower(*arguments) for chunk in self.chunks.values()]

    def pause_at(self, iteration: int) -> int:
        return iteration + -iteration % (next(iter(self.chunks)) or 1)

    def advance(self, state: LearnerState, iteration: int, stop: int) -> Reached:
        size = next(
            one
            for one in self.chunks
            if one is None or (iteration % one == 0 and iteration + one <= stop)
        )
        bounds = np.array([iteration, stop, self._plan.iterations], np.int32)
        state = self.chunks[size](state, bounds, self.dataset_for(state))
        return state, stop if size is None else iteration + size, None

    def _run_chunk(
        self, size: int | None, state: LearnerState, bounds: Array, dataset: Dataset | None
    ) -> LearnerState:
        start, stop, budget = jnp.asarray(bounds)

        def iterate(iteration: Array, state: LearnerState) -> LearnerState:
            return self._program.iterate(state, iteration, budget, dataset)

        if size is None:
            return jax.lax.fori_loop(start, stop, iterate, state)
        return packed_scan(lambda x, i: (iterate(i, x), None), state, start + jnp.arange(size))[0]
