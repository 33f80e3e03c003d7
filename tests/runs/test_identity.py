"""A folder takes the run that it holds, and refuses any other without changing."""

import functools
import json
import os
import shutil
import subprocess
import sys
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl import UsageError
from jaxrl.networks import MLP
from jaxrl.report.entries import gather
from jaxrl.runs.spec.keywords import decoded, encoded
from jaxrl.runs.spec.resolve import resolve
from tests import tiny

QUICK = {"steps": 32, "eval_episodes": 2, "progress": False}


@dataclass(frozen=True)
class Pay:
    pay: float = 1.0
    spec = jaxrl.EnvSpec(observation_space=spaces.Box(-1, 1, (1,)), action_space=spaces.Discrete(2))

    def reset(self, key):
        return jnp.zeros(1), jaxrl.TimeStep.start(jnp.zeros(1))

    def step(self, key, state, action):
        return state, jaxrl.TimeStep.arrive(state, reward=self.pay, terminated=True)


class Prizes(tiny.Corridor):
    steps = 0

    def __init__(self, prizes=None):
        super().__init__()
        self.prizes, self.port = prizes or {}, np.random.default_rng().integers(2**60)

    def step(self, action):
        Prizes.steps += 1
        return super().step(action)[0], self.prizes.get(0, 0.0), True, False, {}


class Left:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def act(self, *arguments, **keywords):
        action, *rest = self.inner.act(*arguments, **keywords)
        return jnp.zeros_like(action), *rest


def scaled(factor):
    class Scaled(nn.Module):
        @nn.compact
        def __call__(self, x):
            return factor * nn.Dense(4)(x)

    return Scaled()


def with_gravity(value):
    env = gymnasium.make("CartPole-v1")
    env.unwrapped.gravity = value
    env.reset()
    return env


def wrapped(**parts):
    return lambda spec, **rest: jaxrl.wrap(jaxrl.agents.a2c(spec, **rest), "mine", **parts)


CHOICES = {
    "agent": [
        lambda: "a2c",
        lambda: lambda spec, **rest: Left(jaxrl.agents.a2c(spec, **rest)),
        lambda: lambda spec, **rest: replace(jaxrl.agents.a2c(spec, **rest), value_coefficient=9.0),
        lambda: wrapped(on_batch=lambda key, own, batch: batch),
        lambda: wrapped(on_batch=lambda key, own, batch: replace(batch)),
    ],
    "env": [
        Pay,
        lambda: Pay(5.0),
        lambda: jaxrl.make_env(Pay(), max_episode_steps=3),
        lambda: Prizes,
        lambda: functools.partial(Prizes, {0: 1.0}),
        lambda: lambda: Prizes({0: 2.0}),
        lambda: lambda: gymnasium.wrappers.TransformReward(Prizes(), lambda x: 2 * x),
        lambda: lambda: gymnasium.wrappers.TransformReward(Prizes(), lambda x: 3 * x),
        lambda: with_gravity(9.8),
        lambda: with_gravity(3.0),
    ],
    "optimizer": [
        lambda: None,
        lambda: optax.adam(1e-2),
        lambda: optax.adam(1e-3),
        lambda: optax.adam(1e-3, b1=0.8),
        lambda: optax.sgd(optax.linear_schedule(1e-3, 0, 10)),
        lambda: optax.sgd(optax.linear_schedule(1e-3, 0, 20)),
    ],
    "torso": [
        lambda: None,
        lambda: MLP((8,)),
        lambda: MLP((8,), nn.tanh),
        lambda: MLP((8,), nn.gelu),
        lambda: scaled(1.0),
        lambda: scaled(2.0),
    ],
    "gamma": [lambda: 0.9, lambda: 0.99],
    "seed": [lambda: 0, lambda: 1],
}


def identities():
    """Seeded runs, each with every run that differs from it in one input."""
    random, found = np.random.default_rng(0), {}
    for _ in range(2):
        base = {name: int(random.integers(len(makers))) for name, makers in CHOICES.items()}
        for name, makers in CHOICES.items():
            for picks in (base | {name: index} for index in range(len(makers))):
                given = {key: CHOICES[key][index]() for key, index in picks.items()}
                given = {key: value for key, value in given.items() if value is not None}
                found[str(picks)] = json.dumps(resolve(given).config)
    return found


