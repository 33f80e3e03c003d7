"""Off-policy actor-critic. SAC and its relatives differ only in the parts that it is given."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.actor_critic.acting import ActingActorCritic
from jaxrl.agents.actor_critic.objectives import ActorTrainer, Climb, ClimbAndClone
from jaxrl.agents.actor_critic.passes import JointPass, SeparatePasses
from jaxrl.agents.actor_critic.state import ActorCriticState, ActorMemory, NetworkState
from jaxrl.agents.parts.auxiliary import AUXILIARY, with_auxiliary_metrics
from jaxrl.agents.parts.batch import Batch, Reader
from jaxrl.agents.parts.optimizer import Optimizer, adam
from jaxrl.agents.parts.rewards import PolicyState
from jaxrl.cpu import random
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Weights
from jaxrl.replay import Dataset
from jaxrl.types import Metrics, PyTree, Rollout, Step, TimeStep


@dataclass(frozen=True)
class Turns:
    """When each network moves in an update. The critics move in every one.

    Attributes:
        policy_delay: The actor and the temperature move in one update of this many.
        actor_first: They move before the critics do, not after.
        delay_targets: The target networks move with the actor, not in every update.
    """

    policy_delay: int = 1
    actor_first: bool = False
    delay_targets: bool = True


@dataclass(frozen=True, kw_only=True)
class ActorCritic(ActingActorCritic):
    """Critics regress on soft targets from replay, and the actor climbs them.

    Attributes:
        polyak_rate: How far the target networks move each time; with None there are none.
        critic_passes: How the critics are run on a batch.
        actor_passes: How the actor is, for its own loss.
        objective: What the actor descends, besides being paid for entropy.
        temperature: The weight of entropy in the return, at first.
        temperature_optimizer: Tunes it, whatever optimizer the networks have.
        tunes_temperature: If not, the temperature stays as it is.
    """

    reader: Reader
    polyak_rate: float | None
    turns: Turns = field(default_factory=Turns)
    critic_passes: SeparatePasses | JointPass = field(default_factory=SeparatePasses)
    actor_passes: SeparatePasses | JointPass = field(default_factory=SeparatePasses)
    objective: Climb | ClimbAndClone = field(default_factory=Climb)
    temperature: float = 0.0
    temperature_optimizer: Optimizer = field(default_factory=lambda: Optimizer(adam(3e-4)))
    tunes_temperature: bool = False

    def init(self, key: Array, timestep: TimeStep) -> ActorCriticState:
        def fresh(weights: Weights, has_target: bool) -> NetworkState:
            weights = replace(weights, params=self.optimizer.project(weights.params))
            target = weights if has_target and self.polyak_rate is not None else None
            return NetworkState(weights, target, self.optimizer.init(weights.params))

        (actor_key, critic_key), envs = random.split(key), len(timestep.first)
        action, core = self.actions.blank(envs), self.initial_memory(envs).core
        actor = self.auxiliary.init(
            actor_key, self.actor_network, self.actor_network.init(actor_key)
        )
        critic = self.critic_network.init(critic_key, self.actions.encode(action[:1]))
        return ActorCriticState(
            actor=fresh(actor, self.actions.has_target),
            critic=fresh(critic, True),
            log_gain=jnp.zeros(()),
            gain_optimizer=self.temperature_optimizer.init(jnp.zeros(())),
            returns=self.rewards.init(envs),
            replay=self.loop.replay.init(timestep, action, self.rollout_length, core),
        )

    def parameters(self, state: ActorCriticState) -> PyTree:
        tuned = state.log_gain if self.tunes_temperature else None
        return *(weights.params for weights in self.weights(state).values()), tuned

    def with_dataset(self, state: ActorCriticState, dataset: Dataset) -> ActorCriticState:
        rollout = dataset.as_rollout()
        primed = {
            name: network.primed(getattr(state, name).weights, rollout)
            for name, network in self.networks.items()
        }
        return replace(
            self.with_weights(state, primed),
            returns=self.rewards.primed(state.returns, dataset),
            replay=self.loop.ring_beside(state.replay, dataset),
        )

    def learn(
        self, key: Array, state: ActorCriticState, rollout: Rollout, step: Step
    ) -> tuple[ActorCriticState, Metrics]:
        ring = self.loop.add(state.replay, rollout, step, rollout.extras)
        observed: dict[str, Any] = {
            name: replace(own, weights=network.observe(own.weights, rollout))
            for name, network in self.networks.items()
            for own in [getattr(state, name)]
        }
        returns = self.rewards.observe(state.returns, step.on_batch(key, rollout))
        state, ring, metrics = self.loop.run(
            partial(self._update, step),
            key,
            replace(state, **observed, returns=returns, replay=None),
            ring,
            step,
            self.reader,
            partial(self.rewards.of, returns),
            self.initial_memory(1).core,
        )
        return replace(state, replay=ring), with_auxiliary_metrics(metrics)

    @property
    def _actor_trainer(self) -> ActorTrainer:
        return ActorTrainer(self.actor_network, self.actor_passes, self.auxiliary, self.optimizer)

    def _temperature(self, state: ActorCriticState) -> Array:
        return self.temperature * jnp.exp(state.log_gain)

    def _update(
        self, step: Step, state: ActorCriticState, batch: Batch, key: Array, number: Array
    ) -> tuple[ActorCriticState, Array, Metrics]:
        target_key, critic_key, actor_key = random.split(key, 3)
        turns = self.turns

        def if_due(now: PyTree, otherwise: PyTree, state: ActorCriticState) -> PyTree:
            if turns.policy_delay == 1:
                return now(state)
            return jax.lax.cond(number % turns.policy_delay == 0, now, otherwise, state)

        actor = (
            partial(self._improve, step, batch, actor_key),
            partial(self._wait, batch, actor_key),
        )
        if turns.actor_first:
            state, auxiliary = if_due(*actor, state)
        state, errors, metrics = self._fit(step, batch, target_key, critic_key, state)
        if not turns.actor_first:
            state, auxiliary = if_due(*actor, state)
        if turns.delay_targets:
            state = if_due(self._move_targets, lambda state: state, state)
        else:
            state = self._move_targets(state)
        return state, errors, {**metrics, AUXILIARY: auxiliary}

    def _fit(
        self, step: Step, batch: Batch, target_key: Array, key: Array, state: ActorCriticState
    ) -> tuple[ActorCriticState, Array, Metrics]:
        """Update the critics; give their errors and the metrics."""
        actor_key, action_key, target_key = random.split(target_key, 3)
        actor, critic = state.actor.target or state.actor.weights, state.critic
        features = batch.destinations(self.actor_network, actor, actor_key)
        output = self.actor_network.read(actor, features, Mode.TARGET, actor_key)
        later = self.actions.target(output, batch.next_mask, action_key)
        actions = self.actions.encode(batch.action), later.code

        def loss(params: PyTree) -> tuple[Array, PyTree]:
            weights = replace(critic.weights, params=params)
            ran = self.critic_passes(
                self.critic_network, weights, critic, batch, actions, (key, target_key)
            )
            soft = later.soft(self.critic.atoms, ran.after, self._temperature(state))
            targets = soft.map(lambda x: batch.reward[:, None] + batch.discount[:, None] * x)
            outputs = self.actions.of_taken(ran.outputs, batch.action)
            total = batch.weighted_mean(self.critic.fit(outputs, targets)) + ran.sown_loss
            return total, (self.critic.returns(outputs).mean(), targets.mean(), ran.weights)

        descent = self.optimizer.descend(loss, critic.weights.params, critic.optimizer, step)
        q, targets, weights = descent.aux
        errors = jnp.abs(targets[:, None] - q).mean(-1)
        in_task_units = self.policy(state).in_task_units
        each = self.actions.describe(later.code)
        each |= {"q_value": in_task_units(q.mean(-1)), "td_error": in_task_units(errors)}
        metrics = jax.tree.map(batch.mean, each) | descent.metrics
        if not self.actions.has_target:
            metrics |= {
                "entropy": batch.mean(later.entropy),
                "temperature": self._temperature(state),
            }
        critic = NetworkState(replace(weights, params=descent.params), critic.target, descent.state)
        return replace(state, critic=critic), errors, metrics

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
        """Update the actor and the temperature; give the auxiliary losses."""
        actor_key, action_key, critic_key = random.split(key, 3)
        critic = state.critic.weights
        judged = batch.sources(self.critic_network, critic, Mode.TARGET, critic_key).rows

        def loss_of(output: Any) -> tuple[Array, Array]:
            chosen = self.actions.improve(output, batch.mask, action_key)
            outputs = self.critic_network.read(critic, judged, Mode.TARGET, critic_key, chosen.code)
            value = chosen.mean(self.critic.value, outputs)
            loss = self.objective(batch, value, chosen.code, self.actions.encode(batch.action))
            return loss - self._temperature(state) * chosen.entropy, chosen.entropy

        actor, descent = self._actor_trainer(loss_of, state.actor, batch, actor_key, step)
        entropy, auxiliary = descent.aux
        if self.tunes_temperature:
            surplus = batch.mean(entropy - self.actions.target_entropy(batch.mask))
            tuned = self.temperature_optimizer.descend(
                lambda gain: (gain * surplus, None), state.log_gain, state.gain_optimizer, step
            )
            state = replace(state, log_gain=tuned.params, gain_optimizer=tuned.state)
        return replace(state, actor=actor), auxiliary

    def _move_targets(self, state: ActorCriticState) -> ActorCriticState:
        return replace(
            state,
            actor=state.actor.with_target_moved(self.polyak_rate),
            critic=state.critic.with_target_moved(self.polyak_rate),
        )


@dataclass(frozen=True, kw_only=True)
class DistributionalActorCritic(ActorCritic):
    """An actor-critic whose critics hold more than the mean."""

    def quantiles(
        self, policy: PolicyState, memory: ActorMemory, timestep: TimeStep, taus: Array
    ) -> Array:
        """Averaged over the critics: `[B, A, len(taus)]`, or `[B, 1, len(taus)]` for the greedy
        continuous action.
        """
        outputs = self._evaluated(policy, memory, timestep, None)
        quantiles = self.critic.returns(outputs).quantiles(taus).mean(-2)
        return policy.in_task_units(quantiles.reshape(len(outputs), -1, len(taus)))
