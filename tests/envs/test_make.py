import sys
from dataclasses import dataclass

import chex
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

from jaxrl import EnvSpec, TimeStep, UsageError, make_env
from jaxrl.envs import task_settings
from jaxrl.names import TASKS
from jaxrl.spaces import zero_timestep
from jaxrl.types import HostEnv

KEY = jax.random.key(0)


@pytest.mark.parametrize("name", TASKS)
def test_every_task_keeps_the_contract(name):
    env = make_env(name.upper())
    assert env.spec.name == name
    assert not isinstance(env, HostEnv)
    assert dict(env.spec.settings) == {key: s.default for key, s in task_settings(name).items()}
    assert make_env(name, **env.spec.settings).spec == env.spec
    start = jax.eval_shape(env.reset, KEY)

    def step(floats, state):  # A sweep makes the task from traced floats.
        return make_env(name, **floats).step(KEY, state, env.spec.action_space.sample())

    floats = {key: s.default for key, s in task_settings(name).items() if s.traces}
    assert jax.eval_shape(step, floats, start[0]) == start
    assert not any(leaf.weak_type for leaf in jax.tree.leaves(start))
    example = jax.eval_shape(lambda: jax.tree.map(lambda x: x[0], zero_timestep(env.spec, 1)))
    chex.assert_trees_all_equal_shapes_and_dtypes(start[1], example)
    if not name.startswith("Probe/"):
        picture = jax.eval_shape(env.render, start[0])
        assert (picture.ndim, picture.shape[-1], picture.dtype) == (3, 3, np.uint8)


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        ("CartPol-v1", {}, "did you mean 'CartPole-v1'"),
        ("CartPole", {}, "did you mean 'CartPole-v[01]'"),
        ("frozenlake-v1", {}, "did you mean 'FrozenLake-v1'"),
        ("gymnasium:Acrobat-v1", {}, "did you mean 'gymnasium:Acrobot-v1'"),
        ("MinAtar/Breakout", {}, "did you mean 'MinAtar/Breakout-v1'"),
        ("no_such_module:Task-v0", {}, "cannot import 'no_such_module'"),
        ("CartPole-v1", {"gravty": 1}, "did you mean 'gravity'"),
        ("CartPole-v1", {"pole_mass": 0}, "pole_mass must be above 0"),
        ("CartPole-v1", {"hide": (4,)}, "from 0 to 3"),
        ("CartPole-v1", {"hide": (0, 1, 2, 3)}, "leave nothing"),
        ("gymnasium:CartPole-v1", {"hide": -1}, "at least 0"),
        ("gymnasium:CartPole-v1", {"max_episode_steps": 0}, "at least 1"),
        ("FrozenLake-v1", {"hide": 0}, "needs a vector observation"),
        ("FrozenLake-v1", {"slippery": False}, "unexpected keyword argument 'slippery'"),
        ("BlockArrange/Row-v0", {"size": 2}, "size must be at least 3"),
        ("Probe/MaskedRecall-v0", {"actions": "continuous"}, "cannot be continuous"),
        ("Probe/Recall-v0", {"grid": True}, "grid needs a probe whose observation"),
        (3, {}, "a task is a name"),
        (lambda: 3, {}, "must make a Gymnasium environment"),
    ],
)
def test_bad_input_is_named_in_one_line(task, settings, message):
    with pytest.raises(UsageError, match=message) as caught:
        make_env(task, **settings)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "missing", "extra"),
    [
        ("MinAtar/Breakout-v1", "pgx.minatar.breakout", "minatar"),
        ("ALE/Pong-v5", "ale_py", "atari"),
        ("ale_py:ALE/Pong-v5", "ale_py", "atari"),
        ("LunarLander-v3", "Box2D", "box2d"),
        ("Hopper-v5", "mujoco", "mujoco"),
    ],
)
def test_a_missing_extra_is_named(name, missing, extra, monkeypatch):
    for module in list(sys.modules):
        if module.startswith(f"gymnasium.envs.{extra}"):
            monkeypatch.delitem(sys.modules, module)
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(UsageError, match=rf"pip install '\.\[{extra}\]'"):
        make_env(name)


def test_gymnasium_ids_take_their_own_keywords_and_rebuild():
    assert task_settings("FrozenLake-v1") == {}
    env = make_env("FrozenLake-v1", map_name="8x8", max_episode_steps=7.0)
    assert (env.spec.observation_space.n, env.spec.max_episode_steps) == (64, 7)
    assert make_env(env.spec.name, **env.spec.settings).spec == env.spec
    for name in ("gymnasium:CartPole-v1", "gymnasium.envs:CartPole-v1"):
        assert isinstance(make_env(name), HostEnv)
        assert make_env(name).spec.name == name


def test_hide_drops_the_same_indices_in_both_loops():
    full, hidden = make_env("CartPole-v1"), make_env("CartPole-v1", hide=[3, 1])

    def two_rows(env, key):
        state, first = env.reset(key)
        return jnp.stack([first.obs, env.step(KEY, state, 1)[1].obs])

    seen, everything = jax.jit(lambda key: (two_rows(hidden, key), two_rows(full, key)))(KEY)
    np.testing.assert_array_equal(seen, np.asarray(everything)[:, [0, 2]])

    on_host, original = (
        make_env("gymnasium:CartPole-v1", hide=(1, 3)),
        gymnasium.make("CartPole-v1"),
    )
    assert on_host.spec.observation_space == hidden.spec.observation_space
    batch = on_host.open([5])
    np.testing.assert_array_equal(batch.reset().obs[0], original.reset(seed=5)[0][[0, 2]])
    np.testing.assert_array_equal(batch.step(np.array([1])).obs[0], original.step(1)[0][[0, 2]])


@dataclass(frozen=True)
class Endless:
    spec = EnvSpec(observation_space=spaces.Box(0, 1, (2,)), action_space=spaces.Discrete(2))

    def reset(self, key):
        return (), TimeStep.start(jnp.zeros(2))

    def step(self, key, state, action):
        return (), TimeStep.arrive(jnp.zeros(2), 1.0)


@pytest.mark.parametrize(("task", "limit"), [(Endless(), 3), ("Probe/TimeLimit-v0", 8)])
def test_a_time_limit_truncates_and_may_be_raised(task, limit):
    env = make_env(task, max_episode_steps=limit)
    _, rows = jax.lax.scan(
        lambda state, _: env.step(KEY, state, 0), env.reset(KEY)[0], length=limit
    )
    assert rows.last.tolist() == [False] * (limit - 1) + [True]
    assert rows.discount.tolist() == [1] * limit
    assert env.spec.max_episode_steps == limit


def test_a_made_task_passes_through_but_is_not_changed_twice():
    for env in (Endless(), make_env("CartPole-v1"), make_env("FrozenLake-v1")):
        assert make_env(env) is env
    with pytest.raises(UsageError, match="already has max_episode_steps"):
        make_env(make_env("CartPole-v1"), max_episode_steps=1000)
