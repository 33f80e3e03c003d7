import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.cpu import convolution
from jaxrl.networks import Conv
from jaxrl.networks.conv import max_pool

CASES = {
    "plain": {"kernel_size": (3, 3), "padding": "VALID"},
    "same, even and oblong": {"kernel_size": (2, 5)},
    "stride divides the kernel, rows left over": {
        "kernel_size": (4, 4),
        "strides": 2,
        "padding": "VALID",
    },
    "uneven strides": {"kernel_size": (3, 5), "strides": (2, 3)},
    "stride above the kernel": {"kernel_size": (1, 1), "strides": 3, "padding": ((1, 0), (0, 2))},
    "fewer filters than channels": {"features": 1, "kernel_size": (2, 3), "padding": "VALID"},
    "so many channels that XLA convolves": {
        "kernel_size": (5, 4),
        "strides": (3, 4),
        "padding": ((3, 5), (0, 2)),
    },
    "kernel covers the image": {"kernel_size": (9, 11), "padding": "VALID"},
    "dilated and grouped": {"kernel_size": (2, 2), "kernel_dilation": 2, "feature_group_count": 3},
}


def random_like(shapes, rng):
    return jax.tree.map(lambda leaf: rng.normal(size=leaf.shape).astype(np.float32), shapes)


def assert_equals_flax(options, batch):
    rng = np.random.default_rng(0)
    images = rng.normal(size=(batch, 9, 11, 3)).astype(np.float32)
    options = {"features": 6, **options}
    ours, flax = Conv(**options), nn.Conv(**options)
    shapes = jax.eval_shape(flax.init, jax.random.key(0), images)
    assert jax.eval_shape(ours.init, jax.random.key(0), images) == shapes
    variables = random_like(shapes, rng)
    cotangent = random_like(jax.eval_shape(flax.apply, variables, images), rng)

    @jax.jit
    def both(variables, images):
        results = [jax.vjp(module.apply, variables, images) for module in (ours, flax)]
        return [(value, pull_back(cotangent)) for value, pull_back in results]

    for got, expected in zip(*map(jax.tree.leaves, both(variables, images)), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4)


@pytest.mark.parametrize("options", CASES.values(), ids=CASES)
def test_equals_flax_in_value_and_gradient(options):
    assert_equals_flax(options, batch=2)


@pytest.mark.parametrize("batch", [12, 13])
def test_a_batch_too_large_for_the_cache_is_convolved_in_groups(batch, monkeypatch):
    options, images = CASES["uneven strides"], jnp.zeros((batch, 9, 11, 3))
    monkeypatch.setattr(convolution, "_CACHED_NUMBERS", 1)
    assert "scan" in str(jax.make_jaxpr(Conv(6, **options).init)(jax.random.key(0), images))
    assert_equals_flax(options, batch)


def test_forward_derivatives_under_vmap_equal_flax():
    rng = np.random.default_rng(0)
    images = rng.normal(size=(3, 2, 9, 7, 4)).astype(np.float32)
    ours, flax = Conv(5, (3, 3), 2), nn.Conv(5, (3, 3), 2)
    shapes = jax.eval_shape(jax.vmap(flax.init), jax.random.split(jax.random.key(0), 3), images)
    primals, tangents = (random_like((shapes, images), rng) for _ in range(2))
    got, expected = jax.jit(
        lambda *args: [jax.jvp(jax.vmap(module.apply), *args) for module in (ours, flax)]
    )(primals, tangents)
    np.testing.assert_allclose(got, expected, atol=1e-4)


@pytest.mark.parametrize(("platform", "native"), [("cpu", False), ("cuda", True), ("tpu", True)])
def test_only_accelerators_convolve_natively(platform, native):
    conv, images = Conv(4, (3, 3), 2), jnp.zeros((2, 8, 8, 3))
    variables = jax.eval_shape(conv.init, jax.random.key(0), images)
    gradient = jax.jit(jax.grad(lambda *args: (conv.apply(*args) ** 2).sum(), (0, 1)))
    text = jax.export.export(gradient, platforms=[platform])(variables, images).mlir_module()
    assert ("stablehlo.convolution" in text) == native
    assert ("stablehlo.dot_general" in text) != native


@pytest.mark.parametrize(("side", "padding"), [(2, "VALID"), (3, "SAME")])
def test_max_pool_equals_flax_in_value_and_gradient(side, padding):
    images = np.random.default_rng(0).normal(-3, 1, size=(2, 7, 10, 3)).astype(np.float32)

    def with_gradient(pool):
        value, pull_back = jax.vjp(pool, images)
        return value, *pull_back(value)

    got = jax.jit(lambda: with_gradient(lambda x: max_pool(x, side, padding)))()
    flax = jax.jit(lambda: with_gradient(lambda x: nn.max_pool(x, (side, side), (2, 2), padding)))
    for ours, expected in zip(got, flax(), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)
