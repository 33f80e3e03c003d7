"""SAC and its relatives, online and offline, each a choice of parts."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import flax.linen as nn

from jaxrl import losses
from jaxrl.agents.actor_critic import actors, critics
from jaxrl.agents.actor_critic import networks as layers
from jaxrl.agents.actor_critic.actions import ContinuousActions, DiscreteActions
from jaxrl.agents.actor_critic.actor_agent import ActorAgent
from jaxrl.agents.actor_critic.agent import ActorCritic, DistributionalActorCritic, Turns
from jaxrl.agents.actor_critic.ensemble import Flattened
from jaxrl.agents.actor_critic.implicit import ImplicitActorCritic
from jaxrl.agents.actor_critic.mpo import CategoricalMPO, GaussianMPO
from jaxrl.agents.actor_critic.objectives import ClimbAndClone, Objective, climb
from jaxrl.agents.actor_critic.passes import JointPass, SeparatePasses
from jaxrl.agents.parts.optimizer import UnitWeights, decaying, unchanged
from jaxrl.agents.parts.rewards import Rewards
from jaxrl.agents.recipes import blueprint, common, networks
from jaxrl.agents.recipes.blueprint import Condition, Node, Part, Unless, given, keyword, own, part
from jaxrl.agents.recipes.common import DISCRETE, OWN_OPTIMIZER, OWN_SCHEDULE
from jaxrl.agents.recipes.recipe import recipe
from jaxrl.errors import UsageError
from jaxrl.networks.heads import GaussianHead, ValueHead
from jaxrl.networks.normalized import BatchNorms
from jaxrl.settings import About

_SIZES: dict[str, Any] = {"hidden": layers.HIDDEN, "batch_size": 256, "learning_rate": 3e-4}
# Going on online starts from a policy that is better than random, so it needs no warm-up.
_OFFLINE = _SIZES | {"warmup_steps": 0}
_ONLINE = _SIZES | {"replay_capacity": 10**6, "example": "Pendulum-v1"}
_SHARED = _ONLINE | common.NORMALIZING | {"critic_layer_norm": True}
_IN_UNITS = {"temperature": 0.01, "support_min": -5.0, "support_max": 5.0}
_SOFT = _SHARED | {"normalized": _IN_UNITS}
_RECENT = _SOFT | {"warmup_steps": 5000, "delay_targets": False}
_BATCH_NORMED = _RECENT | {"critic_layer_norm": False, "normalize_observations": False}
# What keeps the critics of XQC and FlashSAC well conditioned.
_BOUNDED = _BATCH_NORMED | {
    "normalized": {},
    "batch_norm": "before",
    "joint_pass": True,
    "num_atoms": 101,
    "unit_weights": True,
    "orthogonal_init": True,
    "return_size": "std",
    "temperature": 0.01,
    "least_log_std": -10.0,
}
_SAMPLING_NOISE = 0.1
_NO_ENTROPY = {"temperature": 0.0, "tune_temperature": False, "backup_entropy": False}

_OWN_ACTOR = own("actor", actors.Actor, "A `jaxrl.parts.Actor`, which draws continuous actions.")
_OWN_CRITIC = own("critic", critics.Critic, "A `jaxrl.parts.Critic`, which pools the critics.")
_OWN_OBJECTIVE = own("objective", Objective, "A `jaxrl.parts.Objective`, which the actor descends.")
_OWN_NETWORK = own(
    "critic_network",
    nn.Module,
    "A Flax module from observations and actions to one critic's outputs, `[R, N]`.",
)
_CRITIC_RATE = given(
    "critic_learning_rate",
    About("The critics' step size. By default it is learning_rate.", at_least=0),
    float,
)
_PLACE = About("Put batch norm on the input, and before or after each activation.")
_BATCH_NORM = given("batch_norm", _PLACE, Literal["before", "after"])
_NORMS = part(BatchNorms, after_activation=part(lambda batch_norm: batch_norm == "after")).named(
    epsilon="batch_norm_epsilon", plain_passes="renorm_after"
)
_ENSEMBLE = part(layers.ensemble, layers=part(layers.DenseLayers, norms=_BATCH_NORM.choose(_NORMS)))
_CURVE = About("Lower the learning rate along this curve, over decay_updates.")
_DECAY = given("learning_rate_decay", _CURVE, Literal["linear", "cosine"])
_UNIT_WEIGHTS = given("unit_weights", About("Keep each unit's incoming weights at length 1."))
_FIXED = replace(~given("tune_temperature"), reason="at a fixed temperature")
_SOFT_ACTIONS = part(ContinuousActions.of, actor=_OWN_ACTOR.or_else(part(actors.SoftActor))).unless(
    _FIXED, "target_entropy"
)
_SOFT_HEAD = partial(GaussianHead, free_log_std=False)
_MINIMUM = part(critics.Minimum, loss=common.loss(losses.value_loss))


def _head(actions: Node, kind: Node, widths: Node = ()) -> Node:
    default = networks.head(layers.actor_head, widths, actions=actions, kind=kind)
    return networks.OWN_HEAD.or_else(default)


def _networks(actions: Node, head: Node, ensemble: Part) -> dict[str, Node]:
    """The networks and replay of an actor with a `head` of this kind, and of these critics."""
    # What a core gives is read by a layer of its own.
    last = networks.MEMORY.choose(part(lambda hidden: (hidden or layers.HIDDEN)[-1:]), ())
    default = networks.torso_for(networks.ACTOR_ENCODER)
    torso = part(layers.actor_torso, layers=ensemble["layers"], default=default)
    actor = networks.network(_head(actions, head, last), torso, networks.ACTOR_ENCODER)
    torso = part(layers.critic_torso, default=networks.DEFAULT_TORSO)
    critic = networks.network(ensemble.but(actions=actions), torso).but(head_has_stats=True)
    example = networks.MEMORY.choose(None, networks.DEFAULT_TORSO["example"])
    sizes = {name: ensemble[name] for name in ("num_critics", "outputs")}
    users = critic.but(head=part(layers.own_ensemble, actions=actions, example=example, **sizes))
    critics = _OWN_NETWORK.choose(
        networks.MEMORY.choose(users, users.but(torso=Flattened())), critic
    )
    with_core = part(layers.reading_actions, actions=actions)
    reader = networks.MEMORY.choose(common.SEQUENCES.but(reads_actions=True), common.TRANSITIONS)
    return common.WITH_REPLAY | {
        "actor_network": with_core.but(network=actor, name="actor"),
        "critic_network": with_core.but(network=critics, name="critic"),
        "actions": actions,
        "loop": common.REPLAY_LOOP.but(reader=reader),
    }


def _passes(name: str, help: str) -> Node:
    no_norms = Condition(
        lambda chosen: (
            not (chosen.batch_norm or chosen.torso or chosen.network or chosen.critic_network)
        ),
        "without batch_norm",
        harmless=True,
    )
    return Unless(given(name, About(help)).choose(JointPass, SeparatePasses), no_norms)


def _adam(rate: Node) -> Part:
    counts_updates = Condition(
        lambda x: callable(blueprint.build(rate, x)), "with your own schedule"
    )
    decayed = _DECAY.choose(part(decaying, "decay_", rate=rate, curve=_DECAY.keyword), rate)
    return common.ADAM.but(learning_rate=counts_updates.choose(rate, decayed))


def _actor_critic(kind: type, actions: Node, head: Node, critic: Node, outputs: Node = 1) -> Part:
    rate = common.ADAM["learning_rate"]
    adam, project = _adam(rate), _UNIT_WEIGHTS.choose(part(UnitWeights, "unit_"), unchanged)
    optimizer, of_critics = (
        common.own_optimizer_or(common.OPTIMIZER.but(transform=one, project=project))
        for one in (adam, _adam(_CRITIC_RATE.or_else(rate)))
    )
    normalized = replace(given("layer_norm"), harmless=True)
    ensemble = _ENSEMBLE.but(outputs=outputs).unless(normalized, "critic_layer_norm")
    if getattr(outputs, "name", None) == "num_atoms":  # Logits are not in the unit of reward.
        ensemble = ensemble.but(critic_scale=None)
    undelayed = Condition(lambda x: x.policy_delay == 1, "without policy_delay", harmless=True)
    turns = part(Turns).unless(undelayed, "delay_targets")
    return part(kind, **_networks(actions, head, ensemble)).but(
        optimizer=optimizer,
        critic_optimizer=of_critics,
        objective=_OWN_OBJECTIVE.or_else(climb),
        temperature_optimizer=Unless(
            common.OPTIMIZER.but(transform=adam.but(beta1=0.9)), OWN_OPTIMIZER
        ),
        rewards=given("normalize_rewards").choose(
            part(Rewards, return_span=None), common.RAW_REWARDS
        ),
        critic=_OWN_CRITIC.or_else(critic),
        turns=turns.unless(~given("polyak_rate"), "delay_targets", "target_delay"),
        critic_passes=_passes("joint_pass", "Run the critics on states and next states together."),
        actor_passes=_passes(
            "joint_actor_pass", "Train the actor on states and next states together."
        ),
    )


def _sac(change: Callable[[Part], Part] = lambda agent: agent) -> Node:
    discrete = part(DiscreteActions.of).unless(_FIXED, "target_entropy_share")
    actions = DISCRETE.choose(discrete, _SOFT_ACTIONS)
    about = About("Which of the critics' values the actor climbs.")
    guide = keyword("actor_climbs", "lowest", about, Literal["lowest", "mean"])
    loss = common.loss(losses.categorical_cross_entropy)
    categorical = part(critics.CategoricalCritic, loss=loss, guide=guide).named(**common.SUPPORT)
    about = About("Make the critics categorical, over this many returns.", at_least=2)
    atoms = given("num_atoms", about, int)
    return atoms.choose(
        change(
            _actor_critic(
                DistributionalActorCritic, actions, _SOFT_HEAD, categorical, atoms.keyword
            )
        ),
        change(_actor_critic(ActorCritic, actions, _SOFT_HEAD, _MINIMUM.but(guide=guide))),
    )


def _leaving_some(critic: critics.Truncated, num_quantiles: int) -> critics.Truncated:
    if (dropped := critic.dropped_per_critic) >= num_quantiles:
        raise UsageError(
            f"dropped_quantiles ({dropped}) must be below num_quantiles ({num_quantiles})"
        )
    return critic


def _td3() -> Part:
    actor = _OWN_ACTOR.or_else(part(actors.DeterministicActor))
    actions = part(ContinuousActions.of, actor=actor, target_entropy=-1.0)
    agent = _actor_critic(ActorCritic, actions, actors.ActionHead, _MINIMUM.but(guide="first"))
    return agent.but(**_NO_ENTROPY)


def _imitating(actor: Any) -> Node:
    """A softmax over Discrete actions, and else this actor's."""
    continuous = part(ContinuousActions.of, actor=actor, target_entropy=-1.0, noise_repeat=1)
    discrete = part(DiscreteActions.of, actor=None, target_entropy_share=0.0)
    return DISCRETE.choose(discrete, continuous)


