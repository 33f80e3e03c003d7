"""DQN, its relatives and PQN, each a choice of parts."""

from functools import partial
from typing import Any

from jaxrl import losses
from jaxrl.agents.parts.exploration import ExponentialEpsilon, TimedEpsilon
from jaxrl.agents.q_learning import annealing, targets
from jaxrl.agents.q_learning import value_models as models
from jaxrl.agents.q_learning.agent import DistributionalQLearning, QLearning
from jaxrl.agents.q_learning.parallel import ParallelQLearning
from jaxrl.agents.q_learning.targets import Retrace, TargetRule
from jaxrl.agents.q_learning.value_agent import Risk
from jaxrl.agents.recipes import common
from jaxrl.agents.recipes.blueprint import Chosen, Condition, Node, Part, Unless, given, own, part
from jaxrl.agents.recipes.networks import DEFAULT_TORSO, MEMORY, OWN_HEAD, head, network
from jaxrl.agents.recipes.recipe import recipe
from jaxrl.errors import UsageError
from jaxrl.networks.heads import ImplicitQuantileHead, QHead, QuantileHead
from jaxrl.networks.latent import latent_torso
from jaxrl.networks.observations import Encoder
from jaxrl.networks.torsos import CNN, SpectralImpalaCNN, default_torso
from jaxrl.settings import About

_ROBUST: dict[str, Any] = common.NORMALIZING | {
    "layer_norm": True,
    "epsilon_repeat": 50,
    "epsilon_repeat_power": 1.0,
    "normalized": {
        "support_min": -10.0,
        "support_max": 10.0,
        "munchausen_temperature": 0.001,
        "munchausen_clip": -0.03,
    },
}
DEFAULTS = _ROBUST | {
    "n_step": 3,
    "num_envs": 8,
    "rollout_length": 4,
    "updates_per_rollout": 8,
    "anneal_learning_rate": True,
    "max_grad_norm": 10.0,
}
# Where actions differ little beside the returns, fast cosines would drown the difference.
_IMPLICIT = DEFAULTS | {"num_quantiles": 8, "embedding_size": 8}


def _head(kind: type, **nodes: Node) -> Node:
    """The user's head, or else one of this kind. Either needs Discrete actions."""
    default = head(kind, num_actions=part(common.num_actions), **nodes)
    return OWN_HEAD.choose(part(lambda head, _: head, _=default["num_actions"]), default)


_OWN_MODEL = own("value_model", models.ValueModel, "A `jaxrl.parts.ValueModel` of your own.")
_OWN_RULE = own("target_rule", TargetRule, "A `jaxrl.parts.TargetRule`: what is backed up.")
_LINEAR = About("The error at which the loss turns linear. By default it is squared.", above=0)
_HUBER = part(lambda huber_delta: partial(common.huber_error, delta=huber_delta))
_BINNED = part(
    lambda bins, loss: models.Scalar(loss or bins.loss, bins.mean, bins.support),
    bins=common.HISTOGRAM.unless(common.OWN_LOSS, "sigma"),
    loss=common.USERS_LOSS,
)
SCALAR_LOSS = common.loss(given("huber_delta", _LINEAR, float).choose(_HUBER, losses.value_loss))
_SCALAR_MODEL = common.HL_GAUSS.choose(
    _BINNED.also(common.NUM_BINS), part(models.Scalar, loss=SCALAR_LOSS)
)
Q_HEAD = _head(QHead)
_SCALAR_HEAD = given("hl_gauss").choose(_head(QuantileHead, num_atoms=common.NUM_BINS), Q_HEAD)
_EMBEDDING_HEAD = _head(ImplicitQuantileHead, widths=(64,))
_MUNCHAUSEN = given("munchausen", About("Add the scaled log-policy to the reward."))
_SOFT_OR_GREEDY = _MUNCHAUSEN.choose(part(targets.Munchausen, "munchausen_"), targets.Greedy())
_EXPONENTIAL = given(
    "exponential_epsilon",
    About("Decay epsilon exponentially, with epsilon_fraction as the time constant."),
)
_NO_TARGET = Condition(
    lambda chosen: chosen.polyak_rate is None and not chosen.target_period_steps,
    "without a target network",
)


def from_replay(kind: type, head: Node, model: Node, rule: Node) -> Part:
    """The parts of a Q agent with replay."""
    target = part(targets.TargetNetwork).unless(given("polyak_rate"), "target_period_steps")
    agent = part(
        kind,
        **common.WITH_REPLAY,
        network=network(head),
        model=_OWN_MODEL.or_else(model),
        epsilon=_EXPONENTIAL.choose(part(ExponentialEpsilon, "epsilon_"), common.EPSILON),
        persistence=common.PERSISTENCE,
        loop=common.REPLAY_LOOP,
        rule=rule,
        choose_by_target_samples=True,
        target_network=target,
    ).unless(_NO_TARGET, "double_q", "act_with_target")
    return agent.unless(~_MUNCHAUSEN, "munchausen_online").unless(_OWN_RULE, "munchausen_online")


