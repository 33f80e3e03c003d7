from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params

from jaxrl import networks
from jaxrl.networks import Mode, Stage, apply
from tests.networks.helpers import KEY, normal, random_variables

ENCODER = networks.TransformerEncoder(num_blocks=1, width=4, num_heads=2)
PIXELS = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 2), np.uint8)
ROWS, FIRST = normal(3, 2, 5), np.zeros((3, 2), bool)
CORES = [networks.GRUCore(4), networks.LSTMCore(4), networks.TransformerCore(4, window=2)]
CASES = [
    (networks.MLP(layer_norm=True, dropout=0.1), ROWS),
    (networks.MultiInput(), {"view": PIXELS, "state": ROWS[0]}),
    (networks.CNN((Stage(3, 3, pool=3, residual_blocks=1),)), PIXELS),
    (networks.InceptionV3(width=0.125, final_endpoint="Conv2d_2a_3x3"), PIXELS),
    (networks.FrameGRU((4,), (Stage(3, 4, 4),)), PIXELS),
    (networks.WindowLSTM((4,)), ROWS),
    (networks.SetEncoder(ENCODER), ROWS),
    (networks.WindowEncoder(ENCODER), ROWS),
    (networks.QHead(3, dueling=True, noisy=True), ROWS),
    (networks.ImplicitQuantileHead(3), ROWS, np.float32([0.1, 0.7])),
    (networks.GaussianHead((3,)), ROWS[0]),
    *((core, core.initial_memory(2), ROWS, FIRST) for core in CORES),
]


def product_dtypes(jaxpr):
    for equation in jaxpr.eqns:
        if equation.primitive.name in ("dot_general", "conv_general_dilated"):
            yield from (operand.aval.dtype.name for operand in equation.invars)
        for inner in jaxprs_in_params(equation.params):
            yield from product_dtypes(inner)


@pytest.mark.parametrize("case", CASES, ids=lambda case: type(case[0]).__name__)
def test_every_product_is_in_bfloat16_and_every_result_in_float32(case):
    module, *args = case
    run = partial(apply, module, mode=Mode.LEARN, key=KEY, dtype=jnp.bfloat16)
    traced = jax.make_jaxpr(run)(random_variables(module, *args), *args)
    assert set(product_dtypes(traced.jaxpr)) == {"bfloat16"}
    assert {result.dtype.name for result in traced.out_avals} <= {"float32", "int32"}


def test_bfloat16_gradients_are_float32_and_close_to_the_exact_ones():
    torso = networks.FrameGRU((4,), (Stage(3, 8, 8),), frame_channels=1)
    variables = random_variables(torso, PIXELS)

    def loss(variables, dtype):
        return apply(torso, variables, PIXELS, mode=Mode.LEARN, dtype=dtype)[0].sum()

    both = jax.jit(lambda v: [jax.grad(loss)(v, dtype) for dtype in (jnp.bfloat16, jnp.float32)])
    for got, exact in zip(*map(jax.tree.leaves, jax.device_get(both(variables))), strict=True):
        assert got.dtype == np.float32
        assert 0 < np.linalg.norm(got - exact) < 0.1 * np.linalg.norm(exact)
