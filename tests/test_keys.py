import jax
import numpy as np

from jaxrl.cpu.random import fused_key, key_for


def test_fused_keys_give_the_numbers_of_standard_ones():
    @jax.jit
    def draws(key):
        keys = jax.random.split(jax.random.fold_in(key, 2**31 + 5), (2, 3))
        return (
            jax.random.key_data(keys),
            jax.vmap(lambda key: jax.random.normal(key, (2, 5)))(keys[1]),
            jax.random.randint(keys[0, 2], (7,), 0, 1000),
            jax.random.bits(key, (3,), "uint8"),
        )

    np.testing.assert_equal(*jax.device_get([draws(fused_key(7)), draws(jax.random.key(7))]))
    assert key_for("custom", fused_key(7)) == jax.random.key(7)
