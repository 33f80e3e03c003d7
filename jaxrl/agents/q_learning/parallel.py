"""Q(lambda) on fresh rollouts from many environments, without replay or a target network."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import losses
from jaxrl.agents import assembly
from jaxrl.agents import options as shared
from jaxrl.agents.on_policy import Epochs, OnPolicyState
from jaxrl.agents.optimizer import Optimizer
from jaxrl.agents.q_learning.acting import ValueAgent
from jaxrl.agents.q_learning.value_models import Atoms, Scalar, taken
from jaxrl.agents.recipe import recipe
from jaxrl.agents.rewards import PolicyState
from jaxrl.distributions import EpsilonGreedy, greedy
from jaxrl.networks.heads import QHead
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Inputs, Memory, merge_time
from jaxrl.types import EnvSpec, Metrics, PyTree, Rollout, Step, TimeStep


@dataclass(frozen=True, kw_only=True)
class ParallelQLearning(ValueAgent):
    """Regresses action values on Peng's Q(lambda) returns, which are fixed for a rollout."""

    optimizer: Optimizer
    epochs: Epochs
    trace_decay: float

    def init(self, key: Array, timestep: TimeStep) -> OnPolicyState:
        weights = self.network.init(key)
        return OnPolicyState(
            weights=weights,
            optimizer=self.optimizer.init(weights.params),
            returns=self.rewards.init(len(timestep.first)),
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
    ) -> tuple[Array, Memory, Array]:
        """The extras are the best legal value, so that targets need no second forward pass."""
        read, memory = self._step(key, policy, memory, timestep, explore=explore)
        choice = EpsilonGreedy(self._scores(read), self.epsilon.at(step), timestep.action_mask)
        best = taken(choice.values, choice.mode())
        return choice.sample(key) if explore else choice.mode(), memory, best

    def learn(
        self, key: Array, state: OnPolicyState, rollout: Rollout, step: Step
    ) -> tuple[OnPolicyState, Metrics]:
        value_key, epochs_key = jax.random.split(key)
        rows, valid = rollout.timestep, rollout.valid
        state = replace(state, returns=self.rewards.observe(state.returns, rollout))
        inputs = self.network.inputs(rollout.memory, rows)
        features = self.network.last_features(state.weights, inputs, Mode.TARGET, value_key)
        q = self._scores(self._head(state.weights, features, Mode.TARGET, value_key))
        final = taken(q, greedy(q, jax.tree.map(lambda x: x[-1], rows.action_mask)))
        targets = losses.lambda_returns(
            *self.rewards.of(state.returns, rows),
            jnp.concatenate([rollout.extras[1:], final[None]]),
            self.trace_decay,
            valid=valid,
        )
        state, metrics = self.epochs.run(
            partial(self._update, step),
            epochs_key,
            state,
            inputs.sources(),
            (rollout.action, targets, valid),
        )
        state = replace(state, weights=self.network.observe(state.weights, rollout))
        return state, metrics | {"epsilon": self.epsilon.at(step)}

    def _update(
        self, step: Step, state: OnPolicyState, inputs: Inputs, rows: PyTree, key: Array
    ) -> tuple[OnPolicyState, Metrics]:
        action, targets, valid = merge_time(rows)

        def loss(params: PyTree) -> tuple[Array, PyTree]:
            weights = replace(state.weights, params=params)
            features = self.network.features(weights, inputs, Mode.LEARN, key, rows[-1])
            read = self._head(weights, features.rows, Mode.LEARN, key)
            fit = self.model.fit(read, key, action, Atoms(targets[:, None]))
            return losses.masked_mean(fit.loss, valid), (
                fit.prediction.mean(),
                features.batch_stats,
            )

        descent = self.optimizer.descend(loss, state.weights.params, state.optimizer, step)
        q, batch_stats = descent.aux
        in_task_units = self.policy(state).in_task_units
        metrics = {
            "q_value": in_task_units(losses.masked_mean(q, valid)),
            "td_error": in_task_units(losses.masked_mean(jnp.abs(targets - q), valid)),
        }
        weights = replace(state.weights, params=descent.params, batch_stats=batch_stats)
        return replace(state, weights=weights, optimizer=descent.state), metrics | descent.metrics


@dataclass(frozen=True, kw_only=True)
class ParallelOptions(shared.Options):
    """What `pqn` takes.

    Attributes:
        core: A built memory core, in place of `memory`.
    """

    epochs: shared.EpochCount = 4
    minibatches: shared.MinibatchCount = 8
    trace_decay: Annotated[float, shared.share("Lambda of the Q(lambda) return.")] = 0.65
    huber_delta: shared.HuberDelta = None

    epsilon_start: shared.EpsilonStart = 1.0
    epsilon_end: shared.EpsilonEnd = 0.05
    epsilon_fraction: shared.EpsilonFraction = 0.2
    dueling: shared.Dueling = False
    noisy: shared.Noisy = False

    memory: shared.MemoryKind = None
    memory_size: shared.MemorySize = 64
    memory_window: shared.MemoryWindow = 16

    core: nn.Module | None = None

    def head_settings(self) -> tuple[str, ...]:
        return (*super().head_settings(), "dueling", "noisy")

    def loss_settings(self) -> tuple[str, ...]:
        return ("huber_delta",)

    def unused(self) -> dict[str, str]:
        return {**super().unused(), **shared.unused_by_memory(self)}


@recipe(
    ParallelOptions,
    num_envs=32,
    rollout_length=32,
    layer_norm=True,
    anneal_learning_rate=True,
    max_grad_norm=10.0,
)
def pqn(spec: EnvSpec, options: ParallelOptions) -> ParallelQLearning:
    """Parallelised Q-network (Gallici et al., 2025). Its parts are those of `dqn`."""
    head = assembly.make_q_head(spec, options, QHead)
    return ParallelQLearning(
        **assembly.common_parts(options),
        network=assembly.make_network(spec, options, head, assembly.make_core(options)),
        model=Scalar(assembly.make_value_loss(options)),
        epsilon=assembly.make_epsilon(options),
        epochs=Epochs(options.epochs, options.minibatches),
        trace_decay=options.trace_decay,
    )
