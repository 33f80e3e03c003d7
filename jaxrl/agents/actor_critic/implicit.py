"""Implicit Q-learning, which never asks a critic about an action that was not taken."""

from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxrl import losses
from jaxrl.agents.actor_critic.agent import ActorCritic
from jaxrl.agents.actor_critic.state import ActorCriticState, NetworkState
from jaxrl.agents.parts.auxiliary import AUXILIARY
from jaxrl.agents.parts.batch import Batch
from jaxrl.agents.parts.optimizer import Optimizer
from jaxrl.agents.q_learning.value_models import Atoms
from jaxrl.cpu import random
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Network, Weights
from jaxrl.types import Metrics, PyTree, Step, TimeStep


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
    expectile: float
    beta: float
    most_weight: float

    @property
    def networks(self) -> dict[str, Network]:
        return super().networks | {"value": self.value_network}

    def init(self, key: Array, timestep: TimeStep) -> ActorCriticState:
        key, value_key = random.split(key)
        weights = self.value_network.init(value_key)
        value = NetworkState(weights, None, self.optimizer.init(weights.params))
        return replace(super().init(key, timestep), value=value)

    def _update(
        self, step: Step, state: ActorCriticState, batch: Batch, key: Array, number: Array
    ) -> tuple[ActorCriticState, Array, Metrics]:
        assert state.value is not None, "`init` makes it"
        target_key, value_key, actor_key, critic_key = random.split(key, 4)
        frozen = state.critic.target or state.critic.weights
        q = self.critic.atoms(self._of_taken(frozen, batch, Mode.TARGET, target_key)[0]).mean()
        value, value_loss = self._fit_value(step, batch, value_key, state.value, q)

        network = self.value_network
        sources = batch.sources(network, value.weights, Mode.TARGET, value_key).rows
        now, after = (
            network.read(value.weights, features, Mode.TARGET, value_key)
            for features in (sources, batch.destinations(network, value.weights, value_key))
        )
        weight = jnp.exp(jnp.minimum(self.beta * (q - now), jnp.log(self.most_weight)))

        def loss_of(output: Any) -> tuple[Array, None]:
            return -weight * self.actions.log_prob(output, batch.mask, batch.action), None

        trainer = replace(self._actor_trainer, optimizer=self.actor_optimizer)
        actor, imitation = trainer(loss_of, state.actor, batch, actor_key, step)

        targets = batch.reward + batch.discount * after
        critic, fitted, metrics = self._fit_critics(step, batch, critic_key, state.critic, targets)
        errors, in_task_units = jnp.abs(targets - fitted), self.policy(state).in_task_units
        metrics |= {
            "q_value": in_task_units(batch.mean(fitted)),
            "value": in_task_units(batch.mean(now)),
            "td_error": in_task_units(batch.mean(errors)),
            "value_loss": value_loss,
            "actor_loss": imitation.metrics["loss"],
            "advantage_weight": batch.mean(weight),
        }
        state = self._move_targets(replace(state, actor=actor, critic=critic, value=value))
        return state, errors, {**metrics, AUXILIARY: imitation.aux[1]}

    def _of_taken(
        self, weights: Weights, batch: Batch, mode: Mode, key: Array
    ) -> tuple[Array, Any]:
        """The critics' outputs for the batch's actions, `[R, C, N]`, and their features."""
        features = batch.sources(self.critic_network, weights, mode, key)
        code = self.actions.encode(batch.action)
        outputs = self.critic_network.read(weights, features.rows, mode, key, code)
        return self.actions.of_taken(outputs, batch.action), features

    def _fit_value(
        self, step: Step, batch: Batch, key: Array, own: NetworkState, q: Array
    ) -> tuple[NetworkState, Array]:
        def loss(params: PyTree) -> tuple[Array, PyTree]:
            weights = replace(own.weights, params=params)
            features = batch.sources(self.value_network, weights, Mode.LEARN, key)
            values = self.value_network.read(weights, features.rows, Mode.LEARN, key)
            each = losses.expectile_loss(values, q, self.expectile, stop_gradient=False)
            return batch.weighted_mean(each) + features.sown_loss, features.batch_stats

        descent = self.optimizer.descend(loss, own.weights.params, own.optimizer, step)
        return own.after(descent, descent.aux), descent.metrics["loss"]

    def _fit_critics(
        self, step: Step, batch: Batch, key: Array, own: NetworkState, targets: Array
    ) -> tuple[NetworkState, Array, Metrics]:
        def loss(params: PyTree) -> tuple[Array, PyTree]:
            weights = replace(own.weights, params=params)
            outputs, features = self._of_taken(weights, batch, Mode.LEARN, key)
            each = self.critic.fit(outputs, Atoms(targets[:, None]))
            fitted = self.critic.returns(outputs).mean().mean(-1)
            return batch.weighted_mean(each) + features.sown_loss, (fitted, features.batch_stats)

        descent = self.optimizer.descend(loss, own.weights.params, own.optimizer, step)
        fitted, batch_stats = descent.aux
        return own.after(descent, batch_stats), fitted, descent.metrics
