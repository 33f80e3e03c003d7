import csv
import socket
from functools import partial

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl import UsageError
from jaxrl.learner.stepper import CompiledStepper
from jaxrl.runs.spec.resolve import resolve
from jaxrl.runs.store.folder import read_summary
from tests import tiny
from tests.tiny import assert_same_runs, linear, start, wait_for

pytestmark = pytest.mark.extended

SMALL = {"steps": 160, "eval_episodes": 4, "progress": False}
sweep = partial(jaxrl.sweep, linear, "CartPole-v1", **SMALL)


@pytest.fixture
def compilations(monkeypatch):
    """The times that the agent's `learn` was traced, and a training program lowered."""
    counts, learn = {"traced": 0, "lowered": 0}, tiny.LinearQ.learn
    block = CompiledStepper._run_chunk

    def counted(name, function):
        def call(*arguments):
            counts[name] += 1
            return function(*arguments)

        return call

    monkeypatch.setattr(tiny.LinearQ, "learn", counted("traced", learn))
    monkeypatch.setattr(CompiledStepper, "_run_chunk", counted("lowered", block))
    return counts


def test_floats_compile_once_a_nan_is_flagged_and_a_member_equals_its_solo_run(
    tmp_path, compilations
):
    grid = {"learning_rate": [0.01, 1e30], "env.gravity": [5, 20]}
    with pytest.warns(UserWarning, match="diverged at step 32: loss is not finite"):
        result = sweep(grid=grid, seeds=10, out=tmp_path)
    assert compilations == {"traced": 1, "lowered": 1}
    assert result.axes == grid | {"seed": list(range(10))}
    assert np.isfinite(result.scores[0]).all()
    assert np.isnan(result.scores[1]).all()
    assert [row["status"] for row in result.table] == ["finished"] * 20 + ["diverged"] * 20
    assert len(list(csv.DictReader((tmp_path / "results.csv").open()))) == 40
    assert result.best["seeds"] == list(range(10, 20))
    assert result.best["sweep_return"] == pytest.approx(result.scores[0].mean(-1).max())
    assert result.best["eval_return"] == pytest.approx(np.mean(result.best["eval_returns"]))

    env = jaxrl.make_env("CartPole-v1", gravity=20)
    solo = jaxrl.train(linear(env.spec, 0.01), env, seed=3, **SMALL)
    np.testing.assert_allclose(result.policy(13).parameters, solo.policy().parameters, rtol=1e-4)
    assert not np.allclose(result.policy(3).parameters, solo.policy().parameters, rtol=1e-4)


def test_shapes_are_grouped_and_an_interrupted_sweep_resumes(tmp_path, compilations):
    def interrupt(row):
        if (row["run"], row["step"]) == (1, 80):
            raise KeyboardInterrupt

    grid = {"gamma": [0.5, 0.9], "num_envs": [2, 4]}
    whole = sweep(grid=grid, out=tmp_path / "whole", confirm_seeds=0)
    assert compilations["traced"] == 2
    assert [batch["runs"] for batch in whole.summary["batches"]] == [[0, 2], [1, 3]]
    assert whole.summary["updates"] is None
    with pytest.raises(KeyboardInterrupt):
        sweep(grid=grid, out=tmp_path / "broken", confirm_seeds=0, callback=interrupt)
    jaxrl.sweep(linear, None, out=tmp_path / "broken", progress=False)
    assert_same_runs(tmp_path / "broken", whole.folder)


