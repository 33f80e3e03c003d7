"""The blueprints that agents have in common: optimizer, losses, replay and add-ons."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from gymnasium import spaces
from jax import Array

from jaxrl import addons, losses
from jaxrl.agents.parts.auxiliary import Auxiliary
from jaxrl.agents.parts.batch import SequenceReader, TransitionReader
from jaxrl.agents.parts.epochs import Epochs
from jaxrl.agents.parts.exploration import Epsilon, Persistence
from jaxrl.agents.parts.hindsight import Hindsight, Strategy
from jaxrl.agents.parts.histogram import Histogram
from jaxrl.agents.parts.optimizer import Optimizer, adam
from jaxrl.agents.parts.replay_loop import ReplayLoop
from jaxrl.agents.parts.rewards import Rewards
from jaxrl.agents.recipes.blueprint import Condition, Node, Part, Unless, given, keyword, own, part
from jaxrl.agents.recipes.networks import ENCODER, MEMORY
from jaxrl.errors import UsageError
from jaxrl.replay import Prioritized, Replay, Uniform
from jaxrl.settings import About, count
from jaxrl.types import EnvSpec

DISCRETE = Condition(
    lambda chosen: isinstance(chosen.spec.action_space, spaces.Discrete),
    "on discrete actions",
    "on continuous actions",
    harmless=True,
)

OWN_OPTIMIZER = own(
    "optimizer",
    optax.GradientTransformation,
    "Any optax optimizer. It is used exactly as given. To keep Adam with a schedule over the "
    "number of updates, give that schedule as `learning_rate`.",
)
OWN_SCHEDULE = Condition(lambda chosen: callable(chosen.learning_rate), "with your own schedule")
ADAM = part(adam).named(epsilon="adam_epsilon", beta1="adam_beta1")
OPTIMIZER = part(Optimizer, transform=ADAM.but(beta1=0.9)).named(anneal="anneal_learning_rate")


def own_optimizer_or(default: Part) -> Part:
    """The user's optimizer as it is given, or else this one."""
    anneal = OWN_OPTIMIZER.choose(False, default["anneal"])
    return default.but(transform=OWN_OPTIMIZER.or_else(default["transform"]), anneal=anneal)


RAW_REWARDS = part(
    Rewards, return_size="rms", return_bound=None, continue_returns=False, return_span=None
)


def rewards(**nodes: Node) -> Node:
    """Rewards that are normalised if that is asked for, with these nodes in either case."""
    normalized = part(Rewards, **{"return_size": "rms", "return_span": None} | nodes)
    return given("normalize_rewards").choose(normalized, RAW_REWARDS.but(**nodes))


# Whatever the unit of reward, values then stay within about 5.
NORMALIZING: dict[str, Any] = {
    "normalize_observations": True,
    "normalize_rewards": True,
    "return_bound": 5.0,
    "continue_returns": True,
}
COMMON = {
    "optimizer": own_optimizer_or(OPTIMIZER),
    "rewards": rewards(),
    "auxiliary": part(Auxiliary).named(module="auxiliary"),
}
_SPR = About("Add this much of a loss that predicts later features (SPR).", at_least=0)
_PREDICTS = given("spr_scale", _SPR, float)
_SELF_PREDICTION = part(addons.spr, "spr_", scale=_PREDICTS.keyword)
WITH_REPLAY = COMMON | {
    "auxiliary": COMMON["auxiliary"].but(spr=_PREDICTS.choose(_SELF_PREDICTION))
}
EPSILON = part(Epsilon, "epsilon_")
_ONCE = Condition(lambda chosen: chosen.epsilon_repeat == 1, "without epsilon_repeat")
PERSISTENCE = part(Persistence, "epsilon_").unless(_ONCE, "repeat_power")


def _per_sample(loss: Callable[..., Array]) -> Callable[..., Array]:
    """Refuses a loss that sums or averages its samples, which would slip past masks and weights."""

    def checked(first: Array, *others: Array) -> Array:
        each = loss(first, *others)
        if jnp.shape(each) != first.shape[:1]:
            raise UsageError(
                f"loss gave shape {jnp.shape(each)} for {len(first)} samples; return one loss for "
                f"each sample, shape ({len(first)},), and jaxrl will mask and average them"
            )
        return each

    return checked


def _with_gradient(function: Callable[..., Array], **settings: Any) -> Callable[..., Array]:
    """Targets are made outside the loss, so only a meta-gradient can flow into them."""
    return partial(function, **settings, stop_gradient=False)


def huber_error(values: Array, targets: Array, *, delta: float, stop_gradient: bool) -> Array:
    """Huber's loss with the arguments of `losses.value_loss`."""
    targets = jax.lax.stop_gradient(targets) if stop_gradient else targets
    return losses.huber(targets - values, delta)


