"""Logged episodes, which are sampled as replay is and never written."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass, register_static

from jaxrl.cpu import random
from jaxrl.errors import UsageError
from jaxrl.replay.kept import KeptIfRead
from jaxrl.replay.ring import ReplayState, Sample
from jaxrl.sharding import split_over_devices
from jaxrl.types import PyTree, Rollout, TimeStep

_ROUNDING = 1e-6  # In float32 a tenth of 30 episodes is a little over 3.


@register_static
@dataclass(frozen=True)
class _NoInfo(Mapping[str, Array]):
    def __getitem__(self, name: str) -> Array:
        raise UsageError(
            f"info[{name!r}] is read from batches of a data set, which holds no info; "
            "train without the data set"
        )

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def __len__(self) -> int:
        return 0


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Dataset:
    """Episodes one after another: whole ones from the highest return to the lowest, then fragments.

    An episode of T steps has T+1 rows, so its last observation has a row of its own. Make one with
    `jaxrl.load_dataset`.

    Attributes:
        timestep: `[rows]`.
        action: The one taken on each row, as an agent gives it; 0 on a last row, `[rows]`.
        sources: The rows from which a transition starts, `[transitions]`.
        returns: Each episode's sum of rewards, `[episodes]`.
        ends: The number of transitions up to the end of each episode, `[episodes]`.
        fragments: How many of the episodes were cut short by the end of logging.
        share: If the agent also acts, the share of each batch that comes from here; else None.
    """

    timestep: TimeStep
    action: Array
    sources: Array
    returns: Array
    ends: Array
    fragments: int = field(default=0, metadata={"static": True})
    share: float | None = field(default=None, metadata={"static": True})

    @property
    def whole_returns(self) -> Array:
        """The returns that can be compared, from the highest to the lowest."""
        return self.returns[: len(self.returns) - self.fragments]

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
            best_fraction: Draw only from this share of the whole episodes, rounded up. With 1,
                the fragments are drawn from too.
            memory: An agent's, `[1]`, from which every sequence starts, since none was logged.
        """
        count: Array | int = len(self.sources)
        end = None
        if best_fraction is not None:
            kept = jnp.ceil(best_fraction * (1 - _ROUNDING) * len(self.whole_returns))
            kept = jnp.where(best_fraction < 1, kept.clip(1), len(self.ends)).astype(jnp.int32)
            count = jnp.asarray(self.ends)[kept - 1]
            end = count + kept
        index = jnp.asarray(self.sources)[jax.random.randint(random.fused(key), (size,), 0, count)]
        timestep, action = jax.tree.map(jnp.asarray, (self.timestep, self.action))
        ring = ReplayState(
            timestep=timestep,
            action=action,
            memory=memory,
            sampler=None,
            rollout_length=len(action),
            num_envs=1,
            end=end,
            notes=KeptIfRead({"info": _NoInfo(), "extras": None}),
        )
        return ring, Sample(*split_over_devices((jnp.zeros_like(index), jnp.ones(size), index)))