def _follows_traces(chosen: Chosen) -> bool:
    """Whether the target rule needs sequences, and the chance that each action had."""
    return chosen.retrace if chosen.target_rule is None else isinstance(chosen.target_rule, Retrace)


def _only_rule(retrace: Retrace, other: TargetRule) -> Retrace:
    if isinstance(other, targets.Munchausen):
        raise UsageError("retrace and munchausen are two target rules; choose one")
    return retrace


def _scalar() -> Node:
    retrace = part(Retrace).named(epsilon="retrace_epsilon")
    asked = given("retrace", About("Replay sequences, and back up Retrace's returns."))
    rule = asked.choose(part(_only_rule, retrace=retrace, other=_SOFT_OR_GREEDY), _SOFT_OR_GREEDY)
    agent = from_replay(QLearning, _SCALAR_HEAD, _SCALAR_MODEL, _OWN_RULE.or_else(rule))
    burn_in = MEMORY.choose(common.SEQUENCES["burn_in"], 0)
    loop = agent["loop"].but(reader=common.SEQUENCES.but(n_step=1, burn_in=burn_in))
    reason = "with retrace, which follows whole sequences"
    traces = Condition(_follows_traces, reason, opposite="without memory")
    return traces.choose(agent.but(loop=loop, keeps_probabilities=True), agent)


def _of_distributions(target_rule: TargetRule) -> TargetRule:
    if isinstance(target_rule, Retrace):
        raise UsageError("Retrace backs up expected returns, not distributions; use dqn")
    return target_rule


def _distributional(head: Node, model: Node, **risk: Node) -> Part:
    rule = _OWN_RULE.choose(part(_of_distributions), _SOFT_OR_GREEDY)
    agent = from_replay(DistributionalQLearning, head, model, rule)
    return agent.but(risk=part(Risk.of, **risk))


def _categorical() -> Part:
    loss = common.loss(losses.categorical_cross_entropy)
    model = part(models.FixedSupport, loss=loss).named(**common.SUPPORT, count="num_atoms")
    return _distributional(_head(QuantileHead, num_atoms=model["count"]), model)


def _fixed_quantiles() -> Part:
    head = _head(QuantileHead, num_atoms=common.NUM_QUANTILES)
    model = part(models.FixedQuantiles, loss=common.QUANTILE_LOSS)
    return _distributional(head, model).also(common.NUM_QUANTILES)


def _implicit() -> Part:
    model = part(models.SampledQuantiles, loss=common.QUANTILE_LOSS, count=common.NUM_QUANTILES)
    agent = _distributional(_EMBEDDING_HEAD, model, count=model["num_acting_quantiles"])
    by_samples = part(QLearning)["choose_by_target_samples"]
    return agent.but(choose_by_target_samples=Unless(by_samples, given("double_q")))


def _sees_one_image(chosen: Chosen) -> bool:
    """Whether the observation is one array that the default torso convolves."""
    space, detects = chosen.spec.observation_space, chosen.detect_channels
    encoder = Encoder(space, chosen.frame_stack, detect_channels=detects)
    return isinstance(default_torso(encoder.example()), CNN)


_ON_IMAGE = Condition(_sees_one_image, "on an image", "without an image", harmless=True)


@recipe(DEFAULTS)
def dqn() -> Node:
    """Deep Q-learning (Mnih et al., 2015).

    `head` maps `[R, F]` to `[R, A]`, and `loss(q [R], targets [R])` gives `[R]`.
    """
    return _scalar()


@recipe(DEFAULTS, munchausen=True)
def mdqn() -> Node:
    """Munchausen DQN (Vieillard, Pietquin and Geist, 2020). Its parts are those of `dqn`."""
    return _scalar()


