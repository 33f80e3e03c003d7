"""Sums of metrics, and divergence, gathered on the device between two lines of the log."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.learner.episodes import EPISODE, add_exactly
from jaxrl.types import Metrics, PyTree, Rollout

INPUTS = ("observation", "reward")
COUNTS = ("updates", "learning_iterations", "transitions", "episodes")
FINITE_INPUTS = "finite_inputs"
HEALTHY = -1
# When several quantities go bad in one iteration, the cause is the earliest of these.
_CAUSES_FIRST = (*INPUTS, "q_value", "value", "td_error", "loss", "gradient_norm")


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
        sums: Of `of_episodes` over the episodes that ended, and then of `of_agent` over the
            iterations that learned, as `add_exactly` holds them, `[2, metrics]`.
        counts: The totals named in `COUNTS`.
        went_bad: For `INPUTS` and then each of `of_agent`, its first bad iteration, or -1.
    """

    sums: Array
    counts: Array
    went_bad: Array
    of_episodes: tuple[str, ...] = field(metadata={"static": True})
    of_agent: tuple[str, ...] = field(metadata={"static": True})


def empty_tally(metrics: Mapping[str, object], info: tuple[str, ...]) -> Tally:
    """The tally before training, for a learner with these metrics and a task with this info."""
    of_episodes = tuple(EPISODE + name for name in ("return", "length", *info))
    of_agent = tuple(sorted(metrics.keys() - {*of_episodes, *COUNTS, FINITE_INPUTS}))
    return Tally(
        sums=jnp.zeros((2, len(of_episodes) + len(of_agent)), jnp.float32),
        counts=jnp.zeros(len(COUNTS), jnp.int32),
        went_bad=jnp.full(len(INPUTS) + len(of_agent), HEALTHY, jnp.int32),
        of_episodes=of_episodes,
        of_agent=of_agent,
    )


def _all_finite(tree: PyTree) -> Array:
    floats = [leaf for leaf in jax.tree.leaves(tree) if jnp.issubdtype(leaf.dtype, jnp.floating)]
    return jnp.array([jnp.isfinite(leaf).all() for leaf in floats], bool).all()


def finite_inputs(rollout: Rollout) -> Array:
    """For each of `INPUTS`, whether all of it in a rollout is finite."""
    reward = jnp.where(rollout.valid, rollout.timestep.reward[1:], 0.0)
    return jnp.array([_all_finite(rollout.timestep.obs), _all_finite(reward)])


def record(tally: Tally, metrics: Metrics, iteration: Array) -> Tally:
    """Add one iteration."""

    def vector(names: tuple[str, ...]) -> Array:
        return jnp.array([metrics[name] for name in names], jnp.float32)

    updates, episodes = metrics["updates"], metrics["episodes"]
    ended = jnp.where(episodes > 0, vector(tally.of_episodes) * episodes, 0.0)
    learned = jnp.where(updates > 0, vector(tally.of_agent), 0.0)
    finite = jnp.concatenate([metrics[FINITE_INPUTS], jnp.isfinite(learned)])
    counts = jnp.array([updates, updates > 0, metrics["transitions"], episodes], jnp.int32)
    return replace(
        tally,
        sums=add_exactly(tally.sums, jnp.concatenate([ended, learned])),
        counts=tally.counts + counts,
        went_bad=jnp.where(finite | (tally.went_bad != HEALTHY), tally.went_bad, iteration),
    )


def cleared(tally: Tally) -> Tally:
    """The tally after a report: only divergence carries on."""
    return replace(tally, sums=np.zeros_like(tally.sums), counts=np.zeros_like(tally.counts))  # type: ignore[arg-type]


def to_reports(tallies: Tally, healthy: np.ndarray, latest: int) -> list[Report]:
    """Read the tallies of several runs, `[runs]`, on the host, after their `latest` iteration.

    Where the weights are `healthy`, a metric that only describes the run cannot end it.
    """
    parts = tallies.sums[:, 0], tallies.counts, tallies.went_bad, healthy
    runs = zip(*(x.tolist() for x in parts), strict=True)
    return [_report(tallies, latest, *run) for run in runs]


def _report(
    names: Tally, latest: int, sums: list[float], counts: list[int], bad: list[int], healthy: bool
) -> Report:
    updates, learning_iterations, transitions, episodes = counts
    divisors = dict.fromkeys(names.of_episodes, episodes) | dict.fromkeys(
        names.of_agent, learning_iterations
    )

    def earliest(one: Divergence) -> tuple[int, int]:
        return one.iteration, (*_CAUSES_FIRST, one.quantity).index(one.quantity)

    divergences = [
        Divergence(iteration, name)
        for name, iteration in zip([*INPUTS, *names.of_agent], bad, strict=True)
        if iteration != HEALTHY and (name in _CAUSES_FIRST or name.endswith("loss") or not healthy)
    ]
    unexplained = None if healthy else Divergence(latest, "parameters")
    return Report(
        metrics={
            name: total / count if count and math.isfinite(total) else None
            for (name, count), total in zip(divisors.items(), sums, strict=True)
        },
        updates=updates,
        transitions=transitions,
        episodes=episodes,
        divergence=min(divergences, key=earliest, default=unexplained),
    )
