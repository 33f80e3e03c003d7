"""Advantage estimators: which rollout is learned from, and what each of its actions was worth."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Protocol, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import losses
from jaxrl.agents.parts.rewards import RewardsOf
from jaxrl.settings import About, share
from jaxrl.types import Rollout, valid_transitions

ValuesOf: TypeAlias = Callable[..., Array]
LogRatiosOf: TypeAlias = Callable[[Rollout], Array]


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A rollout to learn from, and what each of its transitions was worth.

    Attributes:
        rollout: The rollout.
        values: The critic's values of the rows where actions were taken, `[T, B]`.
        returns: What the critic should have said, `[T, B]`.
        valid: The transitions that count, `[T, B]`.
        advantages: `[T, B]`; by default the returns less the values.
        other_returns: What each of the estimator's `other_values` should have said, by name.
    """

    rollout: Rollout
    values: Array
    returns: Array
    valid: Array
    advantages: Array | None = None
    other_returns: Mapping[str, Array] = field(default_factory=dict)


class AdvantageEstimator(Protocol):
    """Estimates returns, and with them advantages.

    For each name in its `other_values`, if it has that tuple, the agent trains one more critic.
    """

    @property
    def lags(self) -> bool:
        """Whether it learns from the previous rollout, which must then be kept."""

    def __call__(
        self,
        previous: Rollout | None,
        rollout: Rollout,
        rewards_of: RewardsOf,
        values_of: ValuesOf,
        log_ratios_of: LogRatiosOf,
    ) -> Estimate:
        """Estimate the returns of a rollout.

        Args:
            previous: The rollout before, if the estimator lags; else None.
            rollout: The latest rollout.
            rewards_of: From T+1 rows to the rewards and discounts, gamma included, `[T, B]`.
            values_of: From a rollout to the critic's value of each row, `[T+1, B]`. With a name
                after the rollout, it is the value of that other critic.
            log_ratios_of: From a rollout to each action's log-probability now, less that when it
                was taken, `[T, B]`.
        """


@dataclass(frozen=True)
class GAE:
    """Lambda returns, and so generalised advantages (Schulman et al., 2016)."""

    trace_decay: Annotated[float, share("The lambda of generalised advantages.")] = 0.95
    lags = False

    def __call__(
        self,
        previous: Rollout | None,
        rollout: Rollout,
        rewards_of: RewardsOf,
        values_of: ValuesOf,
        log_ratios_of: LogRatiosOf,
    ) -> Estimate:
        values, valid = values_of(rollout), rollout.valid
        returns = losses.lambda_returns(
            *rewards_of(rollout.timestep),
            values[1:],
            self.trace_decay,
            valid=valid,
            stop_gradient=False,
        )
        return Estimate(rollout=rollout, values=values[:-1], returns=returns, valid=valid)


@dataclass(frozen=True)
class VTrace:
    """Returns and advantages that allow for an older policy's actions (Espeholt et al., 2018)."""

    trace_decay: Annotated[float, share("The lambda of the V-trace return.")] = 1.0
    ratio_clip: Annotated[
        float, About("The bound on the probability ratios in V-trace.", above=0)
    ] = 1.0
    lags = False

    def __call__(
        self,
        previous: Rollout | None,
        rollout: Rollout,
        rewards_of: RewardsOf,
        values_of: ValuesOf,
        log_ratios_of: LogRatiosOf,
    ) -> Estimate:
        values, valid = values_of(rollout), rollout.valid
        returns, advantages = losses.vtrace(
            *rewards_of(rollout.timestep),
            values[:-1],
            values[1:],
            log_ratios_of(rollout),
            self.trace_decay,
            ratio_clip=self.ratio_clip,
            advantage_ratio_clip=self.ratio_clip,
            valid=valid,
            stop_gradient=False,
        )
        return Estimate(
            rollout=rollout, values=values[:-1], returns=returns, valid=valid, advantages=advantages
        )


@dataclass(frozen=True)
class MonteCarlo:
    """The discounted reward to go until the episode's end, with no bootstrap.

    It learns from the previous rollout. With rollouts as long as the time limit, all episodes
    in it have ended by now, so long ones count as much as short ones.
    """

    lags = True

    def __call__(
        self,
        previous: Rollout | None,
        rollout: Rollout,
        rewards_of: RewardsOf,
        values_of: ValuesOf,
        log_ratios_of: LogRatiosOf,
    ) -> Estimate:
        assert previous is not None, "an estimator that lags is given the previous rollout"
        length = len(previous.action)
        earlier, later = previous.timestep, rollout.timestep
        rows = jax.tree.map(lambda a, b: jnp.concatenate([a[:-1], b]), earlier, later)
        # A wrapper may have changed the reward of the row that both share, where it was earned.
        rows = replace(rows, reward=jnp.concatenate([earlier.reward, later.reward[1:]]))
        valid = valid_transitions(rows)
        returns = losses.discounted_returns(*rewards_of(rows), valid=valid, stop_gradient=False)
        # An episode that a restart cut off has no return.
        ends = losses.discounted_returns(1.0 * rows.last[1:], jnp.ones(valid.shape), valid=valid)
        return Estimate(
            rollout=previous,
            values=values_of(previous)[:-1],
            returns=returns[:length],
            valid=ends[:length] > 0,
        )
