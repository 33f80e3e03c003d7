"""A schedule for any float setting."""

import json
from contextlib import suppress
from functools import partial

import jax
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl import UsageError
from jaxrl.names import AGENTS, SEARCH_AGENTS
from jaxrl.runs.spec.builders import find_builder
from tests.agents.small import RAW, small
from tests.agents.test_algorithms import KEY, the_target
from tests.sample import others_extended
from tests.tiny import assert_same_runs, linear

QUIET = {"eval_episodes": 0, "progress": False}


@pytest.mark.parametrize(
    ("schedule", "values"),
    [
        ("linear:0.8:0", [0.8, 0.6, 0.4, 0.2]),
        (" Linear : 8e-1 : 0.4 : .5", [0.8, 0.6, 0.4, 0.4]),
        ("cosine:1:0", [1, 0.853553, 0.5, 0.146447]),
        ("exponential:0.8:0.05", [0.8, 0.4, 0.2, 0.1]),
        (lambda step: step.fraction**2, [0, 0.0625, 0.25, 0.5625]),
    ],
)
def test_each_update_uses_the_value_of_its_step(schedule, values):
    class Ones(jaxrl.networks.QHead):
        def __call__(self, features):
            return np.ones((len(features), 2), np.float32) + 0 * features[:, :1]

    env = jaxrl.make_env("Probe/TimeLimit-v0")
    agent, _ = small("dqn", env, gamma=schedule, loss=the_target, head=Ones(2), n_step=1, **RAW)
    metrics = jax.jit(jaxrl.make_learner(agent, env, steps=32).run)(KEY)[1]
    np.testing.assert_allclose([metrics["gamma"], metrics["loss"] - 1], [values] * 2, atol=1e-5)


@pytest.mark.parametrize("name", others_extended(AGENTS))
def test_every_float_of_every_agent_takes_a_schedule(name):
    agent, env = small(name, **{} if name in ("bc", *SEARCH_AGENTS) else {"rnd_scale": 0.5})
    declared = find_builder(name).own
    floats = [
        k for k, x in agent.settings.items() if isinstance(x, float) and not declared[k].about.once
    ]
    schedules = {key: f"linear:{agent.settings[key]}:{agent.settings[key]}" for key in floats}
    scheduled = getattr(jaxrl.agents, name)(
        env.spec, tuned=False, **{**agent.settings, **schedules}
    )
    metrics = jax.eval_shape(jaxrl.make_learner(scheduled, env, steps=16).run, KEY)[1]
    assert "learning_rate" in schedules
    assert schedules.keys() <= metrics.keys()


def test_a_learning_rate_may_count_updates_or_read_the_step_and_is_followed_as_it_is():
    def moved(rate):
        agent, env = small("a2c", learning_rate=rate)
        assert not agent.settings["anneal_learning_rate"]
        state = jax.jit(jaxrl.make_learner(agent, env, steps=32).run)(KEY)[0]
        return jax.tree.leaves(agent.parameters(state.agent))

    for pair in zip(
        moved(optax.linear_schedule(0.1, 0, 4)),
        moved(lambda step: 0.1 * (1 - step.fraction)),
        strict=True,
    ):
        np.testing.assert_allclose(*pair, atol=1e-5)


def test_a_schedule_from_a_flag_or_a_file_is_recorded_and_resumes_exactly(command, tmp_path):
    sizes = (
        "--steps 256 --num-envs 2 --rollout-length 16 --hidden 3 --log-every 32 --eval-episodes 1"
    )
    assert (
        command(*f"train ppo CartPole-v1 --clip Linear:2e-1:0 {sizes} --out whole".split())[0] == 0
    )
    assert json.loads((tmp_path / "whole/config.json").read_text())["clip"] == "linear:0.2:0"

    def interrupt(line):
        if line["step"] == 96:
            raise KeyboardInterrupt

    given = {"steps": 256, "num_envs": 2, "rollout_length": 16, "hidden": 3, "log_every": 32}
    with suppress(KeyboardInterrupt):
        jaxrl.train(
            "ppo",
            "CartPole-v1",
            clip="linear:.2:0",
            out="halves",
            callback=interrupt,
            eval_episodes=1,
            **given,
        )
    (tmp_path / "mine.yaml").write_text("clip: linear:0.2:0.1\n")
    code, _, errors = command("train", "--config", "mine.yaml", "--out", "halves")
    assert (code, "linear:0.2:0 -> linear:0.2:0.1" in errors) == (2, True)
    assert command("train", "--out", "halves")[0] == 0
    assert_same_runs(tmp_path / "halves", tmp_path / "whole")
    assert command("eval", "halves", "--episodes", 1)[0] == 0


def test_a_users_own_float_takes_a_schedule_and_schedules_sweep_beside_numbers(tmp_path):
    grid = {"learning_rate": [0.0, 0.1, "linear:0:0", "linear:0.1:0.1"]}
    result = jaxrl.sweep(
        linear, "CartPole-v1", grid=grid, steps=64, confirm_seeds=0, eval_episodes=1
    )
    still, moved, *scheduled = (result.policy(run).parameters for run in range(4))
    np.testing.assert_allclose(scheduled, [still, moved], rtol=1e-5)
    assert len(result.summary["batches"]) == 3

    train = partial(
        jaxrl.train, linear, "CartPole-v1", steps=32, log_every=16, out=tmp_path, **QUIET
    )
    assert train(gamma=lambda step: step.fraction).metrics["gamma"].tolist() == [0, 0.5]
    with pytest.raises(UsageError, match="other settings"):
        train(gamma=lambda step: step.fraction / 2)
    with pytest.raises(UsageError, match="no file holds"):
        train()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gamma": "linear:0.9:1.1"}, "at most 1"),
        ({"gamma": lambda step: 0.9 + step.fraction}, "at most 1"),
        ({"clip": "linear:0.2:0:0.5"}, "above 0"),
        ({"gamma": "linear:0.9"}, "such as linear:0.2:0"),
        ({"gamma": "line:0.9:nan"}, "such as linear:0.2:0"),
        ({"gamma": "linear:0.9:1:1e6"}, "share of the run"),
        ({"gamma": "exponential:1:0"}, "cannot reach 0"),
        ({"gamma": lambda step: 0.9 if step.fraction < 0.5 else 1}, "jnp.where"),
        ({"gamma": optax.linear_schedule(0.9, 1, 9)}, "for a jaxrl.Step"),
        ({"epochs": "linear:4:1"}, "whole number"),
        ({"initial_log_std": "linear:0:-1"}, "only before training"),
        ({"cost_rate": "linear:1:0"}, "no effect without cost_limit"),
    ],
)
def test_a_schedule_that_cannot_be_followed_is_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        jaxrl.agents.ppo(jaxrl.make_env("Pendulum-v1").spec, **settings)


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"grid": {"gamma": [lambda step: 0.9]}}, "write the schedule as text"),
        ({"random": {"gamma": [0.9, "linear:0.9:1"]}, "sampler": "pbt"}, "pbt tunes only floats"),
        ({"grid": {"env.gravity": ["linear:9:10"]}}, "must be a number"),
    ],
)
def test_a_search_that_cannot_hold_a_schedule_is_refused(search, message):
    with pytest.raises(UsageError, match=message):
        jaxrl.sweep("ppo", "CartPole-v1", **search)
