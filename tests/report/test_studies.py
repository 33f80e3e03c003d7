"""Reports over several tasks, and what curves show."""

import re
from pathlib import Path

import numpy as np
import pytest
from rliable import library, metrics

import jaxrl.report
from jaxrl import UsageError
from jaxrl.report import plot_curves
from jaxrl.report.baselines import read_references
from jaxrl.report.entries import gather
from jaxrl.runs.benchmarks.suites import all_suites
from tests.report.folders import edit_summary, rows_of, table, write_run


@pytest.fixture(autouse=True)
def without_figures(monkeypatch, tmp_path):
    """Drawing takes most of a report's time, and `test_report.py` covers it."""
    monkeypatch.setattr(jaxrl.report.pictures, "save_all", lambda *_: {})
    monkeypatch.chdir(tmp_path)


def values(statistic):
    rows = rows_of("aggregate.csv")
    return {row["name"]: float(row["value"]) for row in rows if row["statistic"] == statistic}


def test_the_aggregates_are_rliables_and_names_stay_text(command):
    ends = {"=A<i>-v0": (-200, -100), "B&_-v0": (0, 1000), "C-v0": (1, 2)}
    random = np.random.default_rng(0)
    normalised = {name: random.gamma(2, 0.4, (6, 3)) for name in ("ppo", "@mine%")}
    for name, scores in normalised.items():
        for place, (env, (low, high)) in enumerate(ends.items()):
            returns = low + (high - low) * scores[:, place]
            write_run(f"study/deep/{place}/{name}", returns.tolist(), name, env)
    lines = [f"{env},{low},{high}\n" for env, (low, high) in ends.items()]
    Path("ends.csv").write_text("env,random,expert\n" + "".join(lines))
    assert command("report", "study", "--reference", "ends.csv")[0] == 0

    theirs = {
        "iqm": metrics.aggregate_iqm,
        "median": metrics.aggregate_median,
        "mean": metrics.aggregate_mean,
        "optimality_gap": metrics.aggregate_optimality_gap,
    }
    np.random.seed(0)  # rliable draws from the global generator.
    points, intervals = library.get_interval_estimates(
        normalised, lambda x: np.array([one(x) for one in theirs.values()]), reps=1500
    )
    rows = rows_of("aggregate.csv")
    assert list(rows[0]) == ["name", "statistic", "value", "low", "high"]
    assert [row["name"] for row in rows] == ["'@mine%"] * 4 + ["ppo"] * 4
    for row in rows:
        name, place = row["name"].lstrip("'"), [*theirs].index(row["statistic"])
        low, high = intervals[name][:, place]
        assert float(row["value"]) == pytest.approx(points[name][place])
        found = float(row["low"]), float(row["high"])
        assert found == pytest.approx((low, high), abs=0.08 * (high - low))

    first, second, _ = rows_of("tasks.csv")
    assert (first["task"], list(first)[1:4]) == (
        "'=A<i>-v0",
        ["'@mine%", "'@mine% low", "'@mine% high"],
    )
    assert float(second["ppo"]) == pytest.approx(1000 * theirs["iqm"](normalised["ppo"][:, 1]))
    assert "<i>" not in Path("report.html").read_text()
    latex = Path("report_files/tasks.tex").read_text()
    assert r"Task & @mine\% & ppo" in latex
    assert re.search(
        r"B\\&\\_-v0 & \$\\mathbf\{[\d.]+\}\$ \{\\scriptsize\$\[[\d.]+, [\d.]+\]\$\}", latex
    )


def test_unlike_scales_are_never_averaged_silently(command):
    write_run("runs/a", [110, 110], env="CartPole-v1")
    write_run("runs/b", [-76.6, -76.6, 0], env="Acrobot-v1")
    write_run("runs/c", [210], "ppo", env="CartPole-v1")
    err = command("report", "runs")[2]
    for text in err, Path("report.html").read_text():
        assert "There is no reference" in text
        assert "for want of a score on each: ppo" in text
    assert values("mean") == {"dqn": pytest.approx((0.5 + 1 / 3) / 2)}

    random = all_suites()["classic"].scores["Acrobot-v1"][0]
    beyond = (2 + random / (random + 76.6)) / 3
    for name in "ab":
        edit_summary(f"runs/{name}", benchmark={"suite": "classic"})
    assert "no reference" not in command("report", "runs")[2]
    assert values("mean") == {"dqn": pytest.approx(((110 - 22.3) / (500 - 22.3) + beyond) / 2)}

    assert command("report", "runs/a")[0] == 0
    assert not Path("report_files/aggregate.csv").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("env,random,expert\nA-v0,0,1\n", "no random and expert score for B-v0"),
        ("env,random,expert\nA-v0,0,1\nB-v0,,1\n", "no random and expert score for B-v0"),
        ("env,random,expert\nA-v0,0,1\nB-v0,5,5\n", "must be above the random one"),
        ("env,random,expert\nA-v0,0,1\nB-v0,0,1\nb-v0,0,2\n", "two scores"),
        ("env,score\nA-v0,0\n", "needs the columns env, random and expert"),
    ],
)
def test_a_reference_that_does_not_fit_is_refused_before_anything_is_written(
    command, text, message
):
    for env in "A-v0", "B-v0":
        write_run(f"runs/{env}", [1], env=env)
    Path("ends.csv").write_text(text)
    code, _, err = command("report", "runs", "--reference", "ends.csv")
    assert (code, message in err, Path("report_files").exists()) == (2, True, False)


