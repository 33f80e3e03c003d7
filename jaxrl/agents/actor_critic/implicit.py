"""Implicit Q-learning, which never asks a critic about an action that was not taken."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import jax.numpy as jnp
from jax import Array

from jaxrl import losses
from jaxrl.agents.actor_critic.agent import ActorCritic, ActorCriticState, of_network
from jaxrl.agents.parts.auxiliary import AUXILIARY
from jaxrl.agents.parts.batch import Batch
from jaxrl.agents.parts.optimizer import Optimizer
from jaxrl.agents.q_learning.value_models import Atoms, Read
from jaxrl.cpu import random
from jaxrl.errors import UsageError
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Network
from jaxrl.settings import About
from jaxrl.types import Metrics, Step, TimeStep


@dataclass(frozen=True, kw_only=True)
class ImplicitActorCritic(ActorCritic):
    """Kostrikov et al. (2022). With `u = Q_target(s, a) - V(s)`, an update takes four steps.

    1. V moves towards an upper expectile of `Q_target(s, a)`.
    2. The actor imitates the batch, weighing each action by `min(exp(beta * u), most_weight)`.
    3. The critics regress on `r + discount * V(s')`.
    4. Their target networks move.

    Attributes:
        value_network: V, whose head gives `[R]`.
        actor_optimizer: The actor's, which may anneal where the others do not.
    """

    value_network: Network
    actor_optimizer: Optimizer
    polyak_rate: Annotated[
        float, About("How far the target networks move at each update.", above=0, at_most=1)
    ] = 0.005
    expectile: Annotated[
        float,
        About("The expectile of the action values that the state value learns.", above=0, below=1),
    ] = 0.7
    beta: Annotated[
        float, About("The factor on the advantage in the weight of an action.", at_least=0)
    ] = 3.0
    most_weight: Annotated[float, About("The largest weight of an action.", above=0)] = 100.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.actor_network.core_name is not None:
            raise UsageError("its state values have no memory core; use frame_stack, or td3bc")

    @property
    def networks(self) -> dict[str, Network]:
        return super().networks | {"value": self.value_network}

    def init(self, key: Array, timestep: TimeStep) -> ActorCriticState:
        key, value_key = random.split(key)
        value = self._fresh(self.value_network.init(value_key), has_target=False)
        return replace(super().init(key, timestep), value=value)

    def _update(
        self, state: ActorCriticState, batch: Batch, key: Array, step: Step, number: Array
    ) -> tuple[ActorCriticState, Array, Metrics]:
        target_key, value_key, actor_key, critic_key = random.split(key, 4)
        bound, parts = self._in(state, batch, key, step)
        descend = partial(self._descend, parts=parts, optimizer=self.critic_optimizer)
        critics, code = self.critic_network, self.actions.encode(batch.action)
        features = batch.sources(critics, state.critic.target, Mode.TARGET, target_key).rows
        asked = code, self._target_subset(target_key)
        frozen = critics.read(state.critic.target, features, Mode.TARGET, target_key, *asked)
        q = bound.critic.atoms(self.actions.of_taken(frozen, batch.action)).mean()

        def value_loss(read: Read) -> tuple[Array, None]:
            each = losses.expectile_loss(read(), q, self.expectile, stop_gradient=False)
            return batch.weighted_mean(each), None

        network = self.value_network
        value, _, of_value = descend(
            value_loss, network, state.value, batch, value_key, step, name="value"
        )
        sources = batch.sources(network, value.weights, Mode.TARGET, value_key).rows
        now, after = (
            network.read(value.weights, features, Mode.TARGET, value_key)
            for features in (sources, batch.destinations(network, value.weights, value_key))
        )
        weight = jnp.exp(jnp.minimum(self.beta * (q - now), jnp.log(self.most_weight)))
        targets = batch.reward + batch.discount * after

        def actor_loss(read: Read) -> tuple[Array, None]:
            log_prob = self.actions.log_prob(read(), batch.mask, batch.action)
            return batch.mean(-weight * log_prob), None

        def critic_loss(read: Read) -> tuple[Array, Array]:
            outputs = self.actions.of_taken(read(code), batch.action)
            each = bound.critic.fit(outputs, Atoms(targets[:, None]))
            return batch.weighted_mean(each), bound.critic.returns(outputs).mean().mean(-1)

        state, _, of_actor = self._train_actor(
            actor_loss, state, batch, actor_key, step, parts, self.actor_optimizer
        )
        critic, fitted, metrics = descend(
            critic_loss, critics, state.critic, batch, critic_key, step, name="critic"
        )
        auxiliary = of_actor[AUXILIARY]
        metrics = (
            parts.metrics | of_network("value", of_value) | of_network("actor", of_actor) | metrics
        )
        errors, in_task_units = jnp.abs(targets - fitted), self.policy(state).in_task_units
        metrics |= {
            "q_value": in_task_units(batch.mean(fitted)),
            "value": in_task_units(batch.mean(now)),
            "td_error": in_task_units(batch.mean(errors)),
            "advantage_weight": batch.mean(weight),
            AUXILIARY: auxiliary,
        }
        state = replace(state, critic=critic, value=value, parts=parts.states)
        return self._move_targets(state), errors, metrics
