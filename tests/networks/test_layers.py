import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import UsageError
from jaxrl.cpu.matmul import matmul
from jaxrl.networks import MLP, NoisyDense, check_rank
from jaxrl.networks.layers import Dense, LayerNorm
from tests.networks.helpers import KEY, normal, random_variables


@pytest.mark.parametrize(
    ("ours", "flax"),
    [(Dense(5), nn.Dense(5)), (LayerNorm(), nn.LayerNorm())],
    ids=["dense", "norm"],
)
def test_fast_layers_equal_flax_in_value_and_gradient_under_vmap(ours, flax):
    x = normal(6, 2, 3, 4)
    variables = random_variables(flax, x[0])

    def with_gradient(layer, x):
        value, pull_back = jax.vjp(layer.apply, variables, x)
        return value, pull_back(value)

    both = jax.jit(jax.vmap(lambda x: (with_gradient(ours, x), with_gradient(flax, x))))(x)
    for got, expected in zip(*map(jax.tree.leaves, both), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)


def test_noisy_dense_is_plain_without_a_noise_key():
    layer, x = NoisyDense(3), normal(2, 4)
    variables = random_variables(layer, x)
    expected = x @ variables["params"]["kernel"] + variables["params"]["bias"]
    np.testing.assert_allclose(jax.jit(layer.apply)(variables, x), expected, atol=1e-6)


def test_noise_is_factorised_with_the_published_scale():
    layer, basis = NoisyDense(3), np.eye(5, 4, dtype=np.float32)  # The zero row shows the bias.

    @jax.jit
    def noises():
        variables = layer.init(KEY, basis)
        noisy = jax.vmap(lambda key: layer.apply(variables, basis, rngs={"noise": key}))
        return noisy(jax.random.split(KEY, 4000)) - layer.apply(variables, basis)

    noise = np.asarray(noises())
    bias, kernel = noise[:, 4], noise[:, :4] - noise[:, 4:]
    assert np.linalg.matrix_rank(noise[0], tol=1e-5) == 1
    # The scale is 0.5 / sqrt(4), and f(x)^2 = |x| has mean sqrt(2 / pi).
    assert np.mean(bias**2) == pytest.approx(0.25**2 * np.sqrt(2 / np.pi), rel=0.05)
    assert np.mean(kernel**2) == pytest.approx(0.25**2 * 2 / np.pi, rel=0.05)
    assert abs(kernel.mean()) < 0.005


def test_check_rank_names_the_argument_its_shape_and_the_ranks():
    check_rank("images", np.zeros((2, 3)), 2)
    check_rank("images", np.zeros((2, 3)), 4, 2)
    with pytest.raises(UsageError, match=r"images has shape \(2, 3\).*expected rank 3 or 4"):
        check_rank("images", np.zeros((2, 3)), 3, 4)


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 7), (4, 7), (7, 1), (7, 4), (3, 3), (5, 7)])
def test_a_narrow_or_wide_product_equals_the_plain_one_with_its_derivatives(inputs, outputs):
    rng = np.random.default_rng(0)
    x, dx = rng.normal(size=(2, 2, 6, inputs)).astype(np.float32)
    kernel, dkernel = rng.normal(size=(2, inputs, outputs)).astype(np.float32)

    def derivatives(product):
        gradient = jax.grad(lambda *both: jnp.sin(product(*both)).sum(), (0, 1))
        return (
            jax.jvp(product, (x, kernel), (dx, dkernel)),
            jax.jvp(gradient, (x, kernel), (dx, dkernel)),
            jax.vmap(gradient)(x, jnp.stack([kernel, dkernel])),
        )

    ours, plain = (jax.jit(derivatives, static_argnums=0)(one) for one in (matmul, jnp.matmul))
    chex.assert_trees_all_close(ours, plain, rtol=1e-4, atol=1e-4)


def test_an_input_of_zeros_still_trains_every_hidden_layer():
    torso, zeros = MLP((3, 3)), jnp.zeros((1, 2))
    gradient = jax.grad(lambda x: torso.apply(x, zeros).sum())(torso.init(jax.random.key(0), zeros))
    assert all(layer["bias"].all() for layer in gradient["params"].values())
