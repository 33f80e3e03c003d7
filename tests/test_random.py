import jax
import numpy as np
import pytest

from jaxrl.cpu import random


def draws(key, split, fold_in, fused):
    keys = split(fold_in(key, 2**31 + 5), (2, 3))
    return (
        jax.random.key_data(keys),
        jax.vmap(lambda key: jax.random.normal(fused(key), (2, 5)))(keys[1]),
        jax.random.randint(fused(keys[0, 2]), (7,), 0, 1000),
        jax.random.bits(fused(key), (3,), "uint8"),
    )


@pytest.mark.parametrize("cipher", ["threefry2x32", "rbg"])
def test_fused_keys_give_the_numbers_of_ordinary_ones(cipher):
    key = jax.random.key(7, impl=cipher)
    ours = jax.jit(lambda key: draws(key, random.split, random.fold_in, random.fused))(key)
    theirs = draws(key, jax.random.split, jax.random.fold_in, lambda key: key)
    np.testing.assert_equal(*jax.device_get([ours, theirs]))


def test_derived_keys_are_ordinary_ones():
    key = random.seed_key(2**32 - 1)
    assert key == jax.random.key(np.uint32(2**32 - 1))
    assert random.split(key).dtype == random.fold_in(key, 1).dtype == key.dtype
