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
from jaxrl.agents.parts.base import Origin
from jaxrl.networks import MLP
from jaxrl.report.entries import cautions, gather
from jaxrl.report.entry import View
from jaxrl.runs.launch.groups import Programs
from jaxrl.runs.spec.differences import check_unchanged
from jaxrl.runs.spec.keywords import decoded, encoded
from jaxrl.runs.spec.resolve import resolve
from jaxrl.runs.store.folder import read_config
from tests import tiny

pytestmark = pytest.mark.extended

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


def changed(**methods):
    """A function that builds the tiny agent with other methods."""
    return lambda spec: type("Changed", (tiny.LinearQ,), methods)(1)


def biased(table):
    def values(self, policy, memory, timestep, action=None):
        return timestep.obs @ policy[1:] + jnp.asarray(table)[timestep.first.astype(int)]

    return changed(values=values)


def greedy_only(sign):
    def act(self, key, policy, memory, timestep, step, *, explore):
        policy = policy if explore else sign * policy
        return tiny.LinearQ.act(self, key, policy, memory, timestep, step, explore=explore)

    return changed(act=act)


def calling_python(factor):
    def values(self, policy, memory, timestep, action=None):
        obs = jax.pure_callback(lambda x: factor * x, timestep.obs, timestep.obs)
        return obs @ policy[1:]

    return changed(values=values)


def halved(inner):
    def update(gradients, state, params=None):
        updates, state = inner.update(gradients, state, params)
        return jax.tree.map(lambda x: x / 2, updates), state

    return optax.GradientTransformation(inner.init, update)


def shaped(function):
    return lambda: gymnasium.wrappers.TransformReward(Prizes(), function)


def paying(pay):
    class Closed(Pay):
        def step(self, key, state, action):
            return state, jaxrl.TimeStep.arrive(state, reward=pay["it"], terminated=True)

    return Closed()


def one_apart(place):
    table = np.zeros((50_000, 2), np.float32)
    table[place] = 1
    return table


def inputs():
    """What `train` is given for runs that would all compute different things."""
    cartpole = jaxrl.make_env("CartPole-v1")
    agents = [tiny.linear, biased(one_apart(20_000)), biased(one_apart(20_001))]
    agents += [greedy_only(1), greedy_only(-1), calling_python(1.0), calling_python(2.0)]
    tasks = [Pay(5.0), jaxrl.make_env(Pay(), max_episode_steps=3), paying({"it": 2.0})]
    tasks += [paying({"it": 3.0}), Prizes, functools.partial(Prizes, {0: 1.0})]
    tasks += [lambda: Prizes({0: 2.0}), shaped(lambda x: 2 * x), shaped(lambda x: 3 * x)]
    tasks += [shaped(lambda x: x)]
    tasks += [shaped(lambda x: -x)]
    tasks += [with_gravity(9.8), with_gravity(3.0)]
    tasks += [replace(cartpole, env=replace(cartpole.env, gravity=x)) for x in (3.0, 4.0)]
    small = {"agent": "a2c", "env": Pay(), "hidden": (2,), "tuned": False}
    return [
        *({"agent": agent, "env": Pay()} for agent in agents),
        *({"agent": agent, "env": Prizes} for agent in agents[1:5]),
        *({"agent": tiny.linear, "env": task} for task in tasks),
        *(small | {"optimizer": halved(optax.adam(rate))} for rate in (0.1, 0.2)),
        *(small | {"learning_rate": optax.linear_schedule(0.1, 0, end)} for end in (10, 20)),
        *({"agent": "a2c", "env": Pay(), "torso": scaled(factor)} for factor in (1.0, 2.0)),
        small | {"agent": wrapped(on_batch=lambda key, own, batch: batch)},
        small | {"agent": wrapped(on_batch=lambda key, own, x: replace(x, action=1 - x.action))},
    ]


def hash_of(given):
    """The hash of a run. Its other fingerprints only name a cause."""
    return resolve(given, trace=Programs().program).config["fingerprints"]["program"]


def identities():
    return [hash_of(given) for given in inputs()]


