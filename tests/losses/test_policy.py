import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax
from numpy.testing import assert_allclose

from jaxrl import losses


@pytest.mark.filterwarnings("ignore:Rlax softmax")
def test_losses_agree_with_rlax_in_value_and_gradient():
    random = np.random.default_rng(0)
    actions, weights = random.integers(4, size=30), np.ones(30)
    inputs = (
        random.normal(size=(30, 4)),
        np.log(random.uniform(0.1, 0.5, 30)),
        random.normal(size=30),
    )

    def log_probs(logits):
        return jax.nn.log_softmax(logits)[np.arange(30), actions]

    def ours(logits, old, advantages):
        each = (
            losses.policy_gradient(log_probs(logits), advantages),
            losses.clipped_surrogate(log_probs(logits), old, advantages, 0.3),
            -losses.entropy(logits),
        )
        return jnp.stack(each).mean(-1)

    def theirs(logits, old, advantages):
        ratios = jnp.exp(log_probs(logits) - jax.lax.stop_gradient(old))
        each = (
            rlax.policy_gradient_loss(logits, actions, advantages, weights),
            rlax.clipped_surrogate_pg_loss(ratios, advantages, 0.3),
            rlax.entropy_loss(logits, weights),
        )
        return jnp.stack(each)

    def measure(loss):
        return jax.jit(lambda *a: (loss(*a), jax.jacrev(loss, (0, 1, 2))(*a)))(*inputs)

    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-6), measure(ours), measure(theirs))


def test_a_huge_ratio_that_is_clipped_has_no_gradient():
    value, gradient = jax.jit(jax.value_and_grad(losses.clipped_surrogate))(0.0, -500.0, 1.0)
    assert_allclose([value, gradient], [-1.2, 0])


def test_entropy_counts_legal_actions_only():
    logits = np.array([[0, 0, 100.0], [0, 0, 0], [0, 0, -np.inf]])
    masks = np.array([[1, 1, 0], [0, 0, 0], [1, 1, 1]])
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(losses.entropy)))(logits, masks)
    assert_allclose(values, np.log([2, 3, 2]), rtol=1e-6)
    assert_allclose(gradients, 0, atol=1e-6)


def test_a_column_of_advantages_is_refused():
    with pytest.raises(AssertionError):
        losses.policy_gradient(np.ones(3), np.ones((3, 1)))
