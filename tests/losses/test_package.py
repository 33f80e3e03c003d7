import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

from jaxrl import losses


def test_the_maths_loads_neither_flax_nor_gymnasium():
    code = "import sys, jaxrl.losses, jaxrl.distributions; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "jaxrl.losses" in modules
    assert not {"flax", "gymnasium", "optax"} & set(modules)


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_each_platform_lowers_its_own_form(platform):
    def loss(quantiles, taus, targets):
        quantiles *= losses.cosine_embedding(taus, 4).sum(-1)
        return losses.quantile_huber(quantiles, taus, targets).mean()

    array = jax.ShapeDtypeStruct((2, 16), jnp.float32)
    export = jax.export.export(jax.jit(jax.value_and_grad(loss)), platforms=[platform])
    program = export(array, array, array).mlir_module()
    assert ("stablehlo.while" in program) == (platform == "cpu")
    assert ("stablehlo.cosine" in program) == (platform != "cpu")
