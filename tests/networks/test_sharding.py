import subprocess
import sys

import jax
import numpy as np
import pytest

from jaxrl import UsageError
from jaxrl.networks import sharded_call

# The device count is fixed when JAX starts, so this needs a process of its own.
ON_FOUR_DEVICES = """
import jax
import numpy as np

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
from jaxrl.networks import sharded_call

sizes = []

def function(weights, batch):
    sizes.append(len(batch["x"]))
    outputs = batch["x"] @ weights
    return {"outputs": outputs, "sums": outputs.sum(1)}, {"error": (outputs**2).mean()}

def with_gradient(call):
    def total(weights):
        outputs, losses = call(weights, {"x": np.linspace(-1, 2, 24).reshape(8, 3)})
        return losses["error"] + outputs["sums"][5], (outputs, losses)

    return jax.tree.leaves(jax.jit(jax.grad(total, has_aux=True))(np.arange(6.0).reshape(3, 2)))

split = with_gradient(lambda *args: sharded_call(function, *args))
for got, expected in zip(split, with_gradient(function), strict=True):
    np.testing.assert_allclose(got, expected, rtol=1e-5)
print(sizes)
"""


def test_outputs_losses_and_gradients_equal_the_unsplit_call():
    done = subprocess.run([sys.executable, "-c", ON_FOUR_DEVICES], capture_output=True, text=True)
    assert done.stdout.strip() == "[2, 8]", done.stderr


def test_batches_that_do_not_split_are_refused():
    with pytest.raises(UsageError, match="batch of 5 does not split evenly over 2 devices"):
        sharded_call(None, None, np.zeros(5), jax.devices()[:1] * 2)
    with pytest.raises(UsageError, match=r"one leading size.*\(4,\), \(5,\)"):
        sharded_call(None, None, (np.zeros(4), np.zeros(5)))
