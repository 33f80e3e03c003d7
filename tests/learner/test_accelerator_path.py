"""What `train` does only on an accelerator, run on a CPU that claims to be one."""

import numpy as np
import pytest

import jaxrl
from jaxrl.learner.layout import Layout
from jaxrl.learner.stepper import CompiledStepper
from tests import tiny


@pytest.mark.parametrize("pause_seconds", [1e-9, 1e9])
def test_chunks_do_not_depend_on_the_clock_and_change_no_result(pause_seconds, monkeypatch):
    agent, calls, advance = tiny.LinearQ(4), [], CompiledStepper.advance
    size = agent.num_envs * agent.rollout_length
    options = {"steps": 130 * size, "log_every": 94 * size, "eval_episodes": 0, "progress": False}
    expected = jaxrl.train(agent, "CartPole-v1", **options).policy().parameters

    def counted(stepper, state, iteration, stop):
        reached = advance(stepper, state, iteration, stop)
        calls.append(reached[1] - iteration)
        return reached

    monkeypatch.setattr(Layout, "on_cpu", False)
    monkeypatch.setattr(CompiledStepper, "advance", counted)
    monkeypatch.setattr("jaxrl.runs.launch.driver._PAUSE_SECONDS", pause_seconds)
    weights = jaxrl.train(agent, "CartPole-v1", **options).policy().parameters
    assert calls == [32, 32, *[1] * 32, 32, 1, 1]
    np.testing.assert_allclose(weights, expected, rtol=1e-4)
