import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from jaxrl.distributions import Categorical, EpsilonGreedy, MultiCategorical, greedy

DRAWS = 4000


@jax.jit
def describe(p):
    samples = jax.vmap(p.sample)(jax.random.split(jax.random.key(0), DRAWS))
    return {"samples": samples, "mode": p.mode(), "entropy": p.entropy()}


def assert_drawn_from(samples, probs):
    counts, probs = np.bincount(samples, minlength=len(probs)), np.array(probs)
    assert not counts[probs == 0].any()
    assert_allclose(counts / DRAWS, probs, atol=0.025)


def test_categorical_agrees_with_scipy_in_value_and_gradient():
    logits, others = np.random.default_rng(0).normal(size=(2, 4))

    def ours(logits):
        p = Categorical(logits)
        return jax.numpy.stack([p.log_prob(2), p.entropy(), p.kl(Categorical(others))])

    def reference(logits):
        p, q = special.softmax(logits), special.softmax(others)
        return np.array([np.log(p[2]), stats.entropy(p), stats.entropy(p, q)])

    values, gradients = jax.jit(lambda x: (ours(x), jax.jacrev(ours)(x).T))(logits)
    steps = 1e-5 * np.eye(4)
    assert_allclose(values, reference(logits), atol=1e-6)
    expected = [(reference(logits + d) - reference(logits - d)) / 2e-5 for d in steps]
    assert_allclose(gradients, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("logits", "mask", "probs"),
    [
        ([0, 0, 100], [1, 1, 0], [0.5, 0.5, 0]),
        ([0, np.nan, np.log(3)], [1, 0, 1], [0.25, 0, 0.75]),
        ([0, np.log(3), 0], [0, 0, 0], [0.2, 0.6, 0.2]),
    ],
    ids=["illegal favourite", "illegal NaN", "nothing legal"],
)
def test_a_masked_categorical(logits, mask, probs):
    p = Categorical(np.float32(logits), np.array(mask, bool))
    seen = describe(p)
    assert_drawn_from(seen["samples"], probs)
    assert_allclose(seen["entropy"], stats.entropy(probs), rtol=1e-6)
    assert seen["mode"] == np.argmax(probs)
    ours, gradient = masked_gradient(p.logits, p.mask)
    assert_allclose(ours, probs, rtol=1e-6)
    assert np.isfinite(gradient).all()
    assert not np.array(gradient)[np.array(probs) == 0].any()


@jax.jit
def masked_gradient(logits, mask):
    def total(logits):
        p = Categorical(logits, mask)
        return p.log_prob(0) + p.entropy() + p.kl(Categorical(np.zeros(3), mask))

    return Categorical(logits, mask).probs, jax.grad(total)(logits)


def test_an_action_out_of_range_is_impossible():
    log_probs = jax.jit(Categorical.log_prob)(Categorical(np.zeros(2)), np.array([-1, 1, 2]))
    assert_allclose(np.exp(log_probs), [0, 0.5, 0])


def test_shapes_that_would_broadcast_are_refused():
    with pytest.raises(AssertionError):
        jax.eval_shape(Categorical.log_prob, Categorical(np.zeros((3, 2))), np.zeros((3, 1), int))
    with pytest.raises(AssertionError):
        greedy(np.zeros((3, 2)), np.ones((3, 1), bool))


def test_greedy_is_legal_whatever_the_values():
    values = np.array([[1, 2, 9], [5, -np.inf, -np.inf], [np.nan] * 3])
    masks = np.array([[1, 1, 0], [0, 1, 1], [0, 0, 1]])
    assert jax.jit(greedy)(values, masks).tolist() == [1, 1, 2]


@pytest.mark.parametrize(
    ("values", "epsilon", "mask", "probs"),
    [
        ([1, 2, 9], 1.0, [1, 1, 0], [0.5, 0.5, 0]),
        ([1, 2, 9], 0.0, [1, 1, 0], [0, 1, 0]),
        ([4, 1, 4], 0.3, [1, 1, 1], [0.45, 0.1, 0.45]),
        ([1, 2, 9], 0.3, [0, 0, 0], [0.1, 0.1, 0.8]),
        ([np.nan, 2, 9], 0.0, [1, 1, 0], [0.5, 0.5, 0]),
    ],
    ids=["exploring", "greedy", "tie", "nothing legal", "diverged"],
)
def test_epsilon_greedy(values, epsilon, mask, probs):
    p = EpsilonGreedy(np.float32(values), epsilon, np.array(mask, bool))
    seen = describe(p)
    assert_drawn_from(seen["samples"], probs)
    assert_allclose(seen["entropy"], stats.entropy(probs), atol=1e-6)
    assert probs[seen["mode"]] == max(probs)
    assert_allclose(np.exp(jax.jit(EpsilonGreedy.log_prob)(p, np.arange(3))), probs, atol=1e-6)


def test_each_row_may_have_its_own_epsilon():
    p = EpsilonGreedy(np.array([[0, 1.0], [0, 1.0]]), np.array([0, 0.5]))
    assert_allclose(jax.jit(lambda p: p.probs)(p), [[0, 1], [0.25, 0.75]])


@pytest.mark.parametrize(
    ("choices", "mask", "probs"),
    [
        ((2, 2), None, [[1 / 3, 2 / 3], [3 / 7, 4 / 7]]),
        ((1, 3), np.array([0, 1, 0, 1], bool), [[1], [1 / 3, 0, 2 / 3]]),
    ],
)
def test_the_components_of_a_multi_categorical_stand_alone(choices, mask, probs):
    p = MultiCategorical(np.log([1.0, 2, 3, 4]), choices, mask)
    seen = jax.device_get(describe(p))
    uniform = MultiCategorical(np.zeros(4), choices)
    log_probs, kl = jax.jit(lambda p: (p.log_prob(p.mode()), p.kl(uniform)))(p)
    for samples, expected in zip(seen["samples"].T, probs, strict=True):
        assert_drawn_from(samples, expected)
    assert_allclose(seen["entropy"], list(map(stats.entropy, probs)), atol=1e-6)
    assert_allclose(np.exp(log_probs), list(map(max, probs)), rtol=1e-6)
    assert_allclose(kl, np.log(choices) - seen["entropy"], atol=1e-6)
