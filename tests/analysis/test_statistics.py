import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from rliable import library, metrics

from jaxrl import UsageError, analysis

RANDOM = np.random.default_rng(0)
SCORES = RANDOM.gamma(2, 0.4, size=(7, 5)).round(1)  # Rounded, so that there are ties.
OTHERS = RANDOM.gamma(2, 0.3, size=(4, 5)).round(1)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (analysis.iqm, metrics.aggregate_iqm),
        (analysis.mean, metrics.aggregate_mean),
        (analysis.median, metrics.aggregate_median),
        (analysis.optimality_gap, metrics.aggregate_optimality_gap),
    ],
)
def test_summaries_agree_with_rliable_and_keep_leading_axes(ours, theirs):
    assert_allclose(ours(SCORES), theirs(SCORES))
    assert_allclose(ours([SCORES, 2 * SCORES]), [theirs(SCORES), theirs(2 * SCORES)])


def test_one_task():
    scores = [0, 1, 2, 3, 4, 5, 6, 1000]
    assert analysis.iqm(scores) == analysis.median(scores) == 3.5
    assert analysis.optimality_gap(scores, target=2) == 3 / 8


def test_the_performance_profile_agrees_with_rliable():
    thresholds = np.array([0, 0.5, 1, 9])
    expected = library.score_distributions(SCORES, thresholds)
    assert_allclose(analysis.performance_profile(SCORES, thresholds), expected)


def test_the_probability_of_improvement_agrees_with_rliable():
    expected = metrics.probability_of_improvement(SCORES, OTHERS)
    assert_allclose(analysis.probability_of_improvement(SCORES, OTHERS), expected)
    assert analysis.probability_of_improvement(SCORES, SCORES) == pytest.approx(0.5)


def test_the_interval_agrees_with_rliable():
    np.random.seed(0)  # rliable draws from the global generator.
    _, expected = library.get_interval_estimates({"a": SCORES}, metrics.aggregate_iqm, reps=1500)
    estimate, low, high = analysis.bootstrap_interval(analysis.iqm, SCORES, vectorized=True)
    assert estimate == analysis.iqm(SCORES)
    assert_allclose([low, high], expected["a"].ravel(), atol=0.07 * (high - low))


def test_the_interval_of_a_mean_nears_the_normal_one():
    scores = np.random.default_rng(0).normal(size=200)
    estimate, low, high = analysis.bootstrap_interval(
        np.mean, scores, confidence=0.9, resamples=3000
    )
    assert_allclose([estimate - low, high - estimate], 1.645 * scores.std() / 200**0.5, rtol=0.08)


def test_runs_are_redrawn_within_each_task():
    scores = np.tile([0.0, 100.0], (5, 1))
    assert analysis.bootstrap_interval(analysis.mean, scores, resamples=50) == (50, 50, 50)


def test_a_curve_is_redrawn_whole():
    curves = np.stack([SCORES, SCORES + 1])
    gain = analysis.bootstrap_interval(lambda s: (s[1] - s[0]).mean(), curves, resamples=50)
    assert_allclose(gain, 1)


def test_the_vectorized_path_equals_the_plain_one():
    arguments = analysis.probability_of_improvement, SCORES, OTHERS
    plain = analysis.bootstrap_interval(*arguments, resamples=100)
    assert_allclose(analysis.bootstrap_interval(*arguments, resamples=100, vectorized=True), plain)
    assert plain.low < plain.estimate < plain.high


def test_one_run_has_no_interval():
    assert_allclose(analysis.bootstrap_interval(analysis.iqm, [3.0]), [3, np.nan, np.nan])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: analysis.iqm([1, 2, 3, np.nan]), "give a diverged run a score"),
        (lambda: analysis.iqm([]), "not empty"),
        (lambda: analysis.iqm([[1, 2], [3]]), "as many runs"),
        (lambda: analysis.probability_of_improvement(SCORES, OTHERS.T), "same tasks"),
        (lambda: analysis.bootstrap_interval(analysis.iqm, SCORES, confidence=95), "0.95"),
        (lambda: analysis.bootstrap_interval(analysis.iqm, SCORES, resamples=0), "at least 1"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(UsageError, match=message):
        call()


def test_tables_are_matched_by_the_names_of_their_tasks():
    first = pd.DataFrame({"small": [2.0, 2.1], "large": [200.0, 201.0]})
    second = pd.DataFrame({"large": [100.0, 101.0], "small": [1.0, 1.1]})
    assert analysis.probability_of_improvement(first, second) == 1
    assert analysis.bootstrap_interval(analysis.probability_of_improvement, first, second).low == 1
    with pytest.raises(UsageError, match="same tasks"):
        analysis.probability_of_improvement(first, second.rename(columns={"small": "other"}))


def tidy(scores_by_name):
    rows = [
        {"Algorithm": name, "Game": f"game {task}", "Seed": 10 + run, "step": 99, "Return": x}
        for name, scores in scores_by_name.items()
        for (run, task), x in np.ndenumerate(scores)
    ]
    return pd.DataFrame(rows).sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    "form",
    [
        lambda named: named,
        lambda named: {
            name: pd.DataFrame(x).assign(seed=range(len(x))) for name, x in named.items()
        },
        tidy,
        lambda named: tidy(named).drop(columns="Seed"),
        lambda named: tidy(named).set_index(["Algorithm", "Game", "Seed"]),
        lambda named: tidy(named).pivot(
            index=["Algorithm", "Seed"], columns="Game", values="Return"
        ),
    ],
)
def test_scores_by_name_and_in_tables_give_rliables_answers(form):
    named = {"ours": SCORES, "theirs": OTHERS}
    expected = {name: metrics.aggregate_median(x) for name, x in named.items()}
    assert analysis.median(form(named)) == pytest.approx(expected)
    intervals = analysis.bootstrap_interval(analysis.median, form(named), resamples=20)
    assert {name: x.estimate for name, x in intervals.items()} == pytest.approx(expected)


def test_pairs_are_compared_as_rliable_writes_them():
    pairs, expected = {"a,b": (SCORES, OTHERS)}, metrics.probability_of_improvement(SCORES, OTHERS)
    assert analysis.probability_of_improvement(pairs) == {"a,b": pytest.approx(expected)}
    interval = analysis.bootstrap_interval(analysis.probability_of_improvement, pairs, resamples=9)
    assert interval["a,b"].estimate == pytest.approx(expected)
    against_one = analysis.probability_of_improvement({"a": SCORES, "b": OTHERS}, OTHERS)
    assert against_one == pytest.approx({"a": expected, "b": 0.5})


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.concat([tidy({"a": SCORES})] * 2), "several scores for one run"),
        (
            pd.DataFrame({"task": "A", "step": [1, 2], "score": [0, 9]}),
            "several scores for one run",
        ),
        (tidy({"a": SCORES})[1:], "give every task as many runs"),
        (tidy({"a": SCORES, "b": SCORES[:, 1:]}), "same tasks"),
        (pd.DataFrame({"task": ["A", "B"], "ppo": [1, 2]}), "needs one called score"),
        (pd.DataFrame({"name": ["a", None], "score": [1, 2]}), "has no name"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(table, message):
    with pytest.raises(UsageError, match=message):
        analysis.iqm(table)
