from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxrl.networks import Mode, apply
from jaxrl.networks.conv import adaptive_max_pool
from jaxrl.networks.normalized import BatchNorms, BatchRenorm, NormalizedMLP
from jaxrl.networks.torsos import SpectralImpalaCNN

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal([0, 1, 20], [1, 0.1, 9], (16, 3)).astype(np.float32)


def renormalized(x, passes, **options):
    layer = BatchRenorm(epsilon=1e-3, plain_passes=7)
    variables = layer.init(KEY, x, True)
    variables["batch_stats"]["passes"] += passes
    return layer.apply(variables, x, False, mutable="batch_stats", **options)


def test_renormalisation_starts_after_its_plain_passes_and_is_clipped():
    deviation, running = np.sqrt(X.var(0) + 1e-3), np.sqrt(1 + 1e-3)
    plain = (X - X.mean(0)) / deviation
    output, state = renormalized(X, 6)
    assert_allclose(output, plain, atol=1e-4)
    assert_allclose(state["batch_stats"]["mean"], 0.01 * X.mean(0), rtol=1e-4)
    assert_allclose(state["batch_stats"]["var"], 0.99 + 0.01 * X.var(0), rtol=1e-4)
    assert state["batch_stats"]["passes"] == 7
    ratio, shift = (deviation / running).clip(1 / 3, 3), (X.mean(0) / running).clip(-5, 5)
    assert (ratio[1:].tolist(), shift[2]) == ([pytest.approx(1 / 3), 3], 5)
    assert_allclose(renormalized(X, 7)[0], ratio * plain + shift, atol=1e-4)
    # The corrections are constants, so the batch's mean still passes no gradient.
    assert_allclose(jax.grad(lambda x: renormalized(x, 7)[0].sum())(X), 0, atol=1e-3)


def test_dead_rows_do_not_count_in_the_statistics():
    stack, valid = NormalizedMLP((4,), batch_norms=BatchNorms()), np.arange(16) < 10
    learn = partial(apply, stack, stack.init(KEY, X), mode=Mode.LEARN)
    masked, alone = learn(X, mask=jnp.array(valid)), learn(X[:10])
    jax.tree.map(partial(assert_allclose, atol=1e-5), (masked[0][:10], masked[1]), alone)


@pytest.mark.parametrize("after", [False, True])
def test_batch_norm_stands_before_or_after_the_activation(after):
    stack = NormalizedMLP((4,), batch_norms=BatchNorms(after_activation=after))
    variables = stack.init(KEY, X)
    output = apply(stack, variables, X, mode=Mode.LEARN)[0]
    assert ("bias" in variables["params"]["Dense_0"]) == after
    assert (output.min() < 0) == after
    assert_allclose(apply(stack, variables, 3 * X + 7, mode=Mode.LEARN)[0], output, atol=0.2)


def test_a_residual_block_is_four_times_as_wide_inside_and_ends_in_an_rms_norm():
    stack = NormalizedMLP((2,), residual=True)
    params = stack.init(KEY, X)["params"]
    first, inner, outer = (params[f"Dense_{i}"]["kernel"] for i in range(3))
    assert inner.shape == (2, 8)
    x = X @ first
    x += jax.nn.relu(jax.nn.relu(x @ inner) @ outer)
    expected = x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6)
    assert_allclose(stack.apply({"params": params}, X), expected, atol=1e-5)


def test_a_critics_dropout_stays_on_in_targets_and_comes_before_layer_norm():
    stack = NormalizedMLP((400,), lambda x: x, dropout=0.25)
    run = partial(apply, stack, stack.init(KEY, X), X, key=KEY)
    clean = run(mode=Mode.EVALUATE)[0]
    for mode in Mode.LEARN, Mode.TARGET:
        dropped = run(mode=mode)[0]
        assert (dropped == 0).mean() == pytest.approx(0.25, abs=0.03)
        assert_allclose(dropped, np.where(dropped == 0, 0, clean / 0.75), rtol=1e-5)
    stack = stack.clone(layer_norm=True)
    assert_allclose(
        apply(stack, stack.init(KEY, X), X, mode=Mode.TARGET, key=KEY)[0].std(-1), 1, 1e-3
    )


def test_only_the_blocks_of_btrs_torso_have_spectral_norm():
    image = jax.ShapeDtypeStruct((1, 84, 84, 4), np.uint8)
    output, variables = jax.eval_shape(SpectralImpalaCNN().init_with_output, KEY, image)
    assert output.shape == (1, 2304)
    assert len(variables["batch_stats"]) == 3 * 2 * 2

    torso, image = SpectralImpalaCNN((3,)), jax.random.normal(KEY, (2, 6, 6, 1))
    variables, run = jax.jit(torso.init)(KEY, image), jax.jit(torso.apply)

    def with_tripled(name):
        params = variables["params"] | {
            name: jax.tree.map(lambda x: 3 * x, variables["params"][name])
        }
        return run(variables | {"params": params}, image)

    assert_allclose(with_tripled("Conv_1"), run(variables, image), atol=1e-5)
    assert_allclose(with_tripled("Conv_0"), 3 * run(variables, image), atol=1e-4)


def test_the_adaptive_pool_takes_windows_that_cover_the_map():
    ramp = jnp.arange(11.0).reshape(1, 11, 1, 1)
    assert adaptive_max_pool(ramp, 6).ravel().tolist() == [1, 3, 5, 7, 9, 10]
    assert adaptive_max_pool(-ramp, 6).ravel().tolist() == [0, -1, -3, -5, -7, -9]