@recipe(_SOFT)
def sac() -> Node:
    """Soft actor-critic (Haarnoja et al., 2018), for continuous or Discrete actions.

    `head` maps `[R, F]` to a `Gaussian` before tanh, or to logits. Each critic's
    `loss(q [R], targets [R])` gives `[R]`; with `num_atoms` it is as in `c51`.
    """
    return _sac()


@recipe(
    _BATCH_NORMED,
    learning_rate=1e-3,
    delay_targets=True,
    critic_hidden=(2048, 2048),
    batch_norm="after",
    renorm_after=100_000,
    joint_pass=True,
    polyak_rate=None,
    policy_delay=3,
    adam_beta1=0.5,
    # With no target network, the jitter of batch norm would drown a normalised reward.
    normalized=_IN_UNITS | {"critic_scale": 0.01},
)
def crossq() -> Node:
    """CrossQ (Bhatt et al., 2024): `sac` with batch renormalisation in place of target networks."""
    return _sac()


@recipe(
    _RECENT,
    critic_dropout=0.01,
    updates_per_rollout=20,
    policy_delay=20,
    actor_climbs="mean",
    target_entropy=-0.5,
)
def droq() -> Node:
    """DroQ (Hiraoka et al., 2022): `sac` with dropout critics, and 20 of their updates a step."""
    return _sac()


