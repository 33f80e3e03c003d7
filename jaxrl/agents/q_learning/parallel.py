"""Q(lambda) on fresh rollouts from many environments, without replay or a target network."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import losses
from jaxrl.agents.parts.auxiliary import with_auxiliary_metrics
from jaxrl.agents.parts.batch import Samples
from jaxrl.agents.parts.epochs import Epochs, OnPolicyState
from jaxrl.agents.parts.rewards import PolicyState
from jaxrl.agents.parts.updates import or_zero
from jaxrl.agents.parts.windows import windows_of
from jaxrl.agents.q_learning.value_agent import ValueAgent
from jaxrl.agents.q_learning.value_models import Atoms, taken
from jaxrl.cpu import random
from jaxrl.distributions import EpsilonGreedy, greedy
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Features, Inputs, Memory, Network, Weights, merge_time
from jaxrl.settings import share
from jaxrl.types import Metrics, PyTree, Rollout, Step, TimeStep


@dataclass(frozen=True, kw_only=True)
class ParallelQLearning(ValueAgent):
    """Regresses action values on Peng's Q(lambda) returns, which are fixed for a rollout.

    Where random actions are repeated, a return stops before each of them, as Watkins' does.
    Following them would teach the value of a far worse policy.
    """

    epochs: Epochs
    trace_decay: Annotated[float, share("The lambda of the Q(lambda) return.")] = 0.65

    def init(self, key: Array, timestep: TimeStep) -> OnPolicyState:
        envs = len(timestep.first)
        extras = jnp.zeros(envs), jnp.zeros(envs, bool)
        blank = Rollout.blank(1, timestep, jnp.zeros(envs, jnp.int32), extras, None)
        weights = self._initial_weights(key, blank)
        optimizer, parts = self.optimizer.init(weights.params), self._first_parts(key, blank)
        return OnPolicyState(weights, None, optimizer, returns=self.rewards.init(envs), parts=parts)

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
        """The extras are the best legal value, so that targets need no second forward pass, and
        whether the action was the greedy one.
        """
        read, after = self._step(key, policy, memory, timestep, explore=explore)
        scores = self._acting(policy, key, step)._scores(read)
        choice = EpsilonGreedy(scores, self.epsilon.at(step), timestep.action_mask)
        best = taken(choice.values, choice.mode())
        action, _, after = self._choose(key, choice, memory, after, timestep.first, explore)
        return action, after, (best, action == choice.mode())

    def learn(
        self, key: Array, state: OnPolicyState, rollout: Rollout, step: Step
    ) -> tuple[OnPolicyState, Metrics]:
        value_key, epochs_key = random.split(key)
        collected, rollout = rollout, step.on_batch(key, rollout)
        rows, valid = rollout.timestep, rollout.valid
        state = replace(state, returns=self.rewards.observe(state.returns, rollout))
        inputs = self.network.inputs(rollout.memory, rows)
        features = self.network.last_features(state.weights, inputs, Mode.TARGET, value_key)
        read = self._head(state.weights, features, Mode.TARGET, value_key)
        q = self._acting(self.policy(state), value_key, step)._scores(read)
        final = taken(q, greedy(q, jax.tree.map(lambda x: x[-1], rows.action_mask)))
        rewards, discounts = self.rewards.of(state.returns, rows)
        best, is_greedy = rollout.extras
        follows = jnp.roll(is_greedy, -1, 0) if self.persistence.repeat > 1 else 1
        targets = losses.lambda_returns(
            rewards,
            discounts,
            jnp.concatenate([best[1:], final[None]]),
            self.trace_decay * follows,
            valid=valid,
            stop_gradient=False,
        )
        action, reward = or_zero(rollout.action, valid), or_zero(rewards, valid)
        steps = {"action": action, "reward": reward, "valid": valid}
        seen = self.auxiliary.of_rollout(self.network, state.weights, inputs, value_key, **steps)
        windows = partial(
            windows_of, rollout, inputs.stacks, partial(self.rewards.of, state.returns)
        )
        index = jnp.arange(valid.size).reshape(valid.shape)
        update, samples = (
            partial(self._update, step, windows),
            (action, targets, seen, index, valid),
        )
        state, metrics = self.epochs.run(update, epochs_key, state, inputs.sources(), samples)
        state = replace(state, weights=self.network.observe(state.weights, collected))
        return state, with_auxiliary_metrics(metrics | {"epsilon": self.epsilon.at(step)})

    def _update(
        self,
        step: Step,
        windows: Callable[..., Rollout],
        state: OnPolicyState,
        inputs: Inputs,
        rows: PyTree,
        key: Array,
    ) -> tuple[OnPolicyState, Metrics]:
        action, targets, seen, index, valid = merge_time(rows)

        def sources(network: Network, weights: Weights, mode: Mode, key: Array) -> Features:
            return network.features(weights, inputs, mode, key, rows[-1])

        steps = partial(windows, index)
        samples = Samples(
            action=action, valid=valid, weight=jnp.ones(()), sources=sources, steps=steps
        )
        encoders = self._encoders(self.network, state.weights, None, key)
        bound, parts = self._updating(state, encoders, samples, step)
        target = Atoms(targets[:, None])
        state, _, metrics = bound._regress(state, samples, seen, target, (key, key), step, parts)
        return state, metrics
