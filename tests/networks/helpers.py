import math
from functools import partial

import jax
import numpy as np

KEY = jax.random.key(0)


def array(*shape, dtype=np.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def shapes(module, *args, **options):
    """A module's outputs and variables as shapes, without running it."""
    return jax.eval_shape(partial(module.init_with_output, **options), KEY, *args)


def count(variables):
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(variables["params"]))


def random_variables(module, *args, **options):
    """Variables without compiling `init`. No parameter is zero, so none hides a fault."""
    rng = np.random.default_rng(1)

    def draw(path, leaf):
        if path[-1].key in ("var", "scale"):
            return rng.uniform(0.5, 1.5, leaf.shape).astype(np.float32)
        fan_in = math.prod(leaf.shape[:-1]) if leaf.ndim > 1 else 4
        return (rng.normal(size=leaf.shape) / fan_in**0.5).astype(np.float32)

    return jax.tree.map_with_path(draw, shapes(module, *args, **options)[1])
