"""The forms that a loop takes on an accelerator give what the plain ones do."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import loops
from jaxrl.cpu import random
from jaxrl.losses import returns


def turn(state, step):
    state = {
        "flag": ~state["flag"],
        "count": state["count"] + step,
        "bytes": state["bytes"] + 1,
        "key": jax.random.split(state["key"])[0],
        "small": jnp.sin(state["small"]) + jax.random.normal(state["key"]),
        "large": state["large"] * state["small"][0, 0],
        "empty": state["empty"],
    }
    return state, (state["flag"], state["small"], state["count"], state["large"][:5000])


def scanned(scan, scale):
    state = {
        "flag": jnp.array([True, False]),
        "count": jnp.int32(2**24 + 1),  # No float32 holds it.
        "bytes": jnp.uint8([254]),
        "key": jax.random.key(0),
        "small": scale * jnp.ones((2, 3)),
        "large": jnp.ones(9000),
        "empty": jnp.zeros((0, 2)),
    }
    state, outputs = scan(turn, state, jnp.arange(4))
    return state["large"].mean(), (state | {"key": jax.random.key_data(state["key"])}, outputs)


def test_a_packed_scan_has_the_results_and_gradients_of_a_scan():
    plain, packed = (
        jax.vmap(jax.grad(lambda x, scan=scan: scanned(scan, x), has_aux=True))(jnp.arange(2.0))
        for scan in (jax.lax.scan, loops.packed_scan)
    )
    chex.assert_trees_all_equal_shapes_and_dtypes(plain, packed)
    chex.assert_trees_all_close(plain, packed, rtol=1e-5)
    assert packed[1][0]["count"].tolist() == [2**24 + 7] * 2


@pytest.mark.parametrize("steps", [1, 2, 7, 16])
def test_returns_by_doubling_are_those_of_the_recursion(steps):
    generator = np.random.default_rng(steps)
    terms, weights = jnp.float32(generator.uniform(size=(2, steps, 3)))
    weights = weights.at[steps // 2, 1:].set(0)
    found = [
        (form(terms, weights), jax.grad(lambda x, form=form: form(terms, x).sum())(weights))
        for form in (returns._by_steps, returns._by_doubling)
    ]
    chex.assert_trees_all_close(*found, rtol=1e-5)
    broken = terms.at[steps // 2 + 1 :].set(jnp.nan)
    assert jnp.isfinite(returns._by_doubling(broken, weights)[: steps // 2 + 1, 1:]).all()


def test_an_accelerators_keys_are_jaxs_own():
    key = jax.random.key(7)
    expected = jax.random.key_data(jax.random.split(key, 3))
    found = random._stacked(jax.random.key_data(key), jnp.arange(3, dtype=jnp.uint32))
    np.testing.assert_array_equal(found, expected)