def test_any_one_input_changes_the_identity_and_another_process_does_not():
    program = "import json, tests.runs.test_identity as t; print(json.dumps(t.identities()))"
    variables = os.environ | {"PYTHONHASHSEED": "7"}
    other = subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, env=variables)
    Prizes.steps += 5
    ours = identities()
    assert len(set(ours.values())) == len(ours)
    assert json.loads(other.communicate()[0]) == ours


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_refusal_names_the_difference_and_leaves_every_byte(tmp_path):
    given = {"agent": "a2c", "env": Pay(), "torso": MLP((8,)), "out": tmp_path, **QUICK}
    jaxrl.train(**given)
    refused = [
        ({"env": Pay(5.0)}, r"Pay\(pay=1.0\).* -> Pay\(pay=5.0\)"),
        ({"torso": MLP((8,), nn.gelu)}, "torso"),
        ({"optimizer": optax.sgd(0.1)}, "optimizer"),
        ({"gamma": 0.5}, "gamma"),
        ({"seeds": 2}, "seeds"),
        ({"wandb": "a/b/c"}, "TEAM/PROJECT"),
    ]
    random, before = np.random.default_rng(0), contents(tmp_path)
    for change, words in refused:
        with pytest.raises(UsageError, match=words):
            jaxrl.train(**given | change | {"steps": int(random.choice([32, 640]))})
        assert contents(tmp_path) == before
    with pytest.raises(UsageError, match=r"another agent.*torso"):
        jaxrl.load_policy(
            tmp_path, agent=functools.partial(jaxrl.agents.a2c, torso=MLP((8,), nn.gelu))
        )

    def cut_short(path):
        for file in path.rglob("*.npz"):
            file.write_bytes(b"PK")

    def with_semicolons(path):
        metrics = path.with_name("metrics.csv")
        metrics.write_text(metrics.read_text().replace(",", ";"))

    for damage in cut_short, shutil.rmtree, with_semicolons:
        damage(tmp_path / "checkpoints")
        before = contents(tmp_path)
        with pytest.raises(
            UsageError, match="metrics.csv" if damage is with_semicolons else "checkpoint"
        ):
            jaxrl.train(**given | {"steps": 640})
        assert contents(tmp_path) == before


def test_a_wrapped_agent_is_never_replaced_by_the_stock_one(tmp_path):
    env = jaxrl.make_env("CartPole-v1")
    stock = jaxrl.agents.a2c(env.spec)
    for agent in Left(stock), replace(stock, value_coefficient=9.0):
        with pytest.raises(UsageError, match="pass the function"):
            jaxrl.sweep(agent, env, grid={"env.gravity": [9.8]})
        with pytest.raises(UsageError, match="pass the function"):
            jaxrl.check(agent)
    jaxrl.train(Left(stock), env, out=tmp_path, **QUICK)
    with pytest.raises(UsageError, match="acted through Left"):
        jaxrl.load_policy(tmp_path)
    with pytest.raises(UsageError, match="agent: Left"):
        jaxrl.train("a2c", env, out=tmp_path, **QUICK)
    assert jaxrl.load_policy(tmp_path, agent=Left(stock)).act(np.ones(4))[0] == 0


def test_a_report_keeps_tasks_apart_and_a_task_together(tmp_path):
    for name, (pay, rate) in {"a": (1.0, 0.1), "b": (1.0, 0.2), "c": (5.0, 0.1)}.items():
        jaxrl.train(tiny.linear, Pay(pay), learning_rate=rate, out=tmp_path / name, **QUICK)
    assert [one.task for one in gather([tmp_path])] == ["Pay(pay=1.0)"] * 2 + ["Pay(pay=5.0)"]


@pytest.mark.parametrize(
    "value",
    [
        (0.7, float("inf")),
        {0: 7.0, (1, 2): [3]},
        {"$tuple": 1},
        {1, 2},
        Path("a"),
        np.eye(2, dtype="f4"),
    ],
)
def test_a_keyword_comes_back_from_json_as_it_was(value):
    assert repr(decoded(json.loads(json.dumps(encoded(value), allow_nan=False)))) == repr(value)


def test_a_stored_gymnasium_task_gets_its_keywords_back(command):
    gymnasium.register("Prizes-v0", Prizes)
    env = jaxrl.make_env("Prizes-v0", prizes={0: 7.0})
    jaxrl.train("a2c", env, out="run", **QUICK)
    assert "return 7 " in command("eval", "run")[1]
    assert command("train", "--out", "run")[0] == 0


