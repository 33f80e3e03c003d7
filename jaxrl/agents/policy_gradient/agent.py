"""Policy gradients. REINFORCE, A2C, PPO and IMPALA differ only in the parts that it is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl import losses
from jaxrl.agents.parts.auxiliary import AUXILIARY, Seen, sown_metric, with_auxiliary_metrics
from jaxrl.agents.parts.base import NetworkAgent
from jaxrl.agents.parts.batch import Samples
from jaxrl.agents.parts.context import Context, Parts
from jaxrl.agents.parts.epochs import Epochs, OnPolicyState
from jaxrl.agents.parts.histogram import BEYOND_SUPPORT, Histogram, is_beyond
from jaxrl.agents.parts.rewards import PolicyState
from jaxrl.agents.parts.updates import masked_means, or_zero
from jaxrl.agents.parts.weights import fitted, params_of
from jaxrl.agents.parts.windows import windows_of
from jaxrl.agents.policy_gradient.actions import Actions, per_row
from jaxrl.agents.policy_gradient.estimators import AdvantageEstimator
from jaxrl.agents.policy_gradient.networks import Networks, ScalarValue
from jaxrl.cpu import random
from jaxrl.networks.activations import Layer
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Weights, merge_time
from jaxrl.replay.kept import KeptIfRead
from jaxrl.settings import About
from jaxrl.types import Metrics, PyTree, Rollout, Step, TimeStep


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class _Transitions:
    """What the loss needs of each transition. Log-probabilities and values are as when acting."""

    action: Array
    log_prob: Array
    value: Array
    target: Array
    advantage: Array | None
    mask: Array | None
    valid: Array
    seen: Seen | None
    index: Array
    other_targets: Mapping[str, Array]


def _with_info(rollout: Rollout, info: PyTree) -> Rollout:
    return replace(rollout, timestep=replace(rollout.timestep, info=info))


def _log_prob(choice: Any, action: Array) -> Array:
    return per_row(choice.log_prob(action.reshape(choice.mode().shape)))


@dataclass(frozen=True, kw_only=True)
class PolicyGradient(NetworkAgent):
    """Descends `surrogate - entropy bonus + value loss` over epochs of one rollout.

    Attributes:
        surrogate: `(log_probs, old_log_probs, advantages) -> loss`, each `[R]`.
        clip: Set if the surrogate is built on a probability ratio. The networks then learn as
            they acted, without dropout and with fixed statistics, so the first ratio is 1.
        acting: In a team, who took each action of a rollout. The returns run on through the rows
            of the others, but no loss counts them.
    """

    networks: Networks
    actions: Actions
    estimator: AdvantageEstimator
    surrogate: Callable[[Array, Array, Array], Array]
    epochs: Epochs
    entropy_coefficient: Annotated[float, About("The weight of the entropy bonus.", at_least=0)] = (
        0.01
    )
    value_coefficient: Annotated[float, About("The weight of the value loss.", at_least=0)] = 0.5
    normalize_advantages: Annotated[bool, About("Standardise each minibatch's advantages.")] = True
    clip: float | None = None
    critic: ScalarValue | Histogram = field(default_factory=ScalarValue)
    acting: Callable[[Rollout], Array] | None = None
    places: ClassVar = {"estimator": ("estimator",)}

    @property
    def is_team(self) -> bool:
        return self.acting is not None

    @property
    def bootstraps(self) -> bool:
        return not self.estimator.lags

    def init(self, key: Array, timestep: TimeStep) -> OnPolicyState:
        (actor, *others), envs = self.networks.init(key), len(timestep.first)
        memory, policy = self.initial_memory(envs), PolicyState((actor, *others), None)
        act = partial(self.act, key, policy, memory, timestep, Step.final(), explore=True)
        action, _, log_prob = jax.eval_shape(act)
        blank = partial(
            Rollout.blank, timestep=timestep, action=action, extras=log_prob, memory=memory
        )
        encoders = self._encoders(self.networks.members[0], actor, None, key)
        weights = self.auxiliary.init(encoders, blank(1)), *others
        state = OnPolicyState(
            weights,
            None,
            self.optimizer.init(params_of(weights)),
            returns=self.rewards.init(envs),
            parts=self._first_parts(key, blank(1)),
        )
        if not self.estimator.lags:
            return state
        previous = blank(self.rollout_length)
        info = KeptIfRead(previous.timestep.info)
        return replace(state, previous=_with_info(previous, None), previous_info=info)

    def initial_memory(self, batch: int) -> PyTree:
        return self.networks.initial_memory(batch)

    def weights(self, state: OnPolicyState) -> dict[str, Weights]:
        return self.networks.by_name(state.weights)

    def with_weights(self, state: OnPolicyState, weights: Mapping[str, Weights]) -> OnPolicyState:
        new = tuple(fitted(self.weights(state), weights).values())
        return state.with_weights(new, self.optimizer)

    def activations(self, state: OnPolicyState, rollout: Rollout) -> dict[str, dict[str, Layer]]:
        each = zip(self.networks.members, state.weights, self.networks.inputs(rollout), strict=True)
        return self.networks.by_name([one.activations(own, x.sources()) for one, own, x in each])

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
        outputs, memory = self._networks_at(step).step(policy.weights, memory, timestep, mode, key)
        choice = self.actions.distribution(outputs["policy"], timestep.action_mask)
        action = choice.sample(key) if explore else choice.mode()
        return action.reshape(-1, *self.actions.shape), memory, per_row(choice.log_prob(action))

    def distribution(self, policy: PolicyState, memory: PyTree, timestep: TimeStep) -> Any:
        output = self._evaluated(policy, memory, timestep)["policy"]
        return self.actions.distribution(output, timestep.action_mask)

    def learn(
        self, key: Array, state: OnPolicyState, rollout: Rollout, step: Step
    ) -> tuple[OnPolicyState, Metrics]:
        value_key, epochs_key = random.split(key)
        collected, rollout = rollout, step.on_batch(key, rollout)
        state = replace(state, returns=self.rewards.observe(state.returns, rollout))

        def outputs_of(rollout: Rollout) -> dict[str, Any]:
            inputs = self.networks.inputs(rollout)
            return self._networks_at(step).unroll(state.weights, inputs, Mode.ACT, value_key)[0]

        def values_of(rollout: Rollout, name: str = "value") -> Array:
            outputs, shape = outputs_of(rollout), rollout.timestep.first.shape
            if name != "value":
                return outputs[name].reshape(shape)  # type: ignore[no-any-return]
            return (
                self.critic.mean(outputs[name]).reshape(shape)
                if name in outputs
                else jnp.zeros(shape)
            )

        def log_ratios_of(rollout: Rollout) -> Array:
            valid, masks = rollout.valid, merge_time(rollout.timestep.action_mask)
            sources = jax.tree.map(
                lambda x: x[: valid.size], (outputs_of(rollout)["policy"], masks)
            )
            action = merge_time(or_zero(rollout.action, valid))
            log_prob = _log_prob(self.actions.distribution(*sources), action)
            return or_zero(log_prob.reshape(valid.shape) - rollout.extras, valid)

        rewards_of = partial(self.rewards.of, state.returns)

        def windows_in(rollout: Rollout) -> Callable[..., Rollout]:
            return partial(windows_of, rollout, self.networks.inputs(rollout)[0].stacks, rewards_of)

        actor, index = (self.networks.members[0], state.weights[0]), jnp.arange(rollout.valid.size)
        context = Context(
            key=key,
            step=step,
            batch=rollout,
            _encoders=self._encoders(*actor, None, key),
            _steps=lambda horizon: windows_in(rollout)(index, horizon),
        )
        bound, parts = self._bound(state.parts, context)
        previous = state.previous and _with_info(state.previous, state.previous_info.read())  # type: ignore[union-attr]
        estimate = bound.estimator(previous, rollout, rewards_of, values_of, log_ratios_of)
        learned, valid = estimate.rollout, estimate.valid
        valid = valid & self.acting(learned) if self.acting else valid
        inputs, action = self.networks.inputs(learned), or_zero(learned.action, valid)
        reward = or_zero(rewards_of(learned.timestep)[0], valid)
        samples = _Transitions(
            action=action,
            log_prob=or_zero(learned.extras, valid),
            value=estimate.values,
            target=estimate.returns,
            advantage=estimate.advantages,
            mask=jax.tree.map(lambda x: x[:-1], learned.timestep.action_mask),
            valid=valid,
            seen=self.auxiliary.of_rollout(
                *actor, inputs[0], value_key, action=action, reward=reward, valid=valid
            ),
            index=jnp.arange(valid.size).reshape(valid.shape),
            other_targets=dict(estimate.other_returns),
        )
        inputs = tuple(one.sources() for one in inputs)
        ready = step.iteration > 0 if self.estimator.lags else None
        state, metrics = self.epochs.run(
            partial(self._update, step, windows_in(learned)),
            epochs_key,
            state,
            inputs,
            samples,
            ready,
        )
        weights = state.weights
        if self.clip is not None:
            _, weights = self.networks.unroll(weights, inputs, Mode.LEARN, value_key, valid)
        if self.networks.has_critic:
            scale = self.policy(state).in_task_units
            metrics["value"] = scale(losses.masked_mean(samples.value, valid))
            metrics["explained_variance"] = losses.explained_variance(
                samples.value, samples.target, valid
            )
        state = replace(
            state, weights=self.networks.observe(weights, collected), parts=parts.states
        )
        if state.previous_info is not None:
            info = state.previous_info.written(lambda _, new: new, rollout.timestep.info)
            state = replace(state, previous=_with_info(rollout, None), previous_info=info)
        return state, with_auxiliary_metrics(parts.metrics | metrics)

    def _networks_at(self, step: Step) -> Networks:
        """A rollout is learned from under the parameter noise that it was collected with."""
        iteration = step.iteration.astype(jnp.uint32)
        return self.networks.with_noise(random.fold_in(random.seed_key(0), iteration))

    def _evaluated(self, policy: PolicyState, memory: PyTree, row: TimeStep) -> dict[str, Any]:
        return self.networks.step(policy.weights, memory, row, Mode.EVALUATE, jax.random.key(0))[0]

    def _update(
        self,
        step: Step,
        windows: Callable[..., Rollout],
        state: OnPolicyState,
        inputs: PyTree,
        rows: _Transitions,
        key: Array,
    ) -> tuple[OnPolicyState, Metrics]:
        networks, mode = self._networks_at(step), Mode.LEARN if self.clip is None else Mode.ACT
        flat = merge_time(rows)
        samples = Samples(
            action=flat.action,
            valid=flat.valid,
            weight=jnp.ones(()),
            sources=lambda network, *how: network.features(how[0], inputs[0], *how[1:], rows.valid),
            steps=partial(windows, flat.index),
        )

        def loss(weights: PyTree) -> tuple[Array, PyTree]:
            outputs, (actor, *others) = networks.unroll(weights, inputs, mode, key, rows.valid)
            total, metrics = self._loss(outputs, flat)
            encoders = self._encoders(networks.members[0], weights[0], None, key)
            terms, kept = self.auxiliary.losses(
                encoders, flat.seen, outputs["features"], samples, step
            )
            terms = sown_metric(outputs["sown_loss"]) | terms
            weights = replace(actor, auxiliary_state=kept), *others
            return sum(terms.values(), total), (weights, {**metrics, AUXILIARY: terms})

        no_parts = Parts(Context(key=key, step=step), None)
        state, metrics, of_descent = state.descend(
            self.optimizer, loss, step, no_parts, networks.names
        )
        return state, metrics | of_descent

    def _loss(self, outputs: dict[str, Any], samples: _Transitions) -> tuple[Array, Metrics]:
        choice = self.actions.distribution(outputs["policy"], samples.mask)
        log_prob = or_zero(_log_prob(choice, samples.action), samples.valid)
        advantages = (
            samples.target - samples.value if samples.advantage is None else samples.advantage
        )
        if self.normalize_advantages:
            advantages = losses.standardize(advantages, samples.valid)
        log_ratio = log_prob - samples.log_prob
        each = {
            "policy_loss": self.surrogate(log_prob, samples.log_prob, advantages),
            "entropy": per_row(choice.entropy()),
        }
        for name, values in self.actions.describe(choice).items():
            each[name] = values.reshape(len(values), -1).mean(-1)
        if self.epochs.epochs * self.epochs.minibatches > 1:  # Else the policy has not yet moved.
            # Unbiased for KL(old || new) and never negative. The bound keeps it finite.
            each["kl"] = jnp.expm1(jnp.minimum(log_ratio, 20.0)) - log_ratio
            if self.clip is not None:
                each["clip_fraction"] = 1.0 * (jnp.abs(jnp.expm1(log_ratio)) > self.clip)
        if "value" in outputs:
            each["value_loss"] = self.critic.loss(outputs["value"], samples.target, samples.value)
        if support := getattr(self.critic, "support", None):
            each[BEYOND_SUPPORT] = is_beyond(support, samples.target)
        for name, targets in samples.other_targets.items():
            each[f"{name}_value_loss"] = losses.value_loss(
                outputs[name], targets, stop_gradient=False
            )
        metrics = masked_means(each, samples.valid)
        total = metrics["policy_loss"] - self.entropy_coefficient * metrics["entropy"]
        of_values = sum(mean for name, mean in metrics.items() if name.endswith("value_loss"))
        return total + self.value_coefficient * of_values, metrics


@dataclass(frozen=True, kw_only=True)
class PolicyGradientWithCritic(PolicyGradient):
    """A policy-gradient agent whose networks have a value head."""

    def values(
        self, policy: PolicyState, memory: PyTree, timestep: TimeStep, action: Array | None = None
    ) -> Array:
        """The critic's value of the state, `[B]`."""
        output = self._evaluated(policy, memory, timestep)["value"]
        return policy.in_task_units(self.critic.mean(output))
