"""PPO's limits on a policy's move and on an episode's cost."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import Rollout, Step, TimeStep, UsageError, parts
from tests.agents.small import small
from tests.agents.test_algorithms import DISCRETE, KEY, LEANING, build, learn
from tests.agents.test_context import HostStairs, Stairs
from tests.tiny import Corridor

approx = pytest.approx


def test_target_kl_drops_the_update_that_finds_the_policy_too_far_and_all_after_it():
    ppo = partial(build, "ppo", head=LEANING, minibatches=1, normalize_advantages=False, clip=9.0)
    _, two, of_two = learn(ppo(epochs=2))
    _, stopped, metrics = learn(ppo(epochs=9, target_kl=float(2 * of_two["kl"] / 1.5 * 1.01)))
    assert metrics["updates"] == 2
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-5), stopped.weights, two.weights)
    assert metrics["kl"] == approx(learn(ppo(epochs=3))[-1]["kl"], rel=1e-4)
    assert learn(ppo(epochs=9, target_kl=99.0))[-1]["updates"] == 9


def estimate(costs, last, state=None, rewards=None, limit=25.0):
    """The estimator's answer on one environment's steps, where every value is 0."""
    estimator = jaxrl.agents.ppo(
        DISCRETE, cost_limit=limit, gamma=0.0, cost_rate=0.1, cost_gain=2.0
    ).estimator
    last = jnp.array([False, *last])[:, None]
    cost, reward = (jnp.array([0.0, *x])[:, None] for x in (costs, rewards or costs))
    first = jnp.roll(last, 1, 0).at[0].set(False)
    rows = TimeStep(
        obs=cost, reward=reward, discount=1 + 0 * cost, first=first, last=last, info={"cost": cost}
    )
    rollout = Rollout(timestep=rows, action=cost[1:])
    context = parts.Context(key=KEY, step=Step.final(), batch=rollout)
    context = replace(context, state=estimator.init_state(context) | (state or {}))

    def rewards_of(rows):
        return rows.reward[1:], 0 * rows.discount[1:]

    return estimator(None, rollout, rewards_of, lambda _, name=None: 0 * cost, None, context)


def test_the_multiplier_follows_the_undiscounted_cost_of_whole_episodes_across_rollouts():
    waiting = estimate([10, 5], [False, False], {"integral": 0.5})
    assert (waiting.metrics["cost_multiplier"], waiting.state["running"]) == (0.5, 15)
    ended = estimate([20, 999, 1], [True, False, False], waiting.state)
    assert (ended.metrics["cost_return"], ended.state["running"]) == (35, 1)
    assert ended.metrics["cost_multiplier"] == approx(0.5 + 0.1 * 0.4 + 2 * 0.4)


def test_the_multiplier_is_never_negative_and_its_error_is_bounded():
    under = estimate([1], [True])
    assert under.metrics["cost_multiplier"] == under.state["integral"] == 0
    assert (
        estimate([1e6], [True]).state["integral"]
        == estimate([1], [True], limit=0.0).state["integral"]
        == approx(0.1)
    )


def test_the_two_advantages_are_mixed_whatever_the_unit_of_cost():
    for unit in 1, 1000:
        mixed = estimate([0, 2 * unit], [False] * 2, {"integral": 3.0}, rewards=[5, 1]).result
        assert mixed.advantages.ravel().tolist() == approx([(1 + 3) / 4, (-1 - 3) / 4])
        assert mixed.returns.ravel().tolist() == [5, 1]
        assert mixed.other_returns["cost"].ravel().tolist() == approx([0, np.sqrt(2)])


@pytest.mark.parametrize("task", [Stairs(), pytest.param(HostStairs, marks=pytest.mark.extended)])
def test_a_critic_of_its_own_learns_the_costs(task):
    env = jaxrl.make_env(task)
    agent, _ = small("ppo", env, cost_limit=30.0, learning_rate=0.02, rollout_length=16)
    result = jaxrl.train(agent, env, steps=3000, log_every=300, eval_episodes=0, progress=False)
    assert set(result.metrics["cost_return"].tolist()) == {60}
    assert (np.diff(result.metrics["cost_multiplier"]) > 0).all()
    assert result.metrics["cost_value_loss"][-1] < 0.1 * result.metrics["cost_value_loss"][0]


@pytest.mark.parametrize("task", ["CartPole-v1", Corridor])
def test_a_limit_on_a_task_without_costs_is_refused(task):
    with pytest.raises(UsageError, match=r'info\["cost"\]'):
        jaxrl.train("ppo", task, cost_limit=1, steps=512, hidden=(2,), progress=False)
