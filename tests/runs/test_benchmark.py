import json
import os
import socket
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import jaxrl
from jaxrl import UsageError
from jaxrl.report.entries import gather
from jaxrl.runs.benchmarks.choices import read_choices
from jaxrl.runs.benchmarks.study import folder_name, read_study
from jaxrl.runs.benchmarks.suites import all_suites
from jaxrl.runs.spec.config import read_config_file
from jaxrl.runs.store.folder import read_config, read_summary
from tests import tiny

LINEAR, SMALL = "tests.tiny:linear", {"steps": 64, "eval_episodes": 2, "progress": False}


def checkpoints(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("arrays.npz")}


def test_a_benchmark_grows_by_what_is_new_and_each_pair_is_an_ordinary_run(command):
    small = "--steps", 64, "--eval-episodes", 2, "--out", "study"
    code, out, err = command("benchmark", "--agents", LINEAR, "--envs", "cartpole-v1", *small)
    assert (code, "[1/1]" in err, "100%" in err) == (0, True, True)
    before = checkpoints("study")
    assert "already finished" in command("benchmark", "--agents", LINEAR, "--out", "study")[2]
    assert "--import tests.tiny" in command("benchmark", "--out", "study")[2]

    envs = "CartPole-v1,heavy=CartPole-v1(gravity=20)"
    agents = f"{LINEAR},../slow={LINEAR}(learning-rate=1e-2)"
    code, out, _ = command("benchmark", "--agents", agents, "--envs", envs, "--seeds", 2, *small)
    assert (code, out.split()[2:4]) == (0, [LINEAR, "../slow"])
    assert before.items() < checkpoints("study").items()
    assert [(one.task, one.name, len(one.scores)) for one in gather(["study"])] == [
        (task, agent, 2) for task in ("CartPole-v1", "heavy") for agent in (LINEAR, "../slow")
    ]
    config = read_config(Path("study/heavy", folder_name("../slow")))
    assert (config["learning_rate"], config["env_settings"]["gravity"]) == (0.01, 20)

    grown = Path("study/CartPole-v1/tests.tiny-linear")
    jaxrl.train(tiny.linear, "CartPole-v1", seeds=2, out="alone", **SMALL)
    for path in Path("alone/policies").iterdir():
        ours, theirs = (np.load(x)[""] for x in (grown / "policies" / path.name, path))
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)
    assert "already finished" in command("train", LINEAR, "--out", grown)[2]
    clock = read_summary(grown)["batches"][1]["clock"]
    assert ([*clock], sorted(clock.values())) == (["16", "32", "48", "64"], [*clock.values()])

    before = checkpoints("study")
    code, _, err = command("benchmark", "--agents", agents, "--gamma", 0.1, "--out", "study")
    assert (code, "gamma: 0.8 -> 0.1" in err, checkpoints("study")) == (2, True, before)


class Fragile(tiny.Corridor):
    """Fails in training until the file `mended` exists: by an error, or by ending its process."""

    def __init__(self, mended, crashes):
        super().__init__()
        self.mended, self.crashes, self.count = mended, crashes, 0

    def step(self, action):
        self.count += 1
        if self.count > 8 and not os.path.exists(self.mended):
            os._exit(9) if self.crashes else 1 / 0
        return super().step(action)


def test_a_failed_pair_stops_no_other_and_is_tried_again(tmp_path):
    envs = {"fragile": partial(Fragile, str(tmp_path / "mended"), False), "sound": tiny.Corridor}
    run = partial(jaxrl.benchmark, {"q": tiny.linear}, envs, out=tmp_path / "study", workers=1)
    with pytest.warns(UserWarning, match="q on fragile failed.*ZeroDivisionError"):
        result = run(**SMALL)
    assert list(result.failures) == [("q", "fragile")]
    np.testing.assert_equal(result.scores, {"q": [[np.nan, 3]]})
    assert "Traceback" in (tmp_path / "study/fragile/q/error.txt").read_text()
    (tmp_path / "mended").touch()
    np.testing.assert_equal(run(progress=False).scores, {"q": [[3, 3]]})
    assert not (tmp_path / "study/fragile/q/error.txt").exists()


@pytest.mark.extended
def test_a_worker_that_crashes_loses_only_its_own_pair(tmp_path):
    envs = {"sound": tiny.Corridor, "fragile": partial(Fragile, str(tmp_path / "none"), True)}
    with pytest.warns(UserWarning, match="its process ended"):
        result = jaxrl.benchmark([LINEAR], envs, out=tmp_path, workers=2, **SMALL)
    np.testing.assert_equal(result.scores, {LINEAR: [[3, np.nan]]})


