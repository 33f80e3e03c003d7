"""The settings of the actor-critics that learn from replay."""

from dataclasses import dataclass
from typing import Annotated, Literal

from gymnasium import spaces

from jaxrl.agents.actor_critic.actors import Actor
from jaxrl.agents.actor_critic.critics import Critic
from jaxrl.agents.recipes import options as shared
from jaxrl.agents.recipes.options import count, share, without_effect
from jaxrl.settings import About
from jaxrl.types import EnvSpec

_DECAY = "learning_rate_decay", "decay_updates", "decay_to"


@dataclass(frozen=True, kw_only=True)
class ActorCriticOptions(shared.ReplayOptions):
    """What every off-policy actor-critic takes.

    Attributes:
        actor: A `jaxrl.parts.Actor`, which turns the head's output into continuous actions.
        critic: A `jaxrl.parts.Critic`, which pools and trains the critics' outputs.
    """

    example_task = "Pendulum-v1"

    num_critics: shared.CriticCount = 2
    critic_hidden: shared.CriticHidden = None
    critic_only: shared.CriticOnly = None
    polyak_rate: Annotated[
        float | None,
        About("How far the target networks move each time; none for no such.", above=0, at_most=1),
    ] = 0.005
    policy_delay: Annotated[int, count("Critic updates to each of the actor.")] = 1
    delay_targets: Annotated[bool, About("Move the target networks only with the actor.")] = True
    actor_first: Annotated[bool, About("Update the actor before the critics.")] = False

    batch_norm: Annotated[
        Literal["before", "after"] | None,
        About("Batch norm on the input, and before or after each activation."),
    ] = None
    batch_norm_epsilon: Annotated[float, About("Is added to its variance.", above=0)] = 1e-3
    renorm_after: Annotated[
        int | None, About("Training passes until it turns into batch renormalisation.", at_least=0)
    ] = None
    joint_pass: Annotated[bool, About("Run the critics on both states as one batch.")] = False
    joint_actor_pass: Annotated[bool, About("Train the actor on such a batch too.")] = False
    critic_dropout: Annotated[
        float | None, About("The share of the critics' units dropped.", at_least=0, below=1)
    ] = None
    critic_layer_norm: Annotated[bool, About("Layer norm in the critics alone.")] = False
    residual: Annotated[bool, About("Make each hidden width a residual block.")] = False
    orthogonal_init: Annotated[bool, About("Start the hidden kernels orthogonal.")] = False
    unit_weights: Annotated[bool, About("Keep each unit's incoming weights at length 1.")] = False
    unit_norms: Annotated[bool, About("Also fix the size of each norm's scale and bias.")] = False

    return_size: Annotated[
        Literal["rms", "std"], About("What normalize_rewards measures of the running return.")
    ] = "rms"
    return_bound: Annotated[
        float | None, About("Also scale every return so far to within this bound.", above=0)
    ] = None
    noise_repeat: Annotated[int, count("The most steps that exploring holds its noise.", 10**4)] = 1

    adam_beta1: Annotated[float, About("The networks' momentum.", at_least=0, below=1)] = 0.9
    learning_rate_decay: Annotated[
        Literal["linear", "cosine"] | None, About("Lower the rate over decay_updates.")
    ] = None
    decay_updates: Annotated[int, count("Of each optimizer, whatever the budget.")] = 1_000_000
    decay_to: Annotated[float, share("The share of the rate that is left after them.")] = 0.1

    actor: Actor | None = None
    critic: Critic | None = None

    def critic_settings(self) -> tuple[str, ...]:
        """The settings and parts that a built critic replaces."""
        return "loss", *self.loss_settings()

    def actor_settings(self) -> tuple[str, ...]:
        """The settings that a built actor replaces."""
        return ()

    def unused(self) -> dict[str, str]:
        of_norm, of_scale = ("batch_norm_epsilon", "renorm_after"), ("return_size", "return_bound")
        return {
            **super().unused(),
            **without_effect(self.critic, "with your own critic", *self.critic_settings()),
            **without_effect(self.actor, "with your own actor", *self.actor_settings()),
            **without_effect(self.polyak_rate is None, "without polyak_rate", "delay_targets"),
            **without_effect(not self.batch_norm, "without batch_norm", *of_norm),
            **without_effect(not self.unit_weights, "without unit_weights", "unit_norms"),
            **without_effect(not self.normalize_rewards, "without normalize_rewards", *of_scale),
            **without_effect(not self.learning_rate_decay, f"without {_DECAY[0]}", *_DECAY[1:]),
            **without_effect(callable(self.learning_rate), "with your own schedule", *_DECAY),
            **without_effect(self.optimizer, "with your own optimizer", "adam_beta1", *_DECAY),
        }

    def idle(self, spec: EnvSpec) -> dict[str, str]:
        has_norms = self.batch_norm or self.torso or self.network
        return {
            **super().idle(spec),
            **without_effect(self.policy_delay == 1, "without policy_delay", "delay_targets"),
            **without_effect(not has_norms, "without batch_norm", "joint_pass", "joint_actor_pass"),
            **without_effect(self.layer_norm, "with layer_norm", "critic_layer_norm"),
        }


