import jax
import jax.numpy as jnp

from jaxrl import Step, schedules


def step_at(iteration, size, iterations=100):
    return Step(iteration=jnp.int32(iteration), iterations=jnp.int32(iterations), size=size)


def test_a_period_is_crossed_once_however_many_envs_there_are():
    crossings = jax.vmap(lambda i: step_at(i, 16).crosses(100))(jnp.arange(100))
    assert crossings.sum() == 16


def test_periods_and_schedules_hold_past_int32_steps():
    first = (2**31 - 8) // 8
    for iteration in range(first - 2, first + 14):
        expected = (iteration + 1) * 8 // 100 > iteration * 8 // 100
        assert bool(step_at(iteration, 8).crosses(100)) == expected
    assert schedules.linear(step_at(first + 2, 8, first).fraction, 1.0, 0.25, 0.5) == 0.25
    assert step_at(first + 2, 8).reached(2_147_483_656)
