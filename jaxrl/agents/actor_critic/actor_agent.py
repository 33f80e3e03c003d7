"""An actor as a policy that learns from replay, whatever teaches it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.agents.actor_critic.actions import Actions
from jaxrl.agents.actor_critic.actors import DeterministicActor
from jaxrl.agents.parts.auxiliary import with_auxiliary_metrics
from jaxrl.agents.parts.base import NetworkAgent
from jaxrl.agents.parts.batch import Batch
from jaxrl.agents.parts.context import Parts
from jaxrl.agents.parts.optimizer import Optimizer
from jaxrl.agents.parts.replay_loop import ReplayLoop
from jaxrl.agents.parts.rewards import PolicyState, ReturnStatistics
from jaxrl.agents.parts.updates import or_zero
from jaxrl.agents.parts.weights import NetworkState, fitted
from jaxrl.networks.activations import Layer
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Inputs, Memory, Network, Weights
from jaxrl.replay import Dataset, ReplayState
from jaxrl.types import Metrics, PyTree, Rollout, Step, TimeStep


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class ActorState:
    """The actor, reward statistics, replay unless it learns offline, and the state of parts."""

    actor: NetworkState
    returns: ReturnStatistics | None
    replay: ReplayState | None
    parts: PyTree = None


@register_dataclass
@dataclass(frozen=True)
class ActorMemory(Memory):
    """What acting carries to the next row, `[B]`. Whatever is not needed is None.

    Attributes:
        core: With critics, the states of the actor's and the critic's cores, by those names.
        action: The latest action, which those two cores read.
        noise: The exploration noise that is being held.
    """

    action: Array | None
    noise: PyTree


@dataclass(frozen=True, kw_only=True)
class ActorAgent(NetworkAgent):
    """Acts by an actor. Alone it clones behaviour, which is to take the actions of its batches.

    That is by squared error if they are continuous, and else by cross-entropy. An agent with
    critics adds them to `networks` and to the state, and has another `_update`.
    """

    actor_network: Network
    actions: Actions
    loop: ReplayLoop
    polyak_rate: float | None = None
    places: ClassVar = {
        "actor": ("actions", "actor"),
        "critic": ("critic",),
        "objective": ("objective",),
    }

    def __post_init__(self) -> None:
        object.__setattr__(self, "loop", self.loop.reaching(self._horizon))

    @property
    def networks(self) -> dict[str, Network]:
        """Each network, under the name of its field in the state."""
        return {"actor": self.actor_network}

    @property
    def has_memory(self) -> bool:
        """Whether a greedy action depends on earlier rows. Held noise does not count."""
        return self.actor_network.has_memory

    @property
    def is_stochastic(self) -> bool:
        """Whether it learns a distribution, and does not only add noise to explore."""
        return not isinstance(getattr(self.actions, "actor", None), DeterministicActor)

    def init(self, key: Array, timestep: TimeStep) -> Any:
        envs = len(timestep.first)
        action, memory = self.actions.blank(envs), self.initial_memory(envs)
        blank, core = Rollout.blank(1, timestep, action, memory.core, memory), memory.core
        encoders = self._encoders(self.actor_network, self.actor_network.init(key), None, key)
        return ActorState(
            actor=self._fresh(self.auxiliary.init(encoders, blank), self.actions.has_target),
            returns=self.rewards.init(envs),
            replay=self.loop.replay.init(timestep, action, self.rollout_length, core, extras=core),
            parts=self._first_parts(key, blank),
        )

    def initial_memory(self, batch: int) -> ActorMemory:
        own = self.actor_network.initial_memory(batch)
        return ActorMemory(own.frames, own.core, None, self.actions.initial_noise(batch))

    def _acting_weights(self, state: Any) -> dict[str, Weights]:
        return self.weights(state)

    def parameters(self, state: Any) -> PyTree:
        return state.actor.weights.params

    def weights(self, state: Any) -> dict[str, Weights]:
        return {name: getattr(state, name).weights for name in self.networks}

    def with_weights(self, state: Any, weights: Mapping[str, Weights]) -> Any:
        changed = {
            name: getattr(state, name).with_weights(new, self.optimizer)
            for name, new in fitted(self.weights(state), weights).items()
        }
        return replace(state, **changed)

    def targets(self, state: Any) -> dict[str, Weights]:
        return {name: x for name in self.networks if (x := getattr(state, name).target)}

    def with_targets(self, state: Any, targets: Mapping[str, Weights]) -> Any:
        new = fitted(self.targets(state), targets).items()
        return replace(state, **{k: replace(getattr(state, k), target=x) for k, x in new})

    def with_dataset(self, state: Any, dataset: Dataset) -> Any:
        weights, rollout = self.weights(state), self.loop.shown(dataset.as_rollout())
        primed = {name: one.primed(weights[name], rollout) for name, one in self.networks.items()}
        return replace(
            self.with_weights(state, primed),
            returns=self.rewards.primed(state.returns, dataset, rollout),
            replay=self.loop.ring_beside(state.replay, dataset),
        )

    def activations(self, state: Any, rollout: Rollout) -> dict[str, dict[str, Layer]]:
        return {"actor": self.actor_network.activations(state.actor.weights, self._inputs(rollout))}

    def act(
        self,
        key: Array,
        policy: PolicyState,
        memory: ActorMemory | None,
        timestep: TimeStep,
        step: Step,
        *,
        explore: bool,
    ) -> tuple[Array, ActorMemory, PyTree]:
        """The extras are the cores' states before the row, from which replayed sequences start."""
        memory = memory or self.initial_memory(len(timestep.first))
        mode = Mode.ACT if explore else Mode.EVALUATE
        choice, after = self._acting(policy, key, step)._choice(key, policy, memory, timestep, mode)
        if explore:
            warming_up = self.loop.warming_up(step)
            action, noise = self.actions.explore(key, choice, memory.noise, warming_up)
        else:
            action, noise = choice.mode(), self.actions.initial_noise(len(timestep.first))
        kept = ActorMemory(after.frames, after.core, None, noise)
        if memory.action is not None:
            critic = self._features("critic", key, policy, memory, timestep, mode)[1]
            kept = replace(kept, core=after.core | critic.core, action=action)
        return action, kept, memory.core

    def distribution(self, policy: PolicyState, memory: ActorMemory, timestep: TimeStep) -> Any:
        key = jax.random.key(0)
        return self._acting(policy)._choice(key, policy, memory, timestep, Mode.EVALUATE)[0]

    def learn(self, key: Array, state: Any, rollout: Rollout, step: Step) -> tuple[Any, Metrics]:
        shown = self.loop.shown(rollout)
        observed = {
            name: replace(own, weights=network.observe(own.weights, shown))
            for name, network in self.networks.items()
            for own in [getattr(state, name)]
        }
        ring = self.loop.add(state.replay, rollout, step, rollout.extras)
        returns = self.rewards.observe(state.returns, step.on_batch(key, shown))
        state = replace(state, **observed, returns=returns, replay=ring)
        rewards_of, core = partial(self.rewards.of, returns), self.initial_memory(1).core
        state, metrics = self.loop.run(self._update, key, state, step, rewards_of, core)
        return state, with_auxiliary_metrics(metrics)

    def _update(
        self, state: Any, batch: Batch, key: Array, step: Step, number: Array
    ) -> tuple[Any, Array, Metrics]:
        def loss_of(read: Callable[[], Any]) -> tuple[Array, Array]:
            errors = self.actions.cloning_loss(read(), batch.mask, batch.action)
            return batch.mean(errors), errors

        return self._train_actor(
            loss_of, state, batch, key, step, self._in(state, batch, key, step)[1]
        )

    def _in(self, state: Any, batch: Batch, key: Array, step: Step) -> tuple[Self, Parts]:
        """`_updating`, with the actor's encoders."""
        encoders = self._encoders(self.actor_network, state.actor.weights, state.actor.target, key)
        return self._updating(state, encoders, batch, step)

    def _train_actor(
        self,
        loss_of: Callable[..., Any],
        state: Any,
        batch: Batch,
        key: Array,
        step: Step,
        parts: Parts,
        optimizer: Optimizer | None = None,
    ) -> tuple[Any, PyTree, Metrics]:
        """`_descend` for the actor, with its auxiliary losses."""
        network, actor = self.actor_network, state.actor
        seen = self.auxiliary.of_batch(network, actor.weights, batch, key)
        how: dict[str, Any] = {
            "name": "actor",
            "parts": parts,
            "optimizer": optimizer,
            "seen": seen,
        }
        actor, aux, metrics = self._descend(loss_of, network, actor, batch, key, step, **how)
        return replace(state, actor=actor), aux, metrics

    def _fresh(self, weights: Weights, has_target: bool) -> NetworkState:
        weights = replace(weights, params=self.optimizer.project(weights.params))
        target = weights if has_target and self.polyak_rate is not None else None
        return NetworkState(weights, target, self.optimizer.init(weights.params))

    def _inputs(self, rollout: Rollout) -> Inputs:
        memory, action = rollout.memory, or_zero(rollout.action, rollout.valid)
        earlier = jax.tree.map(lambda x: jnp.concatenate([x[None], action]), memory.action)
        return self.actor_network.inputs(memory, rollout.timestep, earlier).sources()

    def _features(
        self, name: str, key: Array, policy: PolicyState, memory: Any, row: TimeStep, mode: Mode
    ) -> tuple[Array, Memory]:
        network = self.networks[name]
        return network.step(policy.weights[name], memory, row, mode, key, memory and memory.action)

    def _choice(
        self, key: Array, policy: PolicyState, memory: ActorMemory, row: TimeStep, mode: Mode
    ) -> tuple[Any, Memory]:
        features, after = self._features("actor", key, policy, memory, row, mode)
        output = self.actor_network.read(policy.weights["actor"], features, mode, key)
        return self.actions.distribution(output, row.action_mask), after
