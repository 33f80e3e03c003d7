"""Sums of metrics, and divergence, gathered on the device between two lines of the log."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.learner.divergence import INPUTS, Divergence, first_fault
from jaxrl.learner.episodes import EPISODE, add_exactly
from jaxrl.types import PROBE, Metrics, PyTree, Rollout

COUNTS = ("updates", "learning_iterations", "transitions", "episodes")
FINITE_INPUTS = "finite_inputs"
HEALTHY = -1
_ACTOR_UPDATES = "actor_updates"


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
    names = (EPISODE + name for name in ("return", "length", *info))
    of_episodes = tuple(name for name in names if name in metrics)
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


def _is_the_actors(name: str) -> bool:
    return name.startswith("actor_") and name != _ACTOR_UPDATES


def record(tally: Tally, metrics: Metrics, iteration: Array) -> Tally:
    """Add one iteration."""

    def vector(names: tuple[str, ...]) -> Array:
        return jnp.array([metrics[name] for name in names], jnp.float32)

    updates, episodes = metrics["updates"], metrics["episodes"]
    ended = jnp.where(episodes > 0, vector(tally.of_episodes) * episodes, 0.0)
    learned = jnp.where(updates > 0, vector(tally.of_agent), 0.0)
    if _ACTOR_UPDATES in tally.of_agent:
        weighted = np.array([_is_the_actors(name) for name in tally.of_agent])
        learned *= jnp.where(weighted, metrics[_ACTOR_UPDATES], 1)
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


def to_reports(tallies: Tally, bad_weights: Sequence[str | None], latest: int) -> list[Report]:
    """Read the tallies of several runs, `[runs]`, on the host, after their `latest` iteration.

    `bad_weights` names each run's first array of weights that is not finite, if it has one.
    """
    parts = (x.tolist() for x in (tallies.sums[:, 0], tallies.counts, tallies.went_bad))
    return [_report(tallies, latest, *run) for run in zip(*parts, bad_weights, strict=True)]


def _report(
    names: Tally, latest: int, sums: list[float], counts: list[int], bad: list[int], weights: Any
) -> Report:
    updates, learning_iterations, transitions, episodes = counts
    totals = dict(zip((*names.of_episodes, *names.of_agent), sums, strict=True))
    divisors: dict[str, float] = dict.fromkeys(names.of_episodes, episodes)
    divisors |= {name: learning_iterations for name in names.of_agent if not name.startswith(PROBE)}
    if divisors.pop(_ACTOR_UPDATES, None) is not None:
        divisors |= dict.fromkeys(filter(_is_the_actors, divisors), totals[_ACTOR_UPDATES])
    went_bad = {k: x for k, x in zip((*INPUTS, *names.of_agent), bad, strict=True) if x != HEALTHY}
    unexplained = None if weights is None else Divergence(latest, weights)
    return Report(
        metrics={
            name: totals[name] / count if count and math.isfinite(totals[name] + count) else None
            for name, count in divisors.items()
        },
        updates=updates,
        transitions=transitions,
        episodes=episodes,
        divergence=first_fault(went_bad, is_healthy=weights is None) or unexplained,
    )
