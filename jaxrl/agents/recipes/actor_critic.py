"""SAC and its relatives, each a choice of parts."""

import math
from functools import partial
from typing import Any

from gymnasium import spaces

from jaxrl import losses
from jaxrl.agents.actor_critic.actions import DiscreteActions
from jaxrl.agents.actor_critic.actors import ActionHead, DeterministicActor, SoftActor
from jaxrl.agents.actor_critic.agent import ActorCritic, DistributionalActorCritic
from jaxrl.agents.actor_critic.critics import CategoricalCritic, Minimum, Truncated
from jaxrl.agents.recipes import assembly
from jaxrl.agents.recipes.actor_critic_options import (
    DeterministicOptions,
    SACOptions,
    SoftOptions,
    TruncatedOptions,
)
from jaxrl.agents.recipes.actor_critic_parts import HIDDEN, actor_critic_parts, continuous_actions
from jaxrl.agents.recipes.recipe import recipe
from jaxrl.errors import UsageError
from jaxrl.networks.heads import GaussianHead, PolicyHead
from jaxrl.types import EnvSpec

_SHARED = {"hidden": HIDDEN, "batch_size": 256, "learning_rate": 3e-4, "replay_capacity": 10**6}
_RECENT = _SHARED | {"warmup_steps": 5000, "delay_targets": False}
# What keeps the critics of XQC and FlashSAC well conditioned.
_BOUNDED = _RECENT | {
    "batch_norm": "before",
    "joint_pass": True,
    "num_atoms": 101,
    "unit_weights": True,
    "orthogonal_init": True,
    "normalize_rewards": True,
    "return_size": "std",
    "temperature": 0.01,
    "least_log_std": -10.0,
}


def _soft_parts(
    spec: EnvSpec, options: SoftOptions, outputs: int, actions: DiscreteActions | None = None
) -> dict[str, Any]:
    if actions is None:
        actor = SoftActor(options.least_log_std, options.squash_log_std)
        box = continuous_actions(spec, options, actor, entropy_per_element=options.target_entropy)
        head = partial(GaussianHead, box.centre.shape[1:], free_log_std=False)
        parts = actor_critic_parts(spec, options, box, head, outputs)
    else:
        logits = partial(PolicyHead, actions.code_size)
        parts = actor_critic_parts(spec, options, actions, logits, outputs)
    return parts | {
        "temperature": options.temperature,
        "tunes_temperature": options.tune_temperature,
    }


def _sac(spec: EnvSpec, options: SACOptions) -> ActorCritic:
    actions = None
    if isinstance(spec.action_space, spaces.Discrete):
        if options.actor is not None:
            raise UsageError("an actor draws continuous actions; on Discrete ones leave it out")
        actions = DiscreteActions(int(spec.action_space.n), options.target_entropy_share)
    parts = _soft_parts(spec, options, options.num_atoms or 1, actions)
    if options.num_atoms is None:
        scalar = Minimum(assembly.make_loss(options, losses.value_loss), options.actor_climbs)
        return ActorCritic(critic=options.critic or scalar, **parts)
    loss = assembly.make_loss(options, losses.categorical_cross_entropy)
    critic = CategoricalCritic(loss, *assembly.support_ends(options), options.actor_climbs)
    return DistributionalActorCritic(critic=options.critic or critic, **parts)


@recipe(SACOptions, **_SHARED)
def sac(spec: EnvSpec, options: SACOptions) -> ActorCritic:
    """Soft actor-critic (Haarnoja et al., 2018), for continuous or Discrete actions.

    `head` maps `[R, F]` to a `Gaussian` before tanh, or to logits. Each critic's
    `loss(q [R], targets [R])` gives `[R]`; with `num_atoms` it is as in `c51`.
    """
    return _sac(spec, options)


