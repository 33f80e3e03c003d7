import csv
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import jaxrl
from jaxrl import UsageError
from jaxrl.report import write_report
from jaxrl.report.entries import gather
from jaxrl.runs.launch.population import Member, Populations
from jaxrl.runs.spec.search import Range, Search
from jaxrl.runs.store.lineage import ancestry, winners
from tests import tiny

pytestmark = [pytest.mark.extended, pytest.mark.filterwarnings("ignore::UserWarning")]

RATES = Search(grid={}, random={"learning_rate": Range("log", 1e-4, 1.0, False)})
pbt = partial(jaxrl.sweep, tiny.linear, sampler="pbt", eval_episodes=2, progress=False)


def population(returns, seeds=None):
    members = [
        Member(run=i, seed=seed, settings={"learning_rate": 0.01}, earlier=x)
        for i, (x, seed) in enumerate(zip(returns, seeds or [0] * len(returns), strict=True))
    ]
    return Populations(members=members, num_envs=4)


def test_the_bottom_quarter_copies_from_the_top_quarter_of_its_own_population():
    before = population([5, 0, 7, 3, 1, 6, 2, 4, 100, 101], [0] * 8 + [1] * 2)
    drawn = [before.ranked(step, [False] * 10, RATES)[1] for step in range(1, 30)]
    assert {frozenset(sources) for sources in drawn} == {frozenset({1, 4, 8})}
    assert ({x[1] for x in drawn}, {x[8] for x in drawn}) == ({2, 5}, {9})


def test_the_diverged_are_all_replaced_and_the_equal_and_the_unscored_are_not():
    assert population([9, 9, 9, 1]).ranked(1, [True] * 3 + [False], RATES)[1] == {0: 3, 1: 3, 2: 3}
    assert population([5, 5, 5, None]).ranked(1, [False] * 4, RATES)[1] == {}
    assert population([1, 2]).ranked(1, [True, True], RATES)[1] == {}


def test_a_copy_takes_no_part_until_it_has_ended_an_episode():
    after, sources = population([1, 2, 3, 4]).ranked(1, [False] * 4, RATES)
    assert (sources, after.entries()[0]["recent_return"]) == ({0: 3}, None)
    assert {frozenset(after.ranked(x, [False] * 4, RATES)[1].items()) for x in range(2, 20)} == {
        frozenset({(1, 3)})
    }
    reports = [SimpleNamespace(metrics={"episode_return": 0.0}, episodes=1)] * 4
    assert after.after(reports).entries()[0]["recent_return"] == 3


def test_a_few_early_failures_do_not_outweigh_the_episodes_still_under_way():
    member = Member(run=0, seed=0, settings={}, earlier=500.0, total=20.0, episodes=1)
    assert (member.recent_return(num_envs=4), member.recent_return(num_envs=1)) == (380, 20)


def test_a_setting_is_scaled_or_redrawn_and_a_discount_by_its_distance_from_one():
    priors = {"gamma": Range("uniform", 0.5, 0.991, False), "clip": [0.4, 0.1, 0.2, 0.3]}
    search, random = Search(grid={}, random={**RATES.random, **priors}), np.random.default_rng(0)
    point = {"learning_rate": 0.01, "gamma": 0.99, "clip": 0.2}
    points = [search.perturbed(point, random) for _ in range(2000)]
    for name, steps in {"learning_rate": (0.008, 0.012), "gamma": (0.991, 0.988)}.items():
        shares = [np.mean([one[name] == step for one in points]) for step in steps]
        assert shares == pytest.approx([0.375, 0.375], abs=0.04)
    assert np.mean([one["clip"] in (0.1, 0.3) for one in points]) == pytest.approx(0.875, abs=0.04)


def test_a_winner_is_chosen_in_training_and_followed_back_through_its_copies():
    def run(score, *copies):
        copies = [{"step": step, "from": source, "settings": step} for step, source in copies]
        return {"seed": 0, "status": "finished", "steps": 40, "settings": 0, "copies": copies} | {
            "recent_return": score,
            "eval_return": -score,
        }

    runs = [run(1, (30, 1)), run(2, (10, 0), (30, 2)), run(3, (10, 0), (20, 1))]
    assert winners(runs) == [2]
    assert ancestry(runs, 2) == [(0, 0, 10, 0), (1, 10, 20, 10), (2, 20, 40, 20)]


