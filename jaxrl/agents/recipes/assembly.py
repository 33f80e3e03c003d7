"""From options to the parts that all agents share."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from gymnasium import spaces
from jax import Array

from jaxrl import losses
from jaxrl.agents.parts.auxiliary import Auxiliary
from jaxrl.agents.parts.batch import Reader, SequenceReader, TransitionReader
from jaxrl.agents.parts.exploration import Epsilon
from jaxrl.agents.parts.hindsight import ACHIEVED, DESIRED, Hindsight
from jaxrl.agents.parts.histogram import Histogram
from jaxrl.agents.parts.optimizer import Optimizer, adam
from jaxrl.agents.parts.replay_loop import ReplayLoop
from jaxrl.agents.parts.rewards import Rewards
from jaxrl.agents.q_learning.value_models import Binned, Scalar, ValueModel
from jaxrl.agents.recipes.options import AgentOptions, ReplayOptions
from jaxrl.errors import UsageError
from jaxrl.networks.architectures import architecture
from jaxrl.networks.cores import GRUCore, IdentityCore, LSTMCore, TransformerCore
from jaxrl.networks.heads import QHead, QuantileHead
from jaxrl.networks.network import Network
from jaxrl.networks.observations import Encoder
from jaxrl.networks.torsos import CNN, default_torso
from jaxrl.replay import Prioritized, Replay, Uniform, Window
from jaxrl.types import EnvSpec


def num_actions(spec: EnvSpec) -> int:
    """The size of a Discrete action space; any other is refused."""
    if not isinstance(spec.action_space, spaces.Discrete):
        others = "sac, tqc, td3 or ppo" if isinstance(spec.action_space, spaces.Box) else "ppo"
        kind = type(spec.action_space).__name__
        raise UsageError(f"it needs Discrete actions, but the task's are {kind}; use {others}")
    return int(spec.action_space.n)


def head_layers(options: AgentOptions, default: tuple[int, ...] = ()) -> dict[str, Any]:
    """The `hidden` and `activation` of a head."""
    hidden = options.head_hidden
    if hidden is None:
        named = options.network and options.torso is None
        hidden = architecture(str(options.network)).head_hidden if named else default
    return {"hidden": hidden, "activation": options.activation}


def make_core(options: Any) -> nn.Module:
    """The memory core of options that have `memory`."""
    if options.core is not None:
        return options.core
    if options.memory == "transformer":
        return TransformerCore(options.memory_size, window=options.memory_window)
    cores = {"gru": GRUCore, "lstm": LSTMCore}
    return cores[options.memory](options.memory_size) if options.memory else IdentityCore()


def make_network(
    spec: EnvSpec,
    options: AgentOptions,
    head: nn.Module,
    core: nn.Module | None = None,
    kernel_init: Callable[..., Any] | None = None,
    unseen: tuple[str, ...] | None = None,
) -> Network:
    """The built torso, else the named one, else the one that suits the observations."""
    space, torso = spec.observation_space, options.torso
    encoder = Encoder(
        space,
        options.frame_stack,
        options.normalize_observations,
        unseen or (),
        options.detect_channels and torso is None,
    )
    if torso is None and options.network:
        named = architecture(options.network)
        normalized = options.layer_norm and named.takes_layer_norm
        torso = named.torso.clone(layer_norm=True) if normalized else named.torso
    if torso is None:
        torso = default_torso(
            encoder.example(),
            hidden=options.hidden,
            activation=options.activation,
            layer_norm=options.layer_norm,
            kernel_init=kernel_init,
        )
    return Network(
        encoder=encoder,
        torso=torso,
        core=core or IdentityCore(),
        head=head,
        dtype=jnp.dtype(options.compute_dtype),
    )


def sees_one_image(spec: EnvSpec, options: AgentOptions) -> bool:
    """Whether the observation is one array that the default torso convolves."""
    encoder = Encoder(
        spec.observation_space, options.frame_stack, detect_channels=options.detect_channels
    )
    return isinstance(default_torso(encoder.example()), CNN)


def make_optimizer(options: AgentOptions, beta1: float = 0.9) -> Optimizer:
    """The built optimizer, or Adam after weight decay and clipping."""
    if options.optimizer is not None:
        return Optimizer(options.optimizer)
    limits = options.max_grad_norm, options.weight_decay
    transform = adam(options.learning_rate, options.adam_epsilon, *limits, beta1)
    return Optimizer(transform, anneal=options.anneal_learning_rate)


def make_rewards(options: AgentOptions) -> Rewards:
    """Discounting, clipping and scaling."""
    return Rewards(options.gamma, clip=options.clip_rewards, normalize=options.normalize_rewards)


def common_parts(spec: EnvSpec, options: AgentOptions) -> dict[str, Any]:
    """The keywords that every agent class takes."""
    space = spec.action_space
    action = jax.ShapeDtypeStruct(
        space.shape, "float32" if isinstance(space, spaces.Box) else "int32"
    )
    return {
        "num_envs": options.num_envs,
        "rollout_length": options.rollout_length,
        "optimizer": make_optimizer(options),
        "rewards": make_rewards(options),
        "auxiliary": Auxiliary(options.auxiliary, action),
    }


def make_q_head(
    spec: EnvSpec, options: Any, kind: type[nn.Module], hidden: tuple[int, ...] = (), **sizes: int
) -> nn.Module:
    """The built head, or one of `kind`, for options that have `dueling` and `noisy`."""
    actions, switches = num_actions(spec), {"dueling": options.dueling, "noisy": options.noisy}
    return options.head or kind(actions, **sizes, **switches, **head_layers(options, hidden))


def make_loss(options: Any, default: Callable[..., Array]) -> Callable[..., Array]:
    """The built loss, else `default`, which is one of `jaxrl.losses`.

    One that sums or averages its samples is refused, since it would slip past masks and weights.
    """
    if options.loss is None:
        # Targets are made outside the loss, so only a meta-gradient can flow into them.
        return partial(default, stop_gradient=False)

    def checked(first: Array, *others: Array) -> Array:
        each: Array = options.loss(first, *others)
        if jnp.shape(each) != first.shape[:1]:
            raise UsageError(
                f"loss gave shape {jnp.shape(each)} for {len(first)} samples; return one loss for "
                f"each sample, shape ({len(first)},), and jaxrl will mask and average them"
            )
        return each

    return checked


def huber_error(values: Array, targets: Array, *, delta: float, stop_gradient: bool) -> Array:
    """Huber's loss with the arguments of `losses.value_loss`."""
    return losses.huber(
        (jax.lax.stop_gradient(targets) if stop_gradient else targets) - values, delta
    )


