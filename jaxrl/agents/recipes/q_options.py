"""The settings of the agents that learn action values from replay."""

from dataclasses import dataclass
from typing import Annotated

from jaxrl.agents.q_learning.targets import Retrace, TargetRule
from jaxrl.agents.q_learning.value_models import ValueModel
from jaxrl.agents.recipes import options as shared
from jaxrl.agents.recipes.assembly import sees_one_image
from jaxrl.agents.recipes.options import (
    ReplayOptions,
    count,
    share,
    without_effect,
)
from jaxrl.settings import About
from jaxrl.types import EnvSpec


@dataclass(frozen=True, kw_only=True)
class QOptions(ReplayOptions):
    """What DQN and all its relatives take.

    Attributes:
        value_model: A `jaxrl.parts.ValueModel`, which says what the head's output means.
        target_rule: A `jaxrl.parts.TargetRule`, which says what is backed up.
    """

    epsilon_start: shared.EpsilonStart = 1.0
    epsilon_end: shared.EpsilonEnd = 0.05
    epsilon_fraction: shared.EpsilonFraction = 0.2
    exponential_epsilon: Annotated[
        bool, About("Instead, shrink what is left of the decay by a factor e in each such share.")
    ] = False
    epsilon_stop: Annotated[float, share("The share of the run after which it is then 0.")] = 1.0

    target_period_steps: Annotated[
        int, About("Environment steps between target copies; 0 for no target network.", at_least=0)
    ] = 256
    polyak_rate: Annotated[
        float | None, About("Instead, move the target this far each update.", above=0, at_most=1)
    ] = None
    double_q: Annotated[bool, About("Let the online network choose the next action.")] = False
    dueling: shared.Dueling = False
    noisy: shared.Noisy = False
    rescale_values: Annotated[bool, About("Learn a square root of the return.")] = False

    munchausen: Annotated[bool, About("Add the scaled log-policy to the reward.")] = False
    munchausen_temperature: Annotated[float, About("Of that policy's softmax.", above=0)] = 0.03
    munchausen_alpha: Annotated[float, share("The scale of that bonus.")] = 0.9
    munchausen_clip: Annotated[float, About("Its lower bound, before scaling.", at_most=0)] = -1.0
    munchausen_online: Annotated[bool, About("Take that bonus from the online network.")] = False

    value_model: ValueModel | None = None
    target_rule: TargetRule | None = None

    @property
    def follows_traces(self) -> bool:
        """Whether the target rule needs sequences, and the chance that each action had."""
        return False

    def model_settings(self) -> tuple[str, ...]:
        """The settings and parts that a built value model replaces."""
        return "loss", *self.loss_settings()

    def head_settings(self) -> tuple[str, ...]:
        return (*super().head_settings(), "dueling", "noisy")

    def unused(self) -> dict[str, str]:
        munchausen = (
            "munchausen_temperature",
            "munchausen_alpha",
            "munchausen_clip",
            "munchausen_online",
        )
        polyak = self.polyak_rate is not None
        no_target = not polyak and not self.target_period_steps
        return {
            **super().unused(),
            **without_effect(not self.munchausen, "without munchausen", *munchausen),
            **without_effect(
                not self.exponential_epsilon, "without exponential_epsilon", "epsilon_stop"
            ),
            **without_effect(polyak, "with polyak_rate", "target_period_steps"),
            **without_effect(no_target, "without a target network", "double_q"),
            **without_effect(self.value_model, "with your own value_model", *self.model_settings()),
            **without_effect(
                self.target_rule, "with your own target_rule", "munchausen", *munchausen
            ),
        }


