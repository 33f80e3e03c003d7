import jax
import numpy as np
import pytest
import rlax
from numpy.testing import assert_allclose

from jaxrl.losses import categorical_cross_entropy, categorical_projection

project = jax.jit(categorical_projection)


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [(0, 1, [0.2, 0.3, 0.5]), (1, 1, [0, 0.2, 0.8]), (0.5, 0, [0, 0.5, 0.5]), (-9, 1, [1, 0, 0])],
)
def test_no_mass_is_lost_on_exact_atoms(reward, discount, expected):
    support, probs = np.array([-1.0, 0, 1]), np.array([0.2, 0.3, 0.5])
    assert_allclose(project(support, reward + discount * support, probs), expected, rtol=1e-6)


@pytest.mark.parametrize("shared", [True, False])
def test_the_projection_agrees_with_rlax_on_an_uneven_support(shared):
    random = np.random.default_rng(0)
    support = np.sort(random.normal(size=6 if shared else (3, 6)))
    atoms, probs = 2 * random.normal(size=(3, 5)), random.dirichlet(np.ones(5), 3)
    peer = jax.jit(jax.vmap(rlax.categorical_l2_project))
    expected = peer(atoms, probs, np.broadcast_to(support, (3, 6)))
    assert_allclose(project(support, atoms, probs), expected, atol=1e-6)
    assert_allclose(expected.sum(-1), 1, rtol=1e-6)


def test_a_nan_atom_is_not_hidden():
    assert np.isnan(project(np.arange(3.0), np.array([0, 1, np.nan]), np.ones(3) / 3)).any()


def test_cross_entropy_pulls_the_probabilities_to_a_constant_target():
    logits, target = np.array([0, np.log(3), -np.inf]), np.array([0.5, 0.5, 0])
    value, gradients = jax.jit(jax.value_and_grad(categorical_cross_entropy, (0, 1)))(
        logits, target
    )
    assert_allclose(value, -0.5 * np.log(0.25 * 0.75), rtol=1e-6)
    assert_allclose(gradients, [[-0.25, 0.25, 0], [0, 0, 0]], atol=1e-7)
