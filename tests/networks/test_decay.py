import jax
import numpy as np
import optax
import pytest

from jaxrl.networks import weight_decay_losses, weight_decay_mask

PARAMS = jax.tree.map(
    np.float32,
    {
        "torso": {"Dense_0": {"kernel": 3, "bias": 5}, "LayerNorm_0": {"scale": 7}},
        "core": {"recurrent_kernel": 4, "input": {"kernel": 2}},
        "head": {"kernel_scale": 6, "log_std": 1},
    },
)


def test_the_loss_of_each_module_counts_its_kernels_only():
    expected = {"torso": 3e-4 * 9 / 2, "core": 3e-4 * 20 / 2, "head": 0}
    for given in (PARAMS, {"params": PARAMS, "batch_stats": {}}):
        assert jax.jit(weight_decay_losses)(given) == pytest.approx(expected)


def test_the_optax_mask_gives_the_gradient_of_that_loss():
    decay = optax.add_decayed_weights(3e-4, weight_decay_mask)
    updates, _ = decay.update(jax.tree.map(np.zeros_like, PARAMS), decay.init(PARAMS), PARAMS)
    gradient = jax.jit(jax.grad(lambda params: sum(weight_decay_losses(params).values())))(PARAMS)
    np.testing.assert_allclose(jax.tree.leaves(updates), jax.tree.leaves(gradient), rtol=1e-6)
