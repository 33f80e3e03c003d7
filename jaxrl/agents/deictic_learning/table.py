"""The values of descriptors in a hash table."""

from dataclasses import dataclass
from typing import Annotated

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.agents.deictic_learning.descriptors import Descriptor, Descriptors, Scene, fingerprint
from jaxrl.agents.deictic_learning.values import learning_levels
from jaxrl.agents.parts.batch import Batch
from jaxrl.agents.parts.optimizer import Descent
from jaxrl.settings import About, count, share
from jaxrl.types import PyTree, Step

_BUCKET = 16


@register_dataclass
@dataclass(frozen=True)
class Table:
    """Slots in buckets of 16. A key is a patch, a memory and a hand.

    Attributes:
        tags: A second hash of the key in each slot, or 0 if it is free, `[buckets, 16]`.
        values: `[buckets, 16, types, levels]`.
    """

    tags: Array
    values: Array


@dataclass(frozen=True, kw_only=True)
class TableValues:
    """Values that do not generalise. Its methods are those of `NetworkValues`.

    An unseen key reads `initial`, a first write stores its target, and later ones move by `rate`.
    A key whose bucket is full stays unseen; the metric `dropped_writes` gives their share.
    """

    descriptors: Descriptors
    levels: int
    size: Annotated[int, count("How many keys the table has room for.")] = 65_536
    initial: Annotated[float, About("The value of a key that the table has not seen.")] = 10.0
    rate: Annotated[
        float, share("How far an update moves the value of a key that the table has seen.")
    ] = 0.2

    def init(self, key: Array) -> tuple[Table, Array]:
        shape = (-(-self.size // _BUCKET), _BUCKET, self.descriptors.types, self.levels)
        table = Table(jnp.zeros(shape[:2], jnp.uint32), jnp.full(shape, self.initial, jnp.float32))
        return table, jnp.zeros(shape, bool)

    def everywhere(self, params: Table, scene: Scene, where: Array) -> Array:
        bucket, tag = self._hash(params, self.descriptors.patches(scene), scene.memory, scene.hand)
        matches = params.tags[bucket] == tag[..., None]
        stored = params.values[bucket, matches.argmax(-1)]
        return jnp.where(matches.any(-1)[..., None, None], stored, self.initial)

    def fit(
        self,
        params: Table,
        state: Array,
        taken: Descriptor,
        targets: Array,
        batch: Batch,
        key: Array,
        step: Step,
    ) -> Descent:
        # One row at a time, since two may share a key or want the same free slot.
        def write(carry: tuple[Table, Array], row: PyTree) -> PyTree:
            (table, written), (bucket, tag, kind, target, valid, weight) = carry, row
            tags = table.tags[bucket]
            usable = (tags == tag) | (tags == 0)  # Slots fill in order, so a match comes first.
            slot, has_room = usable.argmax(), usable.any()
            entry, writes = (bucket, slot, kind), valid & has_room
            old = jnp.where(has_room, table.values[entry], self.initial)
            learns = writes & learning_levels(old, target)
            seen = written[entry]
            new = jnp.where(seen, old + self.rate * weight * (target - old), target)
            table = Table(
                table.tags.at[bucket, slot].set(jnp.where(writes, tag, tags[slot])),
                table.values.at[entry].set(jnp.where(learns, new, table.values[entry])),
            )
            return (table, written.at[entry].set(seen | learns)), (old, ~has_room)

        keys = self._hash(params, taken.patch, taken.memory, taken.hand)
        rows = *keys, taken.kind, targets, batch.valid, batch.weight
        (table, written), (estimates, dropped) = jax.lax.scan(write, (params, state), rows)
        metrics = {"dropped_writes": batch.mean(dropped.astype(jnp.float32))}
        return Descent(table, written, estimates, metrics)

    def forget(self, state: Array, old: Table, new: Table) -> Array:
        return jnp.where(old.values != new.values, new.values != self.initial, state)

    def _hash(
        self, table: Table, patches: Array, memory: Array, hand: Array
    ) -> tuple[Array, Array]:
        """The bucket and tag, `[B, ...]`, of patches `[B, ..., size, size]`."""
        cells = patches.reshape(*patches.shape[:-2], -1)
        context = jnp.concatenate([memory.reshape(len(hand), -1), hand[:, None]], axis=-1)
        context = jnp.expand_dims(context, range(1, cells.ndim - 1))
        bucket, tag = (
            fingerprint(cells, f"patch {use}") + fingerprint(context, f"context {use}")
            for use in ("bucket", "tag")
        )
        # The low bits of a sum of products are its least random.
        return ((bucket >> 5) % len(table.tags)).astype(jnp.int32), jnp.maximum(tag, 1)
