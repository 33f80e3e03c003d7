"""The agents that learn from a data set, each a choice of parts from another family."""

from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Annotated, Any

from gymnasium import spaces

from jaxrl import losses
from jaxrl.agents.actor_critic.actions import DiscreteActions
from jaxrl.agents.actor_critic.actors import ActionHead, DeterministicActor, TanhMeanActor
from jaxrl.agents.actor_critic.agent import ActorCritic
from jaxrl.agents.actor_critic.cloning import Cloning
from jaxrl.agents.actor_critic.critics import Minimum
from jaxrl.agents.actor_critic.implicit import ImplicitActorCritic
from jaxrl.agents.actor_critic.objectives import ClimbAndClone
from jaxrl.agents.q_learning.agent import DistributionalQLearning
from jaxrl.agents.q_learning.targets import Conservative
from jaxrl.agents.recipes import assembly
from jaxrl.agents.recipes import options as shared
from jaxrl.agents.recipes.actor_critic import deterministic
from jaxrl.agents.recipes.actor_critic_options import ActorCriticOptions, DeterministicOptions
from jaxrl.agents.recipes.actor_critic_parts import HIDDEN, actor_critic_parts, continuous_actions
from jaxrl.agents.recipes.options import ReplayOptions, without_effect
from jaxrl.agents.recipes.q_learning import fixed_quantiles
from jaxrl.agents.recipes.q_options import QuantileOptions
from jaxrl.agents.recipes.recipe import recipe
from jaxrl.errors import UsageError
from jaxrl.networks.heads import GaussianHead, PolicyHead, ValueHead
from jaxrl.settings import About
from jaxrl.types import EnvSpec

# Going on online starts from a policy that is better than random, so it needs no warm-up.
_SHARED = {"hidden": HIDDEN, "batch_size": 256, "learning_rate": 3e-4, "warmup_steps": 0}
_SAMPLING_NOISE = 0.1


@dataclass(frozen=True, kw_only=True)
class CloningOptions(ReplayOptions):
    """For an actor that only imitates."""

    best_fraction: Annotated[
        float, About("Imitate only this share of the episodes, the best.", above=0, at_most=1)
    ] = 1.0

    def unused(self) -> dict[str, str]:
        of_rewards = "gamma", "n_step", "normalize_rewards", "clip_rewards", "rnd_scale", "loss"
        return super().unused() | dict.fromkeys(of_rewards, "on an agent that only imitates")


@dataclass(frozen=True, kw_only=True)
class RegularizedOptions(DeterministicOptions):
    """For TD3 with a cloning term."""

    alpha: Annotated[float, About("The weight of the critic against imitation.", at_least=0)] = 2.5


@dataclass(frozen=True, kw_only=True)
class ImplicitQOptions(ReplayOptions):
    """For implicit Q-learning."""

    example_task = "Pendulum-v1"

    expectile: Annotated[
        float, About("Of the data's action values, which V learns.", above=0, below=1)
    ] = 0.7
    beta: Annotated[float, About("Multiplies the advantage in a weight.", at_least=0)] = 3.0
    most_weight: Annotated[float, About("The largest weight of an action.", above=0)] = 100.0
    return_span: Annotated[
        float | None,
        About("Scale rewards so that the data's best and worst returns differ by this.", above=0),
    ] = 1000.0
    anneal_actor: Annotated[bool, About("Lower the actor's rate to 0 along a cosine.")] = True
    num_critics: shared.CriticCount = 2
    critic_hidden: shared.CriticHidden = None
    critic_only: shared.CriticOnly = None
    polyak_rate: Annotated[
        float, About("How far the target networks move each time.", above=0, at_most=1)
    ] = 0.005

    def unused(self) -> dict[str, str]:
        return {
            **super().unused(),
            **without_effect(self.normalize_rewards, "with normalize_rewards", "return_span"),
            **without_effect(self.optimizer, "with your own optimizer", "anneal_actor"),
            **without_effect(
                callable(self.learning_rate), "with your own schedule", "anneal_actor"
            ),
        }


@dataclass(frozen=True, kw_only=True)
class ConservativeOptions(QuantileOptions):
    """For QR-DQN with CQL's penalty."""

    alpha: Annotated[
        float, About("The penalty's weight, against a loss summed over quantiles.", at_least=0)
    ] = 1.0


