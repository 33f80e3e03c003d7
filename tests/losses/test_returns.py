import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax
from numpy.testing import assert_allclose, assert_array_equal

from jaxrl import UsageError, losses

gae = jax.jit(losses.gae)
n_step_window = jax.jit(losses.n_step_window)


@jax.jit
def every_return(rewards, discounts, values, next_values, valid):
    return {
        "discounted": losses.discounted_returns(rewards, discounts, valid=valid),
        "lambda": losses.lambda_returns(rewards, discounts, next_values, 0.7, valid=valid),
        "gae": losses.gae(rewards, discounts, values, next_values, 0.7, valid=valid),
        "n_step": losses.n_step_returns(rewards, discounts, next_values, 3, valid=valid),
    }


@jax.jit
def by_rlax(rewards, discounts, values):
    return {
        "discounted": rlax.discounted_returns(rewards, discounts, 0.0),
        "lambda": rlax.lambda_returns(rewards, discounts, values[1:], 0.7),
        "gae": rlax.truncated_generalized_advantage_estimation(rewards, discounts, 0.7, values),
        "n_step": rlax.n_step_bootstrapped_returns(rewards, discounts, values[1:], 3),
    }


@pytest.fixture
def rollout():
    """Two environments, each with episodes of four transitions on either side of a reset."""
    rewards, values = np.random.default_rng(0).normal(size=(2, 10, 2)).astype(np.float32)
    discounts, valid = np.full((9, 2), 0.9, np.float32), np.ones((9, 2), bool)
    discounts[3, 0] = 0  # The first environment terminates; the second is truncated.
    valid[4] = False
    return rewards[1:], discounts, values, valid


@pytest.mark.parametrize(
    ("discount_at_end", "last_reward", "expected"),
    [(0.5, 1, [2, 4, 0]), (0, 1, [0.75, -1, 0]), (0.5, 101, [2, 4, 100])],
    ids=["a time limit bootstraps", "a terminal state does not", "no trace crosses a reset"],
)
def test_advantages_at_an_episodes_end(discount_at_end, last_reward, expected):
    values, valid = np.array([1, 2, 10, 3, 4.0]), np.array([True, True, False, True])
    rewards, discounts = (
        np.array([1, 1, 0, last_reward]),
        np.array([0.5, discount_at_end, 0.5, 0.5]),
    )
    advantages = np.array(gae(rewards, discounts, values[:-1], values[1:], 0.5, valid=valid))
    assert_allclose(advantages[valid], expected)
    assert advantages[2] == 0


@pytest.mark.parametrize(
    ("discounts", "valid", "expected"),
    [
        ([0.5, 0.5, 0.5], [1, 1, 1], (3, 0.125, 3)),
        ([0.5, 0.5, 0.5], [1, 1, 0], (2, 0.25, 2)),
        ([0.5, 0, 0.5], [1, 1, 0], (2, 0, 2)),
        ([0.5, 0.5, 0.5], [1, 0, 1], (1, 0.5, 1)),
        ([0.5, 0.5, 0.5], [0, 1, 1], (0, 0, 0)),
    ],
    ids=["whole", "truncated", "terminated", "next episode in the window", "starts at a reset"],
)
def test_an_n_step_window_stops_at_an_episodes_end(discounts, valid, expected):
    window = n_step_window(np.array([1, 2, 4]), np.array(discounts), valid=np.array(valid, bool))
    assert_allclose(window, expected)


@pytest.mark.parametrize(
    ("lambda_", "expected"), [(0.5, [2.3125, 3.25, 5]), (np.array([1, 0, 1]), [2.5, 3, 5])]
)
def test_q_lambda_bootstraps_from_the_next_row(lambda_, expected):
    returns = jax.jit(losses.lambda_returns)(
        np.ones(3), np.full(3, 0.5), np.array([2, 4, 8]), lambda_
    )
    assert_allclose(returns, expected)


def test_each_episode_agrees_with_rlax_on_that_episode_alone(rollout):
    rewards, discounts, values, valid = rollout
    ours = jax.device_get(every_return(rewards, discounts, values[:-1], values[1:], valid))
    for env, start in [(0, 0), (1, 0), (0, 5), (1, 5)]:
        episode = np.s_[start : start + 4, env]
        with jax.numpy_rank_promotion("allow"):
            theirs = by_rlax(rewards[episode], discounts[episode], values[start : start + 5, env])
        for name, returns in ours.items():
            assert_allclose(returns[episode], theirs[name], atol=1e-6, err_msg=name)


def test_what_a_reset_holds_is_never_read(rollout):
    rewards, discounts, values, valid = rollout
    arrays = rewards, discounts, values[:-1], values[1:]
    scrambled = every_return(*(np.where(valid, array, np.nan) for array in arrays), valid)
    jax.tree.map(assert_array_equal, scrambled, every_return(*arrays, valid))


def test_mapping_over_environments_equals_the_batch(rollout):
    rewards, discounts, values, valid = rollout
    arrays = rewards, discounts, values[:-1], values[1:], valid
    jax.tree.map(assert_allclose, jax.vmap(every_return, 1, 1)(*arrays), every_return(*arrays))


def test_returns_carry_no_gradient(rollout):
    rewards, discounts, values, valid = rollout

    def total(rewards, discounts, values):
        returns = every_return(rewards, discounts, values[:-1], values[1:], valid)
        return sum(returns.values()).sum()

    gradients = jax.jit(jax.grad(total, (0, 1, 2)))(rewards, discounts, values)
    assert not any(map(np.any, jax.device_get(gradients)))


def test_windows_longer_than_the_array_shorten():
    windows = jax.jit(lambda: losses.n_step_windows([1, 2, 4], [0.5, 0.5, 0.5], 5))()
    assert_allclose(windows, [[3, 4, 4], [0.125, 0.25, 0.5], [3, 2, 1]])


def test_bad_arguments_are_refused():
    with pytest.raises(UsageError, match="n of at least 1"):
        losses.n_step_windows([1.0], [1.0], 0)
    with pytest.raises(AssertionError):
        losses.discounted_returns(np.ones((3, 1)), np.ones(3))


@pytest.mark.parametrize("gamma", [0.0, 0.7])
@pytest.mark.parametrize(
    "target",
    [
        lambda r, d, v, **how: losses.discounted_returns(r, d, **how),
        lambda r, d, v, **how: losses.lambda_returns(r, d, v, d, **how),
        lambda r, d, v, **how: losses.gae(r, d, v, v, d, **how),
        lambda r, d, v, **how: losses.n_step_returns(r, d, v, 2, **how),
        lambda r, d, v, **how: losses.td_error(v, r, d, v, **how),
        lambda r, d, v, **how: losses.q_learning_error(
            v[None], jnp.array([0]), r[:1], d[:1], v[None], **how
        ),
    ],
    ids=range(6),
)
def test_a_meta_gradient_flows_only_if_asked_for(target, gamma):
    def total(gamma, **how):
        return target(
            jnp.array([1.0, 2, 3]), jnp.full(3, gamma), jnp.array([4.0, 6, 5]), **how
        ).sum()

    assert jax.grad(total)(gamma) == 0
    slope = float(total(gamma + 0.01) - total(gamma - 0.01)) / 0.02
    assert float(jax.grad(total)(gamma, stop_gradient=False)) == pytest.approx(slope, rel=1e-2)