def test_any_one_input_changes_the_identity_and_another_process_does_not():
    program = "import json, tests.runs.test_identity as t; print(json.dumps(t.identities()))"
    variables = os.environ | {"PYTHONHASHSEED": "7", "JAX_TRACEBACK_IN_LOCATIONS_LIMIT": "5"}
    other = subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, env=variables)
    Prizes.steps += 5
    ours = identities()
    assert [index for index, one in enumerate(ours) if ours.count(one) > 1] == []
    assert json.loads(other.communicate()[0]) == ours


def test_neither_budget_seeds_nor_logging_changes_the_hashes():
    given = {"agent": tiny.linear, "env": Prizes}
    more = {"steps": 77, "seeds": 3, "seed": 2, "env_settings": {"log_info": ["coins"]}}
    assert hash_of(given) == hash_of(given | more)


def test_a_temporary_run_is_not_hashed(monkeypatch):
    monkeypatch.delattr("jaxrl.runs.spec.experiment.training_hash")
    assert jaxrl.train(tiny.linear, Pay(), **QUICK).eval_returns == [1]


def edit_config(folder, change):
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))


def test_tidied_code_goes_on_and_changed_code_only_where_hashes_cannot_be_compared(tmp_path):
    def first(self, policy, memory, timestep, action=None):
        return jax.jit(lambda x: 2 * x)(timestep.obs @ policy[1:])

    def tidied(self, weights, memory, row, action=None):
        def doubled(x):
            return 2 * x

        product = row.obs @ weights[1:]
        return jax.jit(doubled)(product)

    run = functools.partial(jaxrl.train, env=Pay(), out=tmp_path, **QUICK)
    run(changed(values=first))
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert run(changed(values=tidied), steps=48).summary["steps"] == 48
    with pytest.raises(UsageError, match="inside agent have changed"):
        run(changed(), steps=64)
    edit_config(tmp_path, lambda config: config["versions"].update(platform="gpu"))
    with pytest.raises(UsageError, match=r"Pay\(pay=5.0\)"):
        run(changed(), env=Pay(5.0), steps=64)
    with pytest.warns(UserWarning, match="with another platform that cannot be checked"):
        assert run(changed(), steps=64).summary["steps"] == 64
    with pytest.raises(UsageError, match="have changed"):  # The new hashes were recorded.
        run(changed(values=first), steps=64)

    assert read_config(tmp_path)["provenance"]["extended_from"] == [32, 48]
    assert "extended from a budget of 32" in " ".join(cautions(gather([tmp_path]), View()))


def takes_nothing(spec):
    return jaxrl.agents.a2c(spec, hidden=(2,))


def passes_on(spec, **settings):
    return jaxrl.agents.a2c(spec, hidden=(2,), **settings)


@pytest.mark.parametrize(
    ("agent", "task", "settings", "is_kept"),
    [
        ("a2c", "CartPole-v1", {"hidden": (2,)}, True),
        (takes_nothing, "gymnasium:CartPole-v1", {}, False),
        (passes_on, "CartPole-v1", {"gamma": 0.5}, True),
        (passes_on, Prizes, {"gamma": 0.5}, True),
        ("a2c", "gymnasium:CartPole-v1", {}, False),
    ],
)
def test_train_builds_the_agent_at_most_three_times(
    agent, task, settings, is_kept, tmp_path, monkeypatch
):
    builds, make = [], Origin.__init__  # Each build of a built-in agent makes one.
    monkeypatch.setattr(Origin, "__init__", lambda *x, **k: builds.append(make(*x, **k)))
    for steps in (32, 64)[: 1 + is_kept]:
        builds.clear()
        options = QUICK | settings | {"steps": steps, "out": tmp_path if is_kept else None}
        jaxrl.train(agent, task, **options).policy()
        assert 1 <= len(builds) <= (1 if agent == "a2c" else 3)


