"""The stored names owe nothing to private classes, to the optimizer or to the metrics."""

import json
from dataclasses import is_dataclass
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.cpu.packing import Packed
from jaxrl.learner.keys import without_keys
from jaxrl.learner.program import Program
from jaxrl.learner.tally import Tally
from jaxrl.runs.store.schema import STORED_NAMES, named_arrays
from tests.agents.small import RAW, plan_of, small
from tests.tiny import linear

NAMES = Path(__file__).parents[1] / "fixtures" / "stored-names.json"
CASES = {
    "r2d2": {"frame_stack": 2},
    "reinforce": {"reset_period_steps": 9, **RAW},
    "td3": {},
    "deictic": {"tabular": True},
}


def shapes_of(name, **settings):
    program = Program(plan_of(*small(name, **settings)))
    return jax.eval_shape(lambda: without_keys(program.init((np.uint32(0), {}, None))))


def classes_in(tree):
    children = jax.tree.leaves(tree, is_leaf=lambda part: part is not tree)
    is_ours = type(tree).__module__.startswith("jaxrl") and (
        is_dataclass(tree) or isinstance(tree, tuple)
    )
    below = (classes_in(child) for child in children if child is not tree)
    return set().union([type(tree)] * is_ours, *below)


@pytest.mark.parametrize("name", CASES)
def test_the_stored_names_are_stated_and_do_not_change(name):
    state = shapes_of(name, **CASES[name])
    assert classes_in(state) - {Packed, Tally} <= STORED_NAMES.keys()
    assert sorted(named_arrays(state)) == json.loads(NAMES.read_text())[name]


def test_neither_packing_nor_the_chain_shows_in_the_names():
    plain = named_arrays(shapes_of("dqn", max_grad_norm=None))
    assert plain["agent/optimizer/adam/mean/torso/Dense_0/kernel"].shape == (4, 5)
    assert named_arrays(shapes_of("dqn", weight_decay=0.1, hidden=(9999,))).keys() == plain.keys()


def test_a_run_resumes_with_a_metric_more_and_a_metric_less(tmp_path):
    def train(name, steps):
        agent = linear(jaxrl.make_env("CartPole-v1").spec)

        def learn(key, state, own, rollout, step):
            state, metrics = agent.learn(key, state, rollout, step)
            return state, own, metrics | dict.fromkeys(name, 2.0)

        wrapped = jaxrl.wrap(agent, "extra", learn=learn)
        options = {"log_every": 16, "eval_episodes": 0, "out": tmp_path, "progress": False}
        return jaxrl.train(wrapped, "CartPole-v1", steps=steps, **options).metrics

    train("a", 16)
    config = json.loads((tmp_path / "config.json").read_text())
    del config["fingerprints"]  # As a user does who knows that the new code trains the same.
    (tmp_path / "config.json").write_text(json.dumps(config))
    metrics = train("bc", 32)
    np.testing.assert_array_equal([metrics["a"], metrics["c"]], [[2, np.nan], [np.nan, 2]])
