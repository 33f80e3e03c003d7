"""Off-policy actor-critic. SAC and its relatives differ only in the parts that it is given."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.agents.actor_critic.actor_agent import ActorAgent, ActorMemory, ActorState
from jaxrl.agents.actor_critic.critics import Critic
from jaxrl.agents.actor_critic.objectives import ActorPass, Objective, climb
from jaxrl.agents.actor_critic.passes import SeparatePasses
from jaxrl.agents.parts.auxiliary import AUXILIARY, sown_metric
from jaxrl.agents.parts.batch import Batch
from jaxrl.agents.parts.optimizer import Optimizer
from jaxrl.agents.parts.rewards import PolicyState
from jaxrl.agents.parts.updates import or_zero
from jaxrl.agents.parts.weights import NetworkState
from jaxrl.agents.q_learning.value_models import Atoms, spread_quantiles, support_metrics
from jaxrl.cpu import random
from jaxrl.errors import UsageError
from jaxrl.networks.activations import Layer
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Network, Weights, merge_time
from jaxrl.settings import About, count
from jaxrl.types import PROBE, Metrics, PyTree, Rollout, Step, TimeStep

_RATE = "How far the target networks move at each update. With `none` there are no target networks."
_SUBSET_KEY = 2**24  # Far from those that a network folds into the same key.


def of_network(name: str, metrics: Metrics) -> Metrics:
    """The metrics of a network other than the critics, under names that begin with its own."""
    return {
        key if key.startswith((PROBE, f"{name}_")) else f"{name}_{key}": value
        for key, value in metrics.items()
        if key != AUXILIARY
    }


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class ActorCriticState(ActorState):
    """What an actor-critic trains.

    Attributes:
        log_gain: The log of what tuning has multiplied the first temperature by.
        value: The network of state values, which only `iql` has.
    """

    critic: NetworkState
    log_gain: Array
    gain_optimizer: PyTree
    value: NetworkState | None = None


@dataclass(frozen=True)
class Turns:
    """When each network moves in an update. The critics move in every one.

    Attributes:
        actor_last: The actor moves in the last update of each `policy_delay`, and not in the first.
    """

    policy_delay: Annotated[
        int, count("How many updates of the critics there are for each one of the actor.")
    ] = 1
    actor_first: Annotated[bool, About("Update the actor before the critics.")] = False
    delay_targets: Annotated[
        bool, About("Move the target networks only when the actor is updated.")
    ] = True
    target_delay: Annotated[
        int, count("How many updates pass between moves of the target networks.")
    ] = 1
    actor_last: bool = False


@dataclass(frozen=True, kw_only=True)
class ActorCritic(ActorAgent):
    """Critics regress on soft targets from replay, and the actor climbs them.

    With memory, the actor and the critics each have a core of their own.

    Attributes:
        critic_passes: How the critics are run on a batch.
        actor_passes: How the actor is, for its own loss.
        objective: What the actor descends, besides being paid for entropy.
        critic_optimizer: The critics', and `optimizer` is the actor's.
        temperature_optimizer: Tunes the temperature, whatever optimizer the networks have.
    """

    critic_network: Network
    critic: Critic
    critic_optimizer: Optimizer
    target_critics: Annotated[
        int | None, count("Make each target from this many critics, drawn at random.")
    ] = None
    backup_entropy: Annotated[bool, About("Count the next action's entropy in targets.")] = True
    polyak_rate: Annotated[float | None, About(_RATE, above=0, at_most=1)] = 0.005
    turns: Turns = field(default_factory=Turns)
    critic_passes: type[SeparatePasses] = SeparatePasses
    actor_passes: type[SeparatePasses] = SeparatePasses
    objective: Objective = climb
    temperature: Annotated[
        float, About("The weight of entropy at the start of training.", at_least=0)
    ] = 1.0
    temperature_optimizer: Optimizer
    tune_temperature: Annotated[bool, About("Tune the temperature to the target entropy.")] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.target_critics or 0) > (critics := self.critic_network.head.critics):
            raise UsageError(
                f"target_critics ({self.target_critics}) exceeds num_critics ({critics}); "
                "lower the first or raise the second"
            )

    @property
    def networks(self) -> dict[str, Network]:
        return super().networks | {"critic": self.critic_network}

    def init(self, key: Array, timestep: TimeStep) -> ActorCriticState:
        actor_key, critic_key = random.split(key)
        critic = self.critic_network.init(critic_key, self.actions.encode(self.actions.blank(1)))
        return ActorCriticState(
            **vars(super().init(actor_key, timestep)),
            critic=self._fresh(critic, has_target=True),
            log_gain=jnp.zeros(()),
            gain_optimizer=self.temperature_optimizer.init(jnp.zeros(())),
        )

    def initial_memory(self, batch: int) -> ActorMemory:
        own = super().initial_memory(batch)
        core = own.core and own.core | self.critic_network.initial_memory(batch).core
        return replace(own, core=core, action=core and self.actions.blank(batch))

    def parameters(self, state: ActorCriticState) -> PyTree:
        tuned = state.log_gain if self.tune_temperature else None
        return *(weights.params for weights in self.weights(state).values()), tuned

    def activations(self, state: ActorCriticState, rollout: Rollout) -> dict[str, dict[str, Layer]]:
        code = self.actions.encode(merge_time(or_zero(rollout.action, rollout.valid)))
        apart = replace(self.critic_network, head=self.critic_network.head.clone(together=False))
        layers = apart.activations(state.critic.weights, self._inputs(rollout), code)
        return super().activations(state, rollout) | {"critic": layers}

    def values(
        self, policy: PolicyState, memory: Any, timestep: TimeStep, action: Array | None = None
    ) -> Array:
        """The value of a continuous `action`, by default the greedy one, `[B]`.

        For discrete actions it is that of each, `[B, A]`. It counts later entropy.
        """
        outputs = self._evaluated(policy, memory, timestep, action)
        values = self._acting(policy).critic.value(outputs.reshape(-1, *outputs.shape[-2:]))
        return policy.in_task_units(values.reshape(outputs.shape[:-2]))

    def _evaluated(self, policy: PolicyState, memory: Any, row: TimeStep, action: Any) -> Array:
        key, mode = jax.random.key(0), Mode.EVALUATE
        if action is None:  # The task gets the greedy action within its bounds.
            code = self.actions.encode(self.distribution(policy, memory, row).mode()).clip(-1, 1)
        else:
            code = self.actions.encode(action)
        features, _ = self._features("critic", key, policy, memory, row, mode)
        return self.critic_network.read(policy.weights["critic"], features, mode, key, code)

    def _temperature(self, state: ActorCriticState) -> Array:
        return self.temperature * jnp.exp(state.log_gain)

    def _update(
        self, state: ActorCriticState, batch: Batch, key: Array, step: Step, number: Array
    ) -> tuple[ActorCriticState, Array, Metrics]:
        target_key, critic_key, actor_key = random.split(key, 3)
        turns = self.turns

        is_due = (number + turns.actor_last) % turns.policy_delay == 0

        def if_due(now: PyTree, otherwise: PyTree, state: ActorCriticState) -> PyTree:
            return (
                now(state)
                if turns.policy_delay == 1
                else jax.lax.cond(is_due, now, otherwise, state)
            )

        def take_turn(state: ActorCriticState) -> tuple[ActorCriticState, Metrics]:
            def wait(state: ActorCriticState) -> tuple[ActorCriticState, Metrics]:
                blank = jax.tree.map(jnp.zeros_like, improve.eval_shape(state)[1])
                return state, blank | {AUXILIARY: self._measure(step, batch, actor_key, state)}

            improve: Any = partial(self._improve, step, batch, actor_key)
            improve = improve if turns.policy_delay == 1 else jax.jit(improve)  # To trace it once.
            return if_due(improve, wait, state)

        if turns.actor_first:
            state, of_actor = take_turn(state)
        state, errors, metrics = self._fit(step, batch, target_key, critic_key, state)
        if not turns.actor_first:
            state, of_actor = take_turn(state)
        turn = number // turns.policy_delay if turns.delay_targets else number
        move = partial(
            self._move_targets,
            share=turns.target_delay == 1 or (turn + 1) % turns.target_delay == 0,
        )
        state = if_due(move, lambda state: state, state) if turns.delay_targets else move(state)
        if turns.policy_delay > 1:
            metrics["actor_updates"] = is_due
        return state, errors, metrics | of_actor

    def learn(self, key: Array, state: Any, rollout: Rollout, step: Step) -> tuple[Any, Metrics]:
        """The actor's metrics are means over the updates in which it moved."""
        state, metrics = super().learn(key, state, rollout, step)
        if (share := metrics.pop("actor_updates", None)) is None:
            return state, metrics
        divisor = jnp.where(share > 0, share, 1)
        means = {name: x / divisor for name, x in metrics.items() if name.startswith("actor_")}
        return state, metrics | means | {"actor_updates": jnp.round(share * metrics["updates"])}

    def _target_subset(self, key: Array) -> Array | None:
        """The critics that make this update's targets, drawn without replacement."""
        if self.target_critics is None:
            return None
        key, critics = random.fold_in(key, _SUBSET_KEY), self.critic_network.head.critics
        return jax.lax.top_k(
            jax.random.uniform(random.fused(key), (critics,)), self.target_critics
        )[1]

    def _fit(
        self, step: Step, batch: Batch, target_key: Array, key: Array, state: ActorCriticState
    ) -> tuple[ActorCriticState, Array, Metrics]:
        """Update the critics; give their errors and the metrics."""
        bound, parts = self._in(state, batch, key, step)
        actor_key, action_key, target_key = random.split(target_key, 3)
        actor, critic = state.actor.target or state.actor.weights, state.critic
        features = batch.destinations(self.actor_network, actor, actor_key)
        output = self.actor_network.read(actor, features, Mode.TARGET, actor_key)
        later = bound.actions.target(output, batch.next_mask, action_key)
        actions, keys = (self.actions.encode(batch.action), later.code), (key, target_key)
        subset = self._target_subset(target_key)
        passes = self.critic_passes(self.critic_network, critic, batch, actions, keys, subset)
        temperature = self._temperature(state) if self.backup_entropy else jnp.zeros(())

        def loss(weights: Weights) -> tuple[Array, PyTree]:
            ran = passes(weights)
            soft = later.soft(bound.critic.atoms, ran.after, temperature)
            targets = soft.map(lambda x: batch.reward[:, None] + batch.discount[:, None] * x)
            outputs = self.actions.of_taken(ran.outputs, batch.action)
            total = batch.weighted_mean(bound.critic.fit(outputs, targets)) + ran.sown_loss
            q, beyond = (
                bound.critic.returns(outputs).mean(),
                support_metrics(self.critic, targets, batch.valid),
            )
            return total, (ran.weights, (q, targets.mean(), beyond))

        critic, (q, targets, beyond), metrics = critic.descend(
            self.critic_optimizer, loss, step, parts, ["critic"]
        )
        errors = jnp.abs(targets[:, None] - q).mean(-1)
        in_task_units = self.policy(state).in_task_units
        each = self.actions.describe(later.code)
        each |= {"q_value": in_task_units(q.mean(-1)), "td_error": in_task_units(errors)}
        metrics |= beyond | jax.tree.map(batch.mean, each)
        if not self.actions.has_target:
            metrics["entropy"] = batch.mean(later.entropy)
            metrics["temperature"] = self._temperature(state)
        return replace(state, critic=critic, parts=parts.states), errors, parts.metrics | metrics

    def _measure(self, step: Step, batch: Batch, key: Array, state: ActorCriticState) -> Metrics:
        """The auxiliary and sown losses, in an update that leaves the actor as it is."""
        network, actor = self.actor_network, state.actor
        seen = self.auxiliary.of_batch(network, actor.weights, batch, key)
        features = batch.sources(network, actor.weights, Mode.LEARN, key)
        encoders = self._encoders(network, actor.weights, actor.target, key)
        terms = self.auxiliary.losses(encoders, seen, features, batch, step)[0]
        return sown_metric(features.sown_loss) | terms

    def _improve(
        self, step: Step, batch: Batch, key: Array, state: ActorCriticState
    ) -> tuple[ActorCriticState, Metrics]:
        """Update the actor and the temperature."""
        bound, parts = self._in(state, batch, key, step)
        actor_key, action_key, critic_key = random.split(key, 3)

        def judge(critic: Weights, code: Array | None) -> Array:
            features = batch.sources(self.critic_network, critic, Mode.TARGET, critic_key).rows
            features = (
                features if code is None else jnp.tile(features, (len(code) // len(features), 1))
            )
            return self.critic_network.read(critic, features, Mode.TARGET, critic_key, code)  # type: ignore[no-any-return]

        def values(actions: Any = None, target: bool = False) -> Array:
            critic = (target and state.critic.target) or state.critic.weights
            return self.actions.values(partial(judge, critic), bound.critic.value, actions)

        def policy(output: Any, target: bool = False) -> Any:
            if target:
                network, old = self.actor_network, state.actor.target or state.actor.weights
                features = batch.sources(network, old, Mode.TARGET, actor_key).rows
                output = network.read(old, features, Mode.TARGET, actor_key)
            return bound.actions.unit_distribution(output, batch.mask)

        def loss_of(read: Callable[[], Any]) -> tuple[Array, Array]:
            chosen = bound.actions.improve(output := read(), batch.mask, action_key)
            actor = ActorPass(
                batch=batch,
                chosen=chosen.code,
                value=chosen.mean(bound.critic.value, judge(state.critic.weights, chosen.code)),
                taken=self.actions.encode(batch.action),
                policy=partial(policy, output),
                values=values,
            )
            if jnp.shape(loss := bound.objective(actor)) != batch.valid.shape:
                raise UsageError(
                    f"objective gave shape {jnp.shape(loss)}; return one loss for each sample, "
                    f"shape {batch.valid.shape}, and jaxrl will mask and average them"
                )
            return batch.mean(loss - self._temperature(state) * chosen.entropy), chosen.entropy

        samples = self.actor_passes.for_actor(batch)
        state, entropy, metrics = self._train_actor(loss_of, state, samples, actor_key, step, parts)
        if self.tune_temperature:
            surplus = batch.mean(entropy - self.actions.target_entropy(batch.mask))
            tuned = self.temperature_optimizer.descend(
                lambda gain: (gain * surplus, None), state.log_gain, state.gain_optimizer, step
            )
            state = replace(state, log_gain=tuned.params, gain_optimizer=tuned.state)
        own = of_network("actor", parts.metrics | metrics) | {AUXILIARY: metrics[AUXILIARY]}
        return replace(state, parts=parts.states), own

    def _move_targets(self, state: ActorCriticState, share: Any = True) -> ActorCriticState:
        rate = None if self.polyak_rate is None else share * self.polyak_rate
        actor, critic = (one.with_target_moved(rate) for one in (state.actor, state.critic))
        return replace(state, actor=actor, critic=critic)


@dataclass(frozen=True, kw_only=True)
class DistributionalActorCritic(ActorCritic):
    """An actor-critic whose critics hold more than the mean."""

    def quantiles(
        self, policy: PolicyState, memory: ActorMemory, timestep: TimeStep, taus: Array
    ) -> Array:
        """Averaged over the critics: `[B, A, len(taus)]`, or `[B, 1, len(taus)]` for the greedy
        continuous action.
        """
        outputs = self._evaluated(policy, memory, timestep, None)
        returns = self._acting(policy).critic.returns(outputs)
        is_grid = hasattr(self.critic, "support") and policy.reward_scale is not None
        read = spread_quantiles if is_grid else Atoms.quantiles
        quantiles = read(returns, taus).mean(-2)
        return policy.in_task_units(quantiles.reshape(len(outputs), -1, len(taus)))
