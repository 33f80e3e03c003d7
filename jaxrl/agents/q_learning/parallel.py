"""Q(lambda) on fresh rollouts from many environments, without replay or a target network."""

from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import losses
from jaxrl.agents.parts.auxiliary import AUXILIARY, with_auxiliary_metrics
from jaxrl.agents.parts.epochs import Epochs, OnPolicyState
from jaxrl.agents.parts.rewards import PolicyState
from jaxrl.agents.parts.updates import or_zero
from jaxrl.agents.q_learning.value_agent import ValueAgent
from jaxrl.agents.q_learning.value_models import Atoms, taken
from jaxrl.cpu import random
from jaxrl.distributions import EpsilonGreedy, greedy
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Inputs, Memory, merge_time
from jaxrl.types import Metrics, PyTree, Rollout, Step, TimeStep


@dataclass(frozen=True, kw_only=True)
class ParallelQLearning(ValueAgent):
    """Regresses action values on Peng's Q(lambda) returns, which are fixed for a rollout."""

    epochs: Epochs
    trace_decay: float

    def init(self, key: Array, timestep: TimeStep) -> OnPolicyState:
        weights = self._initial_weights(key)
        return OnPolicyState(
            weights=weights,
            optimizer=self.optimizer.init(weights.params),
            returns=self.rewards.init(len(timestep.first)),
        )

    def act(
        self,
        key: Array,
        policy: PolicyState,
        memory: Memory,
        timestep: TimeStep,
        step: Step,
        *,
        explore: bool,
    ) -> tuple[Array, Memory, Array]:
        """The extras are the best legal value, so that targets need no second forward pass."""
        read, memory = self._step(key, policy, memory, timestep, explore=explore)
        choice = EpsilonGreedy(self._scores(read), self.epsilon.at(step), timestep.action_mask)
        best = taken(choice.values, choice.mode())
        return choice.sample(key) if explore else choice.mode(), memory, best

    def learn(
        self, key: Array, state: OnPolicyState, rollout: Rollout, step: Step
    ) -> tuple[OnPolicyState, Metrics]:
        value_key, epochs_key = random.split(key)
        collected, rollout = rollout, step.on_batch(key, rollout)
        rows, valid = rollout.timestep, rollout.valid
        state = replace(state, returns=self.rewards.observe(state.returns, rollout))
        inputs = self.network.inputs(rollout.memory, rows)
        features = self.network.last_features(state.weights, inputs, Mode.TARGET, value_key)
        q = self._scores(self._head(state.weights, features, Mode.TARGET, value_key))
        final = taken(q, greedy(q, jax.tree.map(lambda x: x[-1], rows.action_mask)))
        rewards, discounts = self.rewards.of(state.returns, rows)
        targets = losses.lambda_returns(
            rewards,
            discounts,
            jnp.concatenate([rollout.extras[1:], final[None]]),
            self.trace_decay,
            valid=valid,
            stop_gradient=False,
        )
        action = or_zero(rollout.action, valid)
        seen = self.auxiliary.of_rollout(
            self.network,
            state.weights,
            inputs,
            value_key,
            action=action,
            reward=or_zero(rewards, valid),
            valid=valid,
        )
        state, metrics = self.epochs.run(
            partial(self._update, step),
            epochs_key,
            state,
            inputs.sources(),
            (action, targets, seen, valid),
        )
        state = replace(state, weights=self.network.observe(state.weights, collected))
        return state, with_auxiliary_metrics(metrics | {"epsilon": self.epsilon.at(step)})

    def _update(
        self, step: Step, state: OnPolicyState, inputs: Inputs, rows: PyTree, key: Array
    ) -> tuple[OnPolicyState, Metrics]:
        action, targets, seen, valid = merge_time(rows)

        def loss(params: PyTree) -> tuple[Array, PyTree]:
            weights = replace(state.weights, params=params)
            features = self.network.features(weights, inputs, Mode.LEARN, key, rows[-1])
            read = self._head(weights, features.rows, Mode.LEARN, key)
            fit = self.model.fit(read, key, action, Atoms(targets[:, None]))
            auxiliary = self.auxiliary.losses(weights, seen, features.rows, key)
            total = sum(
                auxiliary.values(), losses.masked_mean(fit.loss, valid) + features.sown_loss
            )
            return total, (fit.prediction.mean(), features.batch_stats, auxiliary)

        descent = self.optimizer.descend(loss, state.weights.params, state.optimizer, step)
        q, batch_stats, auxiliary = descent.aux
        in_task_units = self.policy(state).in_task_units
        metrics = {
            "q_value": in_task_units(losses.masked_mean(q, valid)),
            "td_error": in_task_units(losses.masked_mean(jnp.abs(targets - q), valid)),
            AUXILIARY: auxiliary,
        }
        weights = replace(state.weights, params=descent.params, batch_stats=batch_stats)
        return replace(state, weights=weights, optimizer=descent.state), metrics | descent.metrics
