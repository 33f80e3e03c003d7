"""A test for each line that defines Retrace, HL-Gauss, V-trace and BTR in an agent."""

import math
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import Step, UsageError, losses, parts
from jaxrl.replay import Prioritized
from tests.agents.test_algorithms import (
    DISCRETE,
    LEANING,
    ONLINE,
    Table,
    approx,
    build,
    learn,
    other_target,
    the_target,
    with_value,
)


def at(fraction):
    return Step(iteration=jnp.int32(100 * fraction), iterations=jnp.int32(100), size=1)


def with_extras(agent, extras):
    """The agent, whose rollouts seem to come from another policy."""

    def learn(key, state, own, rollout, step):
        state, metrics = agent.learn(key, state, replace(rollout, extras=extras), step)
        return state, own, metrics

    return jaxrl.wrap(agent, "stale", learn=learn)


@pytest.mark.parametrize(("chance", "trace"), [(0.2, 0.8 * 0.1 / 0.2), (0.05, 0.8)])
def test_retrace_cuts_its_trace_by_the_ratio_to_the_stored_probability(chance, trace):
    settings = {"retrace": True, "trace_decay": 0.8, "retrace_epsilon": 0.2, "sequence_length": 2}
    head = Table(((0, 0), (2, 6)))
    agent = build(
        "dqn", head=head, loss=the_target, rollout_length=3, replay_capacity=18, **settings
    )
    metrics = learn(with_extras(agent, (None, jnp.full((3, 1), chance))))[-1]
    second = 1 + 0.5 * (0.1 * 2 + 0.9 * 6)
    assert metrics["loss"] == approx((second + 0.5 * trace * (second - 2) + second) / 2)


def test_acting_gives_retrace_the_chance_of_its_action():
    agent = build("dqn", head=ONLINE, retrace=True, epsilon_end=0.2, sequence_length=1)
    assert learn(agent)[1].replay.probability[:2].tolist() == approx([0.5, 0.9])


@pytest.mark.parametrize("name", ["dqn", "pqn"])
def test_hl_gauss_classifies_the_scalar_target(name):
    logits = np.log([[0.25] * 4, [0.1, 0.2, 0.3, 0.4]])
    bins = {
        "hl_gauss": True,
        "num_bins": 4,
        "support_min": 0.0,
        "support_max": 8.0,
        "bin_sigma": 0.5,
    }
    once = {"epochs": 1, "minibatches": 1, "trace_decay": 0.0} if name == "pqn" else {}
    agent = build(name, head=Table(np.stack([logits[::-1], logits])), **bins, **once)
    target = 1 + 0.5 * np.dot([0.1, 0.2, 0.3, 0.4], [1, 3, 5, 7])
    each = losses.hl_gauss(logits[::-1], np.full(2, target), 0.0, 8.0, 0.5)
    assert learn(agent)[-1]["loss"] == approx(each.mean() if once else each[0])


def test_ppos_critic_can_be_a_histogram():
    bins = {"hl_gauss": True, "num_bins": 4, "support_min": 0.0, "support_max": 8.0}
    metrics = learn(build("ppo", epochs=1, minibatches=1, **bins), with_value(0.0))[-1]
    assert (metrics["value"], metrics["value_loss"]) == approx((4, math.log(4)))


def test_impala_weighs_an_older_policys_actions_by_their_clipped_ratio():
    agent = build("impala", head=LEANING, loss=the_target)
    now = jax.nn.log_softmax(jnp.array([1.0, 0]))[0]
    stale = with_extras(agent, now - jnp.log(jnp.array([[0.5], [3.0]])))
    metrics = learn(stale, lambda state: replace(state, inner=with_value(4.0)(state.inner)))[-1]
    error = 1 + 0.5 * 4 - 4
    first = 0.5 * (error + 0.5 * error)
    assert metrics["policy_loss"] == approx((first + error) / 2)
    assert metrics["value_loss"] == approx((first**2 + error**2) / 4)


def test_btrs_bonus_comes_from_the_online_network():
    def bonus(**settings):
        agent = build("mdqn", head=Table(((0, 0.5), (0, 0))), loss=the_target, **settings)
        return learn(agent, other_target)[-1]["loss"]

    on_target = 0.9 * 0.03 * math.log(0.5)
    assert bonus(munchausen_online=True) - bonus() == approx(0.9 * -0.5 - on_target, abs=1e-5)
    assert jaxrl.agents.btr(DISCRETE).munchausen_online


def test_btrs_epsilon_decays_exponentially_and_then_stops():
    epsilon = jaxrl.agents.btr(DISCRETE, preset="paper").epsilon
    expected = [1, 0.01 + 0.99 / math.e, 0.01, 0]
    assert [epsilon.at(at(x)) for x in (0, 0.04, 0.5, 0.51)] == approx(expected, abs=1e-5)


def test_btrs_importance_exponent_stays_as_it_starts():
    sampler = jaxrl.agents.btr(DISCRETE).loop.replay.sampler
    assert sampler == Prioritized(0.2, 0.2, anneal=False)
    state = sampler.reset(sampler.init(2), jnp.arange(2), jnp.ones(2, bool))
    state = sampler.update(state, jnp.arange(2), jnp.array([1.0, 32]))
    weights = sampler.choose(state, jnp.array([0.0, 0.99]), jnp.float32(1))[1]
    assert weights.tolist() == approx([1, 0.5**0.2], rel=1e-4)


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("mdqn", {"retrace": True}, "two target rules"),
        ("dqn", {"retrace": True, "n_step": 2}, "n_step has no effect with retrace"),
        ("iqn", {"target_rule": parts.Retrace()}, "not distributions"),
        ("dqn", {"hl_gauss": True, "risk": "cvar:0.1"}, "unknown dqn setting 'risk'"),
        ("dqn", {"hl_gauss": True, "huber_delta": 1.0}, "no effect with hl_gauss"),
        ("ppo", {"hl_gauss": True, "value_clip": 0.2}, "no effect with hl_gauss"),
        ("ppo", {"num_bins": 5}, "no effect without hl_gauss"),
    ],
)
def test_a_combination_that_cannot_work_is_refused(name, settings, words):
    with pytest.raises(UsageError, match=words):
        getattr(jaxrl.agents, name)(DISCRETE, **settings)
