"""One run's state, and the steps on it that both loops share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.cpu.random import fused_key
from jaxrl.learner.batching import Collector, reset_envs, strongly_typed
from jaxrl.learner.footprint import Footprint, footprint
from jaxrl.learner.plan import Identity, Plan, Stream
from jaxrl.learner.tally import Tally, empty_tally, metric_names, record
from jaxrl.learner.traces import Result
from jaxrl.spaces import zero_timestep
from jaxrl.types import Metrics, PyTree, Rollout, Step, TimeStep


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class RunState:
    """Everything that one run carries from an iteration to the next.

    Attributes:
        collector: The environments, their latest row and the agent's memory. None in the host
            loop, whose environments cannot be stored.
    """

    identity: Identity
    agent: PyTree
    tally: Tally
    collector: PyTree = None


def iteration_keys(identity: Identity, iteration: Array) -> tuple[Array, Array, Array]:
    """Keys for acting, the environments and learning. They depend on seed and iteration alone."""
    acting, envs, learning = jax.random.split(
        jax.random.fold_in(identity.key(Stream.TRAINING), iteration), 3
    )
    return acting, envs, learning


class Trainee:
    """A plan's agent as functions of one run's identity. Each is traced only once."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._init = jax.jit(self._init_agent, inline=True)
        self._learn = jax.jit(self._learn_agent, inline=True)
        self.act = jax.jit(self._act, inline=True)

    def _init_agent(self, identity: Identity) -> PyTree:
        agent, env = self.plan.build(identity.floats)
        example = zero_timestep(env.spec, self.plan.num_envs)
        return strongly_typed(agent.init(identity.key(Stream.AGENT), example))

    def _act(
        self,
        identity: Identity,
        key: Array,
        policy: PyTree,
        memory: PyTree,
        timestep: TimeStep,
        step: Step,
    ) -> tuple[Array, PyTree, PyTree]:
        agent, _ = self.plan.build(identity.floats)
        return agent.act(key, policy, memory, timestep, step, explore=True)

    def _learn_agent(
        self, identity: Identity, key: Array, state: PyTree, rollout: Rollout, step: Step
    ) -> tuple[PyTree, Metrics]:
        agent, _ = self.plan.build(identity.floats)
        return agent.learn(key, state, rollout, step)

    def policy(self, state: RunState) -> PyTree:
        """The part of a run's state that acting needs."""
        return self.plan.example[0].policy(state.agent)

    def initial_memory(self) -> PyTree:
        """The agent's memory before the first rows."""
        return strongly_typed(self.plan.example[0].initial_memory(self.plan.num_envs))

    def blank_rollout(self, identity: Identity, policy: PyTree) -> Rollout:
        """A rollout of zeros with the shapes that this agent and task give."""
        agent, env = self.plan.example
        timestep, memory = zero_timestep(env.spec, self.plan.num_envs), self.initial_memory()
        action, _, extras = jax.eval_shape(
            self.act, identity, fused_key(0), policy, memory, timestep, self.plan.step(0)
        )
        return Rollout.blank(agent.rollout_length, timestep, action, extras, memory)

    @cached_property
    def _learning(self) -> tuple[Any, Metrics]:
        """The jaxpr of one call of `learn`, and the shapes of its metrics."""

        def metrics(identity: Identity) -> Metrics:
            state = self._init(identity)
            rollout = self.blank_rollout(identity, self.plan.example[0].policy(state))
            return self._learn(identity, fused_key(0), state, rollout, self.plan.step(0))[1]

        return jax.make_jaxpr(metrics, return_shape=True)(self._first_identity)

    @property
    def _first_identity(self) -> Identity:
        return jax.tree.map(lambda x: x[0], self.plan.identities())

    @cached_property
    def _shapes(self) -> RunState:
        return jax.eval_shape(self.init, self._first_identity)

    def _recall(self, name: str, compute: Callable[[], Result]) -> Result:
        return self.plan.recall(name, compute) if self.plan.recall else compute()

    @cached_property
    def metric_names(self) -> list[str]:
        """The names of the agent's metrics."""
        return self._recall("metric names", lambda: metric_names(self._learning[1]))

    @cached_property
    def footprint(self) -> Footprint:
        """The memory that one run takes."""
        return self._recall("footprint", lambda: footprint(self._shapes, self._learning[0].jaxpr))

    @cached_property
    def parameters(self) -> int:
        """How many numbers one run trains."""

        def count() -> int:
            agent = self.plan.example[0]
            trained = jax.eval_shape(getattr(agent, "parameters", agent.policy), self._shapes.agent)
            return sum(leaf.size for leaf in jax.tree.leaves(trained))

        return self._recall("parameters", count)

    def init(self, identity: Identity) -> RunState:
        """A run's state before training."""
        collector, envs = None, self.plan.num_envs
        if not self.plan.on_host:
            keys = jax.random.split(identity.key(Stream.RESET), envs)
            env = self.plan.build(identity.floats)[1]
            collector = Collector(*reset_envs(env, keys), self.initial_memory())
        tally = empty_tally(envs, self.metric_names)
        return RunState(
            identity=identity, agent=self._init(identity), tally=tally, collector=collector
        )

    def learn(self, key: Array, state: RunState, rollout: Rollout, step: Step) -> RunState:
        """Learn from a rollout and tally it."""
        agent, metrics = self._learn(state.identity, key, state.agent, rollout, step)
        tally = record(state.tally, rollout, metrics, step.iteration)
        return replace(state, agent=agent, tally=tally)
