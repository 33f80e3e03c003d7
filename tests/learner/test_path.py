"""`train` is a loop around the pure learner, by the path that the docs give."""

import inspect
import re
from dataclasses import replace
from pathlib import Path

import jax
import pytest

import jaxrl
from tests import tiny
from tests.learner.test_lag import Counting

ARCHITECTURE = Path(__file__).parents[2] / "docs" / "architecture.md"
SMALL = {"steps": 18, "eval_episodes": 0, "progress": False}


@pytest.mark.parametrize(
    ("task", "method", "options"),
    [
        ("CartPole-v1", "step", {}),
        (tiny.Corridor, "learn", {}),
        (tiny.Corridor, "learn", {"policy_lag": 1}),
    ],
)
def test_each_iteration_is_one_call_of_the_pure_learner(task, method, options, monkeypatch):
    plain = getattr(jaxrl.PureLearner, method)

    def marking(learner, *arguments):
        state, metrics = plain(learner, *arguments)
        return replace(state, agent=state.agent + 100), metrics

    monkeypatch.setattr(jaxrl.PureLearner, method, marking)
    assert jaxrl.train(Counting(), task, **SMALL, **options).policy().parameters == 3 * 101


@pytest.mark.parametrize("task", ["Probe/Counter-v0", tiny.Corridor])
def test_the_docs_name_everything_between_train_and_the_agent(task):
    path = []

    class Tracked(Counting):
        def learn(self, *arguments):
            frames = [one.frame for one in reversed(inspect.stack(0))]
            ours = [one for one in frames if one.f_globals["__name__"].startswith("jaxrl.")]
            owners = [one.f_code.co_qualname.partition(".")[0] for one in ours]
            path[:] = dict.fromkeys(re.sub(r"\w*Stepper", "Stepper", name) for name in owners)
            return super().learn(*arguments)

    with jax.disable_jit():
        jaxrl.train(Tracked(), task, **SMALL | {"steps": 6})
    documented = re.findall(r"^\d\. \*\*`(\w+)`", ARCHITECTURE.read_text(), re.MULTILINE)
    assert path == ["train", *documented]
    assert len(documented) <= 8
