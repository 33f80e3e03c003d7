import errno
import json
import os
import signal
from functools import partial

import numpy as np
import pytest

import jaxrl
from jaxrl import UsageError
from jaxrl.envs import EnvFailure
from jaxrl.runs.store.folder import read_config, read_metrics, read_summary
from tests.tiny import Corridor, assert_same_runs, linear, start, wait_for

train = partial(
    jaxrl.train, linear, "CartPole-v1", steps=1600, seeds=2, eval_episodes=2, progress=False
)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(out=tmp_path_factory.mktemp("unbroken")).folder


def signal_at(step, number=signal.SIGINT):
    return lambda row: row["step"] == step and os.kill(os.getpid(), number)


def contents(folder):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


@pytest.mark.parametrize(
    ("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
@pytest.mark.extended
def test_a_signal_saves_and_the_same_call_resumes_exactly(tmp_path, unbroken, number, error):
    with pytest.raises(error):
        train(out=tmp_path, callback=signal_at(800, number))
    assert [(run["status"], run["steps"]) for run in read_summary(tmp_path)["runs"]] == [
        ("interrupted", 800)
    ] * 2
    rows = []
    train(out=tmp_path, callback=rows.append)
    assert rows[0]["step"] > 800
    assert_same_runs(tmp_path, unbroken)


@pytest.mark.extended
def test_sigkill_at_any_moment_changes_no_bit(tmp_path, command):
    words = ["train", "dqn", "CartPole-v1", "--steps", "8k", "--prioritized", "--memory", "gru"]
    words += ["--hidden", "4", "--memory-size", "4", "--batch-size", "4", "--eval-episodes", "0"]
    assert command(*words, "--out", "whole")[0] == 0
    saves = tmp_path / "killed" / "checkpoints" / "batch-0"
    for moment in ".step-2016.partial/*", "step-5024":  # In the middle of a save, and after one.
        process = start(*words, "--out", "killed", "--checkpoint-every", "1000")
        wait_for(lambda moment=moment: saves.exists() and any(saves.glob(moment)), process)
        process.kill()
        process.communicate()
    code, _, err = command("train", "--out", "killed")
    assert code == 0
    assert "resuming from step" in err
    assert_same_runs(tmp_path / "killed", tmp_path / "whole")
    records = [
        tmp_path / name / "checkpoints/batch-0/step-8000/record.json"
        for name in ("whole", "killed")
    ]
    whole, killed = (json.loads(path.read_text())["arrays"] for path in records)
    assert whole == killed  # The checksum of every leaf.


def test_intervals_change_no_result(tmp_path, unbroken):
    result = train(out=tmp_path, log_every=70, eval_every=500, checkpoint_every=700)
    expected = jaxrl.load_policy(unbroken, 1, agent=linear)
    np.testing.assert_array_equal(result.policy(1).parameters, expected.parameters)
    evaluated = result.metrics["step"][~np.isnan(result.metrics["eval_return"])]
    assert evaluated.tolist() == [512, 1008, 1504, 1600] * 2


def test_a_finished_run_is_left_alone_and_other_settings_are_refused(unbroken, capsys):
    before = contents(unbroken)
    train(out=unbroken)
    assert "already finished" in capsys.readouterr().err
    for change, message in [
        ({"gamma": 0.5}, "gamma: 0.8 -> 0.5"),
        ({"steps": 100}, "steps: 1600 -> 100"),
        ({"seeds": 3}, "seeds: 2 -> 3"),
        ({"env_settings": {"gravity": 1}}, "env.gravity: 9.8 -> 1.0"),
    ]:
        with pytest.raises(UsageError, match=message):
            train(out=unbroken, **change)
    with pytest.raises(UsageError, match="holds another run"):
        jaxrl.train("dqn", "CartPole-v1", out=unbroken)
    assert contents(unbroken) == before


def test_a_larger_budget_extends_a_run(tmp_path, unbroken, capsys):
    train(out=tmp_path, steps=800, log_every=160)
    train(out=tmp_path)
    assert "schedules" in capsys.readouterr().err
    assert read_config(tmp_path)["steps"] == 1600
    assert_same_runs(tmp_path, unbroken)  # This agent has no schedule.


def test_a_live_folder_and_a_foreign_one_are_refused(tmp_path):
    def second_process(row):
        with pytest.raises(UsageError, match="in use by another process"):
            train(out=tmp_path / "run", steps=16)

    train(out=tmp_path / "run", steps=16, callback=second_process)
    with pytest.raises(UsageError, match="not a run folder"):
        train(out=tmp_path)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("arrays.npz", lambda data: data[:-9]),
        ("record.json", lambda data: data.replace(b'"updates": ', b'"updates": 1')),
    ],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, unbroken, name, damage):
    with pytest.raises(KeyboardInterrupt):
        train(out=tmp_path, checkpoint_every=400, callback=signal_at(960))
    path = tmp_path / "checkpoints/batch-0/step-960" / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.warns(UserWarning, match="step-960 is damaged.*using step-800"):
        train(out=tmp_path)
    assert_same_runs(tmp_path, unbroken)