@recipe(
    DEFAULTS,
    rollout_length=8,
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
def r2d2() -> Node:
    """Recurrent replay (Kapturowski et al., 2019) in one process, with the parts of `dqn`."""
    return _scalar()


@recipe(DEFAULTS)
def c51() -> Node:
    """Categorical DQN (Bellemare, Dabney and Munos, 2017).

    `head` maps `[R, F]` to logits `[R, A, N]`, and `loss(logits [R, N], target_probs [R, N])`
    gives `[R]`. Returns beyond the support are cut to its ends.
    """
    return _categorical()


@recipe(
    DEFAULTS,
    double_q=True,
    dueling=True,
    noisy=True,
    prioritized=True,
    priority_exponent=0.5,
    epsilon_end=0.01,
)
def rainbow() -> Node:
    """Rainbow (Hessel et al., 2018): `c51` with double Q, duelling, noise and priorities."""
    return _categorical()


@recipe(DEFAULTS)
def qrdqn() -> Node:
    """Quantile regression DQN (Dabney, Rowland, Bellemare and Munos, 2018).

    `head` maps `[R, F]` to `[R, A, N]`, and `loss(quantiles [R, N], taus [R, N], targets [R, M])`
    gives `[R]`.
    """
    return _fixed_quantiles()


@recipe(_IMPLICIT)
def iqn() -> Node:
    """Implicit quantile networks (Dabney, Ostrovski, Silver and Munos, 2018).

    `head` maps `[R, F]` and fractions, `[N]` or `[R, N]`, to `[R, A, N]`; `loss` is as in `qrdqn`.
    """
    return _implicit()


@recipe(_IMPLICIT, munchausen=True)
def miqn() -> Node:
    """Munchausen IQN (Vieillard, Pietquin and Geist, 2020). Its parts are those of `iqn`."""
    return _implicit()


@recipe(
    _IMPLICIT,
    dueling=True,
    noisy=True,
    num_acting_quantiles=8,
    munchausen=True,
    munchausen_online=True,
    prioritized=True,
    priority_exponent=0.2,
    importance_exponent=0.2,
    anneal_importance=False,
    epsilon_end=0.01,
)
def btr() -> Node:
    """Beyond The Rainbow (Clark et al., 2025): `miqn` with duelling, noise, three steps and
    priorities, and on an image a residual torso with spectral norm.
    """
    torso = _ON_IMAGE.choose(part(SpectralImpalaCNN), DEFAULT_TORSO)
    return _implicit().but(network=network(_EMBEDDING_HEAD, torso))


@recipe(
    common.NORMALIZING,
    normalized=_ROBUST["normalized"],
    reads_step=True,
    epsilon_repeat=50,
    epsilon_repeat_power=1.0,
    batch_size=32,
    updates_per_rollout=2,
    warmup_steps=2000,
    replay_capacity=200_000,
    prioritized=True,
    priority_exponent=0.5,
    gamma=0.997,
    n_step=3,
    learning_rate=1e-4,
    adam_epsilon=1.5e-4,
    decoupled_weight_decay=0.1,
    head_hidden=(1024,),
    dueling=True,
    double_q=True,
    num_atoms=51,
    support_min=-10.0,
    support_max=10.0,
    polyak_rate=0.005,
    act_with_target=True,
    epsilon_end=0.0,
    spr_scale=5.0,
    reset_period_steps=20_000,
    reset_recovery=1.0,
    reset_targets_apart=True,
)
def bbf() -> Node:
    """Bigger, Better, Faster (Schwarzer et al., 2023): `c51` with SPR, AdamW and resets, after each
    of which its gamma rises and its n_step falls. It is made for about 100,000 steps.
    """
    agent, progress = _categorical(), part(annealing.progress)
    limit = part(annealing.annealed_n_step, progress=progress, n_step=common.TRANSITIONS["n_step"])
    most = part(lambda n_step, first_n_step: max(n_step, first_n_step))
    readers = (
        x.but(n_step=most, n_step_limit=limit) for x in (common.SEQUENCES, common.TRANSITIONS)
    )
    gamma = part(annealing.annealed_gamma, progress=progress, gamma=common.RAW_REWARDS["gamma"])
    torso = _ON_IMAGE.choose(part(latent_torso, example=DEFAULT_TORSO["example"]), DEFAULT_TORSO)
    return agent.but(
        network=network(agent["network"]["head"], torso),
        loop=agent["loop"].but(reader=MEMORY.choose(*readers)),
        rewards=common.rewards(gamma=gamma),
        epsilon=part(TimedEpsilon, "epsilon_", fraction=1.0),
    )


@recipe(_IMPLICIT)
def fqf() -> Node:
    """Fully parameterised quantile function (Yang et al., 2019). Its parts are those of `iqn`."""
    head = part(
        models.ProposingHead, "fraction_", quantiles=_EMBEDDING_HEAD, count=common.NUM_QUANTILES
    )
    return _distributional(head, part(models.LearnedQuantiles, loss=common.QUANTILE_LOSS))


@recipe(
    num_quantiles=200,
    kappa=1.0,
    learning_rate=5e-5,
    adam_epsilon=3.125e-4,
    batch_size=32,
    target_period_steps=2000,
    warmup_steps=0,
    epsilon_start=0.05,
)
def cql() -> Node:
    """Conservative Q-learning (Kumar et al., 2020) for Discrete actions.

    It is `qrdqn`, with a penalty on the values of actions that the data does not take.
    """
    return _fixed_quantiles().but(penalty=part(targets.Conservative))


@recipe(
    _ROBUST,
    learning_rate=3e-3,
    trace_decay=0.8,
    num_envs=16,
    rollout_length=32,
    anneal_learning_rate=True,
    max_grad_norm=10.0,
    epochs=4,
    minibatches=8,
)
def pqn() -> Node:
    """Parallelised Q-network (Gallici et al., 2025). Its parts are those of `dqn`.

    The targets of its value model are single returns.
    """
    return part(
        ParallelQLearning,
        **common.COMMON,
        network=network(_SCALAR_HEAD),
        model=_OWN_MODEL.or_else(_SCALAR_MODEL),
        epsilon=common.EPSILON,
        persistence=common.PERSISTENCE,
        rescale_values=False,
        epochs=common.EPOCHS,
    )
