import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax
from numpy.testing import assert_allclose

from jaxrl import UsageError, losses


def test_no_gradient_flows_into_the_target():
    def loss(value, next_value):
        return losses.td_error(value, 1.0, 0.5, next_value) ** 2 / 2

    assert jax.jit(jax.grad(loss, (0, 1)))(0.0, 2.0) == (-2, 0)


def test_errors_agree_with_rlax_in_value_and_gradient():
    random = np.random.default_rng(0)
    tables = tuple(random.normal(size=(3, 5, 4)))
    transition = random.integers(4, size=5), random.normal(size=5), random.uniform(size=5)

    def errors(single, double, huber):
        def function(q, next_q, online):
            both = single(q, *transition, next_q), double(q, *transition, next_q, online)
            return huber(jnp.stack(both), 0.8)

        return jax.jit(lambda *a: (function(*a), jax.jacrev(function, (0, 1, 2))(*a)))(*tables)

    ours = errors(losses.q_learning_error, losses.double_q_learning_error, losses.huber)
    theirs = errors(jax.vmap(rlax.q_learning), jax.vmap(rlax.double_q_learning), rlax.huber_loss)
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-6), ours, theirs)


def test_the_bootstrap_takes_legal_actions_only():
    @jax.jit
    def bootstraps(mask):
        arguments = np.zeros(3), 0, 0.0, 1.0, np.array([1.0, 2, 9])
        online = np.array([5.0, 4, 6])
        return (
            losses.q_learning_error(*arguments, next_mask=mask),
            losses.double_q_learning_error(*arguments, online, next_mask=mask),
        )

    assert bootstraps(np.array([1, 1, 0])) == (2, 1)
    assert bootstraps(np.array([0, 0, 0])) == (9, 9)


def test_an_action_out_of_range_is_not_taken_for_another():
    ones = np.ones((3, 2))
    errors = jax.jit(losses.q_learning_error)(ones, np.array([-1, 1, 2]), *ones.T, ones)
    assert np.isnan(errors).tolist() == [True, False, True]


def test_a_column_of_rewards_is_refused():
    with pytest.raises(AssertionError):
        losses.td_error(np.ones(3), np.ones((3, 1)), np.ones(3), np.ones(3))


def test_the_clipped_value_loss_stops_a_critic_that_has_moved_far():
    def loss(value, target, old):
        return losses.value_loss(value, target, old_values=old, clip=0.5)

    values, (slopes, *constants) = jax.jit(jax.vmap(jax.value_and_grad(loss, (0, 1, 2))))(
        np.array([0.25, 1, -1]), np.full(3, 2.0), np.zeros(3)
    )
    assert_allclose(values, [1.75**2 / 2, 1.5**2 / 2, 4.5])
    assert_allclose(slopes, [-1.75, 0, -3])
    assert not np.any(constants)
    assert jax.jit(losses.value_loss)(1.0, 4.0) == 4.5
    with pytest.raises(UsageError, match="old_values"):
        losses.value_loss(1.0, 2.0, clip=0.5)


def test_rescaling_follows_its_formula_and_inverts_at_every_size():
    @jax.jit
    @jax.vmap
    def there_and_back(x):
        back = jax.value_and_grad(lambda x: losses.unscale_value(losses.rescale_value(x)))
        return losses.rescale_value(x), *back(x)

    x = np.array([-1e6, -3, -1e-6, 0, 1e-4, 8, 1e4])
    scaled, back, slopes = there_and_back(x)
    assert_allclose(scaled, np.sign(x) * (np.sqrt(abs(x) + 1) - 1) + 1e-3 * x, rtol=1e-6)
    assert_allclose(back, x, rtol=2e-6)
    assert_allclose(slopes, 1, rtol=1e-5)
