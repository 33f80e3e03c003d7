"""DQN and its relatives, each a choice of parts."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import flax.linen as nn
from jax import Array

from jaxrl import losses
from jaxrl.agents.parts.exploration import ExponentialEpsilon
from jaxrl.agents.q_learning import value_models
from jaxrl.agents.q_learning.agent import DistributionalQLearning, QLearning
from jaxrl.agents.q_learning.targets import Greedy, Munchausen, Retrace, TargetNetwork, TargetRule
from jaxrl.agents.q_learning.value_agent import Risk
from jaxrl.agents.recipes import assembly
from jaxrl.agents.recipes import q_options as q
from jaxrl.agents.recipes.recipe import recipe
from jaxrl.distributions import parse_risk
from jaxrl.errors import UsageError
from jaxrl.networks.heads import ImplicitQuantileHead, QuantileHead
from jaxrl.networks.torsos import SpectralImpalaCNN
from jaxrl.types import EnvSpec

_SHARED = {
    "num_envs": 8,
    "rollout_length": 4,
    "updates_per_rollout": 8,
    "anneal_learning_rate": True,
    "max_grad_norm": 10.0,
    "normalize_observations": True,
}
_IMPLICIT = _SHARED | {"num_quantiles": 8}
_STAIRCASE_FRACTIONS = 200  # Reading a staircase runs no network, so it can be read finely.


def _rule(options: Any) -> TargetRule:
    if options.target_rule is not None:
        if isinstance(options.target_rule, Retrace) and not options.follows_traces:
            raise UsageError("Retrace backs up expected returns, not distributions; use dqn")
        return options.target_rule  # type: ignore[no-any-return]
    if options.follows_traces:
        if options.munchausen:
            raise UsageError("retrace and munchausen are two target rules; choose one")
        return Retrace(options.trace_decay, options.retrace_epsilon)
    soft = options.munchausen_temperature, options.munchausen_alpha, options.munchausen_clip
    return Munchausen(*soft) if options.munchausen else Greedy()


def _parts(
    spec: EnvSpec, options: q.QOptions, head: nn.Module, model: value_models.ValueModel
) -> dict[str, Any]:
    network = assembly.make_network(spec, options, head, assembly.make_core(options))
    if options.follows_traces:
        options = replace(options, n_step=1, burn_in=options.burn_in * network.recurrent)
    reader = assembly.make_reader(options, sequences=network.recurrent or options.follows_traces)
    epsilon = assembly.make_epsilon(options)
    if options.exponential_epsilon:
        epsilon = ExponentialEpsilon(**vars(epsilon), stop=options.epsilon_stop)
    return {
        **assembly.common_parts(spec, options),
        "network": network,
        "model": options.value_model or model,
        "epsilon": epsilon,
        "rescale_values": options.rescale_values,
        "loop": assembly.make_replay_loop(spec, options, reader.window),
        "reader": reader,
        "rule": _rule(options),
        "target_network": TargetNetwork(options.target_period_steps, options.polyak_rate),
        "double": options.double_q,
        "online_sources": options.munchausen_online,
        "keeps_probabilities": options.follows_traces,
    }


def _scalar(spec: EnvSpec, options: q.ScalarOptions) -> QLearning:
    return QLearning(**_parts(spec, options, *assembly.make_scalar_values(spec, options)))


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
    head = assembly.make_q_head(spec, options, QuantileHead, num_atoms=options.num_atoms)
    loss = assembly.make_loss(options, losses.categorical_cross_entropy)
    model = value_models.FixedSupport(loss, *assembly.support_ends(options), options.num_atoms)
    return _distributional(spec, options, head, model)


def _quantile_loss(options: q.QuantileOptions) -> Callable[..., Array]:
    return assembly.make_loss(options, partial(losses.quantile_huber, kappa=options.kappa))


def fixed_quantiles(spec: EnvSpec, options: q.QuantileOptions) -> DistributionalQLearning:
    """The agent that `qrdqn` is, and that `cql` adds to."""
    head = assembly.make_q_head(spec, options, QuantileHead, num_atoms=options.num_quantiles)
    model = value_models.FixedQuantiles(_quantile_loss(options))
    return _distributional(spec, options, head, model)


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
    return fixed_quantiles(spec, options)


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


@recipe(
    q.SpectralOptions,
    num_envs=64,
    batch_size=256,
    replay_capacity=2**20,
    warmup_steps=200_000,
    target_period_steps=32_000,
    gamma=0.997,
    n_step=3,
    learning_rate=1e-4,
    adam_epsilon=0.005 / 256,
    max_grad_norm=10.0,
    head_hidden=(512,),
    dueling=True,
    noisy=True,
    num_quantiles=8,
    num_acting_quantiles=8,
    shared_fractions=False,
    munchausen=True,
    munchausen_online=True,
    prioritized=True,
    priority_exponent=0.2,
    importance_exponent=0.2,
    anneal_importance=False,
    exponential_epsilon=True,
    epsilon_end=0.01,
    epsilon_fraction=0.04,
    epsilon_stop=0.5,
)
def btr(spec: EnvSpec, options: q.SpectralOptions) -> DistributionalQLearning:
    """Beyond The Rainbow (Clark et al., 2025): `miqn` with duelling, noise, three steps and
    priorities, and on an image a residual torso with spectral norm.
    """
    if options.torso is None and not options.network and assembly.sees_one_image(spec, options):
        agent = _implicit(spec, options)
        torso = SpectralImpalaCNN(options.channels, options.spectral_norm)
        return replace(agent, network=replace(agent.network, torso=torso))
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
