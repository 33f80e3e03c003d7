"""The settings and built parts that agents have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import flax.linen as nn
import optax

from jaxrl.networks.architectures import architecture
from jaxrl.networks.observations import can_normalize
from jaxrl.replay import Replay
from jaxrl.settings import About
from jaxrl.types import EnvSpec


def count(help: str, at_most: int | None = None) -> About:
    """A whole number from 1."""
    return About(help, at_least=1, at_most=at_most)


def share(help: str) -> About:
    """A number from 0 to 1."""
    return About(help, at_least=0, at_most=1)


def without_effect(condition: Any, reason: str, *settings: str) -> dict[str, str]:
    """An entry of `unused()` for each setting, if the condition holds."""
    return dict.fromkeys(settings, reason) if condition else {}


MemoryKind = Annotated[
    Literal["gru", "lstm", "transformer"] | None, About("The memory core; none is feed-forward.")
]
MemorySize = Annotated[int, count("Width of the memory core.")]
MemoryWindow = Annotated[int, count("Steps that the transformer core looks back over.")]
EpochCount = Annotated[int, count("Passes over each rollout.", at_most=10_000)]
MinibatchCount = Annotated[
    int, count("Gradient steps in a pass. With memory, at most one for each environment.")
]
EpsilonStart = Annotated[float, share("Chance of a random action at the start.")]
EpsilonEnd = Annotated[float, share("Chance of a random action after the decay.")]
EpsilonFraction = Annotated[float, share("Share of the run over which epsilon decays.")]
Dueling = Annotated[bool, About("Split the head into value and advantage streams.")]
Noisy = Annotated[bool, About("Give the head learned parameter noise.")]
Kappa = Annotated[
    float, About("Width of the quantile Huber loss; only 0 gives true quantiles.", at_least=0)
]
HuberDelta = Annotated[
    float | None, About("Where the loss turns linear; by default it is squared.", above=0)
]
CriticCount = Annotated[int, count("Critics in the ensemble.")]
CriticHidden = Annotated[
    tuple[int, ...] | None, count("Each critic's dense widths; by default those of hidden.")
]
CriticOnly = Annotated[
    tuple[str, ...] | None, About("Entries of a dict observation that the actor does not see.")
]
Preset = Annotated[
    Literal["accelerator", "cpu"] | None,
    About("Start from sizes for a GPU or TPU, or from a smaller network for a CPU."),
]
SupportMin = Annotated[float, About("The lowest return that can be represented.")]
SupportMax = Annotated[float, About("The highest.")]
HLGauss = Annotated[bool, About("Learn each value as a histogram, by cross-entropy.")]
BinCount = Annotated[int, About("Of that histogram, over the support.", at_least=2)]
BinSigma = Annotated[float, About("The deviation of a target, in widths of a bin.", above=0)]
QuantileCount = Annotated[int, count("Quantiles of the return that are learned in an update.")]


@dataclass(frozen=True, kw_only=True)
class AgentOptions:
    """What every agent takes.

    Attributes:
        torso: Any Flax module, from a batch of observations to features.
        head: A Flax module in place of the agent's own head.
        optimizer: Any optax optimizer. It is used exactly as given. To keep Adam with a schedule
            over the number of updates, give that schedule as `learning_rate`.
        loss: A function in place of the agent's own loss, with the same arguments.
        auxiliary: A Flax module from `jaxrl.parts.Seen` to named losses, each `[samples]`.
    """

    example_task: ClassVar[str] = "CartPole-v1"

    num_envs: Annotated[int, count("Environments stepped together.")] = 1
    rollout_length: Annotated[int, count("Steps in each environment between learning.")] = 1
    gamma: Annotated[float, share("Discount factor.")] = 0.99

    learning_rate: Annotated[float, About("Adam's step size.", at_least=0)] = 1e-3
    anneal_learning_rate: Annotated[bool, About("Lower it linearly to 0 over the run.")] = False
    adam_epsilon: Annotated[float, About("Adam's epsilon.", above=0)] = 1e-8
    max_grad_norm: Annotated[float | None, About("Clip the global gradient norm.", above=0)] = None
    weight_decay: Annotated[float | None, About("L2 penalty on kernels.", at_least=0)] = None

    network: Annotated[str | None, About("A named network in place of the default torso.")] = None
    hidden: Annotated[
        tuple[int, ...] | None, count("The torso's dense widths; by default they suit the task.")
    ] = None
    head_hidden: Annotated[tuple[int, ...] | None, count("The head's hidden widths.")] = None
    activation: Annotated[
        Literal["relu", "tanh", "selu", "gelu", "silu", "elu"],
        About("Of the hidden layers; a named network's torso keeps its own."),
    ] = "relu"
    layer_norm: Annotated[bool, About("Normalise the torso's hidden layers.")] = False
    compute_dtype: Annotated[
        Literal["float32", "bfloat16"], About("Of torso and head; parameters stay float32.")
    ] = "float32"

    frame_stack: Annotated[int, count("Latest observations that the network sees.", 1000)] = 1
    detect_channels: Annotated[
        bool, About("Read stacked images as channels first where their shape says so.")
    ] = True
    normalize_observations: Annotated[bool, About("Standardise them by running moments.")] = False
    normalize_rewards: Annotated[bool, About("Scale them so that returns are about 1.")] = False
    clip_rewards: Annotated[bool, About("Learn from rewards clipped to [-1, 1].")] = False

    rnd_scale: Annotated[
        float | None, About("Add this much of a bonus for novel observations (RND).", at_least=0)
    ] = None
    rnd_learning_rate: Annotated[float, About("How fast novelty wears off.", at_least=0)] = 1e-3
    redo_period_steps: Annotated[
        int | None, count("Environment steps between recyclings of dormant units (ReDo).")
    ] = None
    redo_threshold: Annotated[
        float, share("A unit is dormant up to this share of its layer's mean activation.")
    ] = 0.1
    reset_period_steps: Annotated[
        int | None, count("Environment steps between shrink-and-perturb resets.")
    ] = None
    reset_shrink: Annotated[
        float, share("The share of the torso's weights that a reset keeps.")
    ] = 0.5

    torso: nn.Module | None = None
    head: nn.Module | None = None
    optimizer: optax.GradientTransformation | None = None
    loss: Callable[..., Any] | None = None
    auxiliary: nn.Module | None = None

    def unused(self) -> dict[str, str]:
        """Each setting that the others leave without effect, and why. It may be a built part."""
        adam = "learning_rate", "anneal_learning_rate", "adam_epsilon"
        adam_extras = "max_grad_norm", "weight_decay"
        of_torso = "network", "hidden", "layer_norm"
        unnormalizable = self.network and not architecture(self.network).takes_layer_norm
        return {
            **without_effect(self.optimizer, "with your own optimizer", *adam, *adam_extras),
            **without_effect(self.network, "with a named network", "hidden"),
            **without_effect(unnormalizable, f"with the network {self.network}", "layer_norm"),
            **without_effect(self.torso, "with your own torso", *of_torso),
            **without_effect(self.head, "with your own head", *self.head_settings()),
            **without_effect(self.loss, "with your own loss", *self.loss_settings()),
            **without_effect(self.rnd_scale is None, "without rnd_scale", "rnd_learning_rate"),
            **without_effect(
                not self.redo_period_steps, "without redo_period_steps", "redo_threshold"
            ),
            **without_effect(
                not self.reset_period_steps, "without reset_period_steps", "reset_shrink"
            ),
        }

    def idle(self, spec: EnvSpec) -> dict[str, str]:
        """Each setting that changes nothing on this task, and why. Training warns of it."""
        reason = "on observations that are all discrete, flags or pixels"
        has_numbers = can_normalize(spec.observation_space)
        return without_effect(not has_numbers, reason, "normalize_observations")

    def head_settings(self) -> tuple[str, ...]:
        """The settings that a built head replaces."""
        return ("head_hidden",)

    def loss_settings(self) -> tuple[str, ...]:
        """The settings that a built loss replaces."""
        return ()


def unused_by_memory(options: Any, *only_with_memory: str) -> dict[str, str]:
    """The part of `unused()` for options with `memory`, its sizes and a built `core`."""
    feed_forward = options.memory is None and options.core is None
    return {
        **without_effect(options.memory != "transformer", "without a transformer", "memory_window"),
        **without_effect(feed_forward, "without memory", "memory_size", *only_with_memory),
        **without_effect(options.core, "with your own core", "memory", "memory_size"),
    }


def unused_by_histogram(options: Any, *only_without: str) -> dict[str, str]:
    """The part of `unused()` for options with `hl_gauss`, its sizes and a support."""
    sizes = "num_bins", "bin_sigma", "support_min", "support_max"
    return {
        **without_effect(not options.hl_gauss, "without hl_gauss", *sizes),
        **without_effect(options.hl_gauss, "with hl_gauss", *only_without),
    }


def idle_minibatches(options: Any) -> dict[str, str]:
    """The part of `idle()` for options with `minibatches` and memory."""
    recurrent = options.memory is not None or options.core is not None
    reason = f"beyond num_envs ({options.num_envs}), since memory needs whole sequences"
    return without_effect(
        recurrent and options.minibatches > options.num_envs, reason, "minibatches"
    )


@dataclass(frozen=True, kw_only=True)
class ReplayOptions(AgentOptions):
    """What every agent with replay takes.

    Attributes:
        core: A built memory core, in place of `memory`.
        replay: A built `Replay`, in place of the capacity and priority settings.
    """

    replay_capacity: Annotated[int, count("Steps kept, over all environments.")] = 100_000
    batch_size: Annotated[int, count("Transitions, or with memory sequences, in an update.")] = 64
    updates_per_rollout: Annotated[int, count("Gradient steps after each rollout.", 10**6)] = 1
    warmup_steps: Annotated[int, About("Random steps before learning starts.", at_least=0)] = 1000
    n_step: Annotated[int, About("Rewards in a target.", at_least=1, at_most=100)] = 1
    prioritized: Annotated[bool, About("Replay in proportion to error.")] = False
    priority_exponent: Annotated[float, About("Alpha; 0 is uniform.", at_least=0)] = 0.6
    importance_exponent: Annotated[float, share("Beta at the start; it rises to 1.")] = 0.4
    anneal_importance: Annotated[bool, About("If not, beta stays as it starts.")] = True
    hindsight: Annotated[
        Literal["future", "final", "episode"] | None,
        About("Also learn from goals that were achieved, at this place in the episode."),
    ] = None
    hindsight_share: Annotated[float, share("The share of samples that get such a goal.")] = 0.8

    memory: MemoryKind = None
    memory_size: MemorySize = 64
    memory_window: MemoryWindow = 16
    sequence_length: Annotated[int, count("Steps learned from in a replayed sequence.")] = 16
    burn_in: Annotated[int, About("Steps before them that refresh memory.", at_least=0)] = 4

    core: nn.Module | None = None
    replay: Replay | None = None

    def sequence_settings(self) -> tuple[str, ...]:
        """The settings that only an agent with memory uses."""
        return "sequence_length", "burn_in"

    def unused(self) -> dict[str, str]:
        exponents = "priority_exponent", "importance_exponent", "anneal_importance"
        ring = "replay_capacity", "prioritized", *exponents
        return {
            **super().unused(),
            **unused_by_memory(self, *self.sequence_settings()),
            **without_effect(not self.hindsight, "without hindsight", "hindsight_share"),
            **without_effect(not self.prioritized, "without prioritized", *exponents),
            **without_effect(self.replay, "with your own replay", *ring),
        }
