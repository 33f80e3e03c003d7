"""The `deictic` agent's settings, and its assembly from parts."""

from dataclasses import dataclass, field, fields
from functools import partial
from typing import Annotated, Any, Literal

from jaxrl.agents.deictic_learning.agent import DeicticQ
from jaxrl.agents.deictic_learning.descriptors import Descriptors
from jaxrl.agents.deictic_learning.table import TableValues
from jaxrl.agents.deictic_learning.values import (
    DescriptorCNN,
    DescriptorTorso,
    NetworkValues,
    ValueFunction,
)
from jaxrl.agents.parts.batch import TransitionReader
from jaxrl.agents.recipes.assembly import (
    huber_error,
    make_epsilon,
    make_loss,
    make_optimizer,
    make_replay_loop,
    make_rewards,
)
from jaxrl.agents.recipes.options import (
    EpsilonEnd,
    EpsilonFraction,
    EpsilonStart,
    ReplayOptions,
    count,
    share,
    without_effect,
)
from jaxrl.agents.recipes.recipe import recipe
from jaxrl.errors import UsageError
from jaxrl.settings import About
from jaxrl.types import EnvSpec


def _not_offered(value: Any) -> Any:
    """Takes a shared setting that has no meaning here out of the signature."""
    return field(default=value, init=False)


@dataclass(frozen=True, kw_only=True)
class DeicticOptions(ReplayOptions):
    """What the deictic agent takes.

    Attributes:
        torso: Any Flax module, from descriptors `[rows, size, size, channels]` to features.
        loss: `(estimates, targets) -> losses`, each `[rows]`, in place of Huber's.
    """

    example_task = "BlockArrange/Pair-v0"

    network: None = _not_offered(None)
    head: None = _not_offered(None)
    head_hidden: None = _not_offered(None)
    layer_norm: bool = _not_offered(False)
    compute_dtype: Literal["float32"] = _not_offered("float32")
    frame_stack: int = _not_offered(1)
    detect_channels: bool = _not_offered(False)
    normalize_observations: bool = _not_offered(False)
    normalize_rewards: bool = _not_offered(False)
    memory: None = _not_offered(None)
    memory_size: int = _not_offered(0)
    memory_window: int = _not_offered(0)
    sequence_length: int = _not_offered(0)
    burn_in: int = _not_offered(0)
    core: None = _not_offered(None)
    hindsight: None = _not_offered(None)
    hindsight_share: float = _not_offered(0.0)
    auxiliary: None = _not_offered(None)
    redo_period_steps: None = _not_offered(None)
    redo_threshold: float = _not_offered(0.0)

    hidden: Annotated[tuple[int, ...], count("Dense widths after the convolution.")] = (48,)
    filters: Annotated[int, count("Of the convolution.")] = 32
    patch_size: Annotated[int, count("Side of the window about a cell; odd.")] = 3
    encoding: Annotated[Literal["one_hot", "numeric"], About("Of block ids.")] = "one_hot"
    first_cue: Annotated[int, count("A look remembers block ids from this one up.")] = 3
    cascade: Annotated[int, count("Levels of values, each nearer the worst case; 1 is none.")] = 1

    exploration: Annotated[
        Literal["unique", "uniform"], About("Over distinct descriptors, or over actions.")
    ] = "unique"
    epsilon_start: EpsilonStart = 1.0
    epsilon_end: EpsilonEnd = 0.1
    epsilon_fraction: EpsilonFraction = 0.3

    tabular: Annotated[bool, About("Keep values in a table instead of networks.")] = False
    table_size: Annotated[int, count("Keys that the table has room for.")] = 65_536
    table_initial: Annotated[float, About("What an unseen key reads.")] = 10.0
    table_rate: Annotated[float, share("How far a write moves a key that was seen.")] = 0.2

    def unused(self) -> dict[str, str]:
        table = "table_size", "table_initial", "table_rate"
        layers = "filters", "hidden", "activation"
        adam = "learning_rate", "anneal_learning_rate", "adam_epsilon", "max_grad_norm"
        reasons = {
            **super().unused(),
            **without_effect(not self.tabular, "without tabular", *table),
            **without_effect(self.torso, "with your own torso", *layers),
            **without_effect(
                self.tabular,
                "with tabular",
                *layers,
                *adam,
                "weight_decay",
                "encoding",
                "reset_period_steps",
            ),
        }
        offered = {option.name for option in fields(self) if option.init}
        return {name: reason for name, reason in reasons.items() if name in offered}


def _value_function(descriptors: Descriptors, options: DeicticOptions) -> ValueFunction:
    types, levels = descriptors.types, options.cascade
    if options.tabular:
        for part in ("torso", "optimizer", "loss"):
            if getattr(options, part) is not None:
                raise UsageError(f"a table has no {part}; remove it, or tabular")
        return TableValues(
            descriptors=descriptors,
            levels=levels,
            size=options.table_size,
            initial=options.table_initial,
            rate=options.table_rate,
        )
    return NetworkValues(
        descriptors=descriptors,
        module=(
            DescriptorCNN(types, levels, options.filters, options.hidden, options.activation)
            if options.torso is None
            else DescriptorTorso(options.torso, types, levels)
        ),
        one_hot=options.encoding == "one_hot",
        optimizer=make_optimizer(options),
        loss=make_loss(options, partial(huber_error, delta=1.0)),
    )


@recipe(
    DeicticOptions,
    gamma=0.9,
    learning_rate=3e-4,
    max_grad_norm=1.0,
    replay_capacity=1000,
    batch_size=10,
    warmup_steps=100,
)
def deictic(spec: EnvSpec, options: DeicticOptions) -> DeicticQ:
    """Deictic Q-learning (Platt, Kohler and Gualtieri, 2019), for actions that are grid cells.

    An action is described by the patch about its target, so one small network scores every
    position, and a policy that was trained on one grid acts on a grid of any size.
    """
    descriptors = Descriptors.of(spec, size=options.patch_size, first_cue=options.first_cue)
    reader = TransitionReader(options.n_step)
    return DeicticQ(
        descriptors=descriptors,
        value_function=_value_function(descriptors, options),
        rewards=make_rewards(options),
        reader=reader,
        loop=make_replay_loop(spec, options, reader.window),
        epsilon=make_epsilon(options),
        unique=options.exploration == "unique",
        num_envs=options.num_envs,
        rollout_length=options.rollout_length,
    )
