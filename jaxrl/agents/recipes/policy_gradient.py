"""REINFORCE, A2C, PPO and IMPALA, each a choice of parts."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import flax.linen as nn
from gymnasium import spaces
from jax import Array

from jaxrl import losses
from jaxrl.agents.parts.epochs import Epochs
from jaxrl.agents.policy_gradient.actions import actions_for
from jaxrl.agents.policy_gradient.agent import PolicyGradient, PolicyGradientWithCritic
from jaxrl.agents.policy_gradient.critics import BinnedValue, ScalarValue
from jaxrl.agents.policy_gradient.estimators import GAE, AdvantageEstimator, MonteCarlo, VTrace
from jaxrl.agents.policy_gradient.networks import Heads, Networks
from jaxrl.agents.recipes import assembly
from jaxrl.agents.recipes import options as shared
from jaxrl.agents.recipes.options import share, without_effect
from jaxrl.agents.recipes.recipe import recipe
from jaxrl.errors import UsageError
from jaxrl.networks.architectures import architecture
from jaxrl.networks.heads import PolicyHead, ValueHead
from jaxrl.settings import About
from jaxrl.types import EnvSpec

_SHARED = {
    "activation": "tanh",
    "max_grad_norm": 0.5,
    "adam_epsilon": 1e-5,
    "anneal_learning_rate": True,
    "normalize_observations": True,
    "normalize_rewards": True,
}
# The variance of the customary orthogonal initialiser of gain sqrt(2), without its QR step.
_KERNEL_INIT = nn.initializers.he_normal()


@dataclass(frozen=True, kw_only=True)
class PolicyOptions(shared.AgentOptions):
    """What every policy-gradient agent takes.

    Attributes:
        core: A built memory core, in place of `memory`.
        estimator: A `jaxrl.parts.AdvantageEstimator`, in place of the agent's own.
    """

    entropy_coefficient: Annotated[float, About("Weight of the entropy bonus.", at_least=0)] = 0.01
    value_coefficient: Annotated[float, About("Weight of the value loss.", at_least=0)] = 0.5
    normalize_advantages: Annotated[bool, About("Standardise them in each minibatch.")] = True
    shared_torso: Annotated[
        bool | None, About("One torso for policy and value; by default only if a network says so.")
    ] = None
    initial_log_std: Annotated[
        float, About("Of continuous actions, in half-widths of their bounds.")
    ] = 0.0
    free_log_std: Annotated[bool, About("Learn it apart from the observation.")] = True

    critic_only: shared.CriticOnly = None

    memory: shared.MemoryKind = None
    memory_size: shared.MemorySize = 64
    memory_window: shared.MemoryWindow = 16

    core: nn.Module | None = None
    estimator: AdvantageEstimator | None = None

    def head_settings(self) -> tuple[str, ...]:
        return "initial_log_std", "free_log_std"

    def unused(self) -> dict[str, str]:
        return {**super().unused(), **shared.unused_by_memory(self)}

    def idle(self, spec: EnvSpec) -> dict[str, str]:
        is_discrete = not isinstance(spec.action_space, spaces.Box)
        return super().idle(spec) | without_effect(
            is_discrete, "on discrete actions", "initial_log_std", "free_log_std"
        )


@dataclass(frozen=True, kw_only=True)
class ReinforceOptions(PolicyOptions):
    """For whole episodes."""

    baseline: Annotated[bool, About("Subtract a learned value from the return.")] = True

    def unused(self) -> dict[str, str]:
        critic = "value_coefficient", "shared_torso"
        return super().unused() | without_effect(not self.baseline, "without a baseline", *critic)

    def idle(self, spec: EnvSpec) -> dict[str, str]:
        limit = spec.max_episode_steps or 0
        reason = f"below the task's time limit ({limit}), since episodes are learned from whole"
        return super().idle(spec) | without_effect(
            self.rollout_length < limit, reason, "rollout_length"
        )


@dataclass(frozen=True, kw_only=True)
class AdvantageOptions(PolicyOptions):
    """For generalised advantages."""

    gae_lambda: Annotated[float, share("From one-step advantages, 0, to whole returns, 1.")] = 0.95

    def unused(self) -> dict[str, str]:
        return super().unused() | without_effect(
            self.estimator, "with your own estimator", "gae_lambda"
        )


@dataclass(frozen=True, kw_only=True)
class ProximalOptions(AdvantageOptions):
    """For the clipped surrogate."""

    preset: shared.Preset = None
    epochs: shared.EpochCount = 4
    minibatches: shared.MinibatchCount = 4
    clip: Annotated[float, About("How far the probability ratio may move.", above=0)] = 0.2
    value_clip: Annotated[float | None, About("How far values may move.", above=0)] = None
    hl_gauss: shared.HLGauss = False
    num_bins: shared.BinCount = 101
    bin_sigma: shared.BinSigma = 0.75
    support_min: shared.SupportMin = -100.0
    support_max: shared.SupportMax = 100.0

    def unused(self) -> dict[str, str]:
        return super().unused() | shared.unused_by_histogram(self, "value_clip")

    def idle(self, spec: EnvSpec) -> dict[str, str]:
        return super().idle(spec) | shared.idle_minibatches(self)


@dataclass(frozen=True, kw_only=True)
class TraceOptions(PolicyOptions):
    """For V-trace."""

    minibatches: shared.MinibatchCount = 1
    trace_decay: Annotated[float, share("Lambda of the V-trace return.")] = 1.0
    ratio_clip: Annotated[float, About("The most that a probability ratio weighs.", above=0)] = 1.0

    def unused(self) -> dict[str, str]:
        of_trace = "trace_decay", "ratio_clip"
        return super().unused() | without_effect(
            self.estimator, "with your own estimator", *of_trace
        )

    def idle(self, spec: EnvSpec) -> dict[str, str]:
        return super().idle(spec) | shared.idle_minibatches(self)


def _networks(spec: EnvSpec, options: PolicyOptions, head: nn.Module, value_head: Any) -> Networks:
    critic = value_head is not None
    value = value_head(**assembly.head_layers(options)) if critic else None
    named = options.network is not None and options.torso is None
    is_shared = options.shared_torso
    if is_shared is None:
        is_shared = named and architecture(str(options.network)).shared_torso
    heads = [Heads(head, value)] if is_shared or not critic else [Heads(head), Heads(value=value)]
    core = assembly.make_core(options)
    if is_shared and critic and options.critic_only:
        raise UsageError("critic_only needs a critic with a torso of its own; give no-shared-torso")
    members = (
        assembly.make_network(spec, options, one, core, _KERNEL_INIT, unseen)
        for one, unseen in zip(heads, (options.critic_only, None), strict=False)
    )
    return Networks(tuple(members))


def _agent(
    spec: EnvSpec,
    options: PolicyOptions,
    *,
    estimator: AdvantageEstimator,
    value_head: Any = ValueHead,
    **parts: Any,
) -> PolicyGradient:
    actions = actions_for(
        spec.action_space,
        assembly.head_layers(options),
        initial_log_std=options.initial_log_std,
        free_log_std=options.free_log_std,
    )
    return (PolicyGradientWithCritic if value_head else PolicyGradient)(
        **assembly.common_parts(spec, options),
        networks=_networks(spec, options, options.head or actions.head, value_head),
        actions=actions,
        estimator=options.estimator or estimator,
        entropy_coefficient=options.entropy_coefficient,
        value_coefficient=options.value_coefficient,
        normalize_advantages=options.normalize_advantages,
        **parts,
    )


def _one_step(options: PolicyOptions) -> dict[str, Any]:
    """The parts of an agent that takes one gradient step on each rollout."""
    loss = assembly.make_loss(options, losses.policy_gradient)

    def surrogate(log_probs: Array, old_log_probs: Array, advantages: Array) -> Array:
        return loss(log_probs, advantages)

    return {"surrogate": surrogate, "epochs": Epochs()}


@recipe(ReinforceOptions, **_SHARED, num_envs=4, rollout_length=64, learning_rate=3e-3)
def reinforce(spec: EnvSpec, options: ReinforceOptions) -> PolicyGradient:
    """REINFORCE (Williams, 1992) on the discounted reward to go of whole episodes.

    Its rollouts are at least as long as the task's time limit. Its parts are those of `a2c`.
    """
    if spec.max_episode_steps is None:
        raise UsageError(
            "it learns from whole episodes, but the task has no time limit; "
            "give one with --env.max-episode-steps (max_episode_steps= in make_env)"
        )
    options = replace(options, rollout_length=max(options.rollout_length, spec.max_episode_steps))
    parts = _one_step(options)
    value_head = ValueHead if options.baseline else None
    return _agent(spec, options, value_head=value_head, estimator=MonteCarlo(), **parts)


@recipe(AdvantageOptions, **_SHARED, num_envs=8, rollout_length=8, normalize_advantages=False)
def a2c(spec: EnvSpec, options: AdvantageOptions) -> PolicyGradient:
    """Synchronous advantage actor-critic (Mnih et al., 2016).

    `head` maps `[R, F]` to logits, or to a `Gaussian` over actions scaled to [-1, 1];
    `loss(log_probs [R], advantages [R])` gives `[R]`.
    """
    return _agent(spec, options, estimator=GAE(options.gae_lambda), **_one_step(options))


@recipe(ProximalOptions, **_SHARED, num_envs=8, rollout_length=64)
def ppo(spec: EnvSpec, options: ProximalOptions) -> PolicyGradient:
    """Proximal policy optimisation (Schulman et al., 2017).

    `head` is as in `a2c`, and `loss(log_probs [R], old_log_probs [R], advantages [R])` gives `[R]`.
    """
    values: dict[str, Any] = {"critic": ScalarValue(options.value_clip)}
    if options.hl_gauss:
        logits = partial(PolicyHead, options.num_bins)
        values = {"value_head": logits, "critic": BinnedValue(assembly.make_histogram(options))}
    return _agent(
        spec,
        options,
        estimator=GAE(options.gae_lambda),
        surrogate=assembly.make_loss(options, partial(losses.clipped_surrogate, clip=options.clip)),
        epochs=Epochs(options.epochs, options.minibatches),
        clip=options.clip,
        **values,
    )


@recipe(
    TraceOptions,
    **_SHARED,
    num_envs=16,
    rollout_length=20,
    minibatches=4,
    trace_decay=0.95,
    entropy_coefficient=1e-3,
)
def impala(spec: EnvSpec, options: TraceOptions) -> PolicyGradient:
    """IMPALA (Espeholt et al., 2018): `a2c` on V-trace, to be trained with `policy_lag=1`.

    Without a lag the policy that acted is the one that learns, and V-trace is a lambda return.
    """
    parts = _one_step(options) | {"epochs": Epochs(1, options.minibatches)}
    return _agent(spec, options, estimator=VTrace(options.trace_decay, options.ratio_clip), **parts)
