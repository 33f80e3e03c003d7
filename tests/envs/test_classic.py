import gymnasium
import jax
import numpy as np
import pytest

from jaxrl import make_env

KEY = jax.random.key(0)
PI = np.pi
# Where shared states are drawn: as far as the walls, the speed limits and the goals.
REACH = {
    "CartPole-v1": ([-2.45, -3, -0.22, -3], [2.45, 3, 0.22, 3]),
    "Acrobot-v1": ([-PI, -PI, -4 * PI, -9 * PI], [PI, PI, 4 * PI, 9 * PI]),
    "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "MountainCarContinuous-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "Pendulum-v1": ([-3 * PI, -8], [3 * PI, 8]),
}


def step_both(name, count, attributes=(), **settings):
    """Our rows, and Gymnasium's observations, rewards and terminations, from the same states."""
    env, original = make_env(name, **settings), gymnasium.make(name).unwrapped
    vars(original).update(attributes)
    states = np.random.default_rng(0).uniform(*REACH[name], (count, len(REACH[name][0])))
    states = states.astype(np.float32)
    original.action_space.seed(0)
    actions = np.array([original.action_space.sample() for _ in states])
    expected = []
    for state, action in zip(states, actions, strict=True):
        original.state, original.steps_beyond_terminated = state.astype(float), None
        expected.append(original.step(action)[:3])
    step = jax.vmap(lambda state, action: env.step(KEY, (state, 0), action)[1])
    return jax.device_get(jax.jit(step)(states, actions)), *map(
        np.array, zip(*expected, strict=True)
    )


@pytest.mark.parametrize("name", REACH)
def test_steps_as_gymnasium_does(name):
    row, obs, reward, terminated = step_both(name, 1000)
    # One Runge-Kutta step at the acrobot's top speeds magnifies float32's rounding.
    np.testing.assert_allclose(row.obs, obs, atol=5e-3 if name == "Acrobot-v1" else 2e-6)
    assert np.median(np.abs(row.obs - obs)) < 1e-6
    np.testing.assert_allclose(row.reward, reward, atol=1e-5)
    np.testing.assert_array_equal(row.last, terminated)
    np.testing.assert_array_equal(row.discount, ~terminated)
    assert terminated.any() or name == "Pendulum-v1"
    space = make_env(name).spec.observation_space
    assert name == "CartPole-v1" or (obs[:, -1] == space.high[-1]).any(), "no speed limit was met"
    assert "Mountain" not in name or (obs == np.float32([-1.2, 0])).all(1).any(), "no wall was met"


@pytest.mark.parametrize(
    ("name", "settings", "attributes"),
    [
        (
            "CartPole-v1",
            {"gravity": 5, "cart_mass": 2, "pole_mass": 0.5, "half_length": 0.8, "force": 7},
            {"gravity": 5, "total_mass": 2.5, "masspole": 0.5, "length": 0.8, "force_mag": 7}
            | {"polemass_length": 0.4},
        ),
        ("Pendulum-v1", {"gravity": 5, "mass": 2, "length": 0.7}, {"g": 5, "m": 2, "l": 0.7}),
        ("MountainCar-v0", {"gravity": 0.001, "force": 0.002}, {"gravity": 0.001, "force": 0.002}),
    ],
)
def test_settings_change_the_physics_as_in_gymnasium(name, settings, attributes):
    row, obs, _, _ = step_both(name, 50, attributes, **settings)
    np.testing.assert_allclose(row.obs, obs, atol=2e-6)


@pytest.mark.parametrize("name", REACH)
def test_spaces_limit_and_starts_are_gymnasiums(name):
    env, original = make_env(name), gymnasium.make(name)
    assert env.spec.observation_space == original.observation_space
    assert env.spec.action_space == original.action_space
    assert env.spec.max_episode_steps == original.spec.max_episode_steps
    ours = np.asarray(jax.jit(jax.vmap(env.reset))(jax.random.split(KEY, 500))[1].obs)
    theirs = np.array([original.reset(seed=seed)[0] for seed in range(500)])
    assert len(np.unique(ours[:100], axis=0)) == 100
    for statistic in (np.min, np.max, np.std):
        gap = np.abs(statistic(ours, axis=0) - statistic(theirs, axis=0))
        assert (gap <= 0.05 * np.ptp(theirs, axis=0)).all()


def test_a_traced_setting_equals_a_concrete_one():
    def second_observation(gravity):
        env = make_env("CartPole-v1", gravity=gravity)
        return env.step(KEY, env.reset(KEY)[0], 1)[1].obs

    low, high = jax.jit(jax.vmap(second_observation))(np.float32([1, 50]))
    np.testing.assert_allclose(high, jax.jit(lambda: second_observation(50.0))(), rtol=1e-5)
    assert not np.allclose(low, high)


@pytest.mark.parametrize("name", ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "Pendulum-v1"])
def test_pictures_follow_the_state(name):
    env = make_env(name)
    states = 0.3 * np.float32(REACH[name])
    one, other = np.asarray(jax.jit(jax.vmap(lambda state: env.render((state, 0))))(states))
    assert (one != other).any(axis=-1).sum() > 50
