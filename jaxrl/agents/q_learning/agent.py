"""Q-learning from replay. DQN and its relatives differ only in the parts that it is given."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import jax.numpy as jnp
from jax import Array

from jaxrl.agents.parts.auxiliary import with_auxiliary_metrics
from jaxrl.agents.parts.batch import Batch
from jaxrl.agents.parts.replay_loop import ReplayingState, ReplayLoop
from jaxrl.agents.parts.rewards import PolicyState
from jaxrl.agents.parts.weights import fitted
from jaxrl.agents.q_learning.targets import TargetNetwork, TargetRule
from jaxrl.agents.q_learning.value_agent import ValueAgent
from jaxrl.agents.q_learning.value_models import Atoms, spread_quantiles, taken
from jaxrl.cpu import random
from jaxrl.distributions import EpsilonGreedy
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Memory, Weights
from jaxrl.replay import Dataset
from jaxrl.settings import About
from jaxrl.types import Metrics, PyTree, Rollout, Step, TimeStep


@dataclass(frozen=True, kw_only=True)
class QLearning(ValueAgent):
    """Regresses a value model on the targets of a rule, over batches from replay.

    Double Q-learning is that of van Hasselt et al. (2016).

    Attributes:
        keeps_probabilities: Replay holds the chance that each action had, for the rule.
    """

    loop: ReplayLoop
    rule: TargetRule
    target_network: TargetNetwork
    double_q: Annotated[bool, About("Let the online network choose the next action.")] = False
    munchausen_online: Annotated[
        bool, About("Take Munchausen's bonus from the online network.")
    ] = False
    act_with_target: Annotated[bool, About("Let the target network choose actions.")] = False
    choose_by_target_samples: Annotated[
        bool, About("Choose the next action by the target's own samples, which saves a pass.")
    ] = True
    keeps_probabilities: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "loop", self.loop.reaching(self._horizon))

    def init(self, key: Array, timestep: TimeStep) -> ReplayingState:
        envs = len(timestep.first)
        action, memory = jnp.zeros(envs, jnp.int32), self.initial_memory(envs)
        extras = memory.core, jnp.zeros(envs) if self.keeps_probabilities else None
        blank = Rollout.blank(1, timestep, action, extras, memory)
        weights = self._initial_weights(key, blank)
        return ReplayingState(
            weights=weights,
            target=self.target_network.init(weights),
            optimizer=self.optimizer.init(weights.params),
            returns=self.rewards.init(envs),
            replay=self.loop.replay.init(timestep, action, self.rollout_length, *extras, extras),
            parts=self._first_parts(key, blank),
        )

    def targets(self, state: ReplayingState) -> dict[str, Weights]:
        return {"q": state.target} if state.target else {}

    def with_targets(self, state: ReplayingState, targets: Mapping[str, Weights]) -> ReplayingState:
        return replace(state, target=fitted(self.targets(state), targets).get("q"))

    def _acting_weights(self, state: ReplayingState) -> Weights:
        return state.target if self.act_with_target and state.target else state.weights  # type: ignore[no-any-return]

    def with_dataset(self, state: ReplayingState, dataset: Dataset) -> ReplayingState:
        shown = self.loop.shown(dataset.as_rollout())
        weights = self.network.primed(state.weights, shown)
        return replace(
            state.with_weights(weights, self.optimizer),
            returns=self.rewards.primed(state.returns, dataset, shown),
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
        scores = self._acting(policy, key, step)._scores(read)
        choice = EpsilonGreedy(scores, epsilon, timestep.action_mask)
        action, probs, after = self._choose(key, choice, memory, after, timestep.first, explore)
        probability = taken(probs, action) if self.keeps_probabilities else None
        return action, after, (memory and memory.core, probability)

    def learn(
        self, key: Array, state: ReplayingState, rollout: Rollout, step: Step
    ) -> tuple[ReplayingState, Metrics]:
        shown = self.loop.shown(rollout)
        state = replace(
            state,
            replay=self.loop.add(state.replay, rollout, step, *rollout.extras or ()),
            weights=self.network.observe(state.weights, shown),
            returns=self.rewards.observe(state.returns, step.on_batch(key, shown)),
        )
        rewards_of, core = partial(self.rewards.of, state.returns), self.initial_memory(1).core
        state, metrics = self.loop.run(self._update, key, state, step, rewards_of, core)
        target = self.target_network.after_rollout(state.target, state.weights, step)
        metrics["epsilon"] = self.epsilon.at(step)
        return replace(state, target=target), with_auxiliary_metrics(metrics)

    def _update(
        self, state: ReplayingState, batch: Batch, key: Array, step: Step, number: Array
    ) -> tuple[ReplayingState, Array, Metrics]:
        target_key, *keys = random.split(key, 3)
        encoders = self._encoders(self.network, state.weights, state.target, key)
        bound, parts = self._updating(state, encoders, batch, step)
        target = bound._target(state, batch, target_key)
        seen = self.auxiliary.of_batch(self.network, state.weights, batch, keys[0])
        state, errors, metrics = bound._regress(state, batch, seen, target, keys, step, parts)
        return state.with_target_moved(self.target_network.polyak_rate), errors, metrics

    def _target(self, state: ReplayingState, batch: Batch, key: Array) -> Atoms:
        target_key, online_key, model_key = random.split(key, 3)
        target_weights = state.target or state.weights

        def at_destinations(weights: Weights, key: Array) -> PyTree:
            features = batch.destinations(self.network, weights, key)
            return self._head(weights, features, Mode.TARGET, key)

        def source_scores() -> Array:
            weights = state.weights if self.munchausen_online else target_weights
            features = batch.sources(self.network, weights, Mode.TARGET, target_key).rows
            return self._scores(self._head(weights, features, Mode.TARGET, target_key))

        read = at_destinations(target_weights, target_key)
        after = self._atoms(read, model_key)
        if self.double_q:
            scores = self._scores(at_destinations(state.weights, online_key))
        else:
            scores = self._scores(read, after if self.choose_by_target_samples else None)
        return self.rule(batch, after, scores, source_scores)


@dataclass(frozen=True, kw_only=True)
class DistributionalQLearning(QLearning):
    """Q-learning whose value model holds more than the mean."""

    def quantiles(
        self, policy: PolicyState, memory: Memory, timestep: TimeStep, taus: Array
    ) -> Array:
        """The return's quantiles at the fractions `taus`: `[B, A, len(taus)]`."""
        read = self._evaluating(policy, memory, timestep)
        model = self._acting(policy).model
        if getattr(model, "support", None) and policy.reward_scale is not None:
            quantiles = spread_quantiles(model.atoms(read), taus)
        else:
            quantiles = model.quantiles(read, taus)
        return policy.in_task_units(self._unscaled(quantiles))
