"""Q-learning from replay. DQN and its relatives differ only in the parts that it is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.agents.parts.auxiliary import AUXILIARY, with_auxiliary_metrics
from jaxrl.agents.parts.batch import Batch, Reader
from jaxrl.agents.parts.replay_loop import ReplayLoop
from jaxrl.agents.parts.rewards import PolicyState, ReturnStatistics
from jaxrl.agents.parts.weights import following
from jaxrl.agents.q_learning.targets import TargetNetwork, TargetRule
from jaxrl.agents.q_learning.value_agent import ValueAgent
from jaxrl.agents.q_learning.value_models import Atoms, taken
from jaxrl.cpu import random
from jaxrl.distributions import EpsilonGreedy
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Memory, Weights
from jaxrl.replay import Dataset, ReplayState
from jaxrl.types import Metrics, PyTree, Rollout, Step, TimeStep


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class QState:
    """The online and target weights, the optimizer's state, reward statistics and replay."""

    weights: Weights
    target: Weights | None
    optimizer: PyTree
    returns: ReturnStatistics | None
    replay: ReplayState | None


@dataclass(frozen=True, kw_only=True)
class QLearning(ValueAgent):
    """Regresses a value model on the targets of a rule, over batches from replay.

    Attributes:
        reader: Makes transitions, or sequences, of what replay samples.
        double: The online network scores the next actions (van Hasselt et al., 2016).
        online_sources: The online network scores the sources for the rule, not the target network.
        keeps_probabilities: Replay holds the chance that each action had, for the rule.
        penalty: `(q [R, A], batch) -> [R]`, which is added to the loss.
    """

    loop: ReplayLoop
    reader: Reader
    rule: TargetRule
    target_network: TargetNetwork
    double: bool = False
    online_sources: bool = False
    keeps_probabilities: bool = False
    penalty: Callable[[Array, Batch], Array] | None = None

    def init(self, key: Array, timestep: TimeStep) -> QState:
        envs = len(timestep.first)
        weights = self._initial_weights(key)
        action, core = jnp.zeros(envs, jnp.int32), self.initial_memory(envs).core
        probability = jnp.zeros(envs) if self.keeps_probabilities else None
        return QState(
            weights=weights,
            target=self.target_network.init(weights),
            optimizer=self.optimizer.init(weights.params),
            returns=self.rewards.init(envs),
            replay=self.loop.replay.init(timestep, action, self.rollout_length, core, probability),
        )

    def with_weights(self, state: QState, weights: Mapping[str, Weights]) -> QState:
        new = super().with_weights(state, weights)
        return replace(new, target=following(state.target, state.weights, new.weights))

    def with_dataset(self, state: QState, dataset: Dataset) -> QState:
        weights = self.network.primed(state.weights, dataset.as_rollout())
        return replace(
            state,
            weights=weights,
            target=following(state.target, state.weights, weights),
            returns=self.rewards.primed(state.returns, dataset),
            replay=self.loop.ring_beside(state.replay, dataset),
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
    ) -> tuple[Array, Memory, PyTree]:
        """The extras are the core's state before the row, from which replayed sequences start,
        and the action's probability if that is kept.
        """
        read, after = self._step(key, policy, memory, timestep, explore=explore)
        epsilon = jnp.where(self.loop.warming_up(step), 1.0, self.epsilon.at(step))
        choice = EpsilonGreedy(self._scores(read), epsilon, timestep.action_mask)
        action = choice.sample(key) if explore else choice.mode()
        probability = taken(choice.probs, action) if self.keeps_probabilities else None
        return action, after, (memory and memory.core, probability)

    def learn(
        self, key: Array, state: QState, rollout: Rollout, step: Step
    ) -> tuple[QState, Metrics]:
        ring = self.loop.add(state.replay, rollout, step, *rollout.extras or ())
        weights = self.network.observe(state.weights, rollout)
        returns = self.rewards.observe(state.returns, step.on_batch(key, rollout))
        state, ring, metrics = self.loop.run(
            partial(self._update, step),
            key,
            replace(state, weights=weights, returns=returns, replay=None),
            ring,
            step,
            self.reader,
            partial(self.rewards.of, returns),
            self.initial_memory(1).core,
        )
        target = self.target_network.after_rollout(state.target, state.weights, step)
        metrics["epsilon"] = self.epsilon.at(step)
        return replace(state, target=target, replay=ring), with_auxiliary_metrics(metrics)

    def _update(
        self, step: Step, state: QState, batch: Batch, key: Array, number: Array
    ) -> tuple[QState, Array, Metrics]:
        target_key, network_key, model_key = random.split(key, 3)
        target = self._target(state, batch, target_key)
        seen = self.auxiliary.of_batch(self.network, state.weights, batch, network_key)

        def loss(params: PyTree) -> tuple[Array, PyTree]:
            weights = replace(state.weights, params=params)
            features = batch.sources(self.network, weights, Mode.LEARN, network_key)
            read = self._head(weights, features.rows, Mode.LEARN, network_key)
            fit = self.model.fit(read, model_key, batch.action, target.map(self._rescaled))
            q = fit.prediction.map(self._unscaled).mean()
            auxiliary = self.auxiliary.losses(weights, seen, features.rows, network_key)
            each = fit.loss
            if self.penalty is not None:
                each += self.penalty(self._atoms(read).mean(), batch)
            total = sum(auxiliary.values(), batch.weighted_mean(each) + features.sown_loss)
            return total, (fit.error, q, features.batch_stats, auxiliary)

        descent = self.optimizer.descend(loss, state.weights.params, state.optimizer, step)
        errors, q, batch_stats, auxiliary = descent.aux
        weights = replace(state.weights, params=descent.params, batch_stats=batch_stats)
        target_weights = self.target_network.after_update(state.target, weights)
        in_task_units = self.policy(state).in_task_units
        metrics = {
            "q_value": in_task_units(batch.mean(q)),
            "td_error": in_task_units(batch.mean(jnp.abs(target.mean() - q))),
            AUXILIARY: auxiliary,
        }
        state = replace(state, weights=weights, target=target_weights, optimizer=descent.state)
        return state, errors, metrics | descent.metrics

    def _target(self, state: QState, batch: Batch, key: Array) -> Atoms:
        target_key, online_key, model_key = random.split(key, 3)
        target_weights = state.target or state.weights

        def at_destinations(weights: Weights, key: Array) -> PyTree:
            features = batch.destinations(self.network, weights, key)
            return self._head(weights, features, Mode.TARGET, key)

        def source_scores() -> Array:
            weights = state.weights if self.online_sources else target_weights
            features = batch.sources(self.network, weights, Mode.TARGET, target_key).rows
            return self._scores(self._head(weights, features, Mode.TARGET, target_key))

        read = at_destinations(target_weights, target_key)
        after = self._atoms(read, model_key)
        if self.double:
            scores = self._scores(at_destinations(state.weights, online_key))
        else:
            scores = self._scores(read, after)
        return self.rule(batch, after, scores, source_scores)


@dataclass(frozen=True, kw_only=True)
class DistributionalQLearning(QLearning):
    """Q-learning whose value model holds more than the mean."""

    def quantiles(
        self, policy: PolicyState, memory: Memory, timestep: TimeStep, taus: Array
    ) -> Array:
        """The return's quantiles at the fractions `taus`: `[B, A, len(taus)]`."""
        quantiles = self.model.quantiles(self._evaluating(policy, memory, timestep), taus)
        return policy.in_task_units(self._unscaled(quantiles))
