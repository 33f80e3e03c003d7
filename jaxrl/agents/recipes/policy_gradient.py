"""REINFORCE, A2C, PPO and IMPALA, each a choice of parts."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

import flax.linen as nn
from gymnasium import spaces
from jax import Array

from jaxrl import losses
from jaxrl.agents.parts.epochs import Epochs
from jaxrl.agents.policy_gradient.actions import actions_for
from jaxrl.agents.policy_gradient.agent import PolicyGradient, PolicyGradientWithCritic
from jaxrl.agents.policy_gradient.estimators import GAE, AdvantageEstimator, MonteCarlo, VTrace
from jaxrl.agents.policy_gradient.lagrangian import Lagrangian
from jaxrl.agents.policy_gradient.networks import Heads, Networks, ScalarValue
from jaxrl.agents.recipes import common, networks
from jaxrl.agents.recipes.blueprint import Condition, Node, Part, Unless, given, keyword, own, part
from jaxrl.agents.recipes.recipe import recipe
from jaxrl.errors import UsageError
from jaxrl.networks.architectures import architecture
from jaxrl.networks.heads import PolicyHead, ValueHead
from jaxrl.networks.network import Network
from jaxrl.settings import About
from jaxrl.types import EnvSpec

_SHARED: dict[str, Any] = {
    "activation": "tanh",
    "max_grad_norm": 0.5,
    "adam_epsilon": 1e-5,
    "anneal_learning_rate": True,
    "normalize_observations": True,
    "normalize_rewards": True,
    "return_bound": 10.0,
}
# An agent that learns from each step once needs many steps, which it can afford.
_LONG_HORIZON = _SHARED | {"num_envs": 16, "rollout_length": 32, "gamma": 0.995}
# The variance of the customary orthogonal initialiser of gain sqrt(2), without its QR step.
_KERNEL_INIT = nn.initializers.he_normal()

_OWN_ESTIMATOR = own("estimator", AdvantageEstimator, "A `jaxrl.parts.AdvantageEstimator`.")
_NO_BOX = replace(
    common.DISCRETE, holds=lambda chosen: not isinstance(chosen.spec.action_space, spaces.Box)
)
_GAUSSIAN = "initial_log_std", "free_log_std"
_ACTIONS = (
    networks.head(actions_for).unless(_NO_BOX, *_GAUSSIAN).unless(networks.OWN_HEAD, *_GAUSSIAN)
)
_VALUE_HEAD = networks.head(ValueHead)
_GAE = part(GAE).named(trace_decay="gae_lambda")


def torso_for(encoder: Part) -> Part:
    """The default torso of a policy or a value."""
    return networks.torso_for(encoder).but(kernel_init=_KERNEL_INIT)


def _network(head: Node, encoder: Part) -> Part:
    return networks.network(head, torso_for(encoder), encoder)


def actor_for(encoder: Part) -> Part:
    """The network of a policy that reads this encoder."""
    head = networks.OWN_HEAD.or_else(part(lambda actions: actions.head, actions=_ACTIONS))
    return _network(head, encoder)


def apart(actor: Network, critic: Network) -> Networks:
    """A policy and a value that share no torso."""
    return Networks(
        (replace(actor, head=Heads(actor.head)), replace(critic, head=Heads(value=critic.head)))
    )


def _networks(
    actor: Network,
    critic: Network | None,
    network: str | None,
    torso: nn.Module | None,
    critic_only: tuple[str, ...] | None,
    shared_torso: Annotated[
        bool | None,
        About("Give the policy and the value one torso. By default a named network decides."),
    ] = None,
) -> Networks:
    if shared_torso is None:
        shared_torso = network is not None and torso is None and architecture(network).shared_torso
    if critic is None or shared_torso:
        if critic is not None and critic_only:
            raise UsageError(
                "critic_only needs a critic with a torso of its own; give no-shared-torso"
            )
        return Networks((replace(actor, head=Heads(actor.head, critic.head if critic else None)),))
    return apart(actor, critic)


def _with_other_critics(networks: Networks, critic: Network, estimator: Any) -> Networks:
    others = (
        replace(critic, head=Heads(value=critic.head, value_name=name))
        for name in getattr(estimator, "other_values", ())
    )
    return Networks((*networks.members, *others))


def _without_ratio(loss: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    return lambda log_probs, old_log_probs, advantages: loss(log_probs, advantages)


def _agent(estimator: Node, value_head: Node = _VALUE_HEAD) -> Part:
    """An agent that takes one gradient step on each rollout."""
    actor, critic = actor_for(networks.ACTOR_ENCODER), _network(value_head, networks.ENCODER)
    estimator, usual = (
        _OWN_ESTIMATOR.or_else(estimator),
        part(_networks, actor=actor, critic=critic),
    )
    other = _network(_VALUE_HEAD, networks.ENCODER)
    return part(
        PolicyGradientWithCritic,
        **common.COMMON,
        networks=part(_with_other_critics, networks=usual, critic=other, estimator=estimator),
        actions=_ACTIONS,
        estimator=estimator,
        surrogate=part(_without_ratio, loss=common.loss(losses.policy_gradient)),
        epochs=Epochs(),
    )


def _whole_episodes(spec: EnvSpec, rollout_length: int) -> int:
    if spec.max_episode_steps is None:
        raise UsageError(
            "it learns from whole episodes, but the task has no time limit; "
            "give one with --env.max-episode-steps (max_episode_steps= in make_env)"
        )
    return max(rollout_length, spec.max_episode_steps)


@recipe(_SHARED, num_envs=4, rollout_length=64, learning_rate=3e-3, baseline=True)
def reinforce() -> Node:
    """REINFORCE (Williams, 1992) on the discounted reward to go of whole episodes.

    Its rollouts are at least as long as the task's time limit. Its parts are those of `a2c`.
    """
    agent = _agent(MonteCarlo())
    too_short = Condition(
        lambda chosen: chosen.rollout_length < (chosen.spec.max_episode_steps or 0),
        "below the task's time limit ({spec.max_episode_steps}), "
        "since episodes are learned from whole",
        harmless=True,
    )
    length = part(_whole_episodes, rollout_length=agent["rollout_length"])
    agent = agent.but(rollout_length=length.unless(too_short, "rollout_length"))
    actor = agent["networks"].but(
        networks=agent["networks"]["networks"].but(critic=None, shared_torso=None)
    )
    alone = replace(agent, make=PolicyGradient).but(networks=actor, value_coefficient=0.0)
    baseline = given("baseline", About("Subtract a learned value from the return."))
    return baseline.choose(agent, alone)


@recipe(_LONG_HORIZON, num_envs=4, gamma=0.99, learning_rate=2.3e-3, entropy_coefficient=2e-3)
def a2c() -> Node:
    """Synchronous advantage actor-critic (Mnih et al., 2016).

    `head` maps `[R, F]` to logits, or to a `Gaussian` over actions scaled to [-1, 1];
    `loss(log_probs [R], advantages [R])` gives `[R]`.
    """
    return _agent(_GAE)


PPO_DEFAULTS = _SHARED | {"num_envs": 8, "rollout_length": 64, "epochs": 4, "minibatches": 4}


def proximal() -> Part:
    """The parts of PPO."""
    bins = networks.head(PolicyHead, num_logits=common.NUM_BINS)
    clip = keyword(
        "clip", 0.2, About("How far an action's probability ratio may move from 1.", above=0)
    )
    about = About(
        'Keep the mean cost of an episode, the sum of its info["cost"], below this.', at_least=0
    )
    limited = given("cost_limit", about, float)
    lagrangian = part(Lagrangian, "cost_", estimator=_GAE, limit=limited.keyword)
    agent = _agent(limited.choose(lagrangian, _GAE), common.HL_GAUSS.choose(bins, _VALUE_HEAD))
    one_update = Condition(
        lambda chosen: chosen.epochs * chosen.minibatches == 1,
        "with one update for each rollout",
        harmless=True,
    )
    return agent.but(
        normalize_advantages=limited.choose(False, agent["normalize_advantages"]),
        surrogate=common.loss(losses.clipped_surrogate, clip=clip),
        epochs=common.EPOCHS.but(target_kl=Unless(part(Epochs)["target_kl"], one_update)),
        clip=clip,
        critic=common.HL_GAUSS.choose(common.HISTOGRAM, part(ScalarValue)),
    )


@recipe(PPO_DEFAULTS)
def ppo() -> Node:
    """Proximal policy optimisation (Schulman et al., 2017).

    `head` is as in `a2c`, and `loss(log_probs [R], old_log_probs [R], advantages [R])` gives `[R]`.
    """
    return proximal()


@recipe(
    _LONG_HORIZON,
    minibatches=2,
    learning_rate=2e-3,
    trace_decay=0.95,
    entropy_coefficient=1e-3,
)
def impala() -> Node:
    """IMPALA (Espeholt et al., 2018): `a2c` on V-trace, to be trained with `policy_lag=1`.

    Without a lag the policy that acted is the one that learns, and V-trace is a lambda return.
    """
    return _agent(part(VTrace)).but(epochs=common.EPOCHS.but(epochs=1))
