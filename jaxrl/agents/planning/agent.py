"""An agent that acts by a search, and teaches its network what the search found."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import losses
from jaxrl.agents.parts.auxiliary import with_auxiliary_metrics
from jaxrl.agents.parts.base import NetworkAgent
from jaxrl.agents.parts.batch import Batch
from jaxrl.agents.parts.context import Encoders
from jaxrl.agents.parts.exploration import Epsilon, Persistence
from jaxrl.agents.parts.replay_loop import ReplayingState, ReplayLoop
from jaxrl.agents.parts.rewards import PolicyState
from jaxrl.agents.parts.weights import fitted
from jaxrl.agents.planning.models import Acting, LearnedModel, TaskModel
from jaxrl.agents.planning.search import Search
from jaxrl.agents.planning.targets import Move, Targets, targets_of
from jaxrl.cpu import random
from jaxrl.distributions import Categorical, EpsilonGreedy
from jaxrl.errors import UsageError
from jaxrl.networks.activations import Layer
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Network, Weights
from jaxrl.networks.planning import Forecast
from jaxrl.settings import About, count, share
from jaxrl.types import Metrics, PyTree, Rollout, Step, TimeStep


def _unstacked(rows: TimeStep) -> TimeStep:
    """Replay gives each observation of `[T, R]` rows as a stack, which here holds one frame."""
    return replace(rows, obs=jax.tree.map(lambda stack: stack[:, :, 0], rows.obs))


def _changes_rewards(given: TimeStep, returned: TimeStep) -> bool:
    """Values are unknown under a trace, so any array but the one that was given is a change."""
    return returned.reward is not given.reward or returned.discount is not given.discount


@dataclass(frozen=True, kw_only=True)
class Planner(NetworkAgent):
    """AlphaZero or MuZero, according to its `model`. In a game, one network plays both sides.

    Attributes:
        epsilon: The chance of a random action, which shows it positions that good play avoids.
    """

    network: Network
    model: TaskModel | LearnedModel
    search: Search
    loop: ReplayLoop
    epsilon: Epsilon
    persistence: Persistence
    num_actions: int
    n_step: Annotated[int, count("How many rewards a value's target sums at least.", 100)] = 10
    td_lambda: Annotated[
        float, share("The lambda of a value's target. With 0 it is the value of the next search.")
    ] = 0.8
    value_weight: Annotated[
        float, About("The weight of errors in values and rewards.", at_least=0)
    ] = 1.0
    places: ClassVar = {"search": ("search",)}
    is_stochastic: ClassVar = False
    has_memory: ClassVar = False
    searches: ClassVar = True
    takes_turns: ClassVar = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "loop", self.loop.reaching(max(self._horizon, self._steps)))

    @property
    def reads_simulator(self) -> bool:
        """Whether it searches the task itself."""
        return self.model.reads_simulator

    @property
    def _steps(self) -> int:
        return self.model.unroll_steps + self.n_step

    def init(self, key: Array, timestep: TimeStep) -> ReplayingState:
        envs = len(timestep.first)
        action, zeros = jnp.zeros(envs, jnp.int32), jnp.zeros(envs)
        move = Move(jnp.zeros((envs, self.num_actions)), zeros, zeros)
        blank = Rollout.blank(1, timestep, action, move, self.initial_memory(envs))
        weights = self.network.init(key, *self._following(1, 1))
        weights = self.auxiliary.init(self._encoders(self.network, weights, None, key), blank)
        return ReplayingState(
            weights=weights,
            target=None,
            optimizer=self.optimizer.init(weights.params),
            returns=self.rewards.init(envs),
            replay=self.loop.replay.init(timestep, action, self.rollout_length, extras=move),
            parts=self._first_parts(key, blank),
        )

    def initial_memory(self, batch: int) -> Array | None:
        return self.persistence.init(batch)

    def weights(self, state: ReplayingState) -> dict[str, Weights]:
        return {"actor": state.weights}

    def with_weights(self, state: ReplayingState, weights: Mapping[str, Weights]) -> ReplayingState:
        return state.with_weights(fitted(self.weights(state), weights)["actor"], self.optimizer)

    def activations(self, state: ReplayingState, rollout: Rollout) -> dict[str, dict[str, Layer]]:
        inputs = self.network.inputs(self.network.initial_memory(1), rollout.timestep).sources()
        arguments = self._following(0, inputs.first.size)
        return {"actor": self.network.activations(state.weights, inputs, *arguments)}

    def distribution(self, policy: PolicyState, memory: PyTree, timestep: TimeStep) -> Categorical:
        """The policy of the network alone."""
        return Categorical(self._forecast(policy, timestep).logits[0], timestep.action_mask)

    def values(
        self, policy: PolicyState, memory: PyTree, timestep: TimeStep, action: Array | None = None
    ) -> Array:
        """The network's value for the side to move, `[B]`."""
        return policy.in_task_units(self._forecast(policy, timestep).value[0])

    def act(
        self,
        key: Array,
        policy: PolicyState,
        memory: PyTree,
        timestep: TimeStep,
        step: Step,
        *,
        explore: bool,
        search: bool = True,
    ) -> tuple[Array, PyTree, Move | None]:
        """The extras are what the search found. Without `search` the network acts alone."""
        if not search:
            prior = self.distribution(policy, memory, timestep)
            return prior.sample(key) if explore else prior.mode(), memory, None
        search_key, stray_key = random.split(key)
        root, expand = self.model(self._lent(policy), timestep)
        found = self._acting(policy, key, step).search(search_key, root, expand, explore)
        action = found.action
        if explore:
            epsilon = jnp.where(self.loop.warming_up(step), 1.0, self.epsilon.at(step))
            # A trained agent has only the noise of its search.
            epsilon *= step.iteration < step.iterations
            chosen = jax.nn.one_hot(found.action, self.num_actions)
            choice = EpsilonGreedy(chosen, epsilon, timestep.action_mask)
            action, _, memory = self.persistence(stray_key, choice, memory, timestep.first)
        strayed = (action != found.action).astype(jnp.float32)
        return action, memory, Move(found.probs, policy.in_task_units(found.value), strayed)

    def learn(
        self, key: Array, state: ReplayingState, rollout: Rollout, step: Step
    ) -> tuple[ReplayingState, Metrics]:
        if getattr(self.search, "simulations", None) == 0:
            raise UsageError(f"{self.name} learns from its search, so simulations must be above 0")
        shown = step.on_batch(key, rollout)
        if self.reads_simulator and _changes_rewards(rollout.timestep, shown.timestep):
            raise UsageError(
                f"{self.name} takes rewards from the task as it searches, so on_batch must leave "
                "rewards and discounts alone; change them in the task, or use muzero"
            )
        state = replace(
            state,
            replay=self.loop.add(state.replay, rollout, step),
            weights=self.network.observe(state.weights, rollout),
            returns=self.rewards.observe(state.returns, shown),
        )
        rewards_of = partial(self.rewards.of, state.returns)
        state, metrics = self.loop.run(self._update, key, state, step, rewards_of)
        return state, with_auxiliary_metrics(metrics)

    def _update(
        self, state: ReplayingState, batch: Batch, key: Array, step: Step, number: Array
    ) -> tuple[ReplayingState, Array, Metrics]:
        target_key, key = random.split(key)
        encoders = self._encoders(self.network, state.weights, None, key)
        parts, policy = self._updating(state, encoders, batch, step)[1], self.policy(state)
        window = batch.steps(self._steps)
        window = replace(window, timestep=_unstacked(window.timestep))
        targets = self._targets(policy, window, target_key)

        def loss_of(read: Any) -> tuple[Array, PyTree]:
            expected = read(*self.model.head_arguments(targets.action))
            terms = self._losses(expected, targets, batch.mask)
            terms |= self.model.losses(self._lent(policy), expected, targets, window.timestep)
            weights = dict.fromkeys(("value_loss", "reward_loss"), self.value_weight)
            total: Any = sum(weights.get(name, 1.0) * each for name, each in terms.items())
            metrics = {name: batch.mean(each) for name, each in terms.items()}
            metrics["value"] = policy.in_task_units(batch.mean(expected.value[0]))
            return batch.weighted_mean(total), (expected.value[0] - targets.value[0], metrics)

        seen = self.auxiliary.of_batch(self.network, state.weights, batch, key)
        state, (errors, own), metrics = self._descend(
            loss_of, self.network, state, batch, key, step, name="actor", parts=parts, seen=seen
        )
        return state, errors, own | metrics

    def _targets(self, policy: PolicyState, window: Rollout, key: Array) -> Targets:
        reached, samples = window.valid.sum(0), jnp.arange(window.valid.shape[1])
        last = jax.tree.map(lambda x: x[reached, samples], window.timestep)
        moves = window.extras
        moves = replace(moves, value=moves.value / policy.in_task_units(jnp.ones(())))
        shape = self.model.unroll_steps, len(samples)
        return targets_of(
            replace(window, extras=moves),
            self._forecast(policy, last).value[0],
            jax.random.randint(random.fused(key), shape, 0, self.num_actions),
            gamma=self.rewards.gamma,
            td_lambda=self.td_lambda,
        )

    def _losses(self, expected: Forecast, targets: Targets, mask: Array | None) -> Metrics:
        """Each sample's losses on the policy and the value."""
        # Only the first row's mask is known in a search, so the model must learn the others.
        logits = expected.logits.at[0].set(Categorical(expected.logits[0], mask).log_probs)
        policy = losses.categorical_cross_entropy(logits, targets.probs)
        return {
            "policy_loss": targets.total(policy, targets.has_probs),
            "value_loss": targets.total((expected.value - targets.value) ** 2, targets.has_value),
        }

    def _lent(self, policy: PolicyState) -> Acting:
        return Acting(
            forecast=partial(self._forecast, policy),
            read=partial(self._read, policy),
            rewards_of=partial(self.rewards.scaled, policy.reward_scale),
            gamma=self.rewards.gamma,
        )

    def _acting_weights(self, state: ReplayingState) -> dict[str, Weights]:
        return self.weights(state)

    def _forecast(self, policy: PolicyState, row: TimeStep) -> Forecast:
        row, how = replace(row, simulator=None), (Mode.EVALUATE, random.seed_key(0))
        features = self.network.step(policy.weights["actor"], None, row, *how)[0]
        return self._read(policy, features, *self._following(0, len(features)))

    def _read(self, policy: PolicyState, features: Array, *arguments: Any) -> Forecast:
        how = Mode.EVALUATE, random.seed_key(0)
        return self.network.read(policy.weights["actor"], features, *how, *arguments)  # type: ignore[no-any-return]

    def _following(self, steps: int, size: int) -> tuple[Array, ...]:
        """The head's arguments for so many blank actions."""
        return self.model.head_arguments(jnp.zeros((steps, size), jnp.int32))

    def _encoders(self, network: Network, online: Weights, target: Any, key: Array) -> Encoders:
        return Encoders(network, online, target, key, self._following(0, 1))
