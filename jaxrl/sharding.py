"""The one hint that makes a run data-parallel."""

import jax
from jax.sharding import PartitionSpec

from jaxrl.types import PyTree

DATA_AXIS = "data"


def split_over_devices(batch: PyTree, axis: int = 0) -> PyTree:
    """In a data-parallel run, spread an axis of every leaf over the devices; else do nothing.

    The program is still written for the whole batch and the compiler adds the communication,
    so gradients and statistics are those of one device by construction.
    """
    if DATA_AXIS not in jax.sharding.get_abstract_mesh().axis_names:
        return batch
    return jax.lax.with_sharding_constraint(batch, PartitionSpec(*[None] * axis, DATA_AXIS))
