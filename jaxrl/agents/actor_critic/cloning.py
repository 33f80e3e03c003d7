"""Behaviour cloning: an actor without critics."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.agents.actor_critic.actions import ContinuousActions, DiscreteActions
from jaxrl.agents.actor_critic.objectives import ActorTrainer
from jaxrl.agents.actor_critic.passes import SeparatePasses
from jaxrl.agents.actor_critic.state import NetworkState
from jaxrl.agents.parts.auxiliary import AUXILIARY, with_auxiliary_metrics
from jaxrl.agents.parts.base import Assembled
from jaxrl.agents.parts.batch import Batch, Reader
from jaxrl.agents.parts.optimizer import Optimizer
from jaxrl.agents.parts.replay_loop import ReplayLoop
from jaxrl.agents.parts.rewards import PolicyState, Rewards
from jaxrl.agents.parts.weights import fitted
from jaxrl.networks.activations import Layer
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Memory, Network, Weights
from jaxrl.replay import Dataset, ReplayState
from jaxrl.types import Metrics, PyTree, Rollout, Step, TimeStep


@register_dataclass
@dataclass(frozen=True)
class CloningState:
    """The actor, and its replay unless it learns offline."""

    actor: NetworkState
    replay: ReplayState | None


@dataclass(frozen=True, kw_only=True)
class Cloning(Assembled):
    """Takes the actions of its batches: by squared error if continuous, else by cross-entropy."""

    network: Network
    actions: ContinuousActions | DiscreteActions
    optimizer: Optimizer
    rewards: Rewards
    loop: ReplayLoop
    reader: Reader

    def init(self, key: Array, timestep: TimeStep) -> CloningState:
        weights = self.auxiliary.init(key, self.network, self.network.init(key))
        envs = len(timestep.first)
        action, core = self.actions.blank(envs), self.initial_memory(envs).core
        return CloningState(
            NetworkState(weights, None, self.optimizer.init(weights.params)),
            self.loop.replay.init(timestep, action, self.rollout_length, core),
        )

    def initial_memory(self, batch: int) -> Memory:
        return self.network.initial_memory(batch)

    def policy(self, state: CloningState) -> PolicyState:
        return PolicyState(self.weights(state), None)

    def parameters(self, state: CloningState) -> PyTree:
        return state.actor.weights.params

    def weights(self, state: CloningState) -> dict[str, Weights]:
        return {"actor": state.actor.weights}

    def with_weights(self, state: CloningState, weights: Mapping[str, Weights]) -> CloningState:
        new = fitted(self.weights(state), weights)["actor"]
        return replace(state, actor=state.actor.with_weights(new, self.optimizer))

    def with_dataset(self, state: CloningState, dataset: Dataset) -> CloningState:
        weights = self.network.primed(state.actor.weights, dataset.as_rollout())
        ring = self.loop.ring_beside(state.replay, dataset)
        return CloningState(replace(state.actor, weights=weights), ring)

    def activations(self, state: CloningState, rollout: Rollout) -> dict[str, dict[str, Layer]]:
        inputs = self.network.inputs(rollout.memory, rollout.timestep).sources()
        return {"actor": self.network.activations(state.actor.weights, inputs)}

    def act(
        self,
        key: Array,
        policy: PolicyState,
        memory: Memory | None,
        timestep: TimeStep,
        step: Step,
        *,
        explore: bool,
    ) -> tuple[Array, Memory, PyTree]:
        """The extras are the core's state before the row."""
        mode = Mode.ACT if explore else Mode.EVALUATE
        choice, after = self._choice(key, policy, memory, timestep, mode)
        action = choice.mode()
        if explore:
            action, _ = self.actions.explore(key, choice, None, self.loop.warming_up(step))
        return action, after, memory and memory.core

    def distribution(self, policy: PolicyState, memory: Memory, timestep: TimeStep) -> Any:
        return self._choice(jax.random.key(0), policy, memory, timestep, Mode.EVALUATE)[0]

    def learn(
        self, key: Array, state: CloningState, rollout: Rollout, step: Step
    ) -> tuple[CloningState, Metrics]:
        actor, ring, metrics = self.loop.run(
            partial(self._update, step),
            key,
            replace(state.actor, weights=self.network.observe(state.actor.weights, rollout)),
            self.loop.add(state.replay, rollout, step, rollout.extras),
            step,
            self.reader,
            partial(self.rewards.of, None),
            self.initial_memory(1).core,
        )
        return CloningState(actor, ring), with_auxiliary_metrics(metrics)

    def _choice(
        self, key: Array, policy: PolicyState, memory: Memory | None, row: TimeStep, mode: Mode
    ) -> tuple[Any, Memory]:
        features, after = self.network.step(policy.weights["actor"], memory, row, mode, key)
        output = self.network.read(policy.weights["actor"], features, mode, key)
        return self.actions.distribution(output, row.action_mask), after

    def _update(
        self, step: Step, actor: NetworkState, batch: Batch, key: Array, number: Array
    ) -> tuple[NetworkState, Array, Metrics]:
        def loss_of(output: Any) -> tuple[Array, Array]:
            errors = self.actions.cloning_loss(output, batch.mask, batch.action)
            return errors, errors

        trainer = ActorTrainer(self.network, SeparatePasses(), self.auxiliary, self.optimizer)
        actor, descent = trainer(loss_of, actor, batch, key, step)
        errors, auxiliary = descent.aux
        return actor, errors, {**descent.metrics, AUXILIARY: auxiliary}
