"""An actor and its critics as a policy, however they are trained."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.actor_critic.actions import ContinuousActions, DiscreteActions
from jaxrl.agents.actor_critic.critics import Critic
from jaxrl.agents.actor_critic.state import ActorCriticState, ActorMemory
from jaxrl.agents.parts.base import Assembled
from jaxrl.agents.parts.optimizer import Optimizer
from jaxrl.agents.parts.replay_loop import ReplayLoop
from jaxrl.agents.parts.rewards import PolicyState, Rewards
from jaxrl.agents.parts.updates import or_zero
from jaxrl.agents.parts.weights import fitted
from jaxrl.networks.activations import Layer
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Memory, Network, Weights, merge_time
from jaxrl.types import PyTree, Rollout, Step, TimeStep


@dataclass(frozen=True, kw_only=True)
class ActingActorCritic(Assembled):
    """Acts by the actor, and judges by the critics. With memory, each has a core of its own."""

    actor_network: Network
    critic_network: Network
    actions: ContinuousActions | DiscreteActions
    critic: Critic
    optimizer: Optimizer
    rewards: Rewards
    loop: ReplayLoop

    @property
    def networks(self) -> dict[str, Network]:
        """Each network, under the name of its field in the state."""
        return {"actor": self.actor_network, "critic": self.critic_network}

    @property
    def has_memory(self) -> bool:
        """Whether a greedy action depends on earlier rows. Held noise does not count."""
        return bool(jax.tree.leaves(jax.eval_shape(lambda: self.actor_network.initial_memory(1))))

    def initial_memory(self, batch: int) -> ActorMemory:
        own = self.actor_network.initial_memory(batch)
        return ActorMemory(
            frames=own.frames,
            core=own.core and own.core | self.critic_network.initial_memory(batch).core,
            action=own.core and self.actions.blank(batch),
            noise=self.actions.initial_noise(batch),
        )

    def policy(self, state: ActorCriticState) -> PolicyState:
        return PolicyState(self.weights(state), self.rewards.scale(state.returns))

    def weights(self, state: ActorCriticState) -> dict[str, Weights]:
        return {name: getattr(state, name).weights for name in self.networks}

    def with_weights(
        self, state: ActorCriticState, weights: Mapping[str, Weights]
    ) -> ActorCriticState:
        changed: dict[str, Any] = {
            name: getattr(state, name).with_weights(new, self.optimizer)
            for name, new in fitted(self.weights(state), weights).items()
        }
        return replace(state, **changed)

    def activations(self, state: ActorCriticState, rollout: Rollout) -> dict[str, dict[str, Layer]]:
        memory, action = rollout.memory, or_zero(rollout.action, rollout.valid)
        earlier = jax.tree.map(lambda x: jnp.concatenate([x[None], action]), memory.action)
        inputs = self.actor_network.inputs(memory, rollout.timestep, earlier).sources()
        code = self.actions.encode(merge_time(action))
        return {
            "actor": self.actor_network.activations(state.actor.weights, inputs),
            "critic": self.critic_network.activations(state.critic.weights, inputs, code),
        }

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
        choice, after = self._choice(key, policy, memory, timestep, mode)
        if explore:
            action, noise = self.actions.explore(
                key, choice, memory.noise, self.loop.warming_up(step)
            )
        else:
            action, noise = choice.mode(), self.actions.initial_noise(len(timestep.first))
        core = after.core and (
            after.core | self._features("critic", key, policy, memory, timestep, mode)[1].core
        )
        kept = ActorMemory(frames=after.frames, core=core, action=core and action, noise=noise)
        return action, kept, memory.core

    def distribution(self, policy: PolicyState, memory: ActorMemory, timestep: TimeStep) -> Any:
        return self._choice(jax.random.key(0), policy, memory, timestep, Mode.EVALUATE)[0]

    def values(
        self,
        policy: PolicyState,
        memory: ActorMemory,
        timestep: TimeStep,
        action: Array | None = None,
    ) -> Array:
        """The value of a continuous `action`, by default the greedy one, `[B]`.

        For discrete actions it is that of each, `[B, A]`. It counts later entropy.
        """
        outputs = self._evaluated(policy, memory, timestep, action)
        values = self.critic.value(outputs.reshape(-1, *outputs.shape[-2:]))
        return policy.in_task_units(values.reshape(outputs.shape[:-2]))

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

    def _evaluated(
        self, policy: PolicyState, memory: ActorMemory, row: TimeStep, action: Any
    ) -> Array:
        action = self.distribution(policy, memory, row).mode() if action is None else action
        key, code = jax.random.key(0), self.actions.encode(action)
        features, _ = self._features("critic", key, policy, memory, row, Mode.EVALUATE)
        return self.critic_network.read(
            policy.weights["critic"], features, Mode.EVALUATE, key, code
        )