def _as_actor_critic(options: ReplayOptions) -> ActorCriticOptions:
    """The same settings, with SAC's other parts left off."""
    names = {field.name for field in fields(ActorCriticOptions)}
    return ActorCriticOptions(**{k: x for k, x in vars(options).items() if k in names})


def _actions_and_head(
    spec: EnvSpec, options: ActorCriticOptions, actor: Any, head: Any
) -> tuple[Any, Any]:
    """Logits for Discrete actions, and else this actor and its head."""
    if isinstance(spec.action_space, spaces.Discrete):
        actions = int(spec.action_space.n)
        return DiscreteActions(actions, 0.0), partial(PolicyHead, actions)
    box = continuous_actions(spec, options, actor)
    return box, partial(head, box.centre.shape[1:])


@recipe(CloningOptions, **_SHARED, burn_in=0)
def bc(spec: EnvSpec, options: CloningOptions) -> Cloning:
    """Behaviour cloning (Pomerleau, 1989): take the actions that the data set took.

    The loss is a squared error on a tanh for continuous actions, and cross-entropy for Discrete
    ones. `head` maps `[R, F]` to actions before tanh, or to logits.
    """
    actor = DeterministicActor(_SAMPLING_NOISE, 0.0, 0.0)
    actions, head = _actions_and_head(spec, _as_actor_critic(options), actor, ActionHead)
    head = options.head or head(**assembly.head_layers(options))
    network = assembly.make_network(spec, options, head, assembly.make_core(options))
    reader = assembly.make_reader(options, sequences=network.recurrent)
    loop = assembly.make_replay_loop(spec, options, reader.window)
    return Cloning(
        **assembly.common_parts(spec, options),
        network=network,
        actions=actions,
        loop=replace(loop, best_fraction=options.best_fraction),
        reader=reader,
    )


@recipe(RegularizedOptions, **_SHARED, policy_delay=2, normalize_observations=True)
def td3bc(spec: EnvSpec, options: RegularizedOptions) -> ActorCritic:
    """TD3+BC (Fujimoto and Gu, 2021): `td3`, whose actor also stays close to the data's actions.

    Its parts are those of `td3`.
    """
    return replace(deterministic(spec, options), objective=ClimbAndClone(options.alpha))


@recipe(ImplicitQOptions, **_SHARED)
def iql(spec: EnvSpec, options: ImplicitQOptions) -> ImplicitActorCritic:
    """Implicit Q-learning (Kostrikov, Nair and Levine, 2022), for continuous or Discrete actions.

    It learns values from the data's own actions alone, and imitates the better of those actions.
    `head` maps `[R, F]` to a `Gaussian` whose mean is before tanh, or to logits. `loss` is as in
    `sac`.
    """
    if options.memory is not None or options.core is not None:
        raise UsageError("its state values have no memory core; use frame_stack, or td3bc")
    family = _as_actor_critic(options)
    actions, head = _actions_and_head(spec, family, TanhMeanActor(), GaussianHead)
    parts = actor_critic_parts(spec, family, actions, head, 1)
    if not options.normalize_rewards:
        parts["rewards"] = replace(parts["rewards"], span=options.return_span)
    optimizer = parts["optimizer"]
    if options.anneal_actor and "anneal_actor" not in options.unused():
        optimizer = replace(optimizer, anneal=True, cosine=True)
    return ImplicitActorCritic(
        **parts,
        critic=Minimum(assembly.make_loss(options, losses.value_loss)),
        value_network=assembly.make_network(
            spec, options, ValueHead(**assembly.head_layers(options))
        ),
        actor_optimizer=optimizer,
        expectile=options.expectile,
        beta=options.beta,
        most_weight=options.most_weight,
    )


@recipe(
    ConservativeOptions,
    num_quantiles=200,
    learning_rate=5e-5,
    adam_epsilon=3.125e-4,
    batch_size=32,
    target_period_steps=2000,
    warmup_steps=0,
    epsilon_start=0.05,
)
def cql(spec: EnvSpec, options: ConservativeOptions) -> DistributionalQLearning:
    """Conservative Q-learning (Kumar et al., 2020) for Discrete actions.

    It is `qrdqn`, with a penalty on the values of actions that the data does not take.
    """
    return replace(fixed_quantiles(spec, options), penalty=Conservative(options.alpha))
