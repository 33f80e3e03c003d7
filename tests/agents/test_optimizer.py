import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxrl.agents.parts.optimizer import Optimizer
from jaxrl.types import Step


@pytest.mark.parametrize("side", [2, 200], ids=["packed", "apart"])
def test_the_gradient_norm_covers_every_array(side):
    params = {"kernel": jnp.zeros((side, side)), "bias": jnp.zeros(())}
    optimizer = Optimizer(optax.sgd(1.0))

    def loss(params):
        return 3 / side * params["kernel"].sum() + 4 * params["bias"], None

    descent = optimizer.descend(loss, params, optimizer.init(params), Step.final())
    np.testing.assert_allclose(descent.metrics["gradient_norm"], 5, rtol=1e-4)
