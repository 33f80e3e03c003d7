import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxrl import losses

MASK = np.array([True, True, True, False])


def test_a_masked_entry_reaches_neither_the_mean_nor_its_gradient():
    mean = jax.jit(jax.value_and_grad(losses.masked_mean))
    value, gradient = mean(np.array([1, 2, 6, np.nan]), MASK)
    assert value == 3
    assert_allclose(gradient, MASK / 3)
    assert mean(np.ones(4), np.zeros(4, bool))[0] == 0


@pytest.mark.parametrize(
    ("values", "mask", "expected"),
    [
        ([10000, 10001, 10002, np.nan], MASK, [-1 / 0.8165, 0, 1 / 0.8165, 0]),
        ([5, 5, 5, 3], ~MASK, [0, 0, 0, 0]),
        ([0.1, 0.1, 0.1, 7], MASK, [0, 0, 0, 0]),
    ],
    ids=["far from zero", "one advantage", "equal advantages"],
)
def test_standardize(values, mask, expected):
    assert_allclose(jax.jit(losses.standardize)(np.float32(values), mask), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("predictions", "targets", "expected"),
    [
        ([1, 2, 3, 50], [1, 2, 3, 0], 1),
        ([7, 7, 7, 50], [1, 2, 3, 0], 0),
        ([0.5, 1, 1.5, 50], [1, 2, 3, 0], 0.75),
        ([1, 2, 3, 50], [4, 4, 4, 0], 0),
    ],
)
def test_explained_variance(predictions, targets, expected):
    share = jax.jit(losses.explained_variance)(np.float32(predictions), np.float32(targets), MASK)
    assert_allclose(share, expected, atol=1e-6)
