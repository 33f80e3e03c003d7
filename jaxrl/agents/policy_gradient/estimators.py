"""Advantage estimators: which rollout is learned from, and what each of its actions was worth."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import losses
from jaxrl.agents.parts.rewards import RewardsOf
from jaxrl.types import Rollout, valid_transitions

ValuesOf: TypeAlias = Callable[[Rollout], Array]


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A rollout to learn from and, for its transitions, `[T, B]` arrays."""

    rollout: Rollout
    values: Array
    returns: Array
    valid: Array


class Estimator(Protocol):
    """Estimates returns. Advantages are their difference from the critic's values."""

    @property
    def lags(self) -> bool:
        """Whether it learns from the previous rollout, which must then be kept."""

    def __call__(
        self, previous: Rollout | None, rollout: Rollout, rewards_of: RewardsOf, values_of: ValuesOf
    ) -> Estimate:
        """`values_of` gives the critic's value of each row, `[T+1, B]`."""


@dataclass(frozen=True)
class GAE:
    """Lambda returns, and so generalised advantages (Schulman et al., 2016)."""

    trace_decay: float
    lags = False

    def __call__(
        self, previous: Rollout | None, rollout: Rollout, rewards_of: RewardsOf, values_of: ValuesOf
    ) -> Estimate:
        values, valid = values_of(rollout), rollout.valid
        returns = losses.lambda_returns(
            *rewards_of(rollout.timestep), values[1:], self.trace_decay, valid=valid
        )
        return Estimate(rollout=rollout, values=values[:-1], returns=returns, valid=valid)


@dataclass(frozen=True)
class MonteCarlo:
    """The discounted reward to go until the episode's end, with no bootstrap.

    It learns from the previous rollout. With rollouts as long as the time limit, all episodes
    in it have ended by now, so long ones count as much as short ones.
    """

    lags = True

    def __call__(
        self, previous: Rollout | None, rollout: Rollout, rewards_of: RewardsOf, values_of: ValuesOf
    ) -> Estimate:
        assert previous is not None, "an estimator that lags is given the previous rollout"
        length = len(previous.action)
        rows = jax.tree.map(
            lambda a, b: jnp.concatenate([a[:-1], b]), previous.timestep, rollout.timestep
        )
        valid = valid_transitions(rows)
        returns = losses.discounted_returns(*rewards_of(rows), valid=valid)
        # An episode that a restart cut off has no return.
        ends = losses.discounted_returns(1.0 * rows.last[1:], jnp.ones(valid.shape), valid=valid)
        return Estimate(
            rollout=previous,
            values=values_of(previous)[:-1],
            returns=returns[:length],
            valid=ends[:length] > 0,
        )
