"""Every run is a row under the task that it had, and one without a score never helps."""

from pathlib import Path

import pytest

import jaxrl.report
from tests import tiny
from tests.report.folders import edit_summary, rows_of, table, write_run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def without_figures(monkeypatch, tmp_path):
    monkeypatch.setattr(jaxrl.report.pictures, "save_all", lambda *_: {})
    monkeypatch.chdir(tmp_path)


def report(**options):
    jaxrl.report.write_report(["runs"], "report.html", **options)


def write_offline(name, scores, **more):
    """A run with no curve, so that nothing shows how low a score can be."""
    write_run(name, scores, **more)
    Path(name, "metrics.csv").unlink()


@pytest.mark.parametrize("status", ["diverged", "failed", "interrupted", "running"])
@pytest.mark.parametrize("env", ["CartPole-v1", "Mine-v0"])
def test_a_run_without_a_score_counts_as_random_play(status, env):
    write_offline("runs/a", [500, status], env=env)
    Path("ends.csv").write_text(f"env,random,expert\n{env},20,500\n")
    report(reference="ends.csv")
    assert [row["score"] for row in rows_of("normalised.csv")] == ["1.0", "0.0"]
    assert [(x["status"], x["score"]) for x in rows_of("runs.csv")][1] == (status, "20.0")


@pytest.mark.parametrize(("env", "iqm"), [("CartPole-v1", "22.3"), ("Mine-v0", "")])
def test_an_agent_that_always_diverged_does_not_get_anothers_score(env, iqm):
    write_offline("runs/good", [500], env=env)
    write_offline("runs/broken", ["diverged"], agent="bc", env=env)
    report()
    assert table()["bc"]["iqm"] == iqm


def test_every_seed_counts_and_every_task_weighs_the_same():
    write_run("runs/a", [1, 1, 0], env="A-v0")
    write_run("runs/a/inside", [0, 0], env="B-v0")
    Path("ends.csv").write_text("env,random,expert\nA-v0,0,1\nB-v0,0,1\n")
    report(reference="ends.csv")
    assert len(rows_of("normalised.csv")) == len(rows_of("runs.csv")) == 5
    (mean,) = [row["value"] for row in rows_of("aggregate.csv") if row["statistic"] == "mean"]
    assert float(mean) == pytest.approx(1 / 3)


def offline(name, digest):
    return {"dataset": f"/data/{name}", "updates": 9, "provenance": {"dataset": digest}}


@pytest.mark.parametrize(
    ("first", "second", "tasks"),
    [
        ({"env_settings": {"g": 1}}, {"env_settings": {"g": 2}}, ["A (g=1)", "A (g=2)"]),
        ({"points": [{"env.g": 1}]}, {"env_settings": {"g": 2}}, ["A (g=1)", "A (g=2)"]),
        ({"points": [{"env.g": 1}]}, {"env_settings": {"g": 1}}, ["A"]),
        ({"points": [{"env.g": 1}, {"env.g": 2}]}, {}, ["A (g=1)", "A (g=2)", "A"]),
        ({}, {"fingerprints": {"env": "Mine() #abcdef123456"}}, ["A", "A Mine()"]),
        ({}, {"eval_max_steps": 5}, ["A", "A (eval_max_steps=5)"]),
        (offline("x", "1"), offline("y", "2"), ["A (dataset=x)", "A (dataset=y)"]),
        (offline("x", "1"), offline("x", "2"), ["A (dataset=x #1)", "A (dataset=x #2)"]),
        (offline("x", "1"), offline("moved", "1"), ["A"]),
        (offline("x", "1"), {}, ["A"]),
    ],
)
def test_what_makes_two_tasks(first, second, tasks):
    write_run("runs/1", [1], env="A", **first)
    write_run("runs/2", [2], "ppo", "custom" if "fingerprints" in second else "A", **second)
    edit_summary("runs/2", env="A")
    report()
    assert [row["task"] for row in rows_of("tasks.csv")] == tasks


def test_a_sweep_over_tasks_has_a_winner_on_each():
    grid = {"learning_rate": [0.0, 0.1], "env.max_episode_steps": [1, 2]}
    result = jaxrl.sweep(tiny.linear, "CartPole-v1", grid=grid, steps=16, out="runs/a")
    assert [one["eval_return"] for one in result.best_by_task] == [2, 1]
    assert result.best == result.best_by_task[0]
    report(best=True)
    assert [row["score"] for row in rows_of("runs.csv")] == ["1.0", "2.0"]
    assert len(rows_of("tasks.csv")[0]) == 4, "they are one agent"
