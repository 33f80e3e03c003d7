"""The rewards and discounts that an agent learns from. Logged returns never pass through here."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.networks.moments import Moments
from jaxrl.replay import Dataset
from jaxrl.settings import About, share
from jaxrl.types import PyTree, Rollout, TimeStep

RewardsOf = Callable[[TimeStep], tuple[Array, Array]]

_ROUNDING = 1e-4


@register_dataclass
@dataclass(frozen=True)
class ReturnStatistics:
    """Each environment's discounted sum of its episode's rewards so far, and their moments.

    `largest` is the largest absolute sum there has been, where that is needed.
    """

    running: Array
    moments: Moments
    largest: Array | None = None

    def rms(self) -> Array:
        """The root mean square. It does not vanish on constant returns, so nothing is clipped."""
        square = self.moments.variance + self.moments.mean**2
        return jnp.sqrt(jnp.where(square > 0, square, 1.0))

    def std(self) -> Array:
        """The standard deviation, or the root mean square while all returns have been equal."""
        variance, whole = self.moments.variance, self.rms()
        varies = variance > (_ROUNDING * whole) ** 2
        return jnp.where(varies, jnp.sqrt(jnp.where(varies, variance, 1.0)), whole)


@dataclass(frozen=True)
class Rewards:
    """Clips rewards to [-1, 1], then divides them by the size of returns, each if asked.

    Replay holds raw rewards, which are divided as they are sampled. With `return_span` the size is
    instead fixed by a data set (Kostrikov et al., 2022).
    """

    gamma: Annotated[float, share("The discount factor.")] = 0.99
    clip_rewards: Annotated[bool, About("Learn from rewards clipped to [-1, 1].")] = False
    normalize_rewards: Annotated[bool, About("Scale rewards so that returns are about 1.")] = False
    return_size: Annotated[
        Literal["rms", "std"],
        About("The measure of the running return that normalize_rewards divides by."),
    ] = "rms"
    return_bound: Annotated[
        float | None, About("Scale rewards so that no return so far exceeds this bound.", above=0)
    ] = None
    continue_returns: Annotated[
        bool, About("Carry the running return that scales rewards across time limits.")
    ] = False
    return_span: Annotated[
        float | None,
        About(
            "Scale rewards so that the data's best and worst returns differ by this.",
            above=0,
            once=True,
        ),
    ] = None

    def init(self, num_envs: int) -> ReturnStatistics | None:
        """The statistics before training."""
        if not self.normalize_rewards and self.return_span is None:
            return None
        largest = None if self.return_bound is None else jnp.zeros(())
        return ReturnStatistics(jnp.zeros(num_envs), Moments.empty(), largest)

    def primed(
        self, state: ReturnStatistics | None, dataset: Dataset, shown: Rollout
    ) -> ReturnStatistics | None:
        """With the statistics of a data set, as it is `shown`, unless there are some already."""
        if state is None:
            return None
        if self.return_span is None:
            seen = self.observe(replace(state, running=jnp.zeros(1)), shown) or state
        else:
            spread = dataset.whole_returns[0] - dataset.whole_returns[-1]
            size = jnp.where(spread > 0, spread / self.return_span, 1.0)
            seen = replace(state, moments=Moments(jnp.ones(()), jnp.zeros(()), size**2))
        return replace(seen, running=state.running, moments=state.moments.or_else(seen.moments))

    def observe(self, state: ReturnStatistics | None, rollout: Rollout) -> ReturnStatistics | None:
        """Add a rollout to the statistics. Columns beyond the environments' start from 0."""
        if state is None or self.return_span is not None:
            return state

        def accumulate(running: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
            reward, valid, goes_on = row
            running = jnp.where(
                valid, self.gamma * running + reward, jnp.where(goes_on, running, 0)
            )
            return running, jnp.where(valid, running, 0.0)

        steps, envs = rollout.timestep, len(state.running)
        was_cut = self.continue_returns & steps.last[:-1] & (steps.discount[:-1] > 0)
        rows, starts = (self._clipped(steps.reward[1:]), rollout.valid, was_cut), steps.first[0]
        running = jnp.pad(state.running, (0, len(starts) - envs))
        running = running if self.continue_returns else jnp.where(starts, 0.0, running)
        running, returns = jax.lax.scan(accumulate, running, rows)
        largest = jax.tree.map(lambda x: jnp.maximum(x, jnp.abs(returns).max()), state.largest)
        moments = state.moments.update(returns, rollout.valid)
        return ReturnStatistics(running[:envs], moments, largest)

    def scale(self, state: ReturnStatistics | None) -> Array | None:
        """What rewards are divided by, or None if they are not."""
        if state is None:
            return None
        size = state.std() if self.return_size == "std" else state.rms()
        if state.largest is None or self.return_bound is None:
            return size
        return jnp.maximum(size, state.largest / self.return_bound)

    def of(self, state: ReturnStatistics | None, rows: TimeStep) -> tuple[Array, Array]:
        """The rewards and discounts of the T transitions between T+1 rows."""
        return self.scaled(self.scale(state), rows)

    def scaled(self, scale: Array | None, rows: TimeStep) -> tuple[Array, Array]:
        """The same for a given `scale`."""
        rewards = self._clipped(rows.reward[1:])
        return rewards if scale is None else rewards / scale, self.gamma * rows.discount[1:]

    def _clipped(self, rewards: Array) -> Array:
        return jnp.clip(rewards, -1.0, 1.0) if self.clip_rewards else rewards


@register_dataclass
@dataclass(frozen=True)
class PolicyState:
    """What acting needs: network weights, the scale of their values, and the state of parts."""

    weights: PyTree
    reward_scale: Array | None
    parts: PyTree = None

    def in_task_units(self, values: Array) -> Array:
        """Undo the scaling of rewards."""
        return values if self.reward_scale is None else values * self.reward_scale
