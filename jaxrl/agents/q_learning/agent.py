"""Q-learning from replay. DQN and its relatives differ only in the parts that it is given."""

from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.agents.parts.optimizer import Optimizer
from jaxrl.agents.parts.replay_loop import Batch, Reader, ReplayLoop
from jaxrl.agents.parts.rewards import PolicyState, ReturnStatistics
from jaxrl.agents.q_learning.acting import ValueAgent
from jaxrl.agents.q_learning.targets import TargetNetwork, TargetRule
from jaxrl.agents.q_learning.value_models import Atoms
from jaxrl.distributions import EpsilonGreedy
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Memory, Weights
from jaxrl.replay import ReplayState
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
    """

    optimizer: Optimizer
    loop: ReplayLoop
    reader: Reader
    rule: TargetRule
    target_network: TargetNetwork
    double: bool = False

    def init(self, key: Array, timestep: TimeStep) -> QState:
        envs = len(timestep.first)
        weights = self.network.init(key, *self.model.head_arguments())
        action, core = jnp.zeros(envs, jnp.int32), self.initial_memory(envs).core
        return QState(
            weights=weights,
            target=self.target_network.init(weights),
            optimizer=self.optimizer.init(weights.params),
            returns=self.rewards.init(envs),
            replay=self.loop.replay.init(timestep, action, self.rollout_length, core),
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
        """The extras are the core's state before the row, from which replayed sequences start."""
        read, after = self._step(key, policy, memory, timestep, explore=explore)
        epsilon = jnp.where(self.loop.warming_up(step), 1.0, self.epsilon.at(step))
        choice = EpsilonGreedy(self._scores(read), epsilon, timestep.action_mask)
        return choice.sample(key) if explore else choice.mode(), after, memory and memory.core

    def learn(
        self, key: Array, state: QState, rollout: Rollout, step: Step
    ) -> tuple[QState, Metrics]:
        assert state.replay is not None, "only an update sees the state without its replay"
        ring = self.loop.replay.add(state.replay, rollout, step, rollout.extras)
        weights = self.network.observe(state.weights, rollout)
        returns = self.rewards.observe(state.returns, rollout)
        state, ring, metrics = self.loop.run(
            partial(self._update, step),
            key,
            replace(state, weights=weights, returns=returns, replay=None),
            ring,
            step,
            self.reader,
            partial(self.rewards.of, returns),
        )
        target = self.target_network.after_rollout(state.target, state.weights, step)
        metrics["epsilon"] = self.epsilon.at(step)
        return replace(state, target=target, replay=ring), metrics

    def _update(
        self, step: Step, state: QState, batch: Batch, key: Array, number: Array
    ) -> tuple[QState, Array, Metrics]:
        target_key, network_key, model_key = jax.random.split(key, 3)
        target = self._target(state, batch, target_key)

        def loss(params: PyTree) -> tuple[Array, PyTree]:
            weights = replace(state.weights, params=params)
            features = batch.sources(self.network, weights, Mode.LEARN, network_key)
            read = self._head(weights, features.rows, Mode.LEARN, network_key)
            fit = self.model.fit(read, model_key, batch.action, target.map(self._rescaled))
            q = fit.prediction.map(self._unscaled).mean()
            return batch.weighted_mean(fit.loss), (fit.error, q, features.batch_stats)

        descent = self.optimizer.descend(loss, state.weights.params, state.optimizer, step)
        errors, q, batch_stats = descent.aux
        weights = replace(state.weights, params=descent.params, batch_stats=batch_stats)
        trailing = self.target_network.after_update(state.target, weights)
        in_task_units = self.policy(state).in_task_units
        metrics = {
            "q_value": in_task_units(batch.mean(q)),
            "td_error": in_task_units(batch.mean(jnp.abs(target.mean() - q))),
        }
        state = replace(state, weights=weights, target=trailing, optimizer=descent.state)
        return state, errors, metrics | descent.metrics

    def _target(self, state: QState, batch: Batch, key: Array) -> Atoms:
        target_key, online_key, model_key = jax.random.split(key, 3)
        trailing = state.target or state.weights

        def at_destinations(weights: Weights, key: Array) -> PyTree:
            features = batch.destinations(self.network, weights, key)
            return self._head(weights, features, Mode.TARGET, key)

        def source_scores() -> Array:
            features = batch.sources(self.network, trailing, Mode.TARGET, target_key).rows
            return self._scores(self._head(trailing, features, Mode.TARGET, target_key))

        read = at_destinations(trailing, target_key)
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
