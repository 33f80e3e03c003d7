"""Relabelling, on a ring whose achieved goal is the number of its row."""

from dataclasses import replace

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl import Rollout, Step, TimeStep, UsageError
from jaxrl.agents.parts.hindsight import Hindsight
from jaxrl.replay import Replay, Window
from jaxrl.types import Goals

KEY, SAMPLES = jax.random.key(0), 2000
GOALS = Goals(lambda achieved, desired: desired - achieved, jnp.equal)


def relabelled(row, strategy, share=1.0, goals=GOALS):
    """The windows at a row. Episodes are rows 0-5, 6-10, 11-14 and from 15 on; 4 to 19 are held."""
    replay = Replay(16, window=Window(before=1, after=2))
    time = jnp.arange(21)[:, None]
    rows = TimeStep(
        obs={"achieved_goal": 1.0 * time, "desired_goal": jnp.where(time < 11, 10.0, -1)},
        reward=jnp.full(time.shape, 99.0),
        discount=1.0 - jnp.isin(time, jnp.array([10, 14])),
        first=jnp.isin(time, jnp.array([0, 6, 11, 15])),
        last=jnp.isin(time, jnp.array([5, 10, 14])),
    )

    @jax.jit
    def run():
        ring = replay.init(jax.tree.map(lambda x: x[0], rows), jnp.zeros(1), 4)
        for iteration in range(5):
            step = Step(iteration=jnp.int32(iteration), iterations=jnp.int32(9), size=4)
            own = jax.tree.map(lambda x, start=4 * iteration: x[start : start + 5], rows)
            ring = replay.add(ring, Rollout(timestep=own, action=jnp.zeros((4, 1))), step)
        index = jnp.full(SAMPLES, row % 16)
        hindsight = Hindsight(goals=goals, strategy=strategy, share=share, horizon=6)
        return hindsight(KEY, replay, ring, index, step, replay.read(ring, index, range(-1, 3))[0])

    return jax.device_get(run()[0])


@pytest.mark.parametrize(
    ("row", "strategy", "goals"),
    [
        (7, "future", [8, 9, 10]),
        (7, "final", [10]),
        (8, "episode", [7, 8, 9, 10]),
        (16, "future", [17, 18, 19]),  # The episode is under way, and the ring has wrapped.
        (5, "episode", [4, 5]),  # Its start has been overwritten.
    ],
)
def test_goals_are_drawn_evenly_from_the_rows_of_the_same_episode(row, strategy, goals):
    drawn, counts = np.unique(relabelled(row, strategy).obs["desired_goal"][1], return_counts=True)
    assert drawn.tolist() == goals
    np.testing.assert_allclose(counts / SAMPLES, 1 / len(goals), atol=0.04)


def test_a_share_of_windows_gets_the_goal_on_every_row_and_every_reward_anew():
    rows = relabelled(7, "final", share=0.8)
    changed = rows.reward[2] != 99
    assert changed.mean() == pytest.approx(0.8, abs=0.03)
    assert rows.reward[:, changed.argmax()].tolist() == [99, 3, 2, 1], "a first row earns nothing"


def test_rows_of_another_episode_keep_their_goal():
    rows = relabelled(13, "future")
    assert rows.obs["desired_goal"][:, 0].tolist() == [14, 14, 14, -1]


def test_an_end_follows_the_new_goal_unless_the_old_one_did_not_explain_it():
    rows = relabelled(8, "future")
    at_nine = rows.obs["desired_goal"][1] == 9
    assert rows.discount[2:, at_nine.argmax()].tolist() == [0, 1]
    assert (relabelled(13, "episode").discount[2] == 0).all()
    untold = relabelled(8, "future", goals=replace(GOALS, terminated=None))
    assert (untold.discount[2:].T == [1, 0]).all()


class Line(gymnasium.Env):
    """Its reward function takes one pair of goals at a time."""

    observation_space = spaces.Dict(
        {name: spaces.Box(-9, 9, (2,)) for name in ("achieved_goal", "desired_goal")}
    )
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.random(2, np.float32)
        return {"achieved_goal": self.place, "desired_goal": np.full(2, 9, np.float32)}, {}

    def step(self, action):
        return self.reset()[0], -1.0, False, False, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -float(np.linalg.norm(achieved_goal - desired_goal) > 0)


