"""PQN's settings, and its assembly from parts."""

from dataclasses import dataclass
from typing import Annotated

import flax.linen as nn

from jaxrl.agents.parts.epochs import Epochs
from jaxrl.agents.q_learning.parallel import ParallelQLearning
from jaxrl.agents.q_learning.value_models import ValueModel
from jaxrl.agents.recipes import assembly
from jaxrl.agents.recipes import options as shared
from jaxrl.agents.recipes.recipe import recipe
from jaxrl.types import EnvSpec


@dataclass(frozen=True, kw_only=True)
class ParallelOptions(shared.AgentOptions):
    """What `pqn` takes.

    Attributes:
        core: A built memory core, in place of `memory`.
        value_model: A `jaxrl.parts.ValueModel`. Its targets are single returns.
    """

    preset: shared.Preset = None
    epochs: shared.EpochCount = 4
    minibatches: shared.MinibatchCount = 8
    trace_decay: Annotated[float, shared.share("Lambda of the Q(lambda) return.")] = 0.65
    huber_delta: shared.HuberDelta = None
    hl_gauss: shared.HLGauss = False
    num_bins: shared.BinCount = 101
    bin_sigma: shared.BinSigma = 0.75
    support_min: shared.SupportMin = -100.0
    support_max: shared.SupportMax = 100.0

    epsilon_start: shared.EpsilonStart = 1.0
    epsilon_end: shared.EpsilonEnd = 0.05
    epsilon_fraction: shared.EpsilonFraction = 0.2
    dueling: shared.Dueling = False
    noisy: shared.Noisy = False

    memory: shared.MemoryKind = None
    memory_size: shared.MemorySize = 64
    memory_window: shared.MemoryWindow = 16

    core: nn.Module | None = None
    value_model: ValueModel | None = None

    def head_settings(self) -> tuple[str, ...]:
        return (*super().head_settings(), "dueling", "noisy")

    def loss_settings(self) -> tuple[str, ...]:
        return "huber_delta", "bin_sigma"

    def unused(self) -> dict[str, str]:
        of_model = shared.without_effect(
            self.value_model, "with your own value_model", "loss", "hl_gauss", *self.loss_settings()
        )
        of_bins = shared.unused_by_histogram(self, "huber_delta")
        return {**super().unused(), **shared.unused_by_memory(self), **of_bins, **of_model}

    def idle(self, spec: EnvSpec) -> dict[str, str]:
        return super().idle(spec) | shared.idle_minibatches(self)


@recipe(
    ParallelOptions,
    num_envs=32,
    rollout_length=32,
    layer_norm=True,
    anneal_learning_rate=True,
    max_grad_norm=10.0,
)
def pqn(spec: EnvSpec, options: ParallelOptions) -> ParallelQLearning:
    """Parallelised Q-network (Gallici et al., 2025). Its parts are those of `dqn`."""
    head, model = assembly.make_scalar_values(spec, options)
    return ParallelQLearning(
        **assembly.common_parts(spec, options),
        network=assembly.make_network(spec, options, head, assembly.make_core(options)),
        model=options.value_model or model,
        epsilon=assembly.make_epsilon(options),
        epochs=Epochs(options.epochs, options.minibatches),
        trace_decay=options.trace_decay,
    )