@recipe(
    SACOptions,
    **_RECENT | {"learning_rate": 1e-3, "delay_targets": True},
    critic_hidden=(2048, 2048),
    batch_norm="after",
    renorm_after=100_000,
    joint_pass=True,
    polyak_rate=None,
    policy_delay=3,
    adam_beta1=0.5,
)
def crossq(spec: EnvSpec, options: SACOptions) -> ActorCritic:
    """CrossQ (Bhatt et al., 2024): `sac` with batch renormalisation in place of target networks."""
    return _sac(spec, options)


@recipe(
    SACOptions,
    **_RECENT,
    critic_dropout=0.01,
    critic_layer_norm=True,
    updates_per_rollout=20,
    policy_delay=20,
    actor_climbs="mean",
    target_entropy=-0.5,
)
def droq(spec: EnvSpec, options: SACOptions) -> ActorCritic:
    """DroQ (Hiraoka et al., 2022): `sac` with dropout critics, and 20 of their updates a step."""
    return _sac(spec, options)


@recipe(
    SACOptions,
    **_BOUNDED | {"hidden": (256,) * 4},
    critic_hidden=(512,) * 4,
    updates_per_rollout=2,
    policy_delay=3,
    gamma=0.995,
    target_entropy=-0.5,
    learning_rate_decay="linear",
    decay_updates=2_000_000,
)
def xqc(spec: EnvSpec, options: SACOptions) -> ActorCritic:
    """XQC (Palenicek et al., 2025): `sac` with batch norm, unit weights and categorical critics."""
    return _sac(spec, options)


@recipe(
    SACOptions,
    **_BOUNDED | {"hidden": (128, 128), "batch_size": 512, "warmup_steps": 10_000},
    critic_hidden=(256, 256),
    residual=True,
    batch_norm_epsilon=1e-5,
    unit_norms=True,
    joint_actor_pass=True,
    return_bound=5.0,
    noise_repeat=16,
    polyak_rate=0.01,
    policy_delay=2,
    actor_first=True,
    squash_log_std=True,
    target_entropy=math.log(2 * math.pi * math.e * 0.15**2) / 2,  # That of a deviation of 0.15.
    learning_rate_decay="cosine",
    decay_to=0.5,
)
def flashsac(spec: EnvSpec, options: SACOptions) -> ActorCritic:
    """FlashSAC: the parts of `xqc`, with residual blocks and repeated exploration noise."""
    return _sac(spec, options)


@recipe(TruncatedOptions, **_SHARED)
def tqc(spec: EnvSpec, options: TruncatedOptions) -> DistributionalActorCritic:
    """Truncated quantile critics (Kuznetsov et al., 2020): `sac`, with the `loss` of `qrdqn`."""
    if options.critic is None and options.dropped_quantiles >= options.num_quantiles:
        raise UsageError(
            f"dropped_quantiles ({options.dropped_quantiles}) must be below "
            f"num_quantiles ({options.num_quantiles})"
        )
    loss = assembly.make_loss(options, partial(losses.quantile_huber, kappa=options.kappa))
    parts = _soft_parts(spec, options, options.num_quantiles)
    critic = options.critic or Truncated(loss, options.dropped_quantiles)
    return DistributionalActorCritic(critic=critic, **parts)


@recipe(DeterministicOptions, **_SHARED, policy_delay=2)
def td3(spec: EnvSpec, options: DeterministicOptions) -> ActorCritic:
    """Twin delayed DDPG (Fujimoto, van Hoof and Meger, 2018).

    `head` maps `[R, F]` to actions before tanh; `loss` is as in `sac`.
    """
    return deterministic(spec, options)


def deterministic(spec: EnvSpec, options: DeterministicOptions) -> ActorCritic:
    """The agent that `td3` is, and that `td3bc` adds to."""
    noise = options.exploration_noise, options.target_noise, options.target_noise_clip
    actions = continuous_actions(spec, options, DeterministicActor(*noise))
    head = partial(ActionHead, actions.centre.shape[1:])
    critic = Minimum(assembly.make_loss(options, losses.value_loss), "first")
    parts = actor_critic_parts(spec, options, actions, head, 1)
    return ActorCritic(critic=options.critic or critic, **parts)
