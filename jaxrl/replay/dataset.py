"""Logged episodes, which are sampled as replay is and never written."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.cpu import random
from jaxrl.replay.ring import ReplayState, Sample
from jaxrl.sharding import split_over_devices
from jaxrl.types import PyTree, Rollout, TimeStep

_ROUNDING = 1e-6  # In float32 a tenth of 30 episodes is a little over 3.


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Dataset:
    """Whole episodes, one after another, from the highest return to the lowest.

    An episode of T steps has T+1 rows, so its last observation has a row of its own. Make one with
    `jaxrl.load_dataset`.

    Attributes:
        timestep: `[rows]`.
        action: The one taken on each row, as an agent gives it; 0 on a last row, `[rows]`.
        sources: The rows from which a transition starts, `[transitions]`.
        returns: Each episode's sum of rewards, `[episodes]`.
        ends: The number of transitions up to the end of each episode, `[episodes]`.
        share: If the agent also acts, the share of each batch that comes from here; else None.
    """

    timestep: TimeStep
    action: Array
    sources: Array
    returns: Array
    ends: Array
    share: float | None = field(default=None, metadata={"static": True})

    def as_rollout(self) -> Rollout:
        """All of it as one environment's rollout, `[rows, 1]`."""
        rows, action = jax.tree.map(lambda x: jnp.asarray(x)[:, None], (self.timestep, self.action))
        return Rollout(timestep=rows, action=action[:-1])

    def sample(
        self, key: Array, size: int, best_fraction: float | None = None, memory: PyTree = None
    ) -> tuple[ReplayState, Sample]:
        """A ring that `Replay.read` can read, and `size` transitions of it, drawn uniformly.

        Args:
            key: Decides them.
            size: How many.
            best_fraction: Draw only from this share of the episodes, rounded up.
            memory: An agent's, `[1]`, from which every sequence starts, since none was logged.
        """
        count: Array | int = len(self.sources)
        if best_fraction is not None:
            kept = jnp.ceil(best_fraction * (1 - _ROUNDING) * len(self.ends)).astype(jnp.int32)
            count = jnp.asarray(self.ends)[jnp.clip(kept, 1, len(self.ends)) - 1]
        index = jnp.asarray(self.sources)[jax.random.randint(random.fused(key), (size,), 0, count)]
        timestep, action = jax.tree.map(jnp.asarray, (self.timestep, self.action))
        ring = ReplayState(
            timestep=timestep,
            action=action,
            memory=memory,
            sampler=None,
            rollout_length=len(action),
            num_envs=1,
        )
        return ring, Sample(*split_over_devices((jnp.zeros_like(index), jnp.ones(size), index)))
