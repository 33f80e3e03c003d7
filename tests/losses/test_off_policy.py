"""V-trace, Retrace and HL-Gauss."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax
from numpy.testing import assert_allclose
from scipy.stats import norm

from jaxrl import losses

RANDOM = np.random.default_rng(0)
REWARDS, LOG_RATIOS = RANDOM.normal(size=(2, 9)).astype(np.float32)
VALUES = RANDOM.normal(size=10).astype(np.float32)
DISCOUNTS = np.float32([0.9, 0.9, 0, 0.9, 0.8, 0.9, 0.9, 0.9, 0.9])
VALID = np.arange(9) != 5


def vtrace(part=slice(None), log_ratios=LOG_RATIOS, **more):
    arrays = REWARDS, DISCOUNTS, VALUES[:-1], VALUES[1:], log_ratios
    return losses.vtrace(*(x[part] for x in arrays), **more)


@pytest.mark.parametrize(("lambda_", "clip", "advantage_clip"), [(1.0, 1.0, 1.0), (0.7, 2.0, 0.8)])
def test_vtrace_agrees_with_rlax(lambda_, clip, advantage_clip):
    theirs = rlax.vtrace_td_error_and_advantage(
        VALUES[:-1],
        VALUES[1:],
        REWARDS,
        DISCOUNTS,
        np.exp(LOG_RATIOS),
        lambda_,
        clip,
        advantage_clip,
    )
    targets, advantages = vtrace(
        lambda_=lambda_, ratio_clip=clip, advantage_ratio_clip=advantage_clip
    )
    assert_allclose(targets - VALUES[:-1], theirs.errors, atol=1e-5)
    assert_allclose(advantages, theirs.pg_advantage, atol=1e-5)


def test_on_policy_vtrace_is_the_lambda_return():
    expected = losses.lambda_returns(REWARDS, DISCOUNTS, VALUES[1:], 0.7, valid=VALID)
    assert_allclose(
        vtrace(log_ratios=0 * LOG_RATIOS, lambda_=0.7, valid=VALID)[0], expected, atol=1e-5
    )


def test_a_reset_cuts_vtrace_and_is_never_read():
    whole = np.array(vtrace(log_ratios=np.where(VALID, LOG_RATIOS, np.nan), valid=VALID))
    assert_allclose(whole[:, :5], vtrace(slice(5)), atol=1e-6)
    assert_allclose(whole[:, 6:], vtrace(slice(6, None)), atol=1e-6)
    assert not whole[:, 5].any()


def test_retrace_agrees_with_rlax_and_stops_at_a_reset():
    q, actions = RANDOM.normal(size=(9, 3)).astype(np.float32), RANDOM.integers(3, size=9)
    policy, behaviour = RANDOM.dirichlet(np.ones(3), 9), RANDOM.uniform(0.1, 1, 9)
    taken = np.arange(9), actions
    ours = REWARDS, DISCOUNTS, (policy * q).sum(-1), q[taken], np.log(policy[taken] / behaviour)

    def theirs(part):
        arrays = 0 * q, q, actions, actions, REWARDS, DISCOUNTS, policy, behaviour
        return rlax.retrace(*(jnp.asarray(x[part]) for x in arrays), 0.8)

    assert_allclose(losses.retrace(*ours, 0.8), theirs(slice(None)), atol=1e-5)
    ours[3][4:6] = ours[4][4:6] = np.nan  # No action that counts is taken on a last row.
    cut = losses.retrace(*ours, 0.8, valid=VALID)
    assert_allclose(cut, np.concatenate([theirs(slice(5)), [0], theirs(slice(6, None))]), atol=1e-5)


@pytest.mark.parametrize("target", [0.3, -0.95, 1e6])
def test_hl_gauss_is_the_cross_entropy_with_a_truncated_gaussian(target):
    logits = RANDOM.normal(size=8).astype(np.float32)
    mass = np.diff(norm.cdf(np.linspace(-1, 3, 9), min(target, 3), 0.75 * 0.5))
    expected = -(mass / mass.sum()) @ np.asarray(jax.nn.log_softmax(logits))
    assert losses.hl_gauss(logits, target, -1.0, 3.0) == pytest.approx(expected, rel=1e-5)


def test_no_gradient_reaches_their_targets_unless_asked():
    def total(scale, **how):
        ones = jnp.ones(9)
        return (
            losses.hl_gauss(VALUES, scale, -2.0, 2.0, **how),
            sum(losses.vtrace(scale * ones, DISCOUNTS, ones, ones, LOG_RATIOS, scale, **how)).sum(),
            losses.retrace(ones, DISCOUNTS, scale * ones, ones, LOG_RATIOS, scale, **how).sum(),
        )

    assert not np.any(jax.jacobian(total)(0.5))
    assert np.all(jax.jacobian(lambda x: total(x, stop_gradient=False))(0.5))
