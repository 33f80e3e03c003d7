"""Off-policy actor-critic. SAC and its relatives differ only in the parts that it is given."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.agents.actor_critic.actor_agent import ActorAgent, ActorMemory, ActorState
from jaxrl.agents.actor_critic.critics import Critic
from jaxrl.agents.actor_critic.objectives import Objective, climb
from jaxrl.agents.actor_critic.passes import SeparatePasses
from jaxrl.agents.parts.auxiliary import AUXILIARY
from jaxrl.agents.parts.batch import Batch
from jaxrl.agents.parts.optimizer import Optimizer
from jaxrl.agents.parts.rewards import PolicyState
from jaxrl.agents.parts.updates import or_zero
from jaxrl.agents.parts.weights import NetworkState
from jaxrl.cpu import random
from jaxrl.networks.activations import Layer
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Network, Weights, merge_time
from jaxrl.settings import About, count
from jaxrl.types import Metrics, PyTree, Rollout, Step, TimeStep

_RATE = "How far the target networks move at each update. With `none` there are no target networks."


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class ActorCriticState(ActorState):
    """What an actor-critic trains.

    Attributes:
        log_gain: The log of what tuning has multiplied the first temperature by.
        value: The network of state values, which only `iql` has.
    """

    critic: NetworkState
    log_gain: Array
    gain_optimizer: PyTree
    value: NetworkState | None = None


@dataclass(frozen=True)
class Turns:
    """When each network moves in an update. The critics move in every one."""

    policy_delay: Annotated[int, count("The actor moves once in so many updates.")] = 1
    actor_first: Annotated[bool, About("Update the actor before the critics.")] = False
    delay_targets: Annotated[bool, About("Move the target networks only with the actor.")] = True


@dataclass(frozen=True, kw_only=True)
class ActorCritic(ActorAgent):
    """Critics regress on soft targets from replay, and the actor climbs them.

    With memory, the actor and the critics each have a core of their own.

    Attributes:
        critic_passes: How the critics are run on a batch.
        actor_passes: How the actor is, for its own loss.
        objective: What the actor descends, besides being paid for entropy.
        temperature_optimizer: Tunes the temperature, whatever optimizer the networks have.
    """

    critic_network: Network
    critic: Critic
    polyak_rate: Annotated[float | None, About(_RATE, above=0, at_most=1)] = 0.005
    turns: Turns = field(default_factory=Turns)
    critic_passes: type[SeparatePasses] = SeparatePasses
    actor_passes: type[SeparatePasses] = SeparatePasses
    objective: Objective = climb
    temperature: Annotated[float, About("The first weight of entropy.", at_least=0)] = 1.0
    temperature_optimizer: Optimizer
    tune_temperature: Annotated[bool, About("Tune the temperature to the target entropy.")] = True

    @property
    def networks(self) -> dict[str, Network]:
        return super().networks | {"critic": self.critic_network}

    def init(self, key: Array, timestep: TimeStep) -> ActorCriticState:
        actor_key, critic_key = random.split(key)
        critic = self.critic_network.init(critic_key, self.actions.encode(self.actions.blank(1)))
        return ActorCriticState(
            **vars(super().init(actor_key, timestep)),
            critic=self._fresh(critic, has_target=True),
            log_gain=jnp.zeros(()),
            gain_optimizer=self.temperature_optimizer.init(jnp.zeros(())),
        )

    def initial_memory(self, batch: int) -> ActorMemory:
        own = super().initial_memory(batch)
        core = own.core and own.core | self.critic_network.initial_memory(batch).core
        return replace(own, core=core, action=core and self.actions.blank(batch))

    def parameters(self, state: ActorCriticState) -> PyTree:
        tuned = state.log_gain if self.tune_temperature else None
        return *(weights.params for weights in self.weights(state).values()), tuned

    def activations(self, state: ActorCriticState, rollout: Rollout) -> dict[str, dict[str, Layer]]:
        code = self.actions.encode(merge_time(or_zero(rollout.action, rollout.valid)))
        apart = replace(self.critic_network, head=self.critic_network.head.clone(together=False))
        layers = apart.activations(state.critic.weights, self._inputs(rollout), code)
        return super().activations(state, rollout) | {"critic": layers}

    def values(
        self, policy: PolicyState, memory: Any, timestep: TimeStep, action: Array | None = None
    ) -> Array:
        """The value of a continuous `action`, by default the greedy one, `[B]`.

        For discrete actions it is that of each, `[B, A]`. It counts later entropy.
        """
        outputs = self._evaluated(policy, memory, timestep, action)
        values = self.critic.value(outputs.reshape(-1, *outputs.shape[-2:]))
        return policy.in_task_units(values.reshape(outputs.shape[:-2]))

    def _evaluated(self, policy: PolicyState, memory: Any, row: TimeStep, action: Any) -> Array:
        action = self.distribution(policy, memory, row).mode() if action is None else action
        key, code, mode = jax.random.key(0), self.actions.encode(action), Mode.EVALUATE
        features, _ = self._features("critic", key, policy, memory, row, mode)
        return self.critic_network.read(policy.weights["critic"], features, mode, key, code)

    def _temperature(self, state: ActorCriticState) -> Array:
        return self.temperature * jnp.exp(state.log_gain)

    def _update(
        self, state: ActorCriticState, batch: Batch, key: Array, step: Step, number: Array
    ) -> tuple[ActorCriticState, Array, Metrics]:
        target_key, critic_key, actor_key = random.split(key, 3)
        turns = self.turns

        def if_due(now: PyTree, otherwise: PyTree, state: ActorCriticState) -> PyTree:
            if turns.policy_delay == 1:
                return now(state)
            return jax.lax.cond(number % turns.policy_delay == 0, now, otherwise, state)

        improve = partial(self._improve, step, batch, actor_key)
        wait = partial(self._wait, batch, actor_key)
        if turns.actor_first:
            state, auxiliary = if_due(improve, wait, state)
        state, errors, metrics = self._fit(step, batch, target_key, critic_key, state)
        if not turns.actor_first:
            state, auxiliary = if_due(improve, wait, state)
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
        passes = self.critic_passes(self.critic_network, critic, batch, actions, (key, target_key))

        def loss(weights: Weights) -> tuple[Array, PyTree]:
            ran = passes(weights)
            soft = later.soft(self.critic.atoms, ran.after, self._temperature(state))
            targets = soft.map(lambda x: batch.reward[:, None] + batch.discount[:, None] * x)
            outputs = self.actions.of_taken(ran.outputs, batch.action)
            total = batch.weighted_mean(self.critic.fit(outputs, targets)) + ran.sown_loss
            return total, (ran.weights, (self.critic.returns(outputs).mean(), targets.mean()))

        critic, (q, targets), metrics = critic.descend(self.optimizer, loss, step)
        errors = jnp.abs(targets[:, None] - q).mean(-1)
        in_task_units = self.policy(state).in_task_units
        each = self.actions.describe(later.code)
        each |= {"q_value": in_task_units(q.mean(-1)), "td_error": in_task_units(errors)}
        metrics |= jax.tree.map(batch.mean, each)
        if not self.actions.has_target:
            metrics["entropy"] = batch.mean(later.entropy)
            metrics["temperature"] = self._temperature(state)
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
    ) -> tuple[ActorCriticState, PyTree]:
        """Update the actor and the temperature; give the auxiliary losses."""
        actor_key, action_key, critic_key = random.split(key, 3)
        critic = state.critic.weights
        judged = batch.sources(self.critic_network, critic, Mode.TARGET, critic_key).rows

        def loss_of(read: Callable[[], Any]) -> tuple[Array, Array]:
            chosen = self.actions.improve(read(), batch.mask, action_key)
            outputs = self.critic_network.read(critic, judged, Mode.TARGET, critic_key, chosen.code)
            value = chosen.mean(self.critic.value, outputs)
            loss = self.objective(batch, value, chosen.code, self.actions.encode(batch.action))
            return batch.mean(loss - self._temperature(state) * chosen.entropy), chosen.entropy

        samples = self.actor_passes.for_actor(batch)
        state, entropy, metrics = self._train_actor(loss_of, state, samples, actor_key, step)
        if self.tune_temperature:
            surplus = batch.mean(entropy - self.actions.target_entropy(batch.mask))
            tuned = self.temperature_optimizer.descend(
                lambda gain: (gain * surplus, None), state.log_gain, state.gain_optimizer, step
            )
            state = replace(state, log_gain=tuned.params, gain_optimizer=tuned.state)
        return state, metrics[AUXILIARY]

    def _move_targets(self, state: ActorCriticState) -> ActorCriticState:
        actor, critic = (x.with_target_moved(self.polyak_rate) for x in (state.actor, state.critic))
        return replace(state, actor=actor, critic=critic)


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