@pytest.mark.extended
def test_each_pair_can_be_a_slurm_job(tmp_path):
    result = jaxrl.benchmark(
        LINEAR, "CartPole-v1", out=tmp_path, slurm={"cluster": "local"}, **SMALL
    )
    assert np.isfinite(result.scores[LINEAR]).all()
    assert len(list(tmp_path.glob("slurm/*_submitted.pkl"))) == 1


@pytest.mark.extended
def test_two_machines_train_each_pair_once(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        cluster = f"--coordinator 127.0.0.1:{free.getsockname()[1]} --num-processes 2"
    words = f"benchmark --agents a={LINEAR},b={LINEAR} --envs CartPole-v1 --steps 64 {cluster}"
    machines = [tiny.start(*words.split(), "--out", tmp_path, "--process-id", i) for i in (0, 1)]
    outputs = [machine.communicate(timeout=240) for machine in machines]
    assert [machine.returncode for machine in machines] == [0, 0], outputs
    assert outputs[0][0] == outputs[1][0]
    tiny.assert_same_runs(tmp_path / "CartPole-v1/a", tmp_path / "CartPole-v1/b")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.toml", 'suite = "Classic Control"\nagents = ["PPO", "short=ppo(epochs=2)"]'),
        ("b.toml", 'suite = "classic"\n[agents.ppo]\n[agents.short]\nagent = "ppo"\nepochs = 2'),
        ("c.yaml", "Suite: classic\nAgents:\n- ppo\n- {name: short, agent: ppo, epochs: 2}"),
        ("d.yaml", "suite: [classic]\nagents:\n  ppo:\n  short: ppo(epochs=2)"),
    ],
)
def test_every_form_of_config_names_the_same_study(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    study = read_study(read_config_file(tmp_path / name), tmp_path / "new", ())
    agents = {"ppo": {"agent": "ppo"}, "short": {"agent": "ppo", "epochs": 2}}
    assert json.loads(json.dumps(study.record["agents"])) == agents
    assert list(study.tasks) == ["CartPole-v1", "Acrobot-v1", "MountainCar-v0"]


def test_a_suite_gives_way_to_a_budget_and_keeps_its_scores_for_its_own_tasks(tmp_path):
    given = {"agents": "dqn", "suite": "atari100k", "envs": "ALE/Pong-v5(steps=5)"}
    study = read_study(given, tmp_path, ())
    alien = study.config("dqn", "ALE/Alien-v5")
    assert (len(study.tasks), alien["steps"]) == (26, 100_000)
    assert alien["env_settings"] == {"sticky_actions": 0, "noop_max": 30}
    study = read_study(given | {"steps": 7}, tmp_path, ())
    assert [study.config("dqn", f"ALE/{x}-v5")["steps"] for x in ("Alien", "Pong")] == [7, "5"]
    assert study.labels("dqn", "ALE/Pong-v5")["suite"] == "atari-100k"
    study = read_study(given | {"env_settings": {"max_episode_steps": 9}}, tmp_path, ())
    assert study.labels("dqn", "ALE/Pong-v5")["suite"] is None


def test_every_task_of_every_suite_exists():
    gymnasium.register_envs(__import__("ale_py"))
    for suite in all_suites().values():
        for task, (random, expert) in suite.scores.items():
            assert task in jaxrl.names.TASKS or task in gymnasium.registry
            assert random < expert


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(UsageError, match="is not a benchmark"):
        jaxrl.benchmark("ppo", suite="classic", out=tmp_path)


def test_a_variants_name_may_have_brackets():
    choices = read_choices("agent", "A2C (ours)=a2c(hidden=[8]),B (n=3, big)=dqn,ppo(epochs=2)")
    assert [*choices] == ["A2C (ours)", "B (n=3, big)", "ppo (epochs=2)"]
    assert [one.what for one in choices.values()] == ["a2c", "dqn", "ppo"]


@pytest.mark.parametrize(("version", "noop_max"), [(2, 0), (3, 30)])
def test_a_stored_atari_100k_benchmark_keeps_its_starts(version, noop_max, tmp_path):
    record = {"format_version": version, "agents": {"dqn": {"agent": "dqn"}}, "options": {}}
    record |= {"envs": {"ALE/Pong-v5": {"env": "ALE/Pong-v5"}}}
    record |= {"suites": {"ALE/Pong-v5": "atari-100k"}}
    (tmp_path / "benchmark.json").write_text(json.dumps(record))
    config = read_study({}, tmp_path, ()).config("dqn", "ALE/Pong-v5")
    assert config["env_settings"] == {"sticky_actions": 0, "noop_max": noop_max}
