"""The settings of the agents that learn action values from replay."""

from dataclasses import dataclass
from typing import Annotated

import flax.linen as nn

from jaxrl.agents.q_learning.targets import TargetRule
from jaxrl.agents.q_learning.value_models import ValueModel
from jaxrl.agents.recipes import options as shared
from jaxrl.agents.recipes.options import (
    ReplayOptions,
    count,
    share,
    unused_by_memory,
    without_effect,
)
from jaxrl.settings import About


@dataclass(frozen=True, kw_only=True)
class QOptions(ReplayOptions):
    """What DQN and all its relatives take.

    Attributes:
        core: A built memory core, in place of `memory`.
        value_model: A `jaxrl.parts.ValueModel`, which says what the head's output means.
        target_rule: A `jaxrl.parts.TargetRule`, which says what is backed up.
    """

    epsilon_start: shared.EpsilonStart = 1.0
    epsilon_end: shared.EpsilonEnd = 0.05
    epsilon_fraction: shared.EpsilonFraction = 0.2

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

    memory: shared.MemoryKind = None
    memory_size: shared.MemorySize = 64
    memory_window: shared.MemoryWindow = 16
    sequence_length: Annotated[int, count("Steps learned from in a replayed sequence.")] = 16
    burn_in: Annotated[int, About("Steps before them that refresh memory.", at_least=0)] = 4

    core: nn.Module | None = None
    value_model: ValueModel | None = None
    target_rule: TargetRule | None = None

    def model_settings(self) -> tuple[str, ...]:
        """The settings and parts that a built value model replaces."""
        return "loss", *self.loss_settings()

    def head_settings(self) -> tuple[str, ...]:
        return (*super().head_settings(), "dueling", "noisy")

    def unused(self) -> dict[str, str]:
        munchausen = "munchausen_temperature", "munchausen_alpha", "munchausen_clip"
        polyak = self.polyak_rate is not None
        no_target = not polyak and not self.target_period_steps
        return {
            **super().unused(),
            **unused_by_memory(self, "sequence_length", "burn_in"),
            **without_effect(not self.munchausen, "without munchausen", *munchausen),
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

    def loss_settings(self) -> tuple[str, ...]:
        return ("huber_delta",)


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
    support_min: Annotated[float, About("The lowest return that can be represented.")] = -100.0
    support_max: Annotated[float, About("The highest.")] = 100.0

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