@recipe(
    _BOUNDED,
    hidden=(256,) * 4,
    critic_hidden=(512,) * 4,
    updates_per_rollout=2,
    policy_delay=3,
    gamma=0.995,
    target_entropy=-0.5,
    learning_rate_decay="linear",
    decay_updates=2_000_000,
)
def xqc() -> Node:
    """XQC (Palenicek et al., 2025): `sac` with batch norm, unit weights and categorical critics."""
    return _sac()


@recipe(
    _BOUNDED,
    hidden=(128, 128),
    batch_size=512,
    warmup_steps=10_000,
    critic_hidden=(256, 256),
    residual=True,
    batch_norm_epsilon=1e-5,
    unit_norms=True,
    joint_actor_pass=True,
    noise_repeat=16,
    polyak_rate=0.01,
    policy_delay=2,
    actor_first=True,
    squash_log_std=True,
    target_entropy=math.log(2 * math.pi * math.e * 0.15**2) / 2,  # That of a deviation of 0.15.
    learning_rate_decay="cosine",
    decay_to=0.5,
)
def flashsac() -> Node:
    """FlashSAC (Kim et al., 2026): `xqc` with residual blocks and repeated exploration noise."""
    return _sac()


@recipe(
    _RECENT,
    num_critics=10,
    target_critics=2,
    updates_per_rollout=20,
    policy_delay=20,
    actor_climbs="mean",
    target_entropy=-0.5,
)
def rlpd() -> Node:
    """RL with prior data (Ball et al., 2023): `sac` with ten layer-normed critics, of which two
    make each target, and 20 of their updates a step. Half of each batch comes from a data set.
    """
    return _sac(lambda agent: agent.but(turns=agent["turns"].but(actor_last=True)))


