"""Policy gradients. REINFORCE, A2C and PPO differ only in the parts that this agent is given."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl import losses
from jaxrl.agents.parts.base import Assembled
from jaxrl.agents.parts.epochs import Epochs, OnPolicyState
from jaxrl.agents.parts.optimizer import Optimizer
from jaxrl.agents.parts.rewards import PolicyState, Rewards
from jaxrl.agents.parts.updates import or_zero
from jaxrl.agents.policy_gradient.actions import Actions, per_row
from jaxrl.agents.policy_gradient.estimators import Estimator
from jaxrl.agents.policy_gradient.networks import Networks
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import merge_time
from jaxrl.types import Metrics, PyTree, Rollout, Step, TimeStep


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class _Rows:
    """What the loss needs of each transition. Log-probabilities and values are as when acting."""

    action: Array
    log_prob: Array
    value: Array
    target: Array
    mask: Array | None
    valid: Array


@dataclass(frozen=True, kw_only=True)
class PolicyGradient(Assembled):
    """Descends `surrogate - entropy bonus + value loss` over epochs of one rollout.

    Attributes:
        surrogate: `(log_probs, old_log_probs, advantages) -> loss`, each `[R]`.
        clip: Set if the surrogate is built on a probability ratio. The networks then learn as
            they acted, without dropout and with fixed statistics, so the first ratio is 1.
    """

    networks: Networks
    actions: Actions
    estimator: Estimator
    surrogate: Callable[[Array, Array, Array], Array]
    optimizer: Optimizer
    rewards: Rewards
    epochs: Epochs
    entropy_coefficient: float
    value_coefficient: float
    normalize_advantages: bool
    clip: float | None = None
    value_clip: float | None = None

    @property
    def bootstraps(self) -> bool:
        return not self.estimator.lags

    def init(self, key: Array, timestep: TimeStep) -> OnPolicyState:
        weights, envs = self.networks.init(key), len(timestep.first)
        state = OnPolicyState(
            weights=weights,
            optimizer=self.optimizer.init(self.networks.params(weights)),
            returns=self.rewards.init(envs),
        )
        if not self.estimator.lags:
            return state
        memory = self.initial_memory(envs)
        act = partial(self.act, key, self.policy(state), memory, timestep, Step.final())
        action, _, log_prob = jax.eval_shape(partial(act, explore=True))
        blank = Rollout.blank(self.rollout_length, timestep, action, log_prob, memory)
        return replace(state, previous=blank)

    def initial_memory(self, batch: int) -> PyTree:
        return self.networks.initial_memory(batch)

    def policy(self, state: OnPolicyState) -> PolicyState:
        return PolicyState(state.weights, self.rewards.scale(state.returns))

    def parameters(self, state: OnPolicyState) -> PyTree:
        return self.networks.params(state.weights)

    def act(
        self,
        key: Array,
        policy: PolicyState,
        memory: PyTree,
        timestep: TimeStep,
        step: Step,
        *,
        explore: bool,
    ) -> tuple[Array, PyTree, Array]:
        """The extras are the actions' log-probabilities. The compiler drops the unused critic."""
        mode = Mode.ACT if explore else Mode.EVALUATE
        outputs, memory = self.networks.step(policy.weights, memory, timestep, mode, key)
        choice = self.actions.distribution(outputs["policy"], timestep.action_mask)
        action = choice.sample(key) if explore else choice.mode()
        return action.reshape(-1, *self.actions.shape), memory, per_row(choice.log_prob(action))

    def distribution(self, policy: PolicyState, memory: PyTree, timestep: TimeStep) -> Any:
        output = self._evaluated(policy, memory, timestep)["policy"]
        return self.actions.distribution(output, timestep.action_mask)

    def learn(
        self, key: Array, state: OnPolicyState, rollout: Rollout, step: Step
    ) -> tuple[OnPolicyState, Metrics]:
        value_key, epochs_key = jax.random.split(key)
        state = replace(state, returns=self.rewards.observe(state.returns, rollout))

        def values_of(rollout: Rollout) -> Array:
            inputs, shape = self.networks.inputs(rollout), rollout.timestep.first.shape
            outputs, _ = self.networks.unroll(state.weights, inputs, Mode.ACT, value_key)
            return outputs.get("value", jnp.zeros(shape)).reshape(shape)

        rewards_of = partial(self.rewards.of, state.returns)
        estimate = self.estimator(state.previous, rollout, rewards_of, values_of)
        learned, valid = estimate.rollout, estimate.valid
        rows = _Rows(
            action=or_zero(learned.action, valid),
            log_prob=or_zero(learned.extras, valid),
            value=estimate.values,
            target=estimate.returns,
            mask=jax.tree.map(lambda x: x[:-1], learned.timestep.action_mask),
            valid=valid,
        )
        inputs = tuple(one.sources() for one in self.networks.inputs(learned))
        ready = step.iteration > 0 if self.estimator.lags else None
        state, metrics = self.epochs.run(
            partial(self._update, step), epochs_key, state, inputs, rows, ready
        )
        weights = state.weights
        if self.clip is not None:
            _, weights = self.networks.unroll(weights, inputs, Mode.LEARN, value_key, valid)
        if self.networks.has_critic:
            scale = self.policy(state).in_task_units
            metrics["value"] = scale(losses.masked_mean(rows.value, valid))
            metrics["explained_variance"] = losses.explained_variance(
                rows.value, rows.target, valid
            )
        previous = rollout if self.estimator.lags else None
        weights = self.networks.observe(weights, rollout)
        return replace(state, weights=weights, previous=previous), metrics

    def _evaluated(self, policy: PolicyState, memory: PyTree, row: TimeStep) -> dict[str, Any]:
        return self.networks.step(policy.weights, memory, row, Mode.EVALUATE, jax.random.key(0))[0]

    def _update(
        self, step: Step, state: OnPolicyState, inputs: PyTree, rows: _Rows, key: Array
    ) -> tuple[OnPolicyState, Metrics]:
        mode = Mode.LEARN if self.clip is None else Mode.ACT

        def loss(params: PyTree) -> tuple[Array, PyTree]:
            weights = self.networks.with_params(state.weights, params)
            outputs, weights = self.networks.unroll(weights, inputs, mode, key, rows.valid)
            total, metrics = self._loss(outputs, merge_time(rows))
            return total, (weights, metrics)

        descent = self.optimizer.descend(loss, self.parameters(state), state.optimizer, step)
        weights, metrics = descent.aux
        weights = self.networks.with_params(weights, descent.params)
        return replace(state, weights=weights, optimizer=descent.state), metrics | descent.metrics

    def _loss(self, outputs: dict[str, Any], rows: _Rows) -> tuple[Array, Metrics]:
        def mean(values: Array) -> Array:
            return losses.masked_mean(values, rows.valid)

        choice = self.actions.distribution(outputs["policy"], rows.mask)
        log_prob = per_row(choice.log_prob(rows.action.reshape(choice.mode().shape)))
        log_prob, advantages = or_zero(log_prob, rows.valid), rows.target - rows.value
        if self.normalize_advantages:
            advantages = losses.standardize(advantages, rows.valid)
        log_ratio = log_prob - rows.log_prob
        metrics = {
            "policy_loss": mean(self.surrogate(log_prob, rows.log_prob, advantages)),
            "entropy": mean(per_row(choice.entropy())),
            # Unbiased for KL(old || new) and never negative. The bound keeps it finite.
            "kl": mean(jnp.expm1(jnp.minimum(log_ratio, 20.0)) - log_ratio),
        }
        for name, values in self.actions.describe(choice).items():
            metrics[name] = mean(values.reshape(len(values), -1).mean(-1))
        total = metrics["policy_loss"] - self.entropy_coefficient * metrics["entropy"]
        if self.clip is not None:
            metrics["clip_fraction"] = mean(1.0 * (jnp.abs(jnp.expm1(log_ratio)) > self.clip))
        if "value" in outputs:
            old, clip = rows.value, self.value_clip
            errors = losses.value_loss(outputs["value"], rows.target, old_values=old, clip=clip)
            metrics["value_loss"] = mean(errors)
            total += self.value_coefficient * metrics["value_loss"]
        return total, metrics


@dataclass(frozen=True, kw_only=True)
class PolicyGradientWithCritic(PolicyGradient):
    """A policy-gradient agent whose networks have a value head."""

    def values(
        self, policy: PolicyState, memory: PyTree, timestep: TimeStep, action: Array | None = None
    ) -> Array:
        """The critic's value of the state, `[B]`."""
        return policy.in_task_units(self._evaluated(policy, memory, timestep)["value"])
