import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax
from numpy.testing import assert_allclose
from scipy import integrate, stats

from jaxrl import UsageError
from jaxrl.cpu import cosine, quantile_sums
from jaxrl.losses import cosine_embedding, fraction_loss, quantile, quantile_huber


def inputs(*batch, n, m):
    random = np.random.default_rng(0)
    quantiles, targets = random.normal(size=(*batch, n)), 2 * random.normal(size=(*batch, m))
    return [np.float32(x) for x in (quantiles, random.uniform(size=(*batch, n)), targets)]


def textbook(quantiles, taus, targets, kappa):
    errors = targets[..., None, :] - quantiles[..., None]
    huber = jnp.where(abs(errors) <= kappa, errors**2 / 2, kappa * (abs(errors) - kappa / 2))
    return (abs(taus[..., None] - (errors < 0)) * huber / kappa).mean(-1).sum(-1)


def with_gradient(loss):
    """The loss of each sample, and the gradient of a sum that weights them unequally."""

    def both(quantiles, *others):
        values, pull_back = jax.vjp(lambda q: loss(q, *others), quantiles)
        return values, *pull_back(1.0 + jnp.arange(values.size).reshape(values.shape))

    return both


def assert_agree(function, oracle, *arguments):
    results = jax.jit(lambda *a: (function(*a), oracle(*a)))(*arguments)
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=2e-5, atol=2e-5), *results)


def test_tau_lies_along_the_axis_of_the_estimates():
    value, gradient = jax.jit(jax.value_and_grad(quantile_huber))(
        np.array([0.0, 1.0]), np.array([0.25, 0.75]), np.array([0.5, 2.0, 4.0])
    )
    assert_allclose(value, 1.1875)
    assert_allclose(gradient, [-5 / 24, -11 / 24], rtol=1e-6)


@pytest.mark.parametrize("kappa", [0.0, 1.0, 2.5])
def test_agrees_with_rlax_which_does_not_divide_by_kappa(kappa):
    def peer(*arrays):
        rows = jax.vmap(lambda *row: rlax.quantile_regression_loss(*row, kappa))(*arrays)
        return rows / (kappa or 1)

    ours = with_gradient(lambda *arrays: quantile_huber(*arrays, kappa))
    assert_agree(ours, with_gradient(peer), *inputs(3, n=4, m=5))


@pytest.mark.parametrize(
    ("batch", "n", "m"),
    [((), 1, 1), ((2, 3), 5, 35), ((1024,), 8, 32)],
    ids=["one pair", "whole steps and a rest", "large enough for threads"],
)
def test_the_running_sums_equal_the_textbook_form(batch, n, m):
    arrays = inputs(*batch, n=n, m=m)
    assert_agree(with_gradient(quantile_huber), with_gradient(textbook), *arrays, 0.7)


def test_the_accelerators_form_equals_the_running_sums():
    all_pairs = partial(quantile_sums._all_pairs, quantile._sum_over_targets)
    assert_agree(all_pairs, quantile_sums._running_sums, *inputs(2, n=3, m=5), 0.7)


def test_kappa_may_be_mapped_and_include_zero():
    quantiles, taus, targets = inputs(2, n=3, m=5)
    mapped = jax.vmap(with_gradient(quantile_huber), (None, None, None, 0))
    kappas = np.float32([0, 0.5, 3])
    oracle = jax.vmap(with_gradient(textbook), (None, None, None, 0))
    assert_agree(mapped, lambda *a: oracle(*a[:3], a[3] + 1e-9), quantiles, taus, targets, kappas)


def test_every_other_derivative_equals_the_textbook_one():
    def derivatives(loss):
        return lambda *a: (
            jax.jacfwd(loss)(*a),
            jax.grad(loss, (0, 1, 3))(*a),
            jax.hessian(loss)(*a),
        )

    assert_agree(derivatives(quantile_huber), derivatives(textbook), *inputs(n=3, m=4), 1.5)


def test_no_gradient_reaches_the_targets():
    assert not jax.jit(jax.grad(quantile_huber, 2))(*inputs(n=3, m=4)).any()