def test_a_full_disk_leaves_the_last_checkpoint(tmp_path, unbroken, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill(row):
        if row["step"] == 1120:
            monkeypatch.setattr("jaxrl.runs.store.checkpoints.write_json", full)

    with pytest.raises(KeyboardInterrupt):
        train(out=tmp_path, callback=signal_at(480))
    with pytest.raises(OSError, match="No space"):
        train(out=tmp_path, checkpoint_every=1200, callback=fill)
    left = {path.name for path in (tmp_path / "checkpoints/batch-0").iterdir()}
    assert left == {".training", ".tried", "step-480"}
    monkeypatch.undo()
    train(out=tmp_path)
    assert_same_runs(tmp_path, unbroken)


@pytest.mark.parametrize(
    ("then", "message"),
    [("raise", "raised ZeroDivisionError in step"), ("nan", "NaN"), ("shape", "shape")],
)
def test_a_failing_gymnasium_task_is_named_and_the_run_is_kept(tmp_path, then, message):
    run = partial(jaxrl.train, linear, steps=640, out=tmp_path, eval_episodes=0, progress=False)
    with pytest.raises(EnvFailure, match=message):
        run(partial(Corridor, 50, then))
    (entry,) = read_summary(tmp_path)["runs"]
    assert (entry["status"], entry["steps"]) == ("failed", 256)
    assert run(Corridor).summary["runs"][0]["status"] == "finished"
    metrics = read_metrics(tmp_path)
    assert metrics["step"].tolist() == list(range(64, 641, 64))
    assert set(metrics["episode_return"]) == {3}  # No episode spans the restart.


def test_seeds_run_in_waves_and_a_run_too_large_is_refused(tmp_path, unbroken):
    result = train(out=tmp_path / "waves", max_memory_gb=6e-6)
    assert [batch["runs"] for batch in result.summary["batches"]] == [[0], [1]]
    assert_same_runs(result.folder, unbroken)
    with pytest.raises(UsageError, match="lower replay_capacity"):
        jaxrl.train("dqn", "MinAtar/Breakout-v1", replay_capacity=2 * 10**9, out=tmp_path / "huge")
    assert not (tmp_path / "huge").exists()


def test_tensorboard_and_wandb_get_the_metrics(tmp_path, monkeypatch):
    for name in "CONFIG", "CACHE", "DATA":
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    import wandb

    with wandb.init(project="mine", dir=tmp_path) as mine:
        train(out=tmp_path / "run", tensorboard=True, wandb="tests")
        mine.log({"is_still_open": 1})
        assert wandb.run is mine
    (events,) = (tmp_path / "run/tensorboard/run-1").iterdir()
    assert events.read_bytes().count(b"episode_return") == 10
    (offline,) = (tmp_path / "run/wandb").glob("offline-*/*.wandb")
    assert b"run-1/episode_return" in offline.read_bytes()
