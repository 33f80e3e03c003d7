"""Collecting from a cheap host task on one core: a compiled loop calls Python to step it.

An agent that learns after every few steps would otherwise hand all its arrays to XLA each time,
and wake XLA's thread, which together cost more than a small update does.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.buffer_callback import buffer_callback

from jaxrl.learner.host import Draft, HostStepper
from jaxrl.learner.layout import Layout
from jaxrl.learner.plan import Plan
from jaxrl.learner.program import Program
from jaxrl.learner.pure import LearnerState
from jaxrl.learner.stepper import Reached
from jaxrl.types import PyTree

_NO_ROW = -1
_LONGEST_ROLLOUT = 8
# JAX does not cache a program that calls Python, so a short run would lose more than it gains.
_LEAST_ITERATIONS = 2000


class CallbackStepper(HostStepper):
    """It runs the functions of `HostStepper`, in the same order and with the same keys."""

    @staticmethod
    def suits(plan: Plan, layout: Layout) -> bool:
        """Whether it is faster, and the task may be stepped from one of XLA's threads."""
        learns_often = plan.source.agent.rollout_length <= _LONGEST_ROLLOUT
        is_free = bool(layout.cores) and getattr(plan.source.env, "thread_free", False)
        return is_free and learns_often and plan.iterations >= _LEAST_ITERATIONS

    def __init__(self, program: Program, plan: Plan, layout: Layout) -> None:
        super().__init__(program, plan, layout)
        self._train = layout.jit(self._iterate, donate=(0, 1))
        self._failure: Exception | None = None

    def _lower_learning(
        self, state: LearnerState, actor: PyTree, draft: Draft, packed: PyTree
    ) -> list[jax.stages.Lowered]:
        actions = self._layout.placed_shapes(self._act.eval_shape(actor, draft, packed)[1])
        bounds = np.int32(0), np.int32(0)
        return [self._train.lower(state, draft, actions, *bounds, self.dataset_for(state))]

    def advance(self, state: LearnerState, iteration: int, stop: int) -> Reached:
        self._failure, bounds = None, (np.int32(iteration), np.int32(stop))
        state, self._draft, self._actions, reached = jax.block_until_ready(
            self._train(state, self._draft, self._actions, *bounds, self.dataset_for(state))
        )
        return state, int(reached), self._failure

    def _write_row(self, _: Any, results: PyTree, actions: Any, place: Any) -> None:
        """Write the next row into XLA's buffers, or else `_NO_ROW` as its iteration."""
        (*buffers, scalars), (iteration, row) = map(np.asarray, results), np.asarray(place).tolist()
        scalars[0] = _NO_ROW
        if iteration == _NO_ROW or self._failure is not None:
            return
        try:
            *others, packed = self._step_envs(actions, iteration, row)
            for buffer, leaf in zip(buffers, buffers and jax.tree.leaves(others), strict=True):
                buffer[...] = leaf
            scalars[...] = packed
        except Exception as error:
            self._failure = error

    def _iterate(
        self,
        state: LearnerState,
        draft: Draft,
        actions: Array,
        start: Array,
        stop: Array,
        dataset: PyTree,
    ) -> PyTree:
        blanks, structure = jax.tree.flatten(self._blank_row())
        call = buffer_callback(self._write_row, blanks, has_side_effect=True)
        length = self._length

        def with_rollout(
            state: LearnerState, draft: Draft, actions: Array, iteration: Array
        ) -> PyTree:
            """The same, and the last row of this iteration's rollout, if it is one to run."""
            is_due, actor = iteration < stop, self._actors_of(state)

            def step_envs(actions: Array, row: Array | int) -> PyTree:
                place = jnp.stack([jnp.where(is_due, iteration, _NO_ROW), row])
                return jax.tree.unflatten(structure, call(actions, place))

            def take_step(row: Array, carry: PyTree) -> PyTree:
                return self._act_all(actor, carry[0], step_envs(carry[1], row))

            if length > 1:
                end = jnp.where(is_due, length, 1)
                draft, actions = jax.lax.fori_loop(1, end, take_step, (draft, actions))
            return state, draft, actions, iteration, step_envs(actions, length)

        def has_rollout(carry: PyTree) -> Array:
            return carry[-1][-1][0] != _NO_ROW  # type: ignore[no-any-return]

        def take_iteration(carry: PyTree) -> PyTree:
            state, draft, _, iteration, last_row = carry
            state, draft, actions = self._learn_and_act_all(state, draft, last_row, dataset)
            return with_rollout(state, draft, actions, iteration + 1)

        first = with_rollout(state, draft, actions, start)
        return jax.lax.while_loop(has_rollout, take_iteration, first)[:-1]
