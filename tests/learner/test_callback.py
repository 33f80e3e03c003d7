"""The compiled loop that calls Python, against the Python loop that calls compiled code."""

from contextlib import closing
from dataclasses import replace
from functools import partial

import chex
import pytest

import jaxrl
from jaxrl.errors import EnvFailure
from jaxrl.learner.callback import CallbackStepper
from jaxrl.learner.host import HostStepper
from jaxrl.learner.trainer import Trainer
from tests.agents.small import plan_of, small
from tests.envs.simulators import Dice

pytestmark = pytest.mark.extended


def trainer_of(loop, plan, monkeypatch):
    monkeypatch.setattr("jaxrl.learner.trainer._stepper_for", lambda *_: loop)
    return closing(Trainer(plan))


@pytest.mark.parametrize(
    ("name", "task", "length"), [("sac", "gymnasium:Pendulum-v1", 1), ("dqn", Dice, 3)]
)
def test_it_trains_as_the_plain_loop_does_wherever_it_pauses(name, task, length, monkeypatch):
    agent, env = small(name, jaxrl.make_env(task, max_episode_steps=5), rollout_length=length)
    plan, ends = plan_of(agent, env, seeds=(0, 1), steps=120), []
    for loop, pause in (HostStepper, 1), (CallbackStepper, 7):
        with trainer_of(loop, plan, monkeypatch) as trainer:
            trainer.start()
            for stop in pause, plan.iterations:
                trainer.advance(stop)
            ends.append(trainer.snapshot())
    assert ends[0].tally.counts.all()
    chex.assert_trees_all_close(*(replace(end, tally=None) for end in ends), rtol=1e-4, atol=1e-6)
    # The tally keeps the rounding error of sums of some hundreds beside them.
    chex.assert_trees_all_close(*(end.tally for end in ends), rtol=1e-4, atol=1e-4)


def test_a_failing_task_leaves_the_state_of_the_last_whole_iteration(monkeypatch):
    agent, env = small("dqn", jaxrl.make_env(partial(Dice, lifetime=12)), rollout_length=3)
    errors = []
    for loop in HostStepper, CallbackStepper:
        with trainer_of(loop, plan_of(agent, env), monkeypatch) as trainer:
            trainer.start()
            with pytest.raises(EnvFailure, match="ZeroDivisionError"):
                trainer.advance(40)
            errors.append((trainer.iteration, trainer.snapshot()))
    assert errors[0][0] == errors[1][0] >= 4
    chex.assert_trees_all_close(*errors, rtol=1e-4, atol=1e-6)


def test_it_serves_only_long_runs_on_tasks_that_any_thread_may_step():
    def loop(task, **changes):
        plan = plan_of(*small("dqn", jaxrl.make_env(task)), steps=10**6)
        return type(Trainer(replace(plan, **changes)).stepper)

    assert loop("gymnasium:CartPole-v1") is CallbackStepper
    assert loop("gymnasium:CartPole-v1", steps=100) is HostStepper
    assert loop(Dice) is HostStepper
