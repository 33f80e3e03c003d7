import chex
import jax
import numpy as np
import pytest

from jaxrl import UsageError
from jaxrl.envs import from_gymnax, from_pgx, from_playground

pytestmark = pytest.mark.extended

KEY = jax.random.key(0)


def unroll(env, actions):
    """The first row and the later ones, in a `scan`, which also needs stable state types."""

    def run():
        state, first = env.reset(KEY)
        return first, jax.lax.scan(lambda s, action: env.step(KEY, s, action), state, actions)[1]

    return jax.device_get(jax.jit(run)())


def test_gymnax_keeps_the_final_observation():
    original, params = pytest.importorskip("gymnax").make("CartPole-v1")
    first, rows = unroll(from_gymnax(original, params), np.ones(15, int))
    obs, state = original.reset(KEY, params)
    np.testing.assert_allclose(first.obs, obs, atol=1e-6)
    end = rows.last.argmax()
    for time in range(end + 1):
        obs, state, reward, done, *_ = original.step(KEY, state, 1, params)
        assert (rows.reward[time], rows.last[time]) == (reward, done)
        assert np.allclose(rows.obs[time], obs, atol=1e-5) != done, "gymnax resets at once"
    assert rows.discount[end] == 0
    assert abs(rows.obs[end, 2]) > params.theta_threshold_radians


@pytest.mark.filterwarnings("ignore:scatter inputs")
@pytest.mark.parametrize("name", ["Pendulum-v1", "Breakout-MinAtar"])
def test_a_gymnax_time_limit_is_a_truncation(name):
    original, params = pytest.importorskip("gymnax").make(name)
    env = from_gymnax(original, params.replace(max_steps_in_episode=3))
    _, rows = unroll(env, np.array([env.spec.action_space.sample() for _ in range(3)]))
    assert (rows.last.tolist(), rows.discount.tolist()) == ([0, 0, 1], [1, 1, 1])
    assert rows.obs[0] in env.spec.observation_space


def test_a_gymnax_wrapper_is_not_silently_skipped():
    original, params = pytest.importorskip("gymnax").make("CartPole-v1")
    wrappers = pytest.importorskip("gymnax.wrappers")
    with pytest.raises(UsageError, match="without wrappers"):
        from_gymnax(wrappers.FlattenObservationWrapper(original), params)


def test_pgx_gives_rewards_and_masks():
    pgx = pytest.importorskip("pgx")
    original = pgx.make("2048")
    env = from_pgx(original)
    assert env.spec.masked

    @jax.jit
    def step(key, state):
        action = state.legal_action_mask.argmax()
        return *env.step(key, state, action), original.step(state, action, key)

    state, score = jax.jit(env.reset)(KEY)[0], 0
    for key in jax.random.split(KEY, 500):
        state, row, expected = jax.device_get(step(key, state))
        assert np.array_equal(row.obs, expected.observation)
        assert np.array_equal(row.action_mask, expected.legal_action_mask)
        assert (row.reward, row.last) == (expected.rewards[0], expected.terminated)
        score += row.reward
        if row.last:
            break
    assert row.discount == 0
    assert score > 0


def test_playground_repeats_actions_and_truncates():
    registry = pytest.importorskip("mujoco_playground").registry
    overrides = {"impl": "jax", "action_repeat": 2, "episode_length": 6}
    original = registry.load("PendulumSwingup", config_overrides=overrides)
    # Both sides call one traced step, which is most of the cost.
    original.step = jax.jit(original.step)
    env, action = from_playground(original), np.float32([0.5])
    state, _ = jax.jit(env.reset)(KEY)
    expected, step = state[0], jax.jit(env.step)
    for time in range(3):
        state, row = step(KEY, state, action)
        halfway = original.step(expected, action)
        expected = original.step(halfway, action)
        chex.assert_trees_all_close(
            (row.obs, row.reward), (expected.obs, halfway.reward + expected.reward), atol=1e-5
        )
        assert (row.last, row.discount) == (time == 2, 1)
