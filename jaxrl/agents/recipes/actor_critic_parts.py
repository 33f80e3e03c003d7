"""From an actor-critic's settings to its parts."""

from dataclasses import replace
from typing import Any

import flax.linen as nn
from gymnasium import spaces

from jaxrl.agents.actor_critic.actions import ContinuousActions, DiscreteActions, RepeatedNoise
from jaxrl.agents.actor_critic.actors import Actor
from jaxrl.agents.actor_critic.agent import Turns
from jaxrl.agents.actor_critic.critics import Ensemble
from jaxrl.agents.actor_critic.passes import JointPass, SeparatePasses
from jaxrl.agents.parts.optimizer import UnitWeights, decaying
from jaxrl.agents.parts.rewards import deviation, root_mean_square
from jaxrl.agents.recipes import assembly
from jaxrl.agents.recipes.actor_critic_options import ActorCriticOptions
from jaxrl.errors import UsageError
from jaxrl.networks.cores import ActionCore
from jaxrl.networks.layers import KERNEL_INIT
from jaxrl.networks.network import Network
from jaxrl.networks.normalized import BatchNorms, NormalizedMLP
from jaxrl.networks.torsos import MLP
from jaxrl.spaces import centre_and_radius, is_bounded
from jaxrl.types import EnvSpec

HIDDEN = 256, 256


def continuous_actions(
    spec: EnvSpec, options: ActorCriticOptions, actor: Actor, **more: Any
) -> ContinuousActions:
    """The actions of a bounded Box, drawn by the built actor or else by `actor`."""
    space = spec.action_space
    if not isinstance(space, spaces.Box) or space.dtype.kind == "b":
        fix = "use sac or ppo" if isinstance(space, spaces.Discrete) else "use ppo"
        fix = "make them MultiBinary" if isinstance(space, spaces.Box) else fix
        raise UsageError(f"it needs a Box of float actions, but the task's are {space}; {fix}")
    if not is_bounded(space).all():
        raise UsageError(f"it needs bounded actions, but the task's are {space}; use ppo")
    centre, radius = centre_and_radius(space)
    return ContinuousActions(
        actor=options.actor or actor,
        centre=centre[None],
        radius=radius[None],
        repeated_noise=RepeatedNoise(options.noise_repeat) if options.noise_repeat > 1 else None,
        **more,
    )


def _layers(
    options: ActorCriticOptions,
    hidden: tuple[int, ...],
    *,
    layer_norm: bool,
    dropout: float | None = None,
) -> nn.Module:
    """The dense layers of the actor or of one critic."""
    init = nn.initializers.orthogonal() if options.orthogonal_init else KERNEL_INIT
    if not (options.batch_norm or options.residual or dropout is not None):
        return MLP(hidden, options.activation, layer_norm, kernel_init=init)
    if options.residual and len(set(hidden)) != 1:
        raise UsageError(f"residual blocks need one width, as in 128,128, but these are {hidden}")
    norms = None
    if options.batch_norm:
        kind = options.batch_norm_epsilon, options.renorm_after
        norms = BatchNorms(options.batch_norm == "after", *kind)
    return NormalizedMLP(
        hidden, options.activation, layer_norm, norms, dropout, options.residual, kernel_init=init
    )


def _networks(
    spec: EnvSpec, options: ActorCriticOptions, actions: Any, head: Any, outputs: int
) -> tuple[Network, Network]:
    core = assembly.make_core(options)
    is_recurrent = options.memory is not None or options.core is not None
    # What a core gives is read by a layer of its own.
    last = (options.hidden or HIDDEN)[-1:] if is_recurrent else ()
    head = options.head or head(**assembly.head_layers(options, last))
    layers = _layers(
        options,
        options.critic_hidden or options.hidden or HIDDEN,
        layer_norm=options.layer_norm or options.critic_layer_norm,
        dropout=options.critic_dropout,
    )
    each_action = actions.code_size if isinstance(actions, DiscreteActions) else None
    ensemble = Ensemble(layers, options.num_critics, outputs, each_action)
    actor = assembly.make_network(spec, options, head, unseen=options.critic_only)
    critic = replace(assembly.make_network(spec, options, ensemble), head_has_stats=True)
    if options.torso is None and options.network is None:
        if isinstance(actor.torso, MLP):
            torso = _layers(options, actor.torso.hidden, layer_norm=options.layer_norm)
            actor = replace(actor, torso=torso)
        if isinstance(critic.torso, MLP):
            critic = replace(critic, torso=MLP(()))  # The action joins a vector at the first layer.
    if not is_recurrent:
        return actor, critic
    core = ActionCore(core, actions.encode, actions.code_size)
    return replace(actor, core=core, core_name="actor"), replace(
        critic, core=core, core_name="critic"
    )


def actor_critic_parts(
    spec: EnvSpec,
    options: ActorCriticOptions,
    actions: ContinuousActions | DiscreteActions,
    head: Any,
    outputs: int,
) -> dict[str, Any]:
    """The keywords of an `ActorCritic`, but for its critic and its temperature.

    Args:
        spec: The task's.
        options: The agent's.
        actions: Their kind.
        head: Makes the actor's head from `hidden` and `activation`.
        outputs: How many numbers each critic gives for an action.
    """
    actor, critic = _networks(spec, options, actions, head, outputs)
    reader = assembly.make_reader(options, sequences=actor.recurrent, reads_actions=True)
    if options.learning_rate_decay and not callable(options.learning_rate):
        fall = options.learning_rate, options.decay_to, options.decay_updates
        schedule: Any = decaying(*fall, cosine=options.learning_rate_decay == "cosine")
        options = replace(options, learning_rate=schedule)
    optimizer = assembly.make_optimizer(options, options.adam_beta1)
    if options.unit_weights:
        optimizer = replace(optimizer, project=UnitWeights(options.unit_norms))
    size = deviation if options.return_size == "std" else root_mean_square
    return {
        **assembly.common_parts(spec, options),
        "optimizer": optimizer,
        "rewards": replace(assembly.make_rewards(options), size=size, bound=options.return_bound),
        "actor_network": actor,
        "critic_network": critic,
        "actions": actions,
        "loop": assembly.make_replay_loop(spec, options, reader.window),
        "reader": reader,
        "polyak_rate": options.polyak_rate,
        "turns": Turns(options.policy_delay, options.actor_first, options.delay_targets),
        "critic_passes": JointPass() if options.joint_pass else SeparatePasses(),
        "actor_passes": JointPass() if options.joint_actor_pass else SeparatePasses(),
        "temperature_optimizer": assembly.make_optimizer(replace(options, optimizer=None)),
    }
