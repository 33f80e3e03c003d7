import jax
import numpy as np
import pytest

from jaxrl import UsageError
from jaxrl.networks import (
    GaussianHead,
    ImplicitQuantileHead,
    PolicyHead,
    QHead,
    QuantileHead,
    ValueHead,
)
from tests.networks.helpers import KEY, array, count, normal, random_variables, shapes

A, N = 3, 4
FEATURES = normal(2, 7, 5)


def dense(params, x):
    return x @ params["kernel"] + params["bias"]


@pytest.mark.parametrize(
    ("head", "tail"),
    [
        (QHead(A, dueling=True, noisy=True, hidden=(6,)), (A,)),
        (QuantileHead(A, N), (A, N)),
        (PolicyHead(A, hidden=(6,)), (A,)),
        (ValueHead(), ()),
    ],
)
def test_heads_take_any_leading_axes(head, tail):
    for leading in [(), (1,), (2, 7)]:
        assert shapes(head, array(*leading, 5))[0].shape == (*leading, *tail)


def test_dueling_centres_advantages_over_actions_for_each_atom():
    head = QuantileHead(A, N, dueling=True)
    variables = random_variables(head, FEATURES)
    advantages = dense(variables["params"]["Dense_0"], FEATURES).reshape(2, 7, A, N)
    value = dense(variables["params"]["Dense_1"], FEATURES)[:, :, None]
    expected = value + advantages - advantages.mean(2, keepdims=True)
    np.testing.assert_allclose(jax.jit(head.apply)(variables, FEATURES), expected, atol=1e-5)


def test_noisy_heads_have_no_plain_layer():
    params = shapes(QHead(A, dueling=True, noisy=True, hidden=(6,)), FEATURES)[1]["params"]
    assert sorted(params) == [f"NoisyDense_{index}" for index in range(4)]


@pytest.mark.parametrize("leading", [(), (2, 7)])
def test_implicit_quantiles_follow_the_formula(leading):
    head = ImplicitQuantileHead(A, embedding_size=8)
    taus = np.random.default_rng(0).random((*leading, N), np.float32)
    variables = random_variables(head, FEATURES, taus)
    params = variables["params"]
    phi = np.maximum(dense(params["embedding"], np.cos(np.pi * np.arange(8) * taus[..., None])), 0)
    expected = dense(params["Dense_0"], FEATURES[..., None, :] * phi).swapaxes(-1, -2)
    with jax.numpy_rank_promotion("raise"):
        got = jax.jit(head.apply)(variables, FEATURES, taus)
    assert got.shape == (2, 7, A, N)
    np.testing.assert_allclose(got, expected, atol=1e-4)


def test_taus_that_would_broadcast_by_accident_are_refused():
    with pytest.raises(UsageError, match=r"\(7, 4\).*\(2, 7\)"):
        shapes(ImplicitQuantileHead(A), FEATURES, array(7, N))


def test_a_new_policy_is_nearly_uniform():
    logits, _ = jax.jit(PolicyHead(A).init_with_output)(KEY, FEATURES)
    assert 0 < np.abs(logits).max() < 0.05


@pytest.mark.parametrize(
    ("embedding", "action_shape", "outputs"),
    [
        ((5,), (), 1),
        ((5,), (3, 4), 12),
        ((3, 5), (3, 4), 4),
        ((3, 5), (3,), 1),
        ((3, 4, 5), (3, 4, 6), 6),
        ((3, 4, 5), (3, 4), 1),
    ],
)
def test_gaussian_shape_rules(embedding, action_shape, outputs):
    for free, log_std_count in [(True, np.prod(action_shape)), (False, 6 * outputs)]:
        gaussian, variables = shapes(GaussianHead(action_shape, free), array(2, *embedding))
        assert gaussian.mean.shape == gaussian.log_std.shape == (2, *action_shape)
        assert count(variables) == 6 * outputs + log_std_count


@pytest.mark.parametrize(
    ("embedding", "message"),
    [((4, 5), r"\(4, 5\).*\(3, 4\)"), ((3, 4, 1, 5), "rank 5"), ((), "rank 1")],
)
def test_gaussian_refuses_other_embeddings(embedding, message):
    with pytest.raises(UsageError, match=message):
        shapes(GaussianHead((3, 4)), array(2, *embedding))


@pytest.mark.parametrize("free", [True, False])
def test_gaussian_starts_at_its_initial_log_std(free):
    head = GaussianHead((3,), free, initial_log_std=-0.7)
    gaussian, _ = jax.jit(head.init_with_output)(KEY, FEATURES[0])
    np.testing.assert_allclose(gaussian.log_std, -0.7, atol=0.05)
