import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose
from scipy import integrate, stats

from jaxrl.distributions import Gaussian, TanhGaussian

MEAN, STD = np.array([0.3, -1.0]), np.array([0.7, 2.0])
KEY = jax.random.key(0)


def numerical_gradient(function, *arguments):
    """Of a function that works element by element, with respect to each argument."""
    steps = 1e-5 * np.eye(len(arguments))[..., None]
    return [(function(*(arguments + d)) - function(*(arguments - d))) / 2e-5 for d in steps]


def assert_matches(ours, reference, *arguments):
    def both(*arguments):
        value, pull_back = jax.vjp(ours, *arguments)
        return value, pull_back(jnp.ones_like(value))

    value, gradients = jax.jit(both)(*arguments)
    assert_allclose(value, reference(*arguments), atol=1e-5)
    assert_allclose(gradients, numerical_gradient(reference, *arguments), atol=1e-4)


def test_log_prob_and_entropy_agree_with_scipy():
    assert_matches(
        lambda mean, log_std, action: Gaussian(mean, log_std).log_prob(action),
        lambda mean, log_std, action: stats.norm.logpdf(action, mean, np.exp(log_std)),
        *(MEAN, np.log(STD), np.array([1.5, -4.0])),
    )
    assert_matches(
        lambda log_std: Gaussian(MEAN, log_std).entropy(),
        lambda log_std: stats.norm.entropy(MEAN, np.exp(log_std)),
        np.log(STD),
    )


def test_kl_agrees_with_its_integral():
    def integral(mean, log_std, other_mean, other_log_std):
        x = np.linspace(-20, 20, 2001)[:, None]
        p = stats.norm.logpdf(x, mean, np.exp(log_std))
        q = stats.norm.logpdf(x, other_mean, np.exp(other_log_std))
        return integrate.trapezoid(np.exp(p) * (p - q), x, axis=0)

    assert_matches(
        lambda *a: Gaussian(*a[:2]).kl(Gaussian(*a[2:])),
        integral,
        *(MEAN, np.log(STD), MEAN[::-1], np.log(STD[::-1])),
    )


def test_the_log_std_is_clipped_and_nothing_else_floors_it():
    p = Gaussian(np.zeros(3), np.array([-100, -12, 100.0]))
    std, kl, peak = jax.jit(lambda p: (p.std, p.kl(p), p.log_prob(p.mode())))(p)
    assert_allclose(std, [1e-6, np.exp(-12), 1e6], rtol=1e-5)
    assert_allclose(kl, 0)
    assert_allclose(peak, stats.norm.logpdf(0, 0, std), rtol=1e-5)


def test_the_soft_state_value_is_the_log_of_the_integral_of_exp_q():
    actions = np.linspace(-8, 8, 1001)
    v, q = jax.jit(lambda p: (p.state_value(), p.action_value(actions)))(Gaussian(0.3, np.log(0.7)))
    assert_allclose([v, np.log(integrate.trapezoid(np.exp(q), actions))], -0.562264, atol=1e-6)


def test_samples_follow_the_temperature_with_one_free_log_std():
    sample = jax.jit(Gaussian.sample)
    p = Gaussian(np.tile(MEAN, (4000, 1)), np.log(STD))
    noise = (np.array(sample(p, KEY, 0.5)) - MEAN) / (0.5 * STD)
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.01
    assert abs(np.corrcoef(noise.T)[0, 1]) < 0.05
    assert_allclose(sample(p, KEY, 0.0), p.mean, rtol=1e-6)


def test_a_sample_is_differentiable_in_both_parameters():
    sample, gradient = jax.jit(jax.value_and_grad(Gaussian.sample))(Gaussian(2.0, 1.0), KEY)
    assert_allclose([gradient.mean, gradient.log_std], [1, sample - 2], rtol=1e-5)


def test_the_tanh_log_prob_is_exact_far_out():
    log_prob = jax.jit(jax.value_and_grad(TanhGaussian.pre_tanh_log_prob, (0, 1)))
    value, (parameters, slope) = log_prob(TanhGaussian(0.0, 0.0), 10.0)
    assert_allclose(value, -32.30523, rtol=1e-6)
    assert_allclose([parameters.mean, parameters.log_std, slope], [10, 99, -8], rtol=1e-6)


def test_a_scaled_tanh_gaussian_agrees_with_scipy():
    center, radius = np.array([5.0, 0.0]), np.array([3.0, 0.1])

    def log_prob(mean, log_std, action):
        unit = (action - center) / radius
        normal = stats.norm.logpdf(np.arctanh(unit), mean, np.exp(log_std))
        return normal - np.log(radius * (1 - unit**2))

    assert_matches(
        lambda mean, log_std, action: TanhGaussian(mean, log_std, center, radius).log_prob(action),
        log_prob,
        *(MEAN, np.log(STD), np.array([6.0, -0.02])),
    )

    @jax.jit
    def draw(p):
        return *p.sample_and_log_prob(KEY), p.sample(KEY), p.entropy()[0], p.mode()[0]

    batch = TanhGaussian(np.tile(MEAN, (20000, 1)), np.log(STD / 2), center, radius)
    actions, log_probs, samples, entropy, mode = jax.device_get(draw(batch))
    assert_allclose(actions, samples)
    assert (abs(actions - center) <= radius).all()
    assert_allclose(log_probs, log_prob(MEAN, np.log(STD / 2), actions), atol=5e-3)
    assert_allclose(entropy, -log_probs.mean(0), atol=0.02)
    assert_allclose(mode, center + radius * np.tanh(MEAN), rtol=1e-6)


def test_saturated_actions_keep_finite_log_probs_and_gradients():
    def total(p):
        action, log_prob = p.sample_and_log_prob(KEY)
        return (log_prob + p.log_prob(jax.lax.stop_gradient(action))).sum()

    p = TanhGaussian(np.array([50.0, -50.0]), np.array([-20.0, 2.0]))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(jax.jit(jax.value_and_grad(total))(p)))