def test_a_population_copies_weights_revives_the_diverged_and_resumes_exactly(tmp_path):
    def interrupt_at(step):
        def interrupt(line):
            if line["step"] == step:
                raise KeyboardInterrupt

        return interrupt

    # With a rate of 0 a member keeps the weights that it has, and with 1e30 it diverges.
    rates = {"learning_rate": [0.0, 0.05, 1e30]}
    run = partial(pbt, "CartPole-v1", random=rates, samples=4, seeds=2, steps=960, log_every=64)
    run = partial(run, exploit_every=192)
    whole = run(out=tmp_path / "whole")
    for step in 192, 448:  # At a ranking, and between two.
        with pytest.raises(KeyboardInterrupt):
            run(out=tmp_path / "broken", callback=interrupt_at(step))
    broken = run(out=tmp_path / "broken")
    np.testing.assert_equal(broken.metrics, whole.metrics)
    assert broken.summary["runs"] == whole.summary["runs"]

    runs = whole.summary["runs"]
    copies = list(csv.DictReader((whole.folder / "lineage.csv").read_text().splitlines()))
    assert len(copies) == sum(len(run["copies"]) for run in runs)
    assert all(runs[int(copy["from"])]["seed"] == int(copy["seed"]) for copy in copies)
    revived = [i for i, run in enumerate(runs) if run["settings"]["learning_rate"] == 1e30]
    assert revived
    for index in revived:
        assert (runs[index]["copies"][0]["step"], runs[index]["copies"][0]["return"]) == (192, None)
        assert whole.metrics["step"][whole.metrics["run"] == index].max() > 192
    for index, run in enumerate(runs):  # The settings that were recorded are those that trained.
        assert (run["status"] == "diverged") == (run["final_settings"]["learning_rate"] == 1e30)
        if run["status"] == "finished":
            assert whole.policy(index).agent.learning_rate == run["final_settings"]["learning_rate"]

    (entry,) = gather([whole.folder])
    assert (entry.name, entry.scores.tolist()) == (
        "tests.tiny:linear PBT",
        whole.best["eval_returns"],
    )
    files = write_report([whole.folder], tmp_path / "report.html")
    assert list(files.glob("*-schedule-of-learning*rate.pdf"))


def test_on_a_gymnasium_task_a_copy_takes_the_weights_of_its_source():
    result = pbt(
        "gymnasium:CartPole-v1",
        random={"gamma": "uniform:0.1:0.9", "learning_rate": [1e-30, 1e30]},
        samples=4,
        steps=400,
        exploit_every=320,
        workers=1,
        log_every=400,
    )
    copied = [(i, x) for i, run in enumerate(result.summary["runs"]) for x in run["copies"]]
    kept = [(i, x["from"]) for i, x in copied if x["settings"]["learning_rate"] < 1]
    assert kept
    for index, source in kept:
        np.testing.assert_array_equal(*(result.policy(i).parameters for i in (index, source)))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"grid": {"n_step": [1, 3]}}, "random settings alone"),
        ({"random": {"n_step": [1, 3]}}, "only floats"),
        ({"random": {"env.gravity": "uniform:1:9"}}, "make the task easy"),
        ({"samples": 1}, "at least 2 members"),
        ({"confirm_seeds": 3}, "remove confirm_seeds"),
        ({"sampler": "random", "exploit_every": 9}, "no effect without sampler pbt"),
        ({"max_memory_gb": 0.05, "samples": 64}, "of its 64 members fit in memory"),
    ],
)
def test_what_a_population_cannot_do_is_refused(tmp_path, given, message):
    given = {"sampler": "pbt", "random": {"gamma": "uniform:0.5:1"}} | given
    with pytest.raises(UsageError, match=message):
        jaxrl.sweep("dqn", "CartPole-v1", out=tmp_path / "new", **given)
    assert not (tmp_path / "new").exists()