def test_a_reference_as_a_spreadsheet_saves_it():
    text = "Scores;;;\r\nGame;Source;Human;Random score\r\nA-v0;a paper;1e3;-1.443,5\r\n;;;\r\n"
    Path("ends.csv").write_text(text, encoding="utf-8-sig")
    assert read_references(Path("ends.csv")) == {"a-v0": (-1443.5, 1000)}


def test_a_run_is_named_by_its_agent_and_what_differs_on_its_task():
    for env, tuned_rate, gamma in ("A-v0", 0.1, 0.9), ("B-v0", 0.2, 0.99):
        write_run(f"{env}/tuned", [1], env=env, learning_rate=tuned_rate, gamma=gamma, seeds=3)
        write_run(f"{env}/fast", [1], env=env, learning_rate=0.5, gamma=gamma, seeds=5)
        write_run(f"{env}/x/ppo", [1], "ppo", env, gamma=gamma)
        write_run(f"{env}/y/ppo", [1], "ppo", env, gamma=gamma)
    names = ["dqn (learning_rate=0.5)", "dqn (learning_rate=by task)", "ppo [x]", "ppo [y]"]
    assert [one.name for one in gather(["."])] == names * 2
    labels = {"All": "A-v0", "Mine": ["A-v0/fast", "A-v0/x"]}
    names = ["Mine (agent=dqn)", "All (agent=dqn)", "Mine (agent=ppo)", "All (agent=ppo)"]
    assert [one.name for one in gather([], labels=labels)] == names
    with pytest.raises(UsageError, match="two labels"):
        gather([], labels={"One": "A-v0", "Two": "./A-v0"})


def test_a_metric_is_scored_by_the_evaluation_if_that_has_it(command):
    for name, env in ("a", "A-v0"), ("b", "B-v0"):
        write_run(name, [100, 200], env=env)
        lines = "0,0,10,0.1,9\n0,0,20,0.2,7\n1,1,10,0.1,9\n1,1,20,0.2,3\n"
        Path(name, "metrics.csv").write_text("run,seed,step,episode_success,loss\n" + lines)
        edit_summary(name, [{"eval_info": {"success": x}} for x in (0.5, 1.0)])
    assert "no reference" not in command("report", "a", "b", "--metric", "success")[2]
    assert (table()["dqn"]["mean"], values("iqm")) == ("0.75", {"dqn": 0.75})
    assert command("report", "a", "--metric", "Loss")[0] == 0
    assert table()["dqn"]["mean"] == "5.0"
    assert "did you mean 'success'" in command("report", "a", "--metric", "sucess")[2]


def test_curves_do_not_dip_between_the_moments_when_all_environments_time_out():
    write_run("run", [1], num_envs=100)
    # In each round one episode fails early, and then 99 reach the time limit together.
    lines = [
        f"0,0,{20 * i + 10},10,{100 * i + 1}\n0,0,{20 * i + 20},500,{100 * i + 100}\n"
        for i in range(3)
    ]
    Path("run/metrics.csv").write_text("run,seed,step,episode_return,episodes\n" + "".join(lines))
    axes = plot_curves({"A": "run"}).axes[0]
    assert axes.lines[0].get_ydata() == pytest.approx([10, *[495.1] * 5])
    assert "last 100 episodes" in axes.get_ylabel()
    narrow = plot_curves({"A": "run"}, window=2).axes[0].lines[0].get_ydata()
    assert narrow == pytest.approx([10, 500, 255, 500, 255, 500])


@pytest.mark.parametrize(("clock", "seconds"), [({"clock": {"10": 1.0}}, [1, 8]), ({}, [4, 8])])
def test_curves_are_drawn_against_wall_time(clock, seconds):
    write_run("run", [1, 2])
    edit_summary("run", batches=[{"runs": [0, 1], "train_seconds": 8.0, **clock}])
    axes = plot_curves({"A": "run"}, x_axis="time").axes[0]
    assert (axes.lines[0].get_xdata().tolist(), axes.get_xlabel()) == (
        seconds,
        "Seconds of training",
    )