def make_value_loss(options: Any) -> Callable[[Array, Array], Array]:
    """The built loss, or that of options that have `huber_delta`."""

    huber = partial(huber_error, delta=options.huber_delta)
    return make_loss(options, losses.value_loss if options.huber_delta is None else huber)


def make_histogram(options: Any) -> Histogram:
    """The bins of options that have `hl_gauss`."""
    return Histogram(*support_ends(options), options.bin_sigma)


def make_scalar_values(spec: EnvSpec, options: Any) -> tuple[nn.Module, ValueModel]:
    """The head and the value model of a Q agent that learns expected returns."""
    if not options.hl_gauss:
        return make_q_head(spec, options, QHead), Scalar(make_value_loss(options))
    head, bins = (
        make_q_head(spec, options, QuantileHead, num_atoms=options.num_bins),
        make_histogram(options),
    )
    return head, Binned(
        bins.loss if options.loss is None else make_loss(options, bins.loss), bins.mean
    )


def make_epsilon(options: Any) -> Epsilon:
    """The schedule of options that explore epsilon-greedily."""
    return Epsilon(options.epsilon_start, options.epsilon_end, options.epsilon_fraction)


def make_replay_loop(spec: EnvSpec, options: ReplayOptions, window: Window) -> ReplayLoop:
    """Replay that serves `window`, and how often it is learned from."""
    priorities = Prioritized(
        options.priority_exponent, options.importance_exponent, options.anneal_importance
    )
    replay = options.replay or Replay(
        options.replay_capacity, priorities if options.prioritized else Uniform()
    )
    return ReplayLoop(
        replay=replace(replay, window=window),
        batch_size=options.batch_size,
        updates=options.updates_per_rollout,
        warmup_steps=options.warmup_steps,
        hindsight=_hindsight(spec, options),
    )


def _hindsight(spec: EnvSpec, options: ReplayOptions) -> Hindsight | None:
    if options.hindsight is None:
        return None
    entries = getattr(spec.observation_space, "spaces", {})
    shapes = {entries[name].shape if name in entries else None for name in (ACHIEVED, DESIRED)}
    if len(shapes) > 1 or None in shapes:
        raise UsageError(
            f"hindsight needs dict observations with an {ACHIEVED} and a {DESIRED}, "
            "which are arrays of one shape; leave it out on this task"
        )
    if spec.max_episode_steps is None:
        raise UsageError("hindsight needs a time limit; give one with --env.max-episode-steps")
    return Hindsight(
        goals=spec.goals,
        strategy=options.hindsight,
        share=options.hindsight_share,
        horizon=spec.max_episode_steps,
    )


def make_reader(options: ReplayOptions, *, sequences: bool, reads_actions: bool = False) -> Reader:
    """What makes batches of transitions, or of `sequences`, from replay."""
    if not sequences:
        return TransitionReader(options.n_step, options.frame_stack)
    if options.n_step > options.sequence_length:
        raise UsageError(
            f"n_step ({options.n_step}) exceeds sequence_length ({options.sequence_length}); "
            "lower the first or raise the second"
        )
    # Sequences overlap by half or more, and start at the same rows of every rollout.
    strides = range(1, max(options.sequence_length // 2, 1) + 1)
    return SequenceReader(
        length=options.sequence_length,
        burn_in=options.burn_in,
        stride=max(stride for stride in strides if options.rollout_length % stride == 0),
        n_step=options.n_step,
        frame_stack=options.frame_stack,
        reads_actions=reads_actions,
    )


def support_ends(options: Any) -> tuple[float, float]:
    """The `support_min` and `support_max` of options that have them."""
    low, high = options.support_min, options.support_max
    if not any(isinstance(end, jax.core.Tracer) for end in (low, high)) and low >= high:
        raise UsageError(f"support_min ({low}) must be below support_max ({high})")
    return low, high
