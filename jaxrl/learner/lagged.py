"""Collecting the next rollout from a host task while the agent learns from the last."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.learner.host import Draft, HostStepper
from jaxrl.learner.layout import Layout
from jaxrl.learner.plan import Plan
from jaxrl.learner.program import Program
from jaxrl.learner.pure import LearnerState
from jaxrl.learner.stepper import Reached
from jaxrl.types import PyTree


class LaggedStepper(HostStepper):
    """Rollout k + 1 is collected by the policy that `learn` is given with rollout k.

    Which policy collects what is fixed, so no result depends on which side is faster. A collected
    rollout waits over a pause. On a resume it is lost, as the episodes under way are.
    """

    def __init__(self, program: Program, plan: Plan, layout: Layout) -> None:
        super().__init__(program, plan, layout)
        self._hand_over = layout.jit(self._hand_over_all, donate=(1,))
        self._learn = layout.jit(self._learn_all, donate=(0,))
        self._thread = ThreadPoolExecutor(1)
        self._last_row: PyTree = None

    def _lower_learning(
        self, state: LearnerState, actor: PyTree, draft: Draft, packed: PyTree
    ) -> list[jax.stages.Lowered]:
        rollout = self._layout.placed_shapes(self._hand_over.eval_shape(actor, draft, packed)[0])
        learn = self._learn.lower(state, rollout, np.int32(0), self.dataset_for(state))
        return [self._hand_over.lower(actor, draft, packed), learn]

    def start(self, state: LearnerState, iteration: int) -> LearnerState:
        self._last_row = None
        return super().start(state, iteration)

    def advance(self, state: LearnerState, iteration: int, stop: int) -> Reached:
        actor, failure = self._actor(state), None
        try:
            last_row = self._last_row or self._collect(actor, iteration)
        except Exception as error:
            return state, iteration, error
        rollout, self._draft, self._actions = self._hand_over(actor, self._draft, last_row)
        arguments = state, rollout, np.int32(iteration), self.dataset_for(state)
        learning = self._thread.submit(lambda: jax.block_until_ready(self._learn(*arguments)))
        try:
            is_last = iteration + 1 == self._plan.iterations
            self._last_row = None if is_last else self._collect(actor, iteration + 1)
        except Exception as error:
            failure = error
        return learning.result(), iteration + 1, failure

    def _hand_over_all(self, actor: PyTree, draft: Draft, packed: PyTree) -> PyTree:
        rollout, draft, iteration = self._whole(draft, packed)
        return rollout, *self._act_on(actor, draft, packed, iteration + 1, jnp.int32(0))
