"""DQN and its relatives, each a choice of parts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
from jax import Array

from jaxrl import losses
from jaxrl.agents.parts.batch import Reader, SequenceReader, TransitionReader
from jaxrl.agents.q_learning import value_models
from jaxrl.agents.q_learning.acting import Risk
from jaxrl.agents.q_learning.agent import DistributionalQLearning, QLearning
from jaxrl.agents.q_learning.targets import Greedy, Munchausen, TargetNetwork
from jaxrl.agents.recipes import assembly
from jaxrl.agents.recipes import q_options as q
from jaxrl.agents.recipes.recipe import recipe
from jaxrl.distributions import parse_risk
from jaxrl.errors import UsageError
from jaxrl.networks.heads import ImplicitQuantileHead, QHead, QuantileHead
from jaxrl.types import EnvSpec

_SHARED = {
    "num_envs": 8,
    "rollout_length": 4,
    "updates_per_rollout": 8,
    "anneal_learning_rate": True,
    "max_grad_norm": 10.0,
}
_IMPLICIT = _SHARED | {"num_quantiles": 8}
_STAIRCASE_FRACTIONS = 200  # Reading a staircase runs no network, so it can be read finely.


def _reader(options: q.QOptions, recurrent: bool) -> Reader:
    if not recurrent:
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
    )


def _parts(
    spec: EnvSpec, options: q.QOptions, head: nn.Module, model: value_models.ValueModel
) -> dict[str, Any]:
    network = assembly.make_network(spec, options, head, assembly.make_core(options))
    reader = _reader(options, network.recurrent)
    soft = options.munchausen_temperature, options.munchausen_alpha, options.munchausen_clip
    return {
        **assembly.common_parts(spec, options),
        "network": network,
        "model": options.value_model or model,
        "epsilon": assembly.make_epsilon(options),
        "rescale_values": options.rescale_values,
        "loop": assembly.make_replay_loop(options, reader.window),
        "reader": reader,
        "rule": options.target_rule or (Munchausen(*soft) if options.munchausen else Greedy()),
        "target_network": TargetNetwork(options.target_period_steps, options.polyak_rate),
        "double": options.double_q,
    }


def _scalar(spec: EnvSpec, options: q.ScalarOptions) -> QLearning:
    head = assembly.make_q_head(spec, options, QHead)
    model = value_models.Scalar(assembly.make_value_loss(options))
    return QLearning(**_parts(spec, options, head, model))


def _distributional(
    spec: EnvSpec,
    options: q.DistributionalOptions,
    head: nn.Module,
    model: value_models.ValueModel,
    risk_fractions: int = _STAIRCASE_FRACTIONS,
) -> DistributionalQLearning:
    risk = None if options.risk is None else Risk(parse_risk(options.risk), risk_fractions)
    return DistributionalQLearning(risk=risk, **_parts(spec, options, head, model))


def _categorical(spec: EnvSpec, options: q.CategoricalOptions) -> DistributionalQLearning:
    low, high = options.support_min, options.support_max
    if not any(isinstance(end, jax.core.Tracer) for end in (low, high)) and low >= high:
        raise UsageError(f"support_min ({low}) must be below support_max ({high})")
    head = assembly.make_q_head(spec, options, QuantileHead, num_atoms=options.num_atoms)
    loss = assembly.make_loss(options, losses.categorical_cross_entropy)
    model = value_models.FixedSupport(loss, low, high, options.num_atoms)
    return _distributional(spec, options, head, model)


def _quantile_loss(options: q.QuantileOptions) -> Callable[..., Array]:
    return assembly.make_loss(options, partial(losses.quantile_huber, kappa=options.kappa))


def _embedding_head(spec: EnvSpec, options: q.EmbeddingOptions) -> nn.Module:
    size = options.embedding_size
    return assembly.make_q_head(spec, options, ImplicitQuantileHead, (64,), embedding_size=size)


def _implicit(spec: EnvSpec, options: q.ImplicitOptions) -> DistributionalQLearning:
    acting = options.num_acting_quantiles
    model = value_models.SampledQuantiles(
        _quantile_loss(options),
        options.num_quantiles,
        options.num_target_quantiles,
        acting,
        options.shared_fractions,
    )
    return _distributional(spec, options, _embedding_head(spec, options), model, acting)


@recipe(q.ScalarOptions, **_SHARED)
def dqn(spec: EnvSpec, options: q.ScalarOptions) -> QLearning:
    """Deep Q-learning (Mnih et al., 2015).

    `head` maps `[R, F]` to `[R, A]`, and `loss(q [R], targets [R])` gives `[R]`.
    """
    return _scalar(spec, options)


@recipe(q.ScalarOptions, **_SHARED, munchausen=True)
def mdqn(spec: EnvSpec, options: q.ScalarOptions) -> QLearning:
    """Munchausen DQN (Vieillard, Pietquin and Geist, 2020). Its parts are those of `dqn`."""
    return _scalar(spec, options)


@recipe(
    q.ScalarOptions,
    **_SHARED | {"rollout_length": 8},
    batch_size=16,
    memory="lstm",
    double_q=True,
    dueling=True,
    n_step=5,
    rescale_values=True,
    prioritized=True,
    priority_exponent=0.9,
    importance_exponent=0.6,
)
def r2d2(spec: EnvSpec, options: q.ScalarOptions) -> QLearning:
    """Recurrent replay (Kapturowski et al., 2019) in one process, with the parts of `dqn`."""
    return _scalar(spec, options)


@recipe(q.CategoricalOptions, **_SHARED)
def c51(spec: EnvSpec, options: q.CategoricalOptions) -> DistributionalQLearning:
    """Categorical DQN (Bellemare, Dabney and Munos, 2017).

    `head` maps `[R, F]` to logits `[R, A, N]`, and `loss(logits [R, N], target_probs [R, N])`
    gives `[R]`. Returns beyond the support are cut to its ends.
    """
    return _categorical(spec, options)


@recipe(
    q.CategoricalOptions,
    **_SHARED,
    double_q=True,
    dueling=True,
    noisy=True,
    n_step=3,
    prioritized=True,
    priority_exponent=0.5,
    epsilon_start=0.0,
    epsilon_end=0.0,
)
def rainbow(spec: EnvSpec, options: q.CategoricalOptions) -> DistributionalQLearning:
    """Rainbow (Hessel et al., 2018): `c51` with five switches on, exploring by noise alone."""
    return _categorical(spec, options)


@recipe(q.QuantileOptions, **_SHARED)
def qrdqn(spec: EnvSpec, options: q.QuantileOptions) -> DistributionalQLearning:
    """Quantile regression DQN (Dabney, Rowland, Bellemare and Munos, 2018).

    `head` maps `[R, F]` to `[R, A, N]`, and `loss(quantiles [R, N], taus [R, N], targets [R, M])`
    gives `[R]`.
    """
    head = assembly.make_q_head(spec, options, QuantileHead, num_atoms=options.num_quantiles)
    model = value_models.FixedQuantiles(_quantile_loss(options))
    return _distributional(spec, options, head, model)


@recipe(q.ImplicitOptions, **_IMPLICIT)
def iqn(spec: EnvSpec, options: q.ImplicitOptions) -> DistributionalQLearning:
    """Implicit quantile networks (Dabney, Ostrovski, Silver and Munos, 2018).

    `head` maps `[R, F]` and fractions, `[N]` or `[R, N]`, to `[R, A, N]`; `loss` is as in `qrdqn`.
    """
    return _implicit(spec, options)


@recipe(q.ImplicitOptions, **_IMPLICIT, munchausen=True)
def miqn(spec: EnvSpec, options: q.ImplicitOptions) -> DistributionalQLearning:
    """Munchausen IQN (Vieillard, Pietquin and Geist, 2020). Its parts are those of `iqn`."""
    return _implicit(spec, options)


@recipe(q.FractionOptions, **_IMPLICIT)
def fqf(spec: EnvSpec, options: q.FractionOptions) -> DistributionalQLearning:
    """Fully parameterised quantile function (Yang et al., 2019). Its parts are those of `iqn`."""
    if options.num_quantiles < 2:
        raise UsageError("num_quantiles must be at least 2, or there is no fraction to learn")
    head = value_models.ProposingHead(
        _embedding_head(spec, options), options.num_quantiles, options.fraction_rate
    )
    model = value_models.LearnedQuantiles(_quantile_loss(options), options.fraction_entropy)
    return _distributional(spec, options, head, model)