def test_a_gymnasium_tasks_reward_is_called_from_the_update_and_its_policy_loads(tmp_path):
    env = jaxrl.make_env(Line, max_episode_steps=3)
    settings = {"hindsight": "final", "hindsight_share": 1.0, "warmup_steps": 20, "hidden": (4,)}

    def the_reward(q, targets):
        return targets

    settings |= {"gamma": 0.0, "num_critics": 1, "loss": the_reward, "replay_capacity": 100}
    agent = jaxrl.agents.td3(env.spec, normalize_rewards=False, **settings)
    result = jaxrl.train(agent, env, steps=60, seeds=2, eval_episodes=0, out=tmp_path)
    # One transition in three is its episode's last, and so reaches the final goal.
    assert result.metrics["loss"][-1] == pytest.approx(-2 / 3, abs=0.1)
    assert result.policy().act(Line().reset()[0])[0].shape == (2,)


@pytest.mark.parametrize("paid", [lambda x: 10 * x, lambda x: x - 0.5])
def test_a_reward_that_the_task_would_not_judge_so_is_refused(paid):
    env = jaxrl.make_env(
        lambda: gymnasium.wrappers.TransformReward(Line(), paid), max_episode_steps=3
    )
    small = {"warmup_steps": 20, "hidden": (4,), "replay_capacity": 100, "eval_episodes": 0}
    with pytest.raises(UsageError, match=r"on 100\.0% .* not what compute_reward"):
        jaxrl.train("td3", env, hindsight="final", steps=60, **small)


def test_the_normaliser_knows_the_goals_that_hindsight_gives():
    small = {"warmup_steps": 99, "hidden": (4,), "replay_capacity": 100, "eval_episodes": 0}
    env, small["normalize_observations"] = jaxrl.make_env(Line, max_episode_steps=3), True
    policy = jaxrl.train("td3", env, hindsight="final", steps=60, **small).policy()
    seen = policy.parameters.weights["actor"].moments["desired_goal"]
    assert abs(seen.normalize(np.full(2, 0.5))).max() < 1.5, "the task's own goal is always 9"


def test_rewards_are_scaled_by_what_hindsight_pays_too():
    class Rare(Line):
        def step(self, action):
            return self.reset()[0], 0.0, False, False, {}

        def compute_reward(self, achieved_goal, desired_goal, info):
            return 1000 * (1 + super().compute_reward(achieved_goal, desired_goal, info))

    small = {"warmup_steps": 99, "hidden": (4,), "replay_capacity": 100, "eval_episodes": 0}
    env, small["normalize_rewards"] = jaxrl.make_env(Rare, max_episode_steps=3), True
    policy = jaxrl.train("td3", env, hindsight="final", steps=60, **small).policy()
    assert 500 < policy.parameters.reward_scale < 3000


def test_gymnasium_robotics_judges_batches_of_goals():
    goals = jaxrl.make_env("PointMaze_UMaze-v3").spec.goals
    achieved, desired = jnp.zeros((2, 2)), jnp.array([[0.1, 0], [3, 0]])
    assert jax.vmap(goals.reward)(achieved, desired).tolist() == [1, 0]
    assert jax.vmap(goals.terminated)(achieved, desired).tolist() == [False, False]


def test_bit_flipping_pays_nothing_only_at_its_goal():
    env = jaxrl.make_env("BitFlip-v0", bits=2)
    state, first = jax.vmap(env.reset)(jax.random.split(KEY, 200))
    wrong = first.obs["achieved_goal"] != first.obs["desired_goal"]
    assert wrong.any(-1).all()
    _, row = jax.vmap(env.step, (None, 0, 0))(KEY, state, wrong.argmax(-1))
    solved = np.asarray(wrong.sum(-1) == 1)
    np.testing.assert_equal(
        np.array([row.reward + 1, 1 - row.discount, row.last, row.info["success"]]), [solved] * 4
    )


def test_a_task_without_goals_or_a_reward_function_or_a_limit_is_refused():
    with pytest.raises(UsageError, match="needs dict observations"):
        jaxrl.train("dqn", "CartPole-v1", hindsight="future")
    with pytest.raises(UsageError, match="needs a time limit"):
        jaxrl.train("sac", Line, hindsight="future")
    env = jaxrl.make_env("BitFlip-v0")
    agent = jaxrl.agents.dqn(replace(env.spec, goals=None), hindsight="future")
    with pytest.raises(UsageError, match="needs a task with compute_reward"):
        jax.eval_shape(jaxrl.make_learner(agent, env, steps=100).run, KEY)
