import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from jaxrl import UsageError
from jaxrl.distributions import (
    Beta,
    Categorical,
    EpsilonGreedy,
    Gaussian,
    MultiCategorical,
    TanhGaussian,
)

KEY = jax.random.key(0)
ROWS = jnp.array([[0.0, 1, 2, 0], [1, 0, 0, 3]])
MASK = jnp.array([[True, True, False, True], [True, True, True, False]])


def test_beta_matches_scipy():
    ours, theirs = Beta(2.0, 3.0, -1.0, 1.0), stats.beta(2, 3, -1, 2)
    assert_allclose([ours.mode(), ours.entropy()], [theirs.mean(), theirs.entropy()], rtol=1e-5)
    points = np.float32([-0.9, 0, 0.5])
    assert_allclose(ours.log_prob(points), theirs.logpdf(points), rtol=1e-5)
    assert stats.kstest(ours.sample(KEY, (2000,)), theirs.cdf).pvalue > 0.01
    other = stats.beta(4, 1.5, -1, 2)
    kl, _ = integrate.quad(lambda x: theirs.pdf(x) * (theirs.logpdf(x) - other.logpdf(x)), -1, 1)
    assert ours.kl(Beta(4.0, 1.5, -1.0, 1.0)) == pytest.approx(kl, rel=1e-4)


def test_beta_is_finite_at_its_bounds_and_when_flat_and_its_draws_have_gradients():
    assert np.isfinite(Beta(2.0, 3.0).log_prob(jnp.array([0.0, 1, 2]))).all()
    assert Beta(1.0, 1.0).mode() == 0.5
    slope = jax.grad(lambda alpha: Beta(alpha, 3.0).sample(KEY, (4000,)).mean())(2.0)
    assert slope == pytest.approx(3 / 25, rel=0.05)


@pytest.mark.parametrize(
    "policy",
    [
        Gaussian(ROWS, jnp.zeros(4)),
        TanhGaussian(ROWS / 3, 0 * ROWS - 1, jnp.ones(4), 2.0),
        Beta(1 + ROWS, 2.0, jnp.zeros(4), 3.0),
        Categorical(ROWS, MASK),
        MultiCategorical(ROWS, (2, 2), MASK),
        EpsilonGreedy(ROWS, jnp.array([0.3, 0.9]), MASK),
    ],
    ids=lambda policy: type(policy).__name__,
)
def test_many_draws_at_once_follow_the_distribution(policy):
    draws = policy.sample(KEY, sample_shape=(50, 80))
    assert draws.shape == (50, 80, *policy.sample(KEY).shape)
    assert_allclose(-policy.log_prob(draws).mean((0, 1)), policy.entropy(), atol=0.05)


def test_a_shape_is_not_taken_for_a_temperature():
    with pytest.raises(UsageError, match="sample_shape="):
        Gaussian(ROWS, ROWS).sample(KEY, (3,))