@recipe(
    _SHARED,
    hidden=(256,) * 3,
    rollout_length=4,
    n_step=4,
    num_critics=1,
    polyak_rate=1.0,
    target_delay=100,
)
def mpo() -> Node:
    """Maximum a posteriori policy optimisation (Abdolmaleki et al., 2018), for continuous or
    Discrete actions. Its actor imitates its own target policy, reweighted by the critic.

    `head` maps `[R, F]` to a `Gaussian` whose `log_std` is before a softplus, or to logits. `loss`
    is as in `sac`.
    """
    gaussian = part(GaussianMPO)
    continuous = part(
        ContinuousActions.of,
        actor=_OWN_ACTOR.or_else(part(actors.GaussianActor)),
        target_entropy=-1.0,
        target_draws=gaussian["action_samples"],
    )
    discrete = part(DiscreteActions.of, target_entropy_share=0.0, has_target=True)
    agent = _actor_critic(ActorCritic, DISCRETE.choose(discrete, continuous), _SOFT_HEAD, _MINIMUM)
    objective = DISCRETE.choose(part(CategoricalMPO), gaussian)
    return agent.but(**_NO_ENTROPY, objective=objective, critic_passes=SeparatePasses)


@recipe(_SOFT, num_quantiles=25)
def tqc() -> Node:
    """Truncated quantile critics (Kuznetsov et al., 2020): `sac`, with the `loss` of `qrdqn`."""
    truncated = part(critics.Truncated, loss=common.QUANTILE_LOSS)
    critic = part(_leaving_some, critic=truncated.named(dropped_per_critic="dropped_quantiles"))
    outputs = common.NUM_QUANTILES
    return _actor_critic(DistributionalActorCritic, _SOFT_ACTIONS, _SOFT_HEAD, critic, outputs)