@dataclass(frozen=True, kw_only=True)
class ScalarOptions(QOptions):
    """For a head of expected returns."""

    huber_delta: shared.HuberDelta = None
    hl_gauss: shared.HLGauss = False
    num_bins: shared.BinCount = 101
    bin_sigma: shared.BinSigma = 0.75
    support_min: shared.SupportMin = -100.0
    support_max: shared.SupportMax = 100.0

    retrace: Annotated[bool, About("Replay sequences, and back up Retrace's returns.")] = False
    trace_decay: Annotated[float, share("Its lambda.")] = 0.95
    retrace_epsilon: Annotated[float, share("Of the policy whose values it learns.")] = 0.01

    @property
    def follows_traces(self) -> bool:
        return self.retrace if self.target_rule is None else isinstance(self.target_rule, Retrace)

    def loss_settings(self) -> tuple[str, ...]:
        return "huber_delta", "bin_sigma"

    def model_settings(self) -> tuple[str, ...]:
        return (*super().model_settings(), "hl_gauss")

    def sequence_settings(self) -> tuple[str, ...]:
        return ("burn_in",) if self.follows_traces else super().sequence_settings()

    def unused(self) -> dict[str, str]:
        of_trace = "trace_decay", "retrace_epsilon"
        return {
            **super().unused(),
            **shared.unused_by_histogram(self, "huber_delta"),
            **without_effect(not self.retrace, "without retrace", *of_trace),
            **without_effect(
                self.follows_traces, "with retrace, which follows whole sequences", "n_step"
            ),
            **without_effect(self.target_rule, "with your own target_rule", "retrace", *of_trace),
        }


@dataclass(frozen=True, kw_only=True)
class DistributionalOptions(QOptions):
    """For a head of return distributions."""

    risk: Annotated[
        str | None, About("Act on a distorted mean: cvar:0.25, wang:-0.75 or cpw:0.71.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class CategoricalOptions(DistributionalOptions):
    """For probabilities on a fixed support."""

    num_atoms: Annotated[int, About("Values in the support.", at_least=2)] = 101
    support_min: shared.SupportMin = -100.0
    support_max: shared.SupportMax = 100.0

    def model_settings(self) -> tuple[str, ...]:
        return (*super().model_settings(), "support_min", "support_max")


@dataclass(frozen=True, kw_only=True)
class QuantileOptions(DistributionalOptions):
    """For quantiles."""

    num_quantiles: shared.QuantileCount = 32
    kappa: shared.Kappa = 1.0

    def loss_settings(self) -> tuple[str, ...]:
        return ("kappa",)


@dataclass(frozen=True, kw_only=True)
class EmbeddingOptions(QuantileOptions):
    """For quantiles at any fraction."""

    embedding_size: Annotated[int, count("Cosines that describe a fraction.")] = 64

    def head_settings(self) -> tuple[str, ...]:
        return (*super().head_settings(), "embedding_size")


@dataclass(frozen=True, kw_only=True)
class ImplicitOptions(EmbeddingOptions):
    """For sampled fractions."""

    num_target_quantiles: Annotated[int, count("Samples of the return in a target.")] = 8
    num_acting_quantiles: Annotated[int, count("Quantiles that score an action.")] = 32
    shared_fractions: Annotated[
        bool, About("Draw an update's fractions once for the batch, which is faster.")
    ] = True

    def model_settings(self) -> tuple[str, ...]:
        return (
            *super().model_settings(),
            "num_quantiles",
            "num_target_quantiles",
            "shared_fractions",
        )


@dataclass(frozen=True, kw_only=True)
class SpectralOptions(ImplicitOptions):
    """For the residual torso that `btr` has on images."""

    preset: shared.Preset = None
    channels: Annotated[tuple[int, ...], count("The width of each of its stages.")] = (32, 64, 64)
    spectral_norm: Annotated[bool, About("Normalise the convolutions of its blocks.")] = True

    def unused(self) -> dict[str, str]:
        of_torso = "channels", "spectral_norm"
        return {
            **super().unused(),
            **without_effect(self.network, "with a named network", *of_torso),
            **without_effect(self.torso, "with your own torso", *of_torso),
        }

    def idle(self, spec: EnvSpec) -> dict[str, str]:
        if self.network or self.torso:
            return super().idle(spec)
        if sees_one_image(spec, self):
            return super().idle(spec) | dict.fromkeys(("hidden", "layer_norm"), "on an image")
        return super().idle(spec) | dict.fromkeys(("channels", "spectral_norm"), "without an image")


@dataclass(frozen=True, kw_only=True)
class FractionOptions(EmbeddingOptions):
    """For learned fractions."""

    fraction_rate: Annotated[
        float, About("How fast fractions learn, relative to the rest.", at_least=0)
    ] = 0.01
    fraction_entropy: Annotated[
        float, About("Weight of the bonus that keeps fractions apart.", at_least=0)
    ] = 0.01

    def model_settings(self) -> tuple[str, ...]:
        return (*super().model_settings(), "fraction_entropy")
