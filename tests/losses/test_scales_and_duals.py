"""Two-hot targets, symlog, general off-policy returns, PopArt and MPO, against rlax and by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar

from jaxrl import losses

RANDOM = np.random.default_rng(0)


def oracle(function, *arguments, **keywords):
    with jax.numpy_rank_promotion("allow"):
        return function(*arguments, **keywords)


def test_two_hot_matches_rlax_and_keeps_the_mean_on_uneven_bins():
    values = np.float32([[-9, -1, 0.25], [1, 1.99, 7]])
    wanted = oracle(rlax.transform_to_2hot, values, -2, 2, 5)
    assert_allclose(losses.two_hot(values, jnp.linspace(-2, 2, 5)), wanted, atol=1e-4)
    bins = losses.symexp(jnp.linspace(-5, 5, 21))
    assert_allclose(losses.two_hot(values, bins) @ bins, values, rtol=1e-5)
    assert losses.two_hot(1, jnp.arange(3.0)).tolist() == [0, 1, 0]


def test_symlog_and_symexp_match_rlax_and_have_a_slope_at_zero():
    x = np.float32([-30, -0.5, 0, 1e-6, 7])
    assert_allclose(losses.symlog(x), rlax.signed_logp1(x), rtol=1e-6)
    assert_allclose(losses.symexp(x), rlax.signed_expm1(x), rtol=1e-6)
    assert jax.grad(losses.symlog)(0.0) == jax.grad(losses.symexp)(0.0) == 1


@pytest.mark.parametrize(
    ("trace", "first"), [(0.4 / 0.8, 2.5), (0.4 / 0.2, 4), (0.9, 2.9), (0.9 * 0.4, 2.36)]
)
def test_each_trace_gives_its_worked_return(trace, first):
    ones = jnp.ones(2)
    returns = losses.off_policy_returns(ones, ones / 2, jnp.array([2.0, 4]), ones, trace * ones)
    assert_allclose(returns, [first, 3], rtol=1e-6)


def test_off_policy_returns_match_rlax_and_stop_at_a_reset():
    rewards, discounts, v, q, c = RANDOM.random((5, 6), np.float32)
    wanted = rlax.general_off_policy_returns_from_q_and_v(q[:-1], v, rewards, discounts, c[:-1])
    assert_allclose(losses.off_policy_returns(rewards, discounts, v, q, c), wanted, rtol=1e-5)
    valid = np.arange(6) != 3
    q[2:4] = c[2:4] = np.nan
    cut = losses.off_policy_returns(rewards, discounts, v, q, c, valid=valid)
    assert_allclose(cut[2:4], [rewards[2] + discounts[2] * v[2], 0], rtol=1e-6)


def test_popart_matches_rlax_and_preserves_the_outputs():
    ours, (start, update) = losses.PopArt(), rlax.popart(1, 0.3 / 4, 1e-4, 1e6)
    theirs, layer = start(), {"w": jnp.full((3, 1), 0.5), "b": jnp.ones(1)}
    kernel, bias = layer["w"], layer["b"]
    for targets in 10 * RANDOM.random((3, 4), np.float32):
        old, ours = ours, ours.update(np.append(targets, np.nan), np.arange(5) < 4, rate=0.3)
        kernel, bias = ours.preserve(old, kernel, bias)
        layer, theirs = oracle(update, layer, theirs, targets, jnp.zeros(4, int))
    assert_allclose([ours.mean, ours.scale], [theirs.shift[0], theirs.scale[0]], rtol=1e-5)
    assert_allclose(kernel, layer["w"], rtol=1e-5)
    assert_allclose(ours.denormalize(kernel.sum() + bias), 2.5, rtol=1e-5)
    assert ours.update(jnp.ones(2), jnp.zeros(2, bool)).mean == ours.mean


def test_popart_keeps_a_small_spread_about_a_large_mean():
    new = losses.PopArt(1e4, 1.0).update(jnp.array([1e4 - 1, 1e4 + 1]), rate=0.5)
    assert new.scale == 1


def test_mpos_e_step_matches_rlax_and_its_worked_numbers():
    q = RANDOM.normal(size=(3, 5)).astype(np.float32)
    constraint = rlax.LagrangePenalty(jnp.float32(0.7), 0.1)
    loss, weights, _ = oracle(
        rlax.mpo_compute_weights_and_temperature_loss, q.T, constraint, lambda x: x
    )
    assert_allclose(losses.mpo_weights(q, 0.7), weights.T, rtol=1e-5)
    assert_allclose(losses.mpo_temperature_loss(q, 0.7, 0.1), loss, rtol=1e-5)

    q, prior = jnp.array([0.0, 1]), jnp.log(jnp.array([0.8, 0.2]))
    best = minimize_scalar(lambda x: float(losses.mpo_temperature_loss(q, x, 0.1)), bounds=(0.1, 9))
    assert best.x == pytest.approx(1.0599, abs=0.01)
    assert_allclose(losses.mpo_weights(q, 1.0, prior), [0.5954, 0.4046], atol=1e-4)
    assert losses.mpo_temperature_loss(q, 1.0, 0.1, prior) == pytest.approx(0.3954, abs=1e-4)


def test_the_temperatures_gradient_is_the_slack_of_its_bound_even_at_large_values():
    q = 1e4 + jnp.array([0.0, 1])
    to_q, slope = jax.grad(losses.mpo_temperature_loss, (0, 1))(q, 1e-3, 0.1)
    assert slope == pytest.approx(0.1 - np.log(2), abs=1e-4)
    assert not to_q.any()


def test_a_kl_constraint_pushes_the_divergence_down_and_its_multiplier_up():
    assert jax.grad(losses.kl_constraint_loss, (0, 1))(3.0, 2.0, 0.5) == (2, -2.5)
