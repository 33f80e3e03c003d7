"""Learning from one rollout while the next is collected."""

import threading
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.errors import EnvFailure
from jaxrl.runs.store.folder import read_summary
from tests import tiny


@dataclass(frozen=True)
class Counting:
    """Its policy is the number of times that it has learned, which acting writes down."""

    on_learning: object = None
    name, settings, num_envs, rollout_length = "counting", {}, 2, 3

    def init(self, key, timestep):
        return jnp.zeros(())

    def initial_memory(self, batch):
        return None

    def policy(self, state):
        return state

    def act(self, key, policy, memory, timestep, step, *, explore):
        return jnp.zeros(timestep.first.shape, int), None, jnp.full(timestep.first.shape, policy)

    def learn(self, key, state, rollout, step):
        if self.on_learning:
            jax.debug.callback(self.on_learning, step.iteration)
        lags = state - rollout.extras
        return state + 1, {"least": lags.min(), "most": lags.max()}


def train(agent, env, **options):
    return jaxrl.train(agent, env, **{"steps": 30, "log_every": 6, "eval_episodes": 0} | options)


@pytest.mark.parametrize("env", ["CartPole-v1", tiny.Corridor])
@pytest.mark.parametrize("lag", [0, 1])
def test_each_rollout_is_collected_by_the_policy_of_lag_iterations_before(env, lag):
    metrics = train(Counting(), env, policy_lag=lag).metrics
    assert metrics["least"].tolist() == metrics["most"].tolist() == [0, lag, lag, lag, lag]


def test_the_pure_learner_lags_alike():
    learner = jaxrl.make_learner(Counting(), "CartPole-v1", steps=18, policy_lag=1)
    assert jax.jit(learner.run)(jax.random.key(0))[1]["most"].tolist() == [0, 1, 1]


def test_the_task_is_stepped_while_the_agent_learns():
    stepped, overlapped = threading.Event(), []

    class Watched(tiny.Corridor):
        steps = 0

        def step(self, action):
            self.steps += 1
            if self.steps > Counting.rollout_length + 1:  # An action of the second rollout.
                stepped.set()
            return super().step(action)

    def on_learning(iteration):
        if iteration == 0:
            overlapped.append(stepped.wait(60))

    train(Counting(on_learning), Watched, policy_lag=1)
    assert overlapped == [True]


@pytest.mark.parametrize("env", ["CartPole-v1", "gymnasium:CartPole-v1"])
def test_a_lagging_run_does_not_depend_on_where_it_pauses(env, tmp_path):
    for every in 16, 10**6:
        train(
            tiny.linear,
            env,
            steps=320,
            log_every=160,
            checkpoint_every=every,
            policy_lag=1,
            out=tmp_path / str(every),
        )
    tiny.assert_same_runs(tmp_path / "16", tmp_path / "1000000")


def test_a_task_that_fails_during_learning_keeps_that_update(tmp_path):
    with pytest.raises(EnvFailure):
        train(Counting(), partial(tiny.Corridor, 6), policy_lag=1, out=tmp_path)
    assert read_summary(tmp_path)["runs"][0]["steps"] == 12
    np.testing.assert_equal(jaxrl.load_policy(tmp_path, agent=Counting()).parameters.item(), 2)
