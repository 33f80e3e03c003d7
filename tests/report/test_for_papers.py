"""What goes into a paper: the curve over all tasks, bold scores, and the figures' files."""

import re
from pathlib import Path

import numpy as np
import pytest
from matplotlib.text import Text

from jaxrl.analysis import plots
from jaxrl.report import write_report
from tests.report.folders import kinds, rows_of, write_run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def drawn(monkeypatch, tmp_path):
    """The figures of a report, which are kept instead of being drawn."""
    figures = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plots, "save", lambda figure, *_: figures.append(figure))
    return figures


def write_metrics(name, columns, lines):
    text = "".join(f"{run},{run},{','.join(map(str, rest))}\n" for run, *rest in lines)
    Path(name, "metrics.csv").write_text(f"run,seed,step,{columns}\n{text}")


def test_the_aggregate_curve_is_the_iqm_of_normalised_curves(drawn):
    Path("ends.csv").write_text("env,random,expert\nA,0,10\nB,100,300\n")
    write_run("runs/a", [1, 1], env="A")
    write_run("runs/b", [1, "diverged"], env="B")
    lines = [(0, 10, 1), (0, 20, 6), (1, 10, 2), (1, 20, 8)]
    write_metrics("runs/a", "episode_return", lines)
    lines = [(0, 10, 160), (0, 20, 300), (0, 30, 140), (1, 10, 200)]
    write_metrics("runs/b", "episode_return", lines)
    write_report(["runs"], "report.html", reference="ends.csv", window=1)
    rows = rows_of("aggregate-curve.csv")
    assert [row["step"] for row in rows] == ["10", "20", "30"]
    # A's runs keep their last level, and B's diverged one falls to the lowest seen, which is 1.
    middle_halves = [(0.2, 0.3), (0.6, 0.8), (0.2, 0.6)]
    np.testing.assert_allclose([float(row["iqm"]) for row in rows], np.mean(middle_halves, 1))
    assert all(float(row["low"]) < float(row["iqm"]) < float(row["high"]) for row in rows)


def test_the_best_and_those_that_overlap_it_are_bold(drawn):
    scores = {"best": [8, 9, 10], "near": [5, 7, 9], "far": [1, 2, 3], "alone": [8.5]}
    for name, own in scores.items():
        write_run(f"runs/{name}", own, agent=name, env="A")
        write_run(f"runs/{name}-b", [100 * (name == "far") + x for x in own], agent=name, env="B")
    write_report(["runs"], "report.html")
    latex = {x: Path(f"report_files/{x}.tex").read_text() for x in ("tasks", "table", "aggregate")}
    assert re.findall(r"mathbf{(.*?)}", latex["tasks"]) == ["8.50", "9.00", "7.00", "102.0"]
    assert re.findall(r"textbf{(.*?)}", latex["table"]) == ["9", "8.5", "7", "102"]
    page = Path("report.html").read_text()
    assert page.count("<strong>") == len(re.findall("mathbf|textbf", "".join(latex.values())))


def test_a_smaller_gap_is_the_better_and_a_loss_has_no_best(drawn):
    for name, own in {"good": [9, 10], "poor": [1, 2]}.items():
        for task in "AB":
            write_run(f"runs/{name}{task}", own, agent=name, env=task)
            write_metrics(f"runs/{name}{task}", "loss", [(0, 10, own[0]), (1, 10, own[1])])
    write_report(["runs"], "report.html")
    lines = Path("report_files/aggregate.tex").read_text().splitlines()
    assert [x.count("mathbf") for x in lines if x.startswith(("good", "poor"))] == [4, 0]
    write_report(["runs"], "report.html", metric="loss")
    assert "<strong>" not in Path("report.html").read_text()


def test_figures_fit_a_column_and_an_agent_keeps_its_colour(drawn):
    write_run("runs/1", [5, 6], agent="first", env="A")
    write_run("runs/2", [1, 2], agent="second", env="A", diagnostics=True)
    write_run("runs/3", [7, 8], agent="second", env="B/b")
    write_run("runs/4", [1, 2], agent="first", env="b-B")
    lines = [(run, step, 1, step + run, 0.5) for run in (0, 1) for step in (10, 20)]
    write_metrics("runs/2", "episode_return,q_weight_norm,q_dormant_share", lines)
    write_report(["runs"], "report.html")
    assert {figure.get_figwidth() for figure in drawn} == {3.25, 6.75}
    texts = [text for figure in drawn for text in figure.findobj(Text) if text.get_text()]
    assert min(text.get_fontsize() for text in texts) == 7
    lines = [line for figure in drawn for axes in figure.axes for line in axes.lines]
    colors = [{x.get_color() for x in lines if x.get_label() == y} for y in ("first", "second")]
    assert len(colors[0]) == len(colors[1]) == 1
    assert colors[0] != colors[1]

    assert kinds() >= {"diagnostics-A", "B-b-curves", "b-B-curves-2"}
    assert [axes.get_title() for axes in drawn[-1].axes] == ["q weight norm", "q dormant share"]
    assert drawn[-1].axes[0].lines[0].get_ydata().tolist() == [10.5, 20.5]

    Path("report_files/mine.pdf").touch()
    write_report(["runs/1"], "report.html")
    assert kinds() == {"A-curves", "A-final-scores", "mine"}
