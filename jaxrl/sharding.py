"""What lets one program run on several devices."""

import jax
from jax.sharding import PartitionSpec

from jaxrl.types import PyTree

DATA_AXIS = "jaxrl_data"  # Not a name that a mesh of the user's would have.


def split_over_devices(batch: PyTree, axis: int = 0) -> PyTree:
    """In a data-parallel run, spread an axis of every leaf over the devices; else do nothing.

    The program is still written for the whole batch and the compiler adds the communication,
    so gradients and statistics are those of one device by construction.
    """
    if DATA_AXIS not in jax.sharding.get_abstract_mesh().axis_names:
        return batch
    return jax.lax.with_sharding_constraint(batch, PartitionSpec(*[None] * axis, DATA_AXIS))


def varying(tree: PyTree) -> PyTree:
    """Inside `shard_map`, mark every leaf as differing between shards; else do nothing.

    JAX requires that of a loop's first state if a later one differs. Without it, a gradient with
    respect to weights that all shards share would also be summed over the shards.
    """
    axes = jax.sharding.get_abstract_mesh().manual_axes

    def cast(leaf: jax.Array) -> jax.Array:
        marked = jax.typeof(leaf).manual_axis_type.varying
        return jax.lax.pcast(leaf, tuple(axis for axis in axes if axis not in marked), to="varying")

    return jax.tree.map(cast, tree) if axes else tree


def on_every_device(tree: PyTree) -> PyTree:
    """In a data-parallel run, give each device the whole of every leaf; else do nothing."""
    if DATA_AXIS not in jax.sharding.get_abstract_mesh().axis_names:
        return tree
    return jax.lax.with_sharding_constraint(tree, PartitionSpec())
