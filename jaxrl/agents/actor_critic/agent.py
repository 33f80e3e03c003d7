"""Off-policy actor-critic. SAC, TQC and TD3 differ only in the parts that this agent is given."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.agents.actor_critic.actors import Actor
from jaxrl.agents.actor_critic.critics import Critic
from jaxrl.agents.parts.auxiliary import AUXILIARY, with_auxiliary_metrics
from jaxrl.agents.parts.base import Assembled
from jaxrl.agents.parts.batch import Batch, TransitionReader
from jaxrl.agents.parts.optimizer import Optimizer, adam
from jaxrl.agents.parts.replay_loop import ReplayLoop
from jaxrl.agents.parts.rewards import PolicyState, ReturnStatistics, Rewards
from jaxrl.agents.parts.updates import or_zero
from jaxrl.agents.parts.weights import fitted, following, moved_towards
from jaxrl.agents.q_learning.value_models import Atoms
from jaxrl.cpu import random
from jaxrl.networks.activations import Layer
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Memory, Network, Weights, merge_time
from jaxrl.replay import ReplayState
from jaxrl.types import Metrics, PyTree, Rollout, Step, TimeStep


@register_dataclass
@dataclass(frozen=True)
class NetworkState:
    """A network's weights, its target network if it has one, and their optimizer's state."""

    weights: Weights
    target: Weights | None
    optimizer: PyTree

    def with_target_moved(self, rate: float) -> "NetworkState":
        """With the target network moved towards the weights."""
        target = self.target and moved_towards(self.target, self.weights, rate)
        return replace(self, target=target)


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class ActorCriticState:
    """`log_gain` is the log of what tuning has multiplied the first temperature by."""

    actor: NetworkState
    critic: NetworkState
    log_gain: Array
    gain_optimizer: PyTree
    returns: ReturnStatistics | None
    replay: ReplayState | None


@dataclass(frozen=True, kw_only=True)
class ActorCritic(Assembled):
    """Critics regress on soft targets from replay, and the actor climbs them.

    Networks see actions scaled to [-1, 1], and entropy is measured there, so the size of the
    bounds changes nothing.

    Attributes:
        centre: Of the action bounds, `[1, *shape]`.
        radius: Half their width.
        temperature: The weight of entropy in the return, at first.
        target_entropy: The temperature is tuned to reach it; None keeps the temperature fixed.
        policy_delay: Critic updates to each update of the actor and the target networks.
        temperature_optimizer: Tunes the temperature, whatever optimizer the networks have.
    """

    actor_network: Network
    critic_network: Network
    actor: Actor
    critic: Critic
    optimizer: Optimizer
    rewards: Rewards
    loop: ReplayLoop
    reader: TransitionReader
    centre: np.ndarray
    radius: np.ndarray
    polyak_rate: float
    temperature: float = 0.0
    target_entropy: float | None = None
    policy_delay: int = 1
    temperature_optimizer: Optimizer = field(default_factory=lambda: Optimizer(adam(3e-4)))

    def init(self, key: Array, timestep: TimeStep) -> ActorCriticState:
        actor_key, critic_key = random.split(key)
        action = jnp.zeros((len(timestep.first), *self.centre.shape[1:]))
        actor = self.auxiliary.init(
            actor_key, self.actor_network, self.actor_network.init(actor_key)
        )
        critic = self.critic_network.init(critic_key, action[:1])
        target = actor if self.actor.has_target else None
        return ActorCriticState(
            actor=NetworkState(actor, target, self.optimizer.init(actor.params)),
            critic=NetworkState(critic, critic, self.optimizer.init(critic.params)),
            log_gain=jnp.zeros(()),
            gain_optimizer=self.temperature_optimizer.init(jnp.zeros(())),
            returns=self.rewards.init(len(action)),
            replay=self.loop.replay.init(timestep, action, self.rollout_length),
        )

    def initial_memory(self, batch: int) -> Memory:
        return self.actor_network.initial_memory(batch)

    def policy(self, state: ActorCriticState) -> PolicyState:
        return PolicyState(self.weights(state), self.rewards.scale(state.returns))

    def parameters(self, state: ActorCriticState) -> PyTree:
        tuned = None if self.target_entropy is None else state.log_gain
        return state.actor.weights.params, state.critic.weights.params, tuned

    def weights(self, state: ActorCriticState) -> dict[str, Weights]:
        return {"actor": state.actor.weights, "critic": state.critic.weights}

    def with_weights(
        self, state: ActorCriticState, weights: Mapping[str, Weights]
    ) -> ActorCriticState:
        def changed(own: NetworkState, new: Weights) -> NetworkState:
            optimizer = self.optimizer.forget(own.optimizer, own.weights.params, new.params)
            return NetworkState(new, following(own.target, own.weights, new), optimizer)

        actor, critic = fitted(self.weights(state), weights).values()
        return replace(
            state, actor=changed(state.actor, actor), critic=changed(state.critic, critic)
        )

    def activations(self, state: ActorCriticState, rollout: Rollout) -> dict[str, dict[str, Layer]]:
        inputs = self.actor_network.inputs(rollout.memory, rollout.timestep).sources()
        action = self._unit(merge_time(or_zero(rollout.action, rollout.valid)))
        return {
            "actor": self.actor_network.activations(state.actor.weights, inputs),
            "critic": self.critic_network.activations(state.critic.weights, inputs, action),
        }

    def act(
        self,
        key: Array,
        policy: PolicyState,
        memory: Memory,
        timestep: TimeStep,
        step: Step,
        *,
        explore: bool,
    ) -> tuple[Array, Memory, None]:
        choice, memory = self._choice(key, policy, memory, timestep, explore=explore)
        if not explore:
            return choice.mode(), memory, None
        action = jnp.clip(choice.sample(key), self.centre - self.radius, self.centre + self.radius)
        uniform = self.centre + self.radius * jax.random.uniform(
            random.fused(key), action.shape, minval=-1.0
        )
        return jnp.where(self.loop.warming_up(step), uniform, action), memory, None

    def distribution(self, policy: PolicyState, memory: Memory, timestep: TimeStep) -> Any:
        return self._choice(jax.random.key(0), policy, memory, timestep, explore=False)[0]

    def values(
        self, policy: PolicyState, memory: Memory, timestep: TimeStep, action: Array | None = None
    ) -> Array:
        """The value of `action`, by default the greedy one, `[B]`. It counts later entropy."""
        outputs = self._evaluated(policy, memory, timestep, action)
        return policy.in_task_units(self.critic.value(outputs))

    def learn(
        self, key: Array, state: ActorCriticState, rollout: Rollout, step: Step
    ) -> tuple[ActorCriticState, Metrics]:
        assert state.replay is not None, "only an update sees the state without its replay"
        ring = self.loop.replay.add(state.replay, rollout, step)
        actor, critic = (
            replace(own, weights=network.observe(own.weights, rollout))
            for own, network in [
                (state.actor, self.actor_network),
                (state.critic, self.critic_network),
            ]
        )
        returns = self.rewards.observe(state.returns, step.on_batch(key, rollout))
        state, ring, metrics = self.loop.run(
            partial(self._update, step),
            key,
            replace(state, actor=actor, critic=critic, returns=returns, replay=None),
            ring,
            step,
            self.reader,
            partial(self.rewards.of, returns),
        )
        return replace(state, replay=ring), with_auxiliary_metrics(metrics)

    def _choice(
        self, key: Array, policy: PolicyState, memory: Memory, row: TimeStep, *, explore: bool
    ) -> tuple[Any, Memory]:
        weights, mode = policy.weights["actor"], Mode.ACT if explore else Mode.EVALUATE
        features, memory = self.actor_network.step(weights, memory, row, mode, key)
        output = self.actor_network.read(weights, features, mode, key)
        return self.actor.distribution(output, self.centre, self.radius), memory

    def _evaluated(self, policy: PolicyState, memory: Memory, row: TimeStep, action: Any) -> Array:
        action = self.distribution(policy, memory, row).mode() if action is None else action
        weights, key = policy.weights["critic"], jax.random.key(0)
        features, _ = self.critic_network.step(weights, memory, row, Mode.EVALUATE, key)
        return self.critic_network.read(weights, features, Mode.EVALUATE, key, self._unit(action))

    def _unit(self, action: Array) -> Array:
        return (action - self.centre) / self.radius

    def _temperature(self, state: ActorCriticState) -> Array:
        return self.temperature * jnp.exp(state.log_gain)

    def _update(
        self, step: Step, state: ActorCriticState, batch: Batch, key: Array, number: Array
    ) -> tuple[ActorCriticState, Array, Metrics]:
        target_key, critic_key, actor_key = random.split(key, 3)
        targets, metrics = self._targets(state, batch, target_key)
        critic, network = state.critic, self.critic_network

        def loss(params: PyTree) -> tuple[Array, PyTree]:
            weights = replace(critic.weights, params=params)
            features = batch.sources(network, weights, Mode.LEARN, critic_key)
            action = self._unit(batch.action)
            outputs = network.read(weights, features.rows, Mode.LEARN, critic_key, action)
            total = batch.weighted_mean(self.critic.fit(outputs, targets)) + features.sown_loss
            return total, (outputs.mean(-1), features.batch_stats)

        descent = self.optimizer.descend(loss, critic.weights.params, critic.optimizer, step)
        q, batch_stats = descent.aux
        weights = replace(critic.weights, params=descent.params, batch_stats=batch_stats)
        state = replace(state, critic=NetworkState(weights, critic.target, descent.state))
        improve = partial(self._improve, step, batch, actor_key)
        if self.policy_delay == 1:
            state, metrics[AUXILIARY] = improve(state)
        else:
            wait = partial(self._wait, batch, actor_key)
            is_due = number % self.policy_delay == 0
            state, metrics[AUXILIARY] = jax.lax.cond(is_due, improve, wait, state)
        errors = jnp.abs(targets.mean(-1, keepdims=True) - q).mean(-1)
        in_task_units = self.policy(state).in_task_units
        metrics["q_value"] = in_task_units(batch.mean(q.mean(-1)))
        metrics["td_error"] = in_task_units(batch.mean(errors))
        return state, errors, metrics | descent.metrics

    def _targets(
        self, state: ActorCriticState, batch: Batch, key: Array
    ) -> tuple[Array, dict[str, Any]]:
        def at_destinations(network: Network, own: NetworkState, key: Array, *args: Array) -> Any:
            weights = own.target or own.weights
            features = batch.destinations(network, weights, key)
            return network.read(weights, features, Mode.TARGET, key, *args)

        actor_key, action_key, critic_key = random.split(key, 3)
        output = at_destinations(self.actor_network, state.actor, actor_key)
        action, log_prob = self.actor.target(output, action_key)
        after = at_destinations(self.critic_network, state.critic, critic_key, action)
        soft = self.critic.atoms(after) - self._temperature(state) * log_prob[:, None]
        scaled = (self.centre + self.radius * action).reshape(len(action), -1)
        metrics = {"action_mean": batch.mean(scaled.mean(-1))}
        if not self.actor.has_target:
            metrics |= {"entropy": -batch.mean(log_prob), "temperature": self._temperature(state)}
        return batch.reward[:, None] + batch.discount[:, None] * soft, metrics

    def _wait(
        self, batch: Batch, key: Array, state: ActorCriticState
    ) -> tuple[ActorCriticState, Metrics]:
        """Leave the actor as it is, and only measure the auxiliary losses."""
        network, weights = self.actor_network, state.actor.weights
        seen = self.auxiliary.of_batch(network, weights, batch, key)
        if seen is None:
            return state, {}
        features = batch.sources(network, weights, Mode.LEARN, key).rows
        return state, self.auxiliary.losses(weights, seen, features, key)

    def _improve(
        self, step: Step, batch: Batch, key: Array, state: ActorCriticState
    ) -> tuple[ActorCriticState, Metrics]:
        """Update the actor, the temperature and the target networks; give the auxiliary losses."""
        actor_key, action_key, critic_key = random.split(key, 3)
        actor, critic = state.actor, state.critic.weights
        judged = batch.sources(self.critic_network, critic, Mode.TARGET, critic_key).rows
        seen = self.auxiliary.of_batch(self.actor_network, actor.weights, batch, actor_key)

        def loss(params: PyTree) -> tuple[Array, PyTree]:
            weights = replace(actor.weights, params=params)
            features = batch.sources(self.actor_network, weights, Mode.LEARN, actor_key)
            output = self.actor_network.read(weights, features.rows, Mode.LEARN, actor_key)
            action, log_prob = self.actor.improve(output, action_key)
            outputs = self.critic_network.read(critic, judged, Mode.TARGET, critic_key, action)
            regret = self._temperature(state) * log_prob - self.critic.value(outputs)
            auxiliary = self.auxiliary.losses(weights, seen, features.rows, actor_key)
            total = sum(auxiliary.values(), batch.mean(regret) + features.sown_loss)
            return total, (log_prob, features.batch_stats, auxiliary)

        descent = self.optimizer.descend(loss, actor.weights.params, actor.optimizer, step)
        log_prob, batch_stats, auxiliary = descent.aux
        weights = replace(actor.weights, params=descent.params, batch_stats=batch_stats)
        if self.target_entropy is not None:
            surplus = batch.mean(-log_prob - self.target_entropy)
            tuned = self.temperature_optimizer.descend(
                lambda gain: (gain * surplus, None), state.log_gain, state.gain_optimizer, step
            )
            state = replace(state, log_gain=tuned.params, gain_optimizer=tuned.state)
        actor = NetworkState(weights, actor.target, descent.state).with_target_moved(
            self.polyak_rate
        )
        moved = state.critic.with_target_moved(self.polyak_rate)
        return replace(state, actor=actor, critic=moved), auxiliary


@dataclass(frozen=True, kw_only=True)
class DistributionalActorCritic(ActorCritic):
    """An actor-critic whose critics give quantiles."""

    def quantiles(
        self, policy: PolicyState, memory: Memory, timestep: TimeStep, taus: Array
    ) -> Array:
        """Those of the greedy action, averaged over the critics: `[B, 1, len(taus)]`."""
        outputs = self._evaluated(policy, memory, timestep, None)
        return policy.in_task_units(Atoms(outputs.mean(1, keepdims=True)).quantiles(taus))
