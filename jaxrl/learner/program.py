"""A plan's learner as functions of one run's state, which is what the loops compile."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.learner.footprint import Footprint, footprint
from jaxrl.learner.keys import with_keys, without_keys
from jaxrl.learner.plan import Identity, Plan
from jaxrl.learner.pure import LearnerState, act_on_row, blank_rollout
from jaxrl.learner.starting import Start, starting_from
from jaxrl.learner.tally import Tally, empty_tally, record
from jaxrl.replay import Dataset
from jaxrl.types import Metrics, PyTree, Rollout, TimeStep


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class RunState:
    """A run's `LearnerState` in plain arrays, and its totals since they were last logged.

    Attributes:
        collector: None in the host loop, whose environments cannot be stored.
    """

    identity: Identity
    agent: PyTree
    collector: PyTree
    episodes: Array
    tally: Tally
    lagged: PyTree = None


class RunProgram:
    """Builds each run's learner inside the trace, so that its floats can differ from another's.

    Each function is traced once, however often its shapes are asked for.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._init = jax.jit(self._init_learner, inline=True)
        self._learn = jax.jit(self._learn_rollout, inline=True)
        self.act = jax.jit(self._act, inline=True)

    def init(
        self, identity: Identity, start: Start | None = None, dataset: Dataset | None = None
    ) -> RunState:
        """A run's state before training, with the weights of `start` if it is given."""
        agent, collector, episodes, lagged = self._init(identity, start, dataset)
        tally = empty_tally(self._learning[1], self.plan.example[1].spec)
        return RunState(
            identity=identity,
            agent=agent,
            collector=collector,
            episodes=episodes,
            tally=tally,
            lagged=lagged,
        )

    def step(
        self, state: RunState, iteration: Array, budget: Array, dataset: Dataset | None = None
    ) -> RunState:
        """One iteration on a JAX task, or offline."""
        learner, key = self.plan.learner(state.identity, budget, dataset), state.identity.key
        agent, collector, lagged = with_keys((state.agent, state.collector, state.lagged))
        before = LearnerState(
            key=key, agent=agent, collector=collector, episodes=state.episodes, lagged=lagged
        )
        after, rollout = learner.collect(before, iteration)
        collector, lagged = without_keys((after.collector, after.lagged))
        state = replace(state, collector=collector, lagged=lagged)
        return self.learn_and_tally(state, rollout, iteration, budget, dataset)

    def learn_and_tally(
        self,
        state: RunState,
        rollout: Rollout,
        iteration: Array,
        budget: Array,
        dataset: Dataset | None = None,
    ) -> RunState:
        """Learn from a rollout, and add its metrics to the totals."""
        agent, episodes, metrics = self._learn(
            state.identity, state.agent, state.episodes, rollout, iteration, budget, dataset
        )
        tally = record(state.tally, rollout, metrics, iteration)
        return replace(state, agent=agent, episodes=episodes, tally=tally)

    def policy(self, state: RunState) -> PyTree:
        """The part of a run's state that acting needs, in plain arrays."""
        agent = self.plan.build(state.identity.floats)[0]
        return without_keys(agent.policy(with_keys(state.agent)))

    def blank_rollout(self, identity: Identity, policy: PyTree) -> Rollout:
        """A rollout of zeros with the shapes that this agent and task give."""
        return blank_rollout(self.plan.learner(identity), with_keys(policy))

    @property
    def metric_names(self) -> list[str]:
        """The names of the agent's metrics."""
        return list(self._shapes.tally.of_agent)

    @cached_property
    def footprint(self) -> Footprint:
        """The memory that one run takes."""
        return footprint(self._shapes, self._learning[0].jaxpr, self.plan.dataset)

    @cached_property
    def parameters(self) -> int:
        """How many numbers one run trains."""
        agent = self.plan.example[0]
        trained = getattr(agent, "parameters", agent.policy)
        shapes = jax.eval_shape(lambda state: trained(with_keys(state)), self._shapes.agent)
        return sum(leaf.size for leaf in jax.tree.leaves(shapes))

    def _init_learner(
        self, identity: Identity, start: Start | None, dataset: Dataset | None
    ) -> PyTree:
        learner = self.plan.learner(identity, dataset=dataset)
        if start is not None:
            learner = replace(learner, agent=starting_from(learner.agent, start))
        state = learner.init(identity.key)
        return without_keys((state.agent, state.collector, state.episodes, state.lagged))

    def _act(
        self,
        identity: Identity,
        policy: PyTree,
        memory: PyTree,
        row: TimeStep,
        at: tuple[Array, Array],
    ) -> tuple[Array, PyTree, PyTree]:
        learner = self.plan.learner(identity)
        return act_on_row(learner, identity.key, with_keys(policy), memory, row, at)

    def _learn_rollout(
        self,
        identity: Identity,
        agent: PyTree,
        episodes: Array,
        rollout: Rollout,
        iteration: Array,
        budget: Array,
        dataset: Dataset | None,
    ) -> tuple[PyTree, Array, Metrics]:
        state = LearnerState(
            key=identity.key, agent=with_keys(agent), collector=None, episodes=episodes
        )
        state, metrics = self.plan.learner(identity, budget, dataset).learn(
            state, rollout, iteration
        )
        return without_keys(state.agent), state.episodes, metrics

    @cached_property
    def _learning(self) -> tuple[Any, Metrics]:
        """The jaxpr of one call of `learn`, and the shapes of its metrics."""

        def metrics(identity: Identity, dataset: Dataset | None) -> Metrics:
            agent, _, episodes, _ = self._init(identity, None, dataset)
            policy = self.plan.build(identity.floats)[0].policy(with_keys(agent))
            rollout = self.blank_rollout(identity, without_keys(policy))
            at = jnp.int32(0), jnp.int32(1)
            return self._learn(identity, agent, episodes, rollout, *at, dataset)[2]

        return jax.make_jaxpr(metrics, return_shape=True)(self._first_identity, self.plan.dataset)

    @property
    def _first_identity(self) -> Identity:
        return jax.tree.map(lambda x: x[0], self.plan.identities())

    @cached_property
    def _shapes(self) -> RunState:
        return jax.eval_shape(self.init, self._first_identity, None, self.plan.dataset)
