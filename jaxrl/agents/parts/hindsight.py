"""Hindsight experience replay (Andrychowicz et al., 2017): learning from the goals reached."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import settings
from jaxrl.cpu import random
from jaxrl.errors import UsageError
from jaxrl.losses import masked_mean
from jaxrl.replay import Replay, ReplayState
from jaxrl.types import EnvSpec, Goals, Rollout, Step, TimeStep, valid_transitions

Strategy: TypeAlias = Literal["future", "final", "episode"]
ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
MISMATCH = "goal_reward_mismatch"
_TOLERANCE = 1e-3
_MOST_MISMATCH = 2e-3  # Rounding to float32 can carry a goal across a threshold.


def check_mismatch(metrics: Mapping[str, Any]) -> None:
    """Refuse to go on if hindsight would teach another reward than the task's."""
    if (share := metrics.get(MISMATCH) or 0) > _MOST_MISMATCH:
        raise UsageError(
            f"on {share:.1%} of the replayed steps, the reward is not what compute_reward("
            "achieved_goal, desired_goal, {}) gives, so hindsight would learn another task; make "
            "the two agree, without info or a wrapper that changes rewards, or leave hindsight out"
        )


@dataclass(frozen=True)
class Hindsight:
    """Gives a share of the sampled windows a goal that their own episode achieved.

    An episode under way, or one whose start has been overwritten, counts as far as replay holds it.

    Attributes:
        goals: The task's judgement of a goal. A policy that is only loaded needs none.
        strategy: The goal is that after any later transition ("future", the sampled one included),
            after the last ("final"), or after any of the episode ("episode").
        share: The chance that a window is relabelled.
        horizon: The most steps in an episode.
    """

    goals: Goals | None
    strategy: Strategy
    share: float
    horizon: int

    @staticmethod
    def of(
        spec: EnvSpec,
        strategy: Strategy,
        share: Annotated[float, settings.share("The share of samples that get such a goal.")] = 0.8,
    ) -> "Hindsight":
        """For a task with goals and a time limit. Any other is refused."""
        entries = getattr(spec.observation_space, "spaces", {})
        shapes = {entries[name].shape if name in entries else None for name in (ACHIEVED, DESIRED)}
        if len(shapes) > 1 or None in shapes:
            raise UsageError(
                f"hindsight needs dict observations with an {ACHIEVED} and a {DESIRED}, "
                "which are arrays of one shape; leave it out on this task"
            )
        if spec.max_episode_steps is None:
            raise UsageError("hindsight needs a time limit; give one with --env.max-episode-steps")
        return Hindsight(spec.goals, strategy, share, spec.max_episode_steps)

    @property
    def _judge(self) -> Goals:
        if self.goals is None:
            raise UsageError(
                "hindsight needs a task with compute_reward(achieved_goal, desired_goal); "
                "give it that method, and build the agent from the spec that make_env gives"
            )
        return self.goals

    def __call__(
        self,
        key: Array,
        replay: Replay,
        ring: ReplayState,
        index: Array,
        step: Step,
        rows: TimeStep,
    ) -> tuple[TimeStep, Array]:
        """The `rows`, `[window, batch]`, of the windows at `index`, with new goals and rewards.

        The second result is the share of steps that the task paid otherwise than it judges them.
        """
        share_key, goal_key = random.split(key)
        goal = self._goal(goal_key, replay, ring, index, step)
        chosen = jax.random.uniform(random.fused(share_key), index.shape) < self.share
        episode = jnp.cumsum(rows.first, 0)
        changes = chosen[None] & (episode == episode[replay.window.before][None])
        achieved, before = rows.obs[ACHIEVED], rows.obs[DESIRED]
        desired = jnp.where(jnp.expand_dims(changes, range(2, before.ndim)), goal[None], before)

        def judged(judge: Any) -> Array:
            """Under the old goals and under the new ones, `[2, window, batch]`."""
            both = jax.vmap(jax.vmap(jax.vmap(judge)), (None, 0))
            return both(achieved, jnp.stack([before, desired])).reshape(2, *changes.shape)

        changes &= ~rows.first
        owed, earned = judged(self._judge.reward)
        reward, discount = jnp.where(changes, earned, rows.reward), rows.discount
        if self._judge.terminated is not None:
            # An end that the old goal does not explain, such as a fall, stays an end.
            ended, ends = judged(self._judge.terminated)
            goes_on = jnp.where(ended, 1.0, discount)
            discount = jnp.where(changes, jnp.where(ends, 0.0, goes_on), discount)
        # A task that moves its goal may have paid for the one before.
        same_goal = (before[1:] == before[:-1]).all(range(2, before.ndim))
        differs = ~jnp.isclose(owed, rows.reward, _TOLERANCE, _TOLERANCE)
        mismatch = masked_mean(1.0 * differs[1:], same_goal & valid_transitions(rows))
        obs = rows.obs | {DESIRED: desired}
        return replace(rows, obs=obs, reward=reward, discount=discount), mismatch

    def with_new_goals(self, rollout: Rollout) -> Rollout:
        """The rollout, and beside it the same with the goals that it achieved, `[T + 1, 2 * B]`."""
        rows = rollout.timestep
        goals = rows.obs[ACHIEVED].astype(rows.obs[DESIRED].dtype)
        reward = jax.vmap(jax.vmap(self._judge.reward))(rows.obs[ACHIEVED], goals)
        reward = reward.reshape(rows.reward.shape).astype(rows.reward.dtype)
        reached = replace(rows, obs=rows.obs | {DESIRED: goals}, reward=reward)
        pair = (replace(rollout, timestep=one, memory=None) for one in (rows, reached))
        return jax.tree.map(lambda *x: jnp.concatenate(x, 1), *pair)  # type: ignore[no-any-return]

    def _goal(
        self, key: Array, replay: Replay, ring: ReplayState, index: Array, step: Step
    ) -> Array:
        earlier, later = replay.rows_held(ring, index, step)
        reach = min(self.horizon, ring.rows)

        def until_first(offsets: range) -> Array:
            """How many of the rows at these offsets come before an episode's first."""
            first = replay.read(ring, index, offsets)[0].first
            return jnp.where(first.any(0), first.argmax(0), reach)

        last = jnp.minimum(until_first(range(1, reach + 1)), later)
        least = {
            "future": lambda: jnp.minimum(1, last),
            "final": lambda: last,
            "episode": lambda: 1 - jnp.minimum(until_first(range(0, -reach, -1)), earlier + 1),
        }[self.strategy]()
        offset = jax.random.randint(random.fused(key), index.shape, least, last + 1)
        rows, _ = replay.read(ring, index + jnp.minimum(offset, last) * ring.num_envs, range(1))
        return rows.obs[ACHIEVED][0].astype(rows.obs[DESIRED].dtype)  # type: ignore[no-any-return]