def test_a_builders_seed_is_not_the_runs():
    def build(spec, seed=7):
        return tiny.linear(spec)

    assert resolve({"agent": build, "env": "CartPole-v1", "seed": 3}).config["seed"] == 3


@pytest.mark.parametrize(
    ("agent", "env", "settings", "name"),
    [
        ("reinforce", "CartPole-v1", {"rollout_length": 128}, "rollout_length"),
        ("ppo", "CartPole-v1", {"free_log_std": False}, "free_log_std"),
        ("a2c", "CartPole-v1", {"grid": {"initial_log_std": [0, -1]}}, "initial_log_std"),
        ("pqn", "CartPole-v1", {"memory": "gru", "num_envs": 4, "minibatches": 7}, "minibatches"),
        ("pqn", "FrozenLake-v1", {"normalize_observations": True}, "normalize_observations"),
        ("dqn", "FrozenLake-v1", {"normalize_observations": True}, "normalize_observations"),
        ("dqn", "CartPole-v1", {"grid": {"priority_exponent": [0.6, 0.9]}}, "priority_exponent"),
        (
            "dqn",
            "CartPole-v1",
            {"grid": {"priority_exponent": [0.6, 0.9], "prioritized": [0, 1]}},
            "",
        ),
        ("ppo", "Pendulum-v1", {"free_log_std": False}, ""),
    ],
)
def test_a_setting_without_effect_is_named(agent, env, settings, name):
    said = resolve({"agent": agent, "env": env, **settings}).idle_settings()
    assert [sentence.split()[0] for sentence in said] == [name] * bool(name)


@pytest.mark.parametrize("agent", ["dqn", "ppo"])
def test_a_runs_own_config_has_no_setting_without_effect(agent):
    config = resolve({"agent": agent, "env": "FrozenLake-v1"}).config
    given = {"agent": agent, "env": "FrozenLake-v1"}
    given["normalize_observations"] = config["normalize_observations"]
    assert resolve(given).idle_settings() == []


@pytest.mark.parametrize("case", range(3))
def test_a_random_point_of_a_random_sweep_equals_its_run_alone(case):
    random = np.random.default_rng(case)
    task = [
        "CartPole-v1",
        "gymnasium:CartPole-v1",
        functools.partial(gymnasium.make_vec, "CartPole-v1", 8),
    ][case]
    grid = {"gamma": random.uniform(0.5, 1, 2).tolist(), "num_envs": [int(random.integers(2, 5))]}
    options = QUICK | {"steps": 200, "eval_episodes": 7}
    with warnings.catch_warnings(action="ignore"):
        swept = jaxrl.sweep(
            tiny.linear, task, grid=grid, seeds=2, confirm_seeds=0, workers=1, **options
        )
    index = int(random.integers(1, 4))
    run = swept.summary["runs"][index]
    alone = jaxrl.train(tiny.linear, task, seed=run["seed"], **run["settings"], **options)
    np.testing.assert_allclose(alone.policy().parameters, swept.policy(index).parameters, atol=1e-5)
    assert alone.eval_returns[0] == run["eval_return"]


def test_a_damaged_policy_is_made_again_and_a_last_line_end_may_go(tmp_path):
    first = jaxrl.train(tiny.linear, Pay(), out=tmp_path, **QUICK)
    weights, steps = first.policy().parameters, first.metrics["step"]
    (tmp_path / "policies" / "run-0.npz").write_bytes(b"PK")
    text = (tmp_path / "metrics.csv").read_text()
    (tmp_path / "metrics.csv").write_text(text.rstrip(), "utf-8-sig", newline="\r\n")
    again = jaxrl.train(tiny.linear, Pay(), out=tmp_path, **QUICK)
    np.testing.assert_equal(np.asarray(again.policy().parameters), np.asarray(weights))
    np.testing.assert_equal(again.metrics["step"], steps)


def test_an_evaluation_that_is_not_finite_counts_as_diverged(tmp_path):
    class Trap(Pay):
        def step(self, key, state, action):
            reward = jnp.where(jax.random.uniform(key) < 0.01, jnp.nan, 1.0)
            return state, jaxrl.TimeStep.arrive(state, reward=reward, terminated=True)

    with pytest.warns(UserWarning, match="has no score"):
        result = jaxrl.train(tiny.linear, Trap(), steps=16, eval_episodes=2000, out=tmp_path)
    assert result.summary["runs"][0]["divergence"]["quantity"] == "eval_return"
    assert gather([tmp_path])[0].count("diverged") == 1
