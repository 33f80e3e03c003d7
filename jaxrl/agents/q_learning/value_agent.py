"""Acting on a network's action values, however they are learned."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import jax
from jax import Array

from jaxrl import losses
from jaxrl.agents.parts.base import Assembled
from jaxrl.agents.parts.exploration import Epsilon
from jaxrl.agents.parts.optimizer import Optimizer
from jaxrl.agents.parts.rewards import PolicyState, Rewards
from jaxrl.agents.parts.weights import fitted
from jaxrl.agents.q_learning.value_models import Atoms, Read, ValueModel, midpoints
from jaxrl.distributions import EpsilonGreedy
from jaxrl.networks.activations import Layer
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Memory, Network, Weights
from jaxrl.types import PyTree, Rollout, TimeStep


@dataclass(frozen=True)
class Risk:
    """Scores an action by the mean of its quantiles at `count` distorted fractions."""

    distort: Callable[[Array], Array]
    count: int


@dataclass(frozen=True, kw_only=True)
class ValueAgent(Assembled):
    """What all agents with a Q network have in common.

    Attributes:
        model: What the network's head represents.
        rescale_values: The head learns `losses.rescale_value` of the return.
        risk: How actions are scored; None is by their mean return.
    """

    network: Network
    model: ValueModel
    optimizer: Optimizer
    rewards: Rewards
    epsilon: Epsilon
    rescale_values: bool = False
    risk: Risk | None = None

    def initial_memory(self, batch: int) -> Memory:
        return self.network.initial_memory(batch)

    def policy(self, state: PyTree) -> PolicyState:
        return PolicyState(state.weights, self.rewards.scale(state.returns))

    def parameters(self, state: PyTree) -> PyTree:
        return state.weights.params

    def weights(self, state: PyTree) -> dict[str, Weights]:
        return {"q": state.weights}

    def with_weights(self, state: PyTree, weights: Mapping[str, Weights]) -> PyTree:
        new = fitted(self.weights(state), weights)["q"]
        optimizer = self.optimizer.forget(state.optimizer, state.weights.params, new.params)
        return replace(state, weights=new, optimizer=optimizer)

    def activations(self, state: PyTree, rollout: Rollout) -> dict[str, dict[str, Layer]]:
        inputs = self.network.inputs(rollout.memory, rollout.timestep).sources()
        return {"q": self.network.activations(state.weights, inputs, *self.model.head_arguments())}

    def distribution(
        self, policy: PolicyState, memory: Memory, timestep: TimeStep
    ) -> EpsilonGreedy:
        """The policy that explores at the end of training."""
        scores = self._scores(self._evaluating(policy, memory, timestep))
        return EpsilonGreedy(scores, self.epsilon.end, timestep.action_mask)

    def values(
        self, policy: PolicyState, memory: Memory, timestep: TimeStep, action: Array | None = None
    ) -> Array:
        """Each action's mean return, `[B, A]`, whatever the attitude to risk."""
        return policy.in_task_units(self._atoms(self._evaluating(policy, memory, timestep)).mean())

    def _initial_weights(self, key: Array) -> Weights:
        weights = self.network.init(key, *self.model.head_arguments())
        return self.auxiliary.init(key, self.network, weights)

    def _head(self, weights: Weights, features: Array, mode: Mode, key: Array) -> Read:
        return partial(self.network.read, weights, features, mode, key)

    def _evaluating(self, policy: PolicyState, memory: Memory, row: TimeStep) -> Read:
        return self._step(jax.random.key(0), policy, memory, row, explore=False)[0]

    def _step(
        self, key: Array, policy: PolicyState, memory: Memory, row: TimeStep, *, explore: bool
    ) -> tuple[Read, Memory]:
        mode = Mode.ACT if explore else Mode.EVALUATE
        features, memory = self.network.step(policy.weights, memory, row, mode, key)
        return self._head(policy.weights, features, mode, key), memory

    def _unscaled(self, values: Array) -> Array:
        return losses.unscale_value(values) if self.rescale_values else values

    def _rescaled(self, values: Array) -> Array:
        return losses.rescale_value(values) if self.rescale_values else values

    def _atoms(self, read: Read, key: Array | None = None) -> Atoms:
        return self.model.atoms(read, key).map(self._unscaled)

    def _scores(self, read: Read, atoms: Atoms | None = None) -> Array:
        """What actions are chosen by, `[R, A]`. `atoms`, if at hand, save running the head."""
        if self.risk is None:
            return (atoms or self._atoms(read)).mean()
        taus = self.risk.distort(midpoints(self.risk.count))
        return self._unscaled(self.model.quantiles(read, taus)).mean(-1)
