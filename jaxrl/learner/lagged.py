"""The loop for tasks outside JAX that learns from one rollout while it collects the next."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.learner.devices import Layout
from jaxrl.learner.host import Draft, HostLoop
from jaxrl.learner.plan import Plan
from jaxrl.learner.program import RunProgram, RunState
from jaxrl.types import PyTree


class LaggedHostLoop(HostLoop):
    """Rollout k + 1 is collected by the policy that `learn` is given with rollout k.

    Which policy collects what is fixed, so no result depends on which side is faster. A collected
    rollout waits over a pause. On a resume it is lost, as the episodes under way are.
    """

    def __init__(self, program: RunProgram, plan: Plan, layout: Layout) -> None:
        super().__init__(program, plan, layout)
        self._hand_over = layout.jit(self._hand_over_all, donate=(1,))
        self._learn = layout.jit(
            lambda state, rollout, *shared: layout.over_runs(self._learn_one)(
                (state, rollout), *shared
            ),
            donate=(0,),
        )
        self._last_row: PyTree = None

    def lower(self, state: RunState) -> list[jax.stages.Lowered]:
        actor, draft, packed = self._examples(state)
        rollout = self._layout.placed_shapes(self._hand_over.eval_shape(actor, draft, packed)[0])
        return [
            self._actor.lower(state),
            self._act.lower(actor, draft, packed),
            self._hand_over.lower(actor, draft, packed),
            self._learn.lower(state, rollout, np.int32(0), self._dataset),
        ]

    def start(self, state: RunState, iteration: int) -> RunState:
        self._last_row = None
        return super().start(state, iteration)

    def advance(self, state: RunState, start: int, stop: int) -> RunState:
        def learn(*arguments: PyTree) -> RunState:
            return jax.block_until_ready(self._learn(*arguments, self._dataset))  # type: ignore[no-any-return]

        with ThreadPoolExecutor(1) as learner:
            for iteration in range(start, stop):
                actor, learning = self._actor(state), None
                try:
                    last_row = self._last_row or self._collect(actor, iteration)
                    rollout, self._draft, self._actions = self._hand_over(
                        actor, self._draft, last_row
                    )
                    learning = learner.submit(learn, state, rollout, np.int32(iteration))
                    is_last = iteration + 1 == self._plan.iterations
                    self._last_row = None if is_last else self._collect(actor, iteration + 1)
                except Exception as error:
                    kept = (learning.result(), iteration + 1) if learning else (state, iteration)
                    error.state, error.iteration = kept  # type: ignore[attr-defined]
                    raise
                state = learning.result()
        return state

    def _hand_over_all(self, actor: PyTree, draft: Draft, packed: PyTree) -> PyTree:
        rollout, draft, iteration = self._whole(draft, packed)
        return rollout, *self._act_on(actor, draft, packed, iteration + 1, jnp.int32(0))