OWN_LOSS = own("loss", Callable[..., Any], "A loss in place of the agent's, with its arguments.")
USERS_LOSS = OWN_LOSS.choose(part(_per_sample))


def loss(default: Node, **settings: Node) -> Node:
    """The user's loss, or else one of `jaxrl.losses` with these settings."""
    return OWN_LOSS.choose(part(_per_sample), part(_with_gradient, function=default, **settings))


# A wide loss learns from rare returns, which the plain one takes for outliers. So it narrows.
_KAPPA = About("The width of the quantile Huber loss. Only 0 gives true quantiles.", at_least=0)
QUANTILE_LOSS = loss(
    losses.quantile_huber, kappa=keyword("kappa", "exponential:1:0.001:0.75", _KAPPA, float)
)
NUM_QUANTILES = keyword("num_quantiles", 32, count("How many quantiles an update learns."))

SUPPORT = {"low": "support_min", "high": "support_max"}
HL_GAUSS = given("hl_gauss", About("Learn each value as a histogram, by cross-entropy."))
NUM_BINS = keyword("num_bins", 101, About("How many bins a histogram has.", at_least=2))
HISTOGRAM = part(Histogram, "bin_").named(**SUPPORT)

_FEW_SEQUENCES = Condition(
    lambda chosen: MEMORY.holds(chosen) and chosen.minibatches > chosen.num_envs,
    "beyond num_envs ({num_envs}), since memory needs whole sequences",
    harmless=True,
)
EPOCHS = part(Epochs, target_kl=None).unless(_FEW_SEQUENCES, "minibatches")

TRANSITIONS = part(TransitionReader, frame_stack=ENCODER["frame_stack"])
SEQUENCES = part(SequenceReader, **TRANSITIONS.arguments).named(length="sequence_length")
_PRIORITIES = part(Prioritized).named(exponent="priority_exponent", anneal="anneal_importance")
_PRIORITIZED = given("prioritized", About("Replay transitions in proportion to their errors."))
_OWN_REPLAY = own("replay", Replay, "A built `Replay`, in place of the capacity and priorities.")
_GOALS = About("Also replay with the goal that was achieved at a later, the last or any step.")
_HINDSIGHT = given("hindsight", _GOALS, Strategy)
_STORAGE = _OWN_REPLAY.or_else(
    part(Replay, "replay_", sampler=_PRIORITIZED.choose(_PRIORITIES, Uniform()))
)
_SHARED_BY_PLAYERS = Condition(
    lambda chosen: chosen.spec.players and not getattr(chosen, "separate_weights", False), ""
)


def _for_players(replay: Replay, spec: EnvSpec) -> Replay:
    """A step of the task takes a row for each of its players."""
    return replace(replay, capacity=replay.capacity * len(spec.players))


REPLAY_LOOP = part(
    ReplayLoop,
    storage=_SHARED_BY_PLAYERS.choose(part(_for_players, replay=_STORAGE), _STORAGE),
    reader=MEMORY.choose(SEQUENCES, TRANSITIONS),
    hindsight=_HINDSIGHT.choose(part(Hindsight.of, "hindsight_", strategy=_HINDSIGHT.keyword)),
).named(updates="updates_per_rollout")


def _addon(make: Any, prefix: str, switch: str, kind: type, about: About) -> Node:
    """An add-on that is there where its argument `switch` is given."""
    asked = given(prefix + switch, about, kind)
    return asked.choose(part(make, prefix, **{switch: asked.keyword}))


_REDO = count("Recycle dormant units (ReDo) every so many environment steps.")
_RESETS = count("Shrink and perturb the weights every so many environment steps.")
_RND = About("Add this much of a bonus for novel observations (RND).", at_least=0)
REDO = _addon(addons.redo, "redo_", "period_steps", int, _REDO)
RESETS = _addon(addons.resets, "reset_", "period_steps", int, _RESETS)
RND = _addon(addons.rnd, "rnd_", "scale", float, _RND)
_APART = given("separate_weights", About("Give each of several players weights of its own."))
_ALONE = Condition(lambda chosen: not chosen.spec.players, "on a task with one player")
SEPARATE = Unless(_APART.choose(part(addons.separate_weights)), _ALONE)


def num_actions(spec: EnvSpec) -> int:
    """The size of a Discrete action space; any other is refused."""
    if not isinstance(spec.action_space, spaces.Discrete):
        others = "sac, tqc, td3 or ppo" if isinstance(spec.action_space, spaces.Box) else "ppo"
        kind = type(spec.action_space).__name__
        raise UsageError(f"it needs Discrete actions, but the task's are {kind}; use {others}")
    return int(spec.action_space.n)