@recipe(_SHARED, policy_delay=2)
def td3() -> Node:
    """Twin delayed DDPG (Fujimoto, van Hoof and Meger, 2018).

    `head` maps `[R, F]` to actions before tanh; `loss` is as in `sac`.
    """
    return _td3()


_IMITATES = Condition(lambda chosen: True, "on an agent that only imitates")


@recipe(_OFFLINE, burn_in=0, addons=(common.REDO, common.RESETS, Unless(common.RND, _IMITATES)))
def bc() -> Node:
    """Behaviour cloning (Pomerleau, 1989): take the actions that the data set took.

    The loss is a squared error on a tanh for continuous actions, and cross-entropy for Discrete
    ones. `head` maps `[R, F]` to actions before tanh, or to logits.
    """
    actions = _imitating(actors.DeterministicActor(_SAMPLING_NOISE, 0.0, 0.0))
    readers = (x.unless(_IMITATES, "n_step") for x in (common.SEQUENCES, common.TRANSITIONS))
    about = About("Imitate only this share of the episodes, the best.", above=0, at_most=1)
    best = keyword("best_fraction", 1.0, about)
    agent = part(
        ActorAgent,
        **common.WITH_REPLAY,
        actor_network=networks.network(_head(actions, actors.ActionHead)),
        actions=actions,
        loop=common.REPLAY_LOOP.but(reader=networks.MEMORY.choose(*readers), best_fraction=best),
    )
    return agent.unless(_IMITATES, "rewards").also(Unless(common.USERS_LOSS, _IMITATES))


@recipe(_OFFLINE, policy_delay=2, normalize_observations=True, example="Pendulum-v1")
def td3bc() -> Node:
    """TD3+BC (Fujimoto and Gu, 2021): `td3`, whose actor also stays close to the data's actions.

    Its parts are those of `td3`.
    """
    return _td3().but(objective=part(ClimbAndClone))


@recipe(_OFFLINE, anneal_actor=True, return_span=1000.0, example="Pendulum-v1")
def iql() -> Node:
    """Implicit Q-learning (Kostrikov, Nair and Levine, 2022), for continuous or Discrete actions.

    It learns values from the data's own actions alone, and imitates the better of those actions.
    `head` maps `[R, F]` to a `Gaussian` whose mean is before tanh, or to logits. `loss` is as in
    `sac`.
    """
    plain = part(layers.DenseLayers, residual=False, orthogonal_init=False)
    ensemble = _ENSEMBLE.but(layers=plain, outputs=1, critic_dropout=None, critic_layer_norm=False)
    parts = _networks(_imitating(actors.TanhMeanActor()), GaussianHead, ensemble)
    anneal = given("anneal_actor", About("Lower the actor's learning rate to 0 along a cosine."))
    optimizer, spanned = (
        parts["optimizer"],
        common.RAW_REWARDS.but(return_span=part(Rewards)["return_span"]),
    )
    of_critics = common.OPTIMIZER["transform"]
    of_critics = of_critics.but(learning_rate=_CRITIC_RATE.or_else(of_critics["learning_rate"]))
    annealed = anneal.choose(optimizer.but(anneal=True, cosine=True), optimizer)
    return part(ImplicitActorCritic, **parts, **_NO_ENTROPY).but(
        critic_optimizer=common.own_optimizer_or(common.OPTIMIZER.but(transform=of_critics)),
        rewards=given("normalize_rewards").choose(common.rewards(), spanned),
        critic=_MINIMUM,
        value_network=networks.network(Unless(networks.head(ValueHead), networks.OWN_HEAD)),
        actor_optimizer=OWN_OPTIMIZER.choose(optimizer, OWN_SCHEDULE.choose(optimizer, annealed)),
        temperature_optimizer=Unless(common.OPTIMIZER, OWN_OPTIMIZER),
    )
