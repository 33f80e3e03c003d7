"""A plan's learner as functions of one run's state, which is what the trainer compiles."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.cpu import random
from jaxrl.learner.diagnostics import Recent, diagnose
from jaxrl.learner.footprint import Footprint, footprint
from jaxrl.learner.keys import without_keys
from jaxrl.learner.plan import Plan
from jaxrl.learner.pure import LearnerState
from jaxrl.learner.start import Start, starting_from
from jaxrl.learner.tally import empty_tally, record
from jaxrl.replay import Dataset
from jaxrl.types import Metrics, PyTree, Rollout


class Program:
    """Makes each run's learner inside the trace, so that its floats can differ from another's.

    Each function is traced once, however often its shapes are asked for.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._init = jax.jit(self._init_learner, inline=True)
        self._iterate = jax.jit(self._iterate_learner, inline=True)
        self.act = jax.jit(self._act, inline=True)

    def init(self, run: PyTree, dataset: Dataset | None = None) -> LearnerState:
        """The state before training, from a run's seed, its floats, and a `Start` or None."""
        tally = empty_tally(self._traced[1][1], self._plan.source.env.spec.info)
        return replace(self._init(*run, dataset), tally=tally)

    def iterate(
        self,
        state: LearnerState,
        iteration: Array,
        budget: Array,
        dataset: Dataset | None,
        rollout: Rollout | None = None,
    ) -> LearnerState:
        """The learner's `step`, or its `learn` on a rollout from the host, and the new tally."""
        untallied = replace(state, tally=None)
        after, metrics = self._iterate(untallied, iteration, budget, dataset, rollout)
        return replace(after, tally=record(state.tally, metrics, iteration))

    def policy(self, state: LearnerState) -> PyTree:
        """The part of a run's state that acting needs."""
        return self._plan.built(state.floats)[0].policy(state.agent)

    def diagnose(self, state: LearnerState, dataset: Dataset | None) -> Metrics:
        """What `--diagnostics` measures of a run's networks, on its latest steps or its data."""
        agent, recent = self._plan.built(state.floats)[0], state.recent
        if dataset is not None and dataset.share is None:
            recent = Recent.of_dataset(dataset, agent.initial_memory(1))
        return diagnose(agent, state.agent, recent)

    def blank_rollout(self, state: LearnerState) -> Rollout:
        """A rollout of zeros with the shapes that this agent and task give."""
        return self._plan.learner(state.floats).blank_rollout(state)

    @cached_property
    def footprint(self) -> Footprint:
        """The memory that one run takes."""
        iteration, (state, _) = self._traced
        return footprint(jax.eval_shape(without_keys, state), iteration.jaxpr, self._plan.dataset)

    @cached_property
    def parameters(self) -> int:
        """How many numbers one run trains."""
        agent = self._plan.source.agent
        trained = getattr(agent, "parameters", agent.policy)
        shapes = jax.eval_shape(trained, self._traced[1][0].agent)
        return sum(leaf.size for leaf in jax.tree.leaves(shapes))

    def _init_learner(
        self, seed: Array, floats: dict[str, Array], start: Start | None, dataset: Dataset | None
    ) -> LearnerState:
        learner = self._plan.learner(floats, dataset=dataset)
        if start is not None:
            learner = replace(learner, agent=starting_from(learner.agent, start))
        return replace(learner.init(random.seed_key(seed)), floats=floats)

    def _iterate_learner(
        self,
        state: LearnerState,
        iteration: Array,
        budget: Array,
        dataset: Dataset | None,
        rollout: Rollout | None,
    ) -> tuple[LearnerState, Metrics]:
        learner = self._plan.learner(state.floats, budget, dataset)
        if rollout is None:
            return learner.step(state, iteration)
        return learner.learn(state, rollout, iteration)

    def _act(self, run: PyTree, at: tuple[Array, Array]) -> tuple[Array, PyTree, PyTree]:
        key, floats, policy, memory, row = run
        return self._plan.learner(floats).act(policy, at, key, memory, row)

    @cached_property
    def _traced(self) -> tuple[Any, tuple[LearnerState, Metrics]]:
        """The jaxpr of one iteration, and the shapes of the state and the metrics after it."""
        first, dataset = jax.tree.map(lambda x: x[0], self._plan.runs), self._plan.dataset
        state = jax.eval_shape(self._init, *first, None, dataset)
        rollout = jax.eval_shape(self.blank_rollout, state) if self._plan.source.on_host else None
        arguments = state, jnp.int32(0), jnp.int32(1), dataset, rollout
        return jax.make_jaxpr(self._iterate, return_shape=True)(*arguments)
