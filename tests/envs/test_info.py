"""What a task reports, from JAX and from Gymnasium."""

from dataclasses import dataclass
from functools import partial

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl import EnvSpec, TimeStep, UsageError
from jaxrl.envs import EnvFailure
from tests.tiny import Corridor, linear

OPTIONS = {"steps": 64, "log_every": 64, "eval_episodes": 4, "progress": False}
train = partial(jaxrl.train, linear, **OPTIONS)


@dataclass(frozen=True)
class Walk:
    """Three strides. Only `step` reports."""

    stride: float = 1.0
    name: str = "distance"
    spec = EnvSpec(observation_space=spaces.Box(0, 99, (1,)), action_space=spaces.Discrete(2))

    def reset(self, key):
        return 0, TimeStep.start(jnp.zeros(1))

    def step(self, key, time, action):
        info = {self.name: (time + 1) * self.stride, "success": time == 2}
        return time + 1, TimeStep.arrive(jnp.zeros(1), 0.0, terminated=time == 2, info=info)


def test_a_jax_tasks_info_is_read_on_the_last_step_and_its_fields_still_sweep():
    assert jaxrl.make_env(Walk()).spec.info == ("distance", "success")
    env = jaxrl.make_env(Walk(), max_episode_steps=2)
    result = jaxrl.sweep(linear, env, grid={"env.stride": [1, 5]}, confirm_seeds=0, **OPTIONS)
    assert result.metrics["episode_distance"].tolist() == [2, 10]
    assert result.summary["runs"][1]["eval_info"] == {"distance": 10, "success": 0}


@pytest.mark.parametrize("agent", ["dqn", "reinforce"])
def test_agents_that_store_rows_take_a_task_with_info(agent):
    env = jaxrl.make_env(Walk(), max_episode_steps=3)
    learner = jaxrl.make_learner(getattr(jaxrl.agents, agent)(env.spec), env, steps=64)
    assert "episode_success" in jax.eval_shape(learner.run, jax.random.key(0))[1]


def test_a_name_that_would_hide_a_column_is_refused():
    with pytest.raises(UsageError, match="cannot have the name 'return'"):
        jaxrl.make_env(Walk(name="return"))


class Reporting(Corridor):
    """Every second episode succeeds, and says so only then."""

    episodes = 0

    def step(self, action):
        *results, _ = super().step(action)
        self.episodes += results[2]
        success = {"is_success": np.True_} if results[2] and self.episodes % 2 else {}
        return *results, {"place": self.place, "text": "a", **success}


def wrapped_vector():
    return gymnasium.vector.VectorWrapper(gymnasium.vector.SyncVectorEnv([Reporting] * 2))


@pytest.mark.parametrize("task", [Reporting, wrapped_vector])
def test_gymnasiums_success_is_taken_by_default_and_a_missing_one_is_a_failure(task):
    result = train(jaxrl.make_env(task, log_info="place", hide=()))
    assert (result.metrics["episode_is_success"][0], result.metrics["episode_place"][0]) == (0.5, 3)
    assert "episode_success" not in result.metrics
    assert result.summary["runs"][0]["eval_info"] == {"is_success": 1, "place": 3}


def test_a_task_that_reports_nothing_gets_no_columns():
    result = train(Corridor)
    assert [name for name in result.metrics if "success" in name] == []
    assert result.summary["runs"][0]["eval_info"] == {}


@pytest.mark.parametrize(
    ("name", "message"), [("plaice", "without 'plaice'.*'place'"), ("text", "not one finite")]
)
def test_an_entry_that_cannot_be_logged_is_named(name, message):
    with pytest.raises(EnvFailure, match=message):
        train(jaxrl.make_env(Reporting, log_info=[name]))


def test_the_flag_logs_an_entry_of_a_registered_task(command):
    words = (
        "train a2c FrozenLake-v1 --env.is-slippery false --env.log-info prob --steps 640 --out run"
    )
    assert command(*words.split())[0] == 0
    assert jaxrl.load_result("run").summary["runs"][0]["eval_info"] == {"prob": 1}


def test_deep_sea_pays_only_the_path_that_always_goes_right():
    env = jaxrl.make_env("DeepSea-v0", size=4, mapping_seed=1)

    def play(actions):
        def step(state, action):
            return env.step(None, state, action)

        rows = jax.lax.scan(step, env.reset(None)[0], actions)[1]
        return rows.reward.sum(), rows.info["success"][-1], rows.obs.sum((1, 2)), rows.discount

    paths = (np.arange(16)[:, None] >> np.arange(4)) & 1
    returns, success, marks, discounts = jax.vmap(play)(paths)
    assert sorted(np.round(returns * 400).tolist()) == [-3] * 4 + [-2] * 6 + [-1] * 4 + [0, 396]
    np.testing.assert_array_equal(success, returns > 0)
    assert (marks == np.array([1, 1, 1, 0])).all()
    assert (discounts == marks).all()
    assert len(set(paths[returns.argmax()])) == 2  # No one action is the right one everywhere.