@pytest.mark.parametrize("sampler", ["random", "optuna"])
def test_a_random_search_stays_in_range(sampler):
    random = {"learning_rate": "log:1e-3:1e-1", "gamma": [0.5, 0.9]}
    rounds = {"round_size": 4} if sampler == "optuna" else {}
    result = sweep(random=random, samples=6, sampler=sampler, confirm_seeds=0, **rounds)
    rates = [row["learning_rate"] for row in result.table]
    assert len(set(rates)) == 6
    assert 1e-3 <= min(rates) < max(rates) <= 1e-1
    assert [len(batch["runs"]) for batch in result.summary["batches"]] == (
        [4, 2] if rounds else [6]
    )


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({}, "sweep is empty"),
        ({"grid": {"gamma": []}}, "gamma has 0 values"),
        ({"grid": {"gama": [0.5]}}, "did you mean 'gamma'"),
        ({"grid": {"env.gravty": [1]}}, "did you mean 'env.gravity'"),
        ({"grid": {"gamma": [0.5, 2]}}, "gamma must be at most 1"),
        ({"grid": {"gamma": [0.5, 0.5]}}, "twice"),
        ({"grid": {"burn_in": [1, 2]}}, "no effect without memory"),
        ({"grid": {"gamma": np.linspace(0, 1, 999), "kappa": range(999)}}, "more than the 100000"),
        ({"random": {"gamma": "log:0:1"}}, "above 0"),
        ({"random": {"gamma": "uniform:1"}}, "must be like"),
    ],
)
def test_a_bad_search_is_refused_before_anything_is_written(tmp_path, search, message):
    with pytest.raises(UsageError, match=message):
        jaxrl.sweep("iqn", "CartPole-v1", out=tmp_path / "new", **search)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    "search",
    [
        {"grid": {"support_min": [-10, 50], "support_max": [100, 10]}},
        {"grid": {"support_min": [-10, 50]}, "random": {"support_max": [100, 10]}},
        *(
            {"random": {"support_min": "uniform:-90:11", "support_max": "uniform:10:99"}}
            | {"sampler": sampler, "samples": 2}
            for sampler in ("optuna", "pbt")
        ),
    ],
)
def test_a_point_that_train_refuses_is_refused_in_a_sweep(tmp_path, search):
    with pytest.raises(UsageError, match="support_m"):
        jaxrl.sweep("c51", "CartPole-v1", out=tmp_path / "new", **search)
    assert not (tmp_path / "new").exists()


def test_a_setting_may_matter_at_some_points_only():
    given = {"agent": "dqn", "env": "CartPole-v1", "grid": {"prioritized": [False, True]}}
    experiment = resolve(given | {"priority_exponent": 0.3})
    assert experiment.config["priority_exponent"] == 0.3
    assert "prioritized" not in experiment.config


def test_gymnasium_workers_and_submitit_jobs_equal_one_process(tmp_path, monkeypatch):
    run = partial(jaxrl.sweep, linear, "gymnasium:CartPole-v1", grid={"gamma": [0.5, 0.9]}, **SMALL)
    alone, rows = run(workers=1, confirm_seeds=0), []
    monkeypatch.delattr("jaxrl.runs.launch.driver.Driver._train")  # Only other processes can train.
    workers = run(workers=2, confirm_seeds=0, callback=rows.append)
    jobs = run(workers=2, confirm_seeds=0, slurm={"cluster": "local"}, out=tmp_path)
    assert len(rows) == len(alone.metrics["step"])
    for other in workers, jobs:
        jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-4), other.metrics, alone.metrics)


@pytest.mark.parametrize("victim", [0, 1])
def test_killing_one_host_stops_the_other_and_a_restart_resumes(tmp_path, victim):
    words = [
        "sweep",
        "tests.tiny:linear",
        "CartPole-v1",
        "--grid",
        "gamma=0.5,0.9",
        "--steps",
        "3M",
    ]
    words += ["--checkpoint-every", "100k", "--confirm-seeds", "0", "--out", tmp_path]

    def launch():
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        cluster = ["--coordinator", address, "--num-processes", 2, "--process-id"]
        return [start(*words, *cluster, index) for index in (0, 1)]

    hosts = launch()
    wait_for(
        lambda: all(any(tmp_path.glob(f"checkpoints/batch-{i}/step-*")) for i in (0, 1)), *hosts
    )
    hosts[victim].kill()
    errors = [host.communicate(timeout=60)[1] for host in hosts][1 - victim]
    assert hosts[1 - victim].returncode == 1
    assert f"error: process {victim} of 2 has ended" in errors
    assert "Traceback" not in errors
    assert "WARNING" not in errors
    if victim:
        hosts = launch()
        assert all("resuming from step" in host.communicate(timeout=200)[1] for host in hosts)
        assert [host.returncode for host in hosts] == [0, 0]
        assert [run["status"] for run in read_summary(tmp_path)["runs"]] == ["finished"] * 2
