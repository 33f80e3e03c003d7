"""From options to the parts that all agents share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from gymnasium import spaces
from jax import Array

from jaxrl import losses
from jaxrl.agents.parts.exploration import Epsilon
from jaxrl.agents.parts.optimizer import Optimizer, packed_if_small
from jaxrl.agents.parts.replay_loop import ReplayLoop
from jaxrl.agents.parts.rewards import Rewards
from jaxrl.agents.recipes.options import Options, ReplayOptions
from jaxrl.errors import UsageError
from jaxrl.networks.architectures import architecture
from jaxrl.networks.cores import GRUCore, IdentityCore, LSTMCore, TransformerCore
from jaxrl.networks.network import Network
from jaxrl.networks.observations import Encoder
from jaxrl.networks.torsos import default_torso
from jaxrl.replay import Prioritized, Replay, Uniform, Window
from jaxrl.types import EnvSpec, PyTree


def num_actions(spec: EnvSpec) -> int:
    """The size of a Discrete action space; any other is refused."""
    if not isinstance(spec.action_space, spaces.Discrete):
        others = "sac, tqc, td3 or ppo" if isinstance(spec.action_space, spaces.Box) else "ppo"
        kind = type(spec.action_space).__name__
        raise UsageError(f"it needs Discrete actions, but the task's are {kind}; use {others}")
    return int(spec.action_space.n)


def head_layers(options: Options, default: tuple[int, ...] = ()) -> dict[str, Any]:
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


def make_encoder(spec: EnvSpec, options: Options) -> Encoder:
    """What prepares the task's observations."""
    return Encoder(spec.observation_space, options.frame_stack, options.normalize_observations)


def make_network(
    spec: EnvSpec,
    options: Options,
    head: nn.Module,
    core: nn.Module | None = None,
    kernel_init: Callable[..., Any] | None = None,
) -> Network:
    """The built torso, else the named one, else the one that suits the observations."""
    encoder, torso = make_encoder(spec, options), options.torso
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


def _kernels(params: PyTree) -> PyTree:
    return jax.tree.map(lambda x: x.ndim > 1, params)


def make_optimizer(options: Options) -> Optimizer:
    """The built optimizer, or Adam after weight decay and clipping."""
    if options.optimizer is not None:
        return Optimizer(options.optimizer)
    chain = [optax.adam(options.learning_rate, eps=options.adam_epsilon)]
    if options.max_grad_norm is not None:
        chain.insert(0, optax.clip_by_global_norm(options.max_grad_norm))
    chain = [packed_if_small(optax.chain(*chain))]
    if options.weight_decay is not None:
        chain.insert(0, optax.add_decayed_weights(options.weight_decay, _kernels))
    return Optimizer(optax.chain(*chain), anneal=options.anneal_learning_rate)


def make_rewards(options: Options) -> Rewards:
    """Discounting, clipping and scaling."""
    return Rewards(options.gamma, clip=options.clip_rewards, normalize=options.normalize_rewards)


def common_parts(options: Options) -> dict[str, Any]:
    """The keywords that every agent class takes."""
    return {
        "num_envs": options.num_envs,
        "rollout_length": options.rollout_length,
        "optimizer": make_optimizer(options),
        "rewards": make_rewards(options),
    }


def make_q_head(
    spec: EnvSpec, options: Any, kind: type[nn.Module], hidden: tuple[int, ...] = (), **sizes: int
) -> nn.Module:
    """The built head, or one of `kind`, for options that have `dueling` and `noisy`."""
    actions, switches = num_actions(spec), {"dueling": options.dueling, "noisy": options.noisy}
    return options.head or kind(actions, **sizes, **switches, **head_layers(options, hidden))


def make_loss(options: Any, default: Callable[..., Array]) -> Callable[..., Array]:
    """The built loss, else `default`.

    One that sums or averages its rows is refused, since it would slip past masks and weights.
    """
    if options.loss is None:
        return default

    def checked(first: Array, *others: Array) -> Array:
        each: Array = options.loss(first, *others)
        if jnp.shape(each) != first.shape[:1]:
            raise UsageError(
                f"loss gave shape {jnp.shape(each)} for {len(first)} rows; return one loss for "
                f"each row, shape ({len(first)},), and jaxrl will mask and average them"
            )
        return each

    return checked


def make_value_loss(options: Any) -> Callable[[Array, Array], Array]:
    """The built loss, or that of options that have `huber_delta`."""

    def huber(values: Array, targets: Array) -> Array:
        return losses.huber(targets - values, options.huber_delta)

    return make_loss(options, losses.value_loss if options.huber_delta is None else huber)


def make_epsilon(options: Any) -> Epsilon:
    """The schedule of options that explore epsilon-greedily."""
    return Epsilon(options.epsilon_start, options.epsilon_end, options.epsilon_fraction)


def make_replay_loop(options: ReplayOptions, window: Window) -> ReplayLoop:
    """Replay that serves `window`, and how often it is learned from."""
    priorities = Prioritized(options.priority_exponent, options.importance_exponent)
    replay = options.replay or Replay(
        options.replay_capacity, priorities if options.prioritized else Uniform()
    )
    return ReplayLoop(
        replay=replace(replay, window=window),
        batch_size=options.batch_size,
        updates=options.updates_per_rollout,
        warmup_steps=options.warmup_steps,
    )
