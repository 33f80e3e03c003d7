"""`init_from`, `act_batch` and `load_result`."""

import shutil
from functools import partial
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import UsageError
from tests.tiny import linear

pytestmark = pytest.mark.extended

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"
# With these, training changes no weight, and one iteration hardly changes a normaliser.
STILL = {"learning_rate": 0.0, "steps": 2, "num_envs": 2, "rollout_length": 1, "hidden": [3]}
still = partial(jaxrl.train, **STILL, tuned=False, eval_episodes=0, progress=False)


def weights_of(policy):
    return policy.parameters.weights


def test_each_run_starts_from_its_own_cyclically_with_the_normalisers(tmp_path):
    source = shutil.copytree(FIXTURES / "dqn", tmp_path / "source")
    env = jaxrl.make_env("CartPole-v1", gravity=3)
    go_on = partial(still, "dqn", env, frame_stack=2, seeds=3, seed=7, out=tmp_path / "new")
    result = go_on(init_from=source)
    for run, origin in enumerate([1, 0, 1]):
        old, new = jaxrl.load_policy(source, origin), result.policy(run)
        chex.assert_trees_all_equal(weights_of(new).params, weights_of(old).params)
        assert weights_of(new).moments.count == weights_of(old).moments.count + 2
        np.testing.assert_allclose(new.parameters.reward_scale, old.parameters.reward_scale, 0.02)
        assert new.parameters.reward_scale > 2

    with pytest.raises(UsageError, match="init_from: "):
        go_on(init_from=FIXTURES / "mdqn")
    shutil.rmtree(source)
    assert go_on(init_from=source, steps=4).summary["steps"] == 4


def test_a_torso_can_be_kept_alone_for_another_family_and_wrappers_see_it():
    def anchored(spec, **settings):
        agent = jaxrl.agents.a2c(spec, **settings)

        def learn(key, state, own, rollout, step):
            return state, own, {"anchor": own}

        def init(key, state, timestep):
            return state, agent.weights(state)["critic"].params["torso"]["Dense_0"]["kernel"].sum()

        return jaxrl.wrap(agent, "anchor", init=init, learn=learn)

    torso = weights_of(jaxrl.load_policy(FIXTURES / "mdqn")).params["torso"]
    result = still(anchored, "CartPole-v1", init_from=FIXTURES / "mdqn", init_keep="torso")
    for network in weights_of(result.policy()):
        chex.assert_trees_all_equal(network.params["torso"], torso)
    assert result.metrics["anchor"][0] == pytest.approx(float(torso["Dense_0"]["kernel"].sum()))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("dqn CartPole-v1 --hidden 5", "shape (3, 2) there and (5, 2) here"),
        ("dqn Acrobot-v1 --hidden 3 --init-keep torso", "shape (4, 3) there and (6, 3) here"),
        ("dqn CartPole-v1 --hidden 3,3", "shape None there and (3,) here"),
        ("ppo CartPole-v1 --hidden 3", "no actor network, only q"),
        ("dqn CartPole-v1 --hidden 3 --normalize-observations", "only one of the two normalises"),
        ("dqn CartPole-v1 --hidden 3 --init-keep core", "no core to keep"),
        ("dqn CartPole-v1 --init-keep toros", "did you mean 'torso'"),
        ("tests.tiny:linear CartPole-v1", "needs weights and with_weights"),
    ],
)
def test_weights_that_do_not_fit_are_refused_before_anything_is_written(command, words, message):
    code, _, err = command("train", *words.split(), "--init-from", FIXTURES / "mdqn")
    assert (code, message in err) == (2, True), err
    assert not any(Path().iterdir())


def test_a_finished_folder_is_not_given_a_new_start_or_an_add_on(command):
    shutil.copytree(FIXTURES / "mdqn", "run")
    assert (
        "init_from: None -> "
        in command("train", "--out", "run", "--init-from", FIXTURES / "mdqn")[2]
    )
    assert "rnd_scale: None -> 1.0" in command("train", "--out", "run", "--rnd-scale", 1)[2]
    assert "without init_from" in command("train", "--out", "run", "--init-keep", "torso")[2]


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_act_batch_equals_act_in_a_scan_with_episodes_of_their_own(name):
    policy = jaxrl.load_policy(FIXTURES / name)
    obs = np.random.default_rng(0).normal(size=(4, 3, *policy.spec.observation_space.shape))
    first = np.zeros((4, 3), bool)
    first[2, 1] = True

    def step(memory, row):
        actions, memory = policy.act_batch(row[0], memory, first=row[1])
        return memory, actions

    batched = jax.lax.scan(step, policy.initial_memory(3), (obs, first))[1]
    for index in range(3):
        memory = None
        for time in range(4):
            action, memory = policy.act(obs[time, index], None if first[time, index] else memory)
            np.testing.assert_allclose(batched[time, index], action, atol=1e-5)
    mapped = jax.vmap(lambda obs: policy.act_batch(obs, None)[0])(jnp.asarray(obs))
    np.testing.assert_allclose(mapped[0], batched[0], atol=1e-5)
    with pytest.raises(UsageError, match="give B of them"):
        policy.act_batch(obs[0, 0], None)


def test_load_result_gives_what_sweep_returned(tmp_path):
    search = {"grid": {"gamma": [0.5, 0.9]}, "random": {"learning_rate": [0.1, 0.2]}, "samples": 2}
    made = jaxrl.sweep(
        linear, "CartPole-v1", **search, steps=16, seed=3, out=tmp_path, progress=False
    )
    loaded = jaxrl.load_result(tmp_path)
    assert loaded.axes == {"gamma": [0.5, 0.9], "sample": [0, 1], "seed": [3]}
    for name in "scores", "table", "best", "metrics":
        np.testing.assert_equal(getattr(loaded, name), getattr(made, name))
    with pytest.raises(UsageError, match=r"--import tests\.tiny"):
        loaded.policy(0)
    policy = jaxrl.load_result(tmp_path, agent=linear).policy(3)
    np.testing.assert_array_equal(policy.parameters, made.policy(3).parameters)
    assert type(jaxrl.load_result(FIXTURES / "dqn")) is jaxrl.Result