@pytest.mark.parametrize("route", ["name", "built", "takes nothing", "passes on"])
def test_a_stored_runs_settings_are_the_defaults_of_its_agent(route, tmp_path):
    env = jaxrl.make_env("CartPole-v1")
    agent = {"name": "a2c", "built": takes_nothing(env.spec), "takes nothing": takes_nothing}
    given = {"agent": agent.get(route, passes_on), "env": env}
    stored = resolve(given).config | {"gamma": 0.25}  # As if that had been the default.
    with warnings.catch_warnings(record=True, action="always") as said:
        experiment = resolve(given, stored)
        check_unchanged(stored, experiment, tmp_path)
    assert experiment.example_agent.settings["gamma"] == 0.25
    assert ["keeps gamma=0.25" in str(one.message) for one in said] == [True] * (
        route in ("built", "takes nothing")
    )


def test_a_keyword_that_a_run_was_given_is_no_default(tmp_path):
    env = jaxrl.make_env("CartPole-v1")
    stored = resolve({"agent": jaxrl.agents.a2c(env.spec, gamma=0.5), "env": env}).config
    experiment = resolve({"agent": jaxrl.agents.a2c(env.spec), "env": env}, stored)
    with pytest.raises(UsageError, match=r"gamma: 0\.5 -> "):
        check_unchanged(stored, experiment, tmp_path)


@pytest.mark.parametrize(
    ("name", "built_for", "task", "settings", "cause"),
    [
        ("sac", "MountainCarContinuous-v0", "Pendulum-v1", {"hide": [0]}, "action_space"),
        ("dqn", "CartPole-v1", "CartPole-v1", {"hide": [0]}, "observation_space"),
        ("reinforce", "CartPole-v1", "CartPole-v1", {"max_episode_steps": 900}, "max_episode"),
    ],
)
def test_an_agent_that_was_built_for_another_task_is_refused(
    name, built_for, task, settings, cause
):
    agent = getattr(jaxrl.agents, name)(jaxrl.make_env(built_for).spec)
    env = jaxrl.make_env(task, **settings)
    for route in (
        lambda: jaxrl.train(agent, env),
        lambda: jaxrl.train(jaxrl.wrap(agent, "mine"), env),
        lambda: jaxrl.sweep(agent, env, grid={"gamma": [0.5]}),
    ):
        with pytest.raises(UsageError, match=f"built for another task.*{cause}"):
            route()
    for translator in Left(agent), lambda spec: agent:
        with pytest.warns(UserWarning, match="your code must translate"):
            resolve({"agent": translator, "env": env})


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
    patched = replace(stock)
    object.__setattr__(patched, "learn", lambda key, state, *_: (state, {}))
    dqn, slow = (jaxrl.agents.dqn(env.spec, warmup_steps=steps) for steps in (100, 100_000))
    changes = [Left(stock), replace(stock, value_coefficient=9.0), jaxrl.wrap(stock, "mine")]
    changes += [patched, replace(stock, num_envs=3), replace(dqn, loop=slow.loop)]
    for agent in changes:
        with pytest.raises(UsageError, match="pass the function"):
            jaxrl.benchmark({"mine": agent}, ["CartPole-v1"], out=tmp_path / "none")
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


def test_a_changed_task_is_never_replaced_by_the_stock_one():
    env = jaxrl.make_env("CartPole-v1")
    changed = replace(env, env=replace(env.env, force=3.0))
    assert resolve({"agent": tiny.linear, "env": changed}).config["env"] == "custom"
    with pytest.raises(UsageError, match="changed after it was made"):
        jaxrl.sweep(tiny.linear, changed, grid={"env.gravity": [9.8]})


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
        ("a2c", "CartPole-v1", {"grid": {"gamma": [0.9]}, "gamma": 0.5}, "gamma"),
        ("a2c", "CartPole-v1", {"random": {"gamma": [0.9]}, "gamma": 0.5}, "gamma"),
        ("a2c", "CartPole-v1", {"grid": {"steps": [9]}, "steps": 5}, "steps"),
        ("a2c", "CartPole-v1", {"grid": {"num_envs": [2]}, "num_envs": 5}, "num_envs"),
        (
            "a2c",
            "CartPole-v1",
            {"grid": {"env.force": [2]}, "env_settings": {"force": 5}},
            "env.force",
        ),
        ("a2c", "CartPole-v1", {"grid": {"gamma": [0.9]}, "samples": 50}, "samples"),
        ("a2c", "CartPole-v1", {"random": {"gamma": [0.9]}, "round_size": 2}, "round_size"),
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
