"""Episode statistics, metric sums and divergence, gathered on the device between log rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.types import Metrics, PyTree, Rollout

_INPUTS = ("observation", "reward")
# When several quantities go bad in one iteration, the cause is the earliest of these.
_CAUSES_FIRST = (*_INPUTS, "q_value", "value", "td_error", "loss", "gradient_norm")
_COUNTS = ("updates", "learning_iterations", "transitions", "episodes")
_HEALTHY = -1


@dataclass(frozen=True)
class Divergence:
    """The first iteration at which a quantity was not finite."""

    iteration: int
    quantity: str


@dataclass(frozen=True, kw_only=True)
class Report:
    """One run since its last report. A metric with nothing to average is None."""

    metrics: dict[str, float | None]
    updates: int
    transitions: int
    episodes: int
    divergence: Divergence | None


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Tally:
    """One run's running totals, packed into few arrays because it is updated at every step.

    Attributes:
        unfinished: Return and length so far of each environment's episode, `[2, B]`.
        finished: Summed return and length of the episodes that ended, `[2]`.
        sums: The agent's metrics, summed over the iterations that learned, in name order.
        counts: The totals named in `_COUNTS`.
        went_bad: For the inputs and then each metric, its first bad iteration, or -1.
    """

    unfinished: Array
    finished: Array
    sums: Array
    counts: Array
    went_bad: Array


def metric_names(metrics: Metrics) -> list[str]:
    """The metrics that are averaged, in the order of `Tally.sums`."""
    return sorted(set(metrics) - {"updates"})


def empty_tally(num_envs: int, names: Sequence[str]) -> Tally:
    """The tally before training. It has a spare sum: checkpoints cannot hold empty arrays."""
    return Tally(
        unfinished=jnp.zeros((2, num_envs)),
        finished=jnp.zeros(2),
        sums=jnp.zeros(len(names) + 1),
        counts=jnp.zeros(len(_COUNTS), jnp.int32),
        went_bad=jnp.full(len(_INPUTS) + len(names) + 1, _HEALTHY, jnp.int32),
    )


def all_finite(tree: PyTree) -> Array:
    """Whether no float in a pytree is NaN or infinite."""
    floats = [leaf for leaf in jax.tree.leaves(tree) if jnp.issubdtype(leaf.dtype, jnp.floating)]
    return jnp.array([jnp.isfinite(leaf).all() for leaf in floats], bool).all()


def record(tally: Tally, rollout: Rollout, metrics: Metrics, iteration: Array) -> Tally:
    """Add one iteration."""
    valid = rollout.valid
    reward = jnp.where(valid, rollout.timestep.reward[1:], 0.0)
    ends = valid & rollout.timestep.last[1:]

    # Everything up to an environment's latest end belongs to episodes that are now finished.
    time = jnp.arange(len(valid))[:, None]
    is_finished = time <= jnp.where(ends, time, -1).max(0)
    gains = jnp.stack([reward, valid.astype(reward.dtype)])
    finished = jnp.where(is_finished[0], tally.unfinished, 0) + (gains * is_finished).sum(1)
    unfinished = jnp.where(is_finished[0], 0, tally.unfinished) + (gains * ~is_finished).sum(1)

    updates = jnp.asarray(metrics.get("updates", 1), jnp.int32)
    values = jnp.array([*(metrics[name] for name in metric_names(metrics)), 0.0], jnp.float32)
    values = jnp.where(updates > 0, values, 0.0)
    inputs_finite = jnp.array([all_finite(rollout.timestep.obs), all_finite(reward)])
    finite = jnp.concatenate([inputs_finite, jnp.isfinite(values)])
    return Tally(
        unfinished=unfinished,
        finished=tally.finished + finished.sum(1),
        sums=tally.sums + values,
        counts=tally.counts + jnp.array([updates, updates > 0, valid.sum(), ends.sum()], jnp.int32),
        went_bad=jnp.where(finite | (tally.went_bad != _HEALTHY), tally.went_bad, iteration),
    )


def cleared(tally: Tally) -> Tally:
    """The tally after a report: unfinished episodes and divergence carry on."""
    totals = {name: getattr(tally, name) for name in ("finished", "sums", "counts")}
    return replace(tally, **jax.tree.map(np.zeros_like, totals))


def to_reports(tallies: Tally, names: Sequence[str]) -> list[Report]:
    """Read the tallies of several runs, `[runs]`, on the host."""
    parts = tallies.finished, tallies.sums, tallies.counts, tallies.went_bad
    return [_report(names, *run) for run in zip(*(x.tolist() for x in parts), strict=True)]


def _report(
    names: Sequence[str], ended: list[float], sums: list[float], counts: list[int], bad: list[int]
) -> Report:
    updates, learning_iterations, transitions, episodes = counts

    def mean(total: float, count: int) -> float | None:
        return total / count if count and math.isfinite(total) else None

    def earliest(one: Divergence) -> tuple[int, int]:
        return one.iteration, (*_CAUSES_FIRST, one.quantity).index(one.quantity)

    metrics = {
        "episode_return": mean(ended[0], episodes),
        "episode_length": mean(ended[1], episodes),
        **{name: mean(sums[i], learning_iterations) for i, name in enumerate(names)},
    }
    divergences = [
        Divergence(iteration, name)
        for name, iteration in zip([*_INPUTS, *names], bad[:-1], strict=True)
        if iteration != _HEALTHY
    ]
    return Report(
        metrics=metrics,
        updates=updates,
        transitions=transitions,
        episodes=episodes,
        divergence=min(divergences, key=earliest, default=None),
    )
