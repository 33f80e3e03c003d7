"""Acting on a network's action values, however they are learned."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl import losses
from jaxrl.agents.parts.auxiliary import Seen
from jaxrl.agents.parts.base import NetworkAgent
from jaxrl.agents.parts.batch import Samples
from jaxrl.agents.parts.context import Encoders, Parts
from jaxrl.agents.parts.exploration import Epsilon, Persistence
from jaxrl.agents.parts.rewards import PolicyState
from jaxrl.agents.parts.weights import fitted
from jaxrl.agents.q_learning.value_models import Atoms, Read, ValueModel, midpoints, support_metrics
from jaxrl.distributions import EpsilonGreedy, parse_risk
from jaxrl.networks.activations import Layer
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Memory, Network, Weights
from jaxrl.settings import About
from jaxrl.types import Metrics, PyTree, Rollout, Step, TimeStep


@register_dataclass
@dataclass(frozen=True)
class ValueMemory(Memory):
    """What acting carries to the next row, with the random action that is being repeated."""

    held: Array | None = None


@dataclass(frozen=True)
class Risk:
    """Scores an action by the mean of its quantiles at `count` distorted fractions."""

    distort: Callable[[Array], Array]
    count: int

    @staticmethod
    def of(
        risk: Annotated[
            str | None,
            About("Act with an attitude to risk, such as cvar:0.25, wang:-0.75 or cpw:0.71."),
        ] = None,
        count: int = 200,  # Reading a staircase runs no network, so it can be read finely.
    ) -> "Risk | None":
        """The attitude that a text names, if there is one."""
        return None if risk is None else Risk(parse_risk(risk), count)


@dataclass(frozen=True, kw_only=True)
class ValueAgent(NetworkAgent):
    """What all agents with a Q network have in common.

    Attributes:
        model: What the network's head represents.
        risk: How actions are scored; None is by their mean return.
        penalty: `(q [R, A], batch) -> [R]`, which is added to the loss.
    """

    network: Network
    model: ValueModel
    epsilon: Epsilon
    persistence: Persistence
    rescale_values: Annotated[
        bool, About("Learn a signed square root of the return, as R2D2 does.")
    ] = False
    risk: Risk | None = None
    penalty: Callable[[Array, Any], Array] | None = None
    is_stochastic: ClassVar = False
    places: ClassVar = {"value_model": ("model",), "target_rule": ("rule",)}

    @property
    def has_memory(self) -> bool:
        """Whether a greedy action depends on earlier rows."""
        return self.network.has_memory

    def initial_memory(self, batch: int) -> ValueMemory:
        own = self.network.initial_memory(batch)
        return ValueMemory(own.frames, own.core, self.persistence.init(batch))

    def weights(self, state: PyTree) -> dict[str, Weights]:
        return {"q": state.weights}

    def with_weights(self, state: PyTree, weights: Mapping[str, Weights]) -> PyTree:
        return state.with_weights(fitted(self.weights(state), weights)["q"], self.optimizer)

    def activations(self, state: PyTree, rollout: Rollout) -> dict[str, dict[str, Layer]]:
        inputs = self.network.inputs(rollout.memory, rollout.timestep).sources()
        return {"q": self.network.activations(state.weights, inputs, *self.model.head_arguments())}

    def distribution(
        self, policy: PolicyState, memory: Memory, timestep: TimeStep
    ) -> EpsilonGreedy:
        """The policy that explores at the end of training."""
        scores = self._acting(policy)._scores(self._evaluating(policy, memory, timestep))
        return EpsilonGreedy(scores, self.epsilon.end, timestep.action_mask)

    def values(
        self, policy: PolicyState, memory: Memory, timestep: TimeStep, action: Array | None = None
    ) -> Array:
        """Each action's mean return, `[B, A]`, whatever the attitude to risk."""
        read = self._evaluating(policy, memory, timestep)
        return policy.in_task_units(self._acting(policy)._atoms(read).mean())

    def _initial_weights(self, key: Array, blank: Rollout) -> Weights:
        weights = self.network.init(key, *self.model.head_arguments())
        return self.auxiliary.init(self._encoders(self.network, weights, None, key), blank)

    def _encoders(self, network: Network, online: Weights, target: Any, key: Array) -> Encoders:
        return Encoders(network, online, target, key, self.model.head_arguments())

    def _regress(
        self,
        state: Any,
        samples: Samples,
        seen: Seen | None,
        target: Atoms,
        keys: Any,
        step: Step,
        parts: Parts,
    ) -> tuple[PyTree, Array, Metrics]:
        """Step towards `target`, with `keys` for the network and the model; give the errors."""

        def loss_of(read: Read) -> tuple[Array, PyTree]:
            fit = self.model.fit(read, keys[1], samples.action, target.map(self._rescaled))
            each = fit.loss
            if self.penalty is not None:
                each += self.penalty(self._atoms(read).mean(), samples)
            q = fit.prediction.map(self._unscaled).mean()
            return samples.weighted_mean(each), (fit.error, q)

        state, (errors, q), metrics = self._descend(
            loss_of, self.network, state, samples, keys[0], step, name="q", parts=parts, seen=seen
        )
        in_task_units = self.policy(state).in_task_units
        metrics["q_value"] = in_task_units(samples.mean(q))
        metrics["td_error"] = in_task_units(samples.mean(jnp.abs(target.mean() - q)))
        metrics |= support_metrics(self.model, target.map(self._rescaled), samples.valid)
        return replace(state, parts=parts.states), errors, parts.metrics | metrics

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

    def _choose(
        self,
        key: Array,
        choice: EpsilonGreedy,
        before: Any,
        after: Memory,
        first: Array,
        explore: bool,
    ) -> tuple[Array, Array, ValueMemory]:
        """The actions, the probabilities of all, and the memory `after` them."""
        action, probs, held = choice.mode(), choice.probs, self.persistence.init(len(first))
        if explore:
            action, probs, held = self.persistence(
                key, choice, before.held if before else held, first
            )
        return action, probs, ValueMemory(after.frames, after.core, held)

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