def test_one_row_of_taus_serves_the_batch_inside_a_shard_map():
    quantiles, taus, targets = inputs(2, n=3, m=16)
    split = jax.P("batch")
    sharded = jax.shard_map(
        lambda q, y: quantile_huber(q, taus[0], y),
        mesh=jax.sharding.Mesh(jax.devices()[:1], "batch"),
        in_specs=split,
        out_specs=split,
    )
    assert_agree(sharded, lambda q, y: textbook(q, taus[[0, 0]], y, 1.0), quantiles, targets)


def test_a_nan_spoils_its_own_sample_only():
    quantiles, taus, targets = inputs(3, n=2, m=2)
    quantiles[0, 0] = targets[1, 1] = np.nan
    assert np.isnan(quantile_huber(quantiles, taus, targets)).tolist() == [True, True, False]


def test_half_precision_is_summed_in_single():
    quantiles, taus, targets = np.float16([0]), np.float16([0.5]), np.float16([60000, 60000])
    assert_allclose(jax.jit(quantile_huber)(quantiles, taus, targets, 0.0), 30000)


def test_the_gradient_stores_no_array_of_pairs():
    batch, n = 64, 128
    array = jax.ShapeDtypeStruct((batch, n), jnp.float32)
    step = jax.jit(jax.value_and_grad(lambda *arrays: quantile_huber(*arrays).mean()))
    memory = step.lower(array, array, array).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 4 * batch * n * n / 10


def test_only_kappa_zero_recovers_the_true_quantile():
    targets = np.tile(stats.norm.ppf((np.arange(2000) + 0.5) / 2000), (2, 1))
    slope = jax.jit(jax.grad(lambda q, kappa: quantile_huber(q, [0.9], targets, kappa).sum()))
    for kappa, minimiser in [(0.0, 1.28), (1.0, 0.99)]:
        below, above = slope(np.array([[minimiser - 0.01], [minimiser + 0.01]]), kappa)
        assert below < 0 < above


@pytest.mark.parametrize("shapes", [((4, 3), (4, 2), (4, 3)), ((4, 3), (3,), (1, 3))], ids=str)
def test_shapes_that_would_broadcast_are_refused(shapes):
    with pytest.raises(AssertionError):
        quantile_huber(*map(np.ones, shapes))


@pytest.mark.parametrize("kappa", [-1, np.float32(-0.5), float("nan")])
def test_a_negative_kappa_is_refused(kappa):
    with pytest.raises(UsageError, match="kappa must be at least 0"):
        quantile_huber([0.0], [0.5], [1.0], kappa)


def test_the_cosine_index_starts_at_zero():
    features = jax.jit(cosine_embedding, static_argnums=1)(np.array([[0, 0.5, 1]]), 3)
    assert_allclose(features, [[[1, 1, 1], [1, 0, -1], [1, -1, 1]]], atol=1e-6)


def test_the_polynomial_cosine_is_as_exact_as_the_library_one():
    taus = np.random.default_rng(0).uniform(size=5000).astype(np.float32)
    turns = taus[:, None].astype(float) * np.arange(64) / 2

    @jax.jit
    def both(taus):
        ours = jax.jvp(lambda t: cosine_embedding(t, 64), (taus,), (jnp.ones_like(taus),))
        return *ours, cosine._library_cosine(np.float32(turns))

    values, slopes, library = both(taus)
    exact = np.cos(2 * np.pi * turns)
    assert abs(values - exact).max() < 7e-6 < abs(library - exact).max() < 3e-5
    assert_allclose(slopes, -np.pi * np.arange(64) * np.sin(2 * np.pi * turns), atol=3e-3)


def test_the_fraction_loss_has_the_gradient_of_the_wasserstein_distance():
    def distance(inner):
        edges = [0, *inner, 1]
        return sum(
            integrate.quad(
                lambda t, m: abs(t**3 - m**3), a, b, ((a + b) / 2,), points=[(a + b) / 2]
            )[0]
            for a, b in itertools.pairwise(edges)
        )

    inner, midpoints = np.array([0.2, 0.7]), np.array([0.1, 0.45, 0.85])
    gradients = jax.jit(jax.grad(fraction_loss, (0, 1, 2)))(inner, inner**3, midpoints**3)
    expected = [(distance(inner + d) - distance(inner - d)) / 2e-4 for d in 1e-4 * np.eye(2)]
    assert_allclose(gradients[0], expected, atol=1e-5)
    assert not np.any(gradients[1])
    assert not np.any(gradients[2])