@dataclass(frozen=True, kw_only=True)
class SoftOptions(ActorCriticOptions):
    """For an actor that is paid for entropy."""

    preset: shared.Preset = None
    temperature: Annotated[float, About("The weight of entropy, at first.", at_least=0)] = 1.0
    tune_temperature: Annotated[bool, About("Adjust it to reach the target entropy.")] = True
    target_entropy: Annotated[float, About("For each element of an action in [-1, 1].")] = -1.0
    least_log_std: Annotated[float, About("The actor's; its most is 2.", below=2)] = -20.0
    squash_log_std: Annotated[bool, About("Bound it by a tanh, instead of clipping it.")] = False

    def actor_settings(self) -> tuple[str, ...]:
        return "least_log_std", "squash_log_std"

    def unused(self) -> dict[str, str]:
        fixed = not self.tune_temperature
        return super().unused() | without_effect(fixed, "at a fixed temperature", "target_entropy")


@dataclass(frozen=True, kw_only=True)
class SACOptions(SoftOptions):
    """For scalar or categorical critics, and continuous or discrete actions."""

    target_entropy_share: Annotated[
        float, share("For discrete actions: of the entropy of a uniform choice of legal ones.")
    ] = 0.5
    actor_climbs: Annotated[
        Literal["lowest", "mean"], About("Which of the critics' values the actor climbs.")
    ] = "lowest"
    num_atoms: Annotated[
        int | None, About("Make the critics categorical, over this many returns.", at_least=2)
    ] = None
    support_min: shared.SupportMin = -5.0
    support_max: shared.SupportMax = 5.0

    def critic_settings(self) -> tuple[str, ...]:
        return (*super().critic_settings(), "actor_climbs", "support_min", "support_max")

    def unused(self) -> dict[str, str]:
        fixed = not self.tune_temperature
        return {
            **without_effect(not self.num_atoms, "without num_atoms", "support_min", "support_max"),
            **without_effect(fixed, "at a fixed temperature", "target_entropy_share"),
            **super().unused(),
        }

    def idle(self, spec: EnvSpec) -> dict[str, str]:
        if not isinstance(spec.action_space, spaces.Discrete):
            return super().idle(spec) | {"target_entropy_share": "on continuous actions"}
        continuous = "target_entropy", "noise_repeat", *self.actor_settings()
        return super().idle(spec) | dict.fromkeys(continuous, "on discrete actions")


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

    def critic_settings(self) -> tuple[str, ...]:
        return (*super().critic_settings(), "dropped_quantiles")


@dataclass(frozen=True, kw_only=True)
class DeterministicOptions(ActorCriticOptions):
    """For a deterministic actor. Noise is in half-widths of the action bounds."""

    exploration_noise: Annotated[float, About("Its deviation when acting.", above=0)] = 0.1
    target_noise: Annotated[float, About("Its deviation in targets.", at_least=0)] = 0.2
    target_noise_clip: Annotated[float, About("Its bound in targets.", at_least=0)] = 0.5

    def actor_settings(self) -> tuple[str, ...]:
        return "exploration_noise", "target_noise", "target_noise_clip"
