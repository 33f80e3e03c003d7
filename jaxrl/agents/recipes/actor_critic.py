"""SAC, TQC and TD3, each a choice of parts."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

from gymnasium import spaces

from jaxrl import losses
from jaxrl.agents.actor_critic.actors import ActionHead, Actor, DeterministicActor, SoftActor
from jaxrl.agents.actor_critic.agent import ActorCritic, DistributionalActorCritic
from jaxrl.agents.actor_critic.critics import Critic, Ensemble, Minimum, Truncated
from jaxrl.agents.parts.batch import TransitionReader
from jaxrl.agents.recipes import assembly
from jaxrl.agents.recipes import options as shared
from jaxrl.agents.recipes.options import count, without_effect
from jaxrl.agents.recipes.recipe import recipe
from jaxrl.errors import UsageError
from jaxrl.networks.heads import GaussianHead
from jaxrl.networks.torsos import MLP
from jaxrl.settings import About
from jaxrl.spaces import centre_and_radius, is_bounded
from jaxrl.types import EnvSpec

_HIDDEN = 256, 256
_SHARED = {"hidden": _HIDDEN, "batch_size": 256, "learning_rate": 3e-4, "replay_capacity": 10**6}


@dataclass(frozen=True, kw_only=True)
class ActorCriticOptions(shared.ReplayOptions):
    """What every off-policy actor-critic takes.

    Attributes:
        actor: A `jaxrl.parts.Actor`, which turns the head's output into actions.
        critic: A `jaxrl.parts.Critic`, which pools and trains the critics' outputs.
    """

    num_critics: Annotated[int, count("Critics in the ensemble.")] = 2
    critic_hidden: Annotated[
        tuple[int, ...] | None, count("Each critic's dense widths; by default those of hidden.")
    ] = None
    polyak_rate: Annotated[
        float, About("How far the target networks move each time.", above=0, at_most=1)
    ] = 0.005
    policy_delay: Annotated[int, count("Critic updates to each of the actor and targets.")] = 1
    critic_only: shared.CriticOnly = None

    actor: Actor | None = None
    critic: Critic | None = None

    def unused(self) -> dict[str, str]:
        of_critic = "loss", *self.loss_settings()
        return super().unused() | without_effect(self.critic, "with your own critic", *of_critic)


@dataclass(frozen=True, kw_only=True)
class SoftOptions(ActorCriticOptions):
    """For an actor that is paid for entropy."""

    preset: shared.Preset = None
    temperature: Annotated[float, About("The weight of entropy, at first.", at_least=0)] = 1.0
    tune_temperature: Annotated[bool, About("Adjust it to reach the target entropy.")] = True
    target_entropy: Annotated[float, About("For each element of an action in [-1, 1].")] = -1.0

    def unused(self) -> dict[str, str]:
        fixed = not self.tune_temperature
        return super().unused() | without_effect(fixed, "at a fixed temperature", "target_entropy")


@dataclass(frozen=True, kw_only=True)
class TruncatedOptions(SoftOptions):
    """For quantile critics."""

    num_quantiles: shared.QuantileCount = 25
    dropped_quantiles: Annotated[
        int, About("Of each critic's quantiles, how many a target leaves out.", at_least=0)
    ] = 2
    kappa: shared.Kappa = 1.0

    def loss_settings(self) -> tuple[str, ...]:
        return ("kappa",)

    def unused(self) -> dict[str, str]:
        return super().unused() | without_effect(
            self.critic, "with your own critic", "dropped_quantiles"
        )


@dataclass(frozen=True, kw_only=True)
class DeterministicOptions(ActorCriticOptions):
    """For a deterministic actor. Noise is in half-widths of the action bounds."""

    exploration_noise: Annotated[float, About("Its deviation when acting.", above=0)] = 0.1
    target_noise: Annotated[float, About("Its deviation in targets.", at_least=0)] = 0.2
    target_noise_clip: Annotated[float, About("Its bound in targets.", at_least=0)] = 0.5

    def unused(self) -> dict[str, str]:
        noises = "exploration_noise", "target_noise", "target_noise_clip"
        return super().unused() | without_effect(self.actor, "with your own actor", *noises)


def _action_space(spec: EnvSpec) -> spaces.Box:
    space = spec.action_space
    if not isinstance(space, spaces.Box) or space.dtype.kind == "b":
        fix = "make them MultiBinary" if isinstance(space, spaces.Box) else "use ppo"
        raise UsageError(f"it needs a Box of float actions, but the task's are {space}; {fix}")
    if not is_bounded(space).all():
        raise UsageError(f"it needs bounded actions, but the task's are {space}; use ppo")
    return space


def _parts(spec: EnvSpec, options: ActorCriticOptions, head: Any, outputs: int) -> dict[str, Any]:
    space = _action_space(spec)
    head = options.head or head(space.shape, **assembly.head_layers(options))
    actor = assembly.make_network(spec, options, head, unseen=options.critic_only)
    hidden = options.critic_hidden or options.hidden or _HIDDEN
    layers = MLP(hidden, options.activation, options.layer_norm)
    critic = assembly.make_network(spec, options, Ensemble(layers, options.num_critics, outputs))
    if options.torso is None and options.network is None and isinstance(critic.torso, MLP):
        critic = replace(critic, torso=MLP(()))  # The action joins a vector at the first layer.
    reader = TransitionReader(options.n_step, options.frame_stack)
    centre, radius = centre_and_radius(space)
    return {
        **assembly.common_parts(spec, options),
        "actor_network": actor,
        "critic_network": critic,
        "loop": assembly.make_replay_loop(options, reader.window),
        "reader": reader,
        "centre": centre[None],
        "radius": radius[None],
        "polyak_rate": options.polyak_rate,
        "policy_delay": options.policy_delay,
        "temperature_optimizer": assembly.make_optimizer(replace(options, optimizer=None)),
    }


def _soft_parts(spec: EnvSpec, options: SoftOptions, outputs: int) -> dict[str, Any]:
    entropy = options.target_entropy * math.prod(_action_space(spec).shape)
    return {
        **_parts(spec, options, partial(GaussianHead, free_log_std=False), outputs),
        "actor": options.actor or SoftActor(),
        "temperature": options.temperature,
        "target_entropy": entropy if options.tune_temperature else None,
    }


@recipe(SoftOptions, **_SHARED)
def sac(spec: EnvSpec, options: SoftOptions) -> ActorCritic:
    """Soft actor-critic (Haarnoja et al., 2018).

    `head` maps `[R, F]` to a `Gaussian` before tanh, and each critic's
    `loss(q [R], targets [R])` gives `[R]`.
    """
    critic = Minimum(assembly.make_loss(options, losses.value_loss))
    return ActorCritic(critic=options.critic or critic, **_soft_parts(spec, options, 1))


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
    noise = options.exploration_noise, options.target_noise, options.target_noise_clip
    return ActorCritic(
        actor=options.actor or DeterministicActor(*noise),
        critic=options.critic
        or Minimum(assembly.make_loss(options, losses.value_loss), first_guides=True),
        **_parts(spec, options, ActionHead, 1),
    )
