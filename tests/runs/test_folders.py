"""Which policy a folder means, what its weights may be loaded into, and what it may not do."""

import json
import resource
import signal
import sys
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import jaxrl
from jaxrl import UsageError
from jaxrl.runs.launch.execution import prepare
from tests import tiny

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-2"
SWEEP = FIXTURES / "sweep"


@pytest.mark.parametrize("folder", [SWEEP, FIXTURES / "pbt"])
def test_nothing_takes_a_policy_from_a_sweep_unasked(folder, command):
    for words in (
        ["eval", folder],
        ["export", folder, "--out", "policy.jax"],
        ["collect", folder, "--steps", 9, "--out", "data"],
        ["train", "a2c", "CartPole-v1", "--init-from", folder],
    ):
        code, _, errors = command(*words)
        assert (code, "is a sweep; say which run with --" in errors) == (2, True), errors
    for load in partial(jaxrl.load_policy, folder), jaxrl.load_result(folder).policy:
        with pytest.raises(UsageError, match=r"run=N.*and run \d has the best"):
            load()
    assert not any(Path().iterdir())


def starts(tmp_path, agent, env, source, **settings):
    given = {"agent": agent, "env": env, "init_from": source, "hidden": [3], "tuned": False}
    experiment = prepare(given | settings, tmp_path / "new")
    first = experiment.options.seed
    return experiment.starts({}, range(first, first + experiment.options.seeds))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    def train(agent, env, **settings):
        small = {"hidden": [3], "tuned": False, "steps": 4, "num_envs": 1, "rollout_length": 4}
        small |= {"eval_episodes": 0, "progress": False, "out": tmp_path_factory.mktemp(agent)}
        return jaxrl.train(agent, env, **small, **settings).folder

    return {
        "c51": train("c51", "CartPole-v1", seed=5, seeds=2, activation="tanh"),
        "a2c": train("a2c", "Pendulum-v1"),
    }


def test_a_seed_starts_from_the_run_of_that_seed_or_from_the_one_named(trained, tmp_path):
    def origins(**settings):
        kernels = starts(tmp_path, "c51", "CartPole-v1", trained["c51"], **settings)
        kernels = kernels.weights["q"].params["torso"]["Dense_0"]["kernel"]
        own = jaxrl.load_policy(trained["c51"], 1).parameters.weights.params["torso"]
        return [int(np.array_equal(x, own["Dense_0"]["kernel"])) for x in kernels]

    assert [origins(seed=6), origins(seed=5, seeds=3)] == [[1], [0, 1, 0]]
    assert origins(seeds=2, init_run=1) == [1, 1]


@pytest.mark.parametrize(
    ("agent", "settings", "cause"),
    [
        ("c51", {"activation": "relu"}, "activation: tanh -> relu"),
        ("c51", {"support_max": 77.0}, "support_max: .* -> 77"),
        ("c51", {"grid": {"support_max": [10.0, 77.0]}}, "support_max"),
        ("c51", {"rescale_values": True}, "rescale_values"),
        (
            "c51",
            {"torso": jaxrl.networks.MLP((3,), "relu", True), "hidden": None},
            "torso: built in",
        ),
        ("qrdqn", {"num_quantiles": 101}, "only one has num_atoms"),
    ],
)
def test_weights_are_not_loaded_where_they_would_compute_something_else(
    agent, settings, cause, trained, tmp_path
):
    with pytest.raises(UsageError, match=f"compute something else .*{cause}"):
        starts(tmp_path, agent, "CartPole-v1", trained["c51"], **settings)


def stronger():
    return gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), -20, 20)


def test_actions_keep_their_units_on_a_task_with_other_bounds(trained, tmp_path):
    folder, other = trained["a2c"], jaxrl.make_env(stronger)
    with pytest.raises(UsageError, match="they act in Box"):
        starts(tmp_path, "a2c", other, folder)
    assert starts(tmp_path, "a2c", other, folder, init_keep="torso")
    own, moved = (jaxrl.load_policy(folder, env=x).act([1, 0, 3])[0] for x in (None, other))
    assert own == moved != 0


@pytest.mark.parametrize("entry", ["agent", "env", "Env"])
@pytest.mark.parametrize("has_version", [True, False])
def test_a_stored_config_imports_nothing_unasked(entry, has_version, command, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("theirs.py").write_text("raise AssertionError('imported')")
    config = {"agent": "a2c", "env": "CartPole-v1"} | ({"format_version": 2} if has_version else {})
    del config[entry.lower()]
    Path("run").mkdir()
    Path("run/summary.json").touch()
    Path("run/config.json").write_text(json.dumps(config | {entry: "theirs:make"}))
    for words in ["train"], ["sweep"], ["train", "--help"], ["benchmark"]:
        for place in "run", "run/config.json":
            code, _, errors = command(*words, "--config", place)
            assert (code, "--import theirs" in errors) == (2, True), errors


def test_a_benchmarks_record_is_no_config(command):
    code, _, errors = command("benchmark", "--config", FIXTURES / "benchmark" / "benchmark.json")
    assert (code, "give --out" in errors) == (2, True)


WRITERS = (
    *("export RUN --out policy.jax", "eval RUN --video film.gif", "report RUN"),
    *("train a2c CartPole-v1 --steps 64", "sweep a2c CartPole-v1 --grid gamma=.9 --steps 64"),
    "benchmark --agents a2c --envs CartPole-v1 --steps 64",
)


@pytest.mark.parametrize(
    "words",
    [
        "collect RUN --steps 2000 --out data",
        *(pytest.param(words, marks=pytest.mark.extended) for words in WRITERS),
    ],
)
def test_a_full_disk_is_a_message(words, tmp_path):
    def fill_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    words = [FIXTURES / "dqn" if word == "RUN" else word for word in words.split()]
    process = tiny.start(*words, cwd=tmp_path, preexec_fn=fill_disk)
    errors = process.communicate()[1]
    assert (process.returncode, "too large" in errors) == (1, True), errors
    assert "Traceback" not in errors
    assert not {path.name for path in tmp_path.iterdir()} & {"data", "policy.jax", "film.gif"}
