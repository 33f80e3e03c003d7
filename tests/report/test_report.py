import json
import re
from pathlib import Path

import pytest

from jaxrl import UsageError
from jaxrl.report import plot_curves
from jaxrl.report.baselines import Baseline, read_baselines
from tests.report.folders import kinds, table, write_run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_diverged_and_unfinished_runs_are_shown_and_names_stay_text(command):
    write_run("a", [100, 200, 300, "diverged"], gamma=0.5)
    write_run("b=c", [50, 60, "running"], gamma=0.9)
    write_run("<b>", ["running"], gamma=0.9)
    Path("paper.csv").write_text("env;name;score\nCartPole-v1;<b>;499,5\n")
    labels = "--label=<script>=a", "--label==1+1=b=c", "--label=a_b&$c%=<b>"
    assert command("report", *labels, "--baseline", "paper.csv")[0] == 0
    rows, page = table(), Path("report.html").read_text()
    assert [rows["<script>"][x] for x in ("iqm", "mean", "diverged")] == ["150.0", "152.5", "1"]
    assert [rows["'=1+1"][x] for x in ("iqm", "unfinished")] == ["40.0", "1"]
    assert rows["<b>"]["published"] == "499.5"
    assert not re.search(r'<script|<b>|(src|href)="(http|//)', page)
    assert all(
        text in page for text in ("&lt;script&gt;", "Too few seeds", "Diverged runs", "gamma")
    )
    latex = Path("report_files/table.tex").read_text()
    assert r"\textless{}script\textgreater{}" in latex
    assert r"a\_b\&\$c\%" in latex
    assert kinds() == {f"CartPole-v1-{x}" for x in ("curves", "final-scores", "improvement")}


def test_sweeps_and_several_tasks_get_their_figures(command):
    points = [{"gamma": gamma, "noisy": noisy} for gamma in (0.5, 0.9) for noisy in (False, True)]
    write_run("sweep", [1, 2], points=points, grid={"gamma": [], "noisy": []})
    write_run("other", [3, 4], env="Acrobot-v1")
    assert command("report", "--label", "DQN=.")[0] == 0
    assert kinds() >= {"aggregate-curve", "aggregate-scores", "performance-profiles"}
    assert kinds() >= {"CartPole-v1-DQN-sensitivity-to-gamma", "CartPole-v1-DQN-gamma-by-noisy"}
    assert len(table()) == 5


def test_only_an_earlier_report_is_replaced(command):
    write_run("run", [1])
    Path("mine.html").write_text("precious")
    assert "is not a report" in command("report", "run", "--out", "mine.html")[2]
    assert Path("mine.html").read_text() == "precious"
    assert [command("report", "run")[0] for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("env,name,score\nA-v0,Müller,-1443.5\nB-v0,x,1\n", "utf-8"),
        ('Task,Agent,Return\r\na-v0,Müller,"-1,443.5"\r\n', "utf-8-sig"),
        ("sep=;\nPublished scores;;\n\nenv;name;score\nA-v0;Müller;-1.443,5\n;;\n", "cp1252"),
        (
            "game\tMüller\tother\nA-v0\t\N{MINUS SIGN}1\N{NARROW NO-BREAK SPACE}443,5\tn/a\n",
            "utf-16",
        ),
    ],
)
def test_baselines_as_spreadsheets_save_them(tmp_path, text, encoding):
    (tmp_path / "b.csv").write_bytes(text.encode(encoding))
    assert read_baselines(tmp_path / "b.csv", ["A-v0"]) == [Baseline("A-v0", "Müller", -1443.5)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("env;name;score\nA-v0;x;1.443\n", "'1.443' on line 2 may be a decimal or thousands"),
        ("env,name,score\nA-v0,x,14,5\n", "line 2 has more cells"),
        ("env,name,score\nA-v0,x,high\n", "line 2 has 'high'"),
        ("a,b\n1,2\n", "needs the columns"),
    ],
)
def test_a_doubtful_baseline_is_refused(tmp_path, text, message):
    (tmp_path / "b.csv").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_baselines(tmp_path / "b.csv", ["A-v0"])


def test_best_shows_a_sweep_by_its_winner_on_fresh_seeds(command):
    points = [{"gamma": 0.5}, {"gamma": 0.9}]
    write_run("sweep", [90, 90], points=points)
    write_run("plain", [5, 7])
    code, _, err = command("report", "sweep", "plain", "--best")
    assert (code, "no best setting on fresh seeds" in err) == (2, True)

    write_run("sweep/confirmation/setting-0", [1, 1], points=points[:1])  # Of a shorter budget.
    write_run("sweep/confirmation/setting-1", [10, 20], points=points[1:])
    summary = json.loads(Path("sweep/summary.json").read_text())
    summary["best"] = {"settings": points[1], "eval_return": 15, "seeds": [2, 3]}
    Path("sweep/summary.json").write_text(json.dumps(summary))
    assert command("report", "--best", "sweep", "plain")[0] == 0
    assert {name: row["mean"] for name, row in table().items()} == {
        "dqn sweep (gamma=0.9)": "15.0",
        "dqn": "6.0",
    }
    assert "biased" not in Path("report.html").read_text()


def test_any_metric_is_drawn_under_the_given_label(tmp_path):
    write_run(tmp_path / "run", [1, 2, "diverged"])
    rows = "0,0,10,4,1\n0,0,20,4,3\n1,1,10,7,3\n1,1,20,7,5\n2,2,10,1,900\n"
    (tmp_path / "run/metrics.csv").write_text("run,seed,step,episode_return,q_value\n" + rows)
    for metric, values in ("q_value", [2, 4]), ("episode_return", [4, 4]):
        figure = plot_curves({"Ours": tmp_path / "run"}, metric)
        assert figure.axes[0].lines[0].get_ydata().tolist() == values
        assert figure.legends[0].get_texts()[0].get_text() == "Ours"
    with pytest.raises(UsageError, match="did you mean 'q_value'"):
        plot_curves({"Ours": tmp_path / "run"}, "qvalue")
    with pytest.raises(UsageError, match="one run folder of its own"):
        plot_curves({"A": tmp_path / "run", "B": tmp_path / "run"})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("env,A,B,Mean\nA-v0,1,3,2\n", {"A": 1, "B": 3, "Mean": 2}),
        ("env,paper,score\nA-v0,A,1\nA-v0,B,3\n", {"A": 1, "B": 3}),
        ("env,score,std\nA-v0,1,3\n", {"baseline": 1}),
        ('env,name,score\nA-v0,A,"1,443"\n', "decimal or thousands"),
        ("env,name,score\nA-v0,A,1\nA-v0,A,2\n", "two scores"),
    ],
)
def test_no_name_or_score_of_a_baseline_is_lost(tmp_path, text, expected):
    (path := tmp_path / "b.csv").write_text(text)
    if isinstance(expected, str):
        with pytest.raises(UsageError, match=expected):
            read_baselines(path, ["A-v0"])
    else:
        assert {one.name: one.score for one in read_baselines(path, ["A-v0"])} == expected
