"""One batch split over devices."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jaxrl.errors import UsageError
from jaxrl.types import PyTree


def sharded_call(
    function: Callable[[PyTree, PyTree], tuple[PyTree, PyTree]],
    params: PyTree,
    batch: PyTree,
    devices: Sequence[Any] | None = None,
) -> tuple[PyTree, PyTree]:
    """`function(params, batch)`, with the batch split evenly over devices.

    It works under `jit` and `grad`; the gradient equals that of the unsplit call.

    Args:
        function: Gives `(outputs, losses)`. Outputs keep the batch axis; losses are means over
            it. Each may be a pytree, or None.
        params: Copied to every device.
        batch: Arrays `[B, ...]`.
        devices: None for all local devices.

    Returns:
        The outputs joined, `[B, ...]`, and the losses averaged.

    Example:
        >>> outputs, _ = sharded_call(lambda p, x: (module.apply(p, x), None), variables, images)
    """
    devices = jax.local_devices() if devices is None else devices
    shapes = [np.shape(leaf) for leaf in jax.tree.leaves(batch)]
    if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
        raise UsageError(f"the arrays of a batch need one leading size, but have shapes {shapes}")
    if not devices or shapes[0][0] % len(devices):
        raise UsageError(
            f"a batch of {shapes[0][0]} does not split evenly over {len(devices)} devices"
        )

    def on_shard(params: PyTree, shard: PyTree) -> tuple[PyTree, PyTree]:
        outputs, losses = function(params, shard)
        return outputs, jax.lax.pmean(losses, "batch")

    whole, split = PartitionSpec(), PartitionSpec("batch")
    return jax.shard_map(
        on_shard,
        mesh=Mesh(np.array(devices), ("batch",)),
        in_specs=(whole, split),
        out_specs=(split, whole),
        check_vma=False,  # The check refuses a recurrent network's scan from a constant state.
    )(params, batch)
