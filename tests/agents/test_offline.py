"""A test for each line that defines an offline agent, on networks whose outputs are set by hand."""

import math
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl import losses
from jaxrl.networks import MLP
from tests.agents.small import small
from tests.agents.test_algorithms import (
    CONTINUOUS,
    DISCRETE,
    KEY,
    Noise,
    Table,
    approx,
    build,
    learn,
    the_target,
    with_critics,
)
from tests.datasets.logs import LINE, counting, random_play


def test_the_expectile_loss_weighs_errors_by_their_sign_and_its_target_is_constant():
    assert losses.expectile_loss(jnp.zeros(2), jnp.array([2.0, -2.0]), 0.75).tolist() == [3, 1]
    assert jax.grad(losses.expectile_loss, (0, 1))(0.0, 2.0, 0.75) == (-3, 0)


def test_the_conservative_penalty_counts_only_legal_actions():
    q, mask = jnp.log(jnp.array([[1.0, 3, 1000]])), jnp.array([[True, True, False]])
    assert losses.conservative_penalty(q, jnp.array([0]), mask=mask)[0] == approx(math.log(4))


def test_cql_adds_alpha_times_the_penalty_on_the_mean_of_the_quantiles():
    head = Table((((0, 0), (1, 3)), ((0, 0), (0, 0))))
    plain, conservative = (
        learn(build("cql", head=head, alpha=alpha, num_quantiles=2))[-1]["loss"] for alpha in (0, 3)
    )
    assert conservative - plain == approx(3 * math.log(1 + math.e**2))


def test_cloning_is_a_squared_error_after_tanh_in_half_widths_or_a_cross_entropy():
    wide = replace(CONTINUOUS, action_space=spaces.Box(0, 4, (2,)))
    agent = build("bc", spec=wide, head=Table(((1, 0), (0, 0))), gamma=0.99)
    assert learn(agent, taken=3)[-1]["loss"] == approx(((math.tanh(1) - 0.5) ** 2 + 0.25) / 2)
    agent = build("bc", head=Table(((1, 0), (0, 0))), gamma=0.99)
    assert learn(agent, taken=1)[-1]["loss"] == approx(math.log(1 + math.e))


@pytest.mark.parametrize("size", [4.0, -40.0])
def test_td3bc_divides_the_first_critic_by_its_size_and_adds_the_squared_error(size):
    frozen_critics = {"critic_hidden": (1,), "loss": lambda q, _: 0 * q}
    agent = build("td3bc", head=Table(((0,), (0,))), **frozen_critics, normalize_observations=False)
    _, after, _ = learn(agent, with_critics(size, -99.0, slope=1.0), taken=0.5)
    slope = 2.5 / abs(size) + 2 * 0.5
    assert after.actor.weights.params["head"]["table"][0, 0] == approx(0.1 * slope)


def with_state_values(now, after):
    def edit(state):
        state = with_critics(5.0, 3.0)(state)
        head = {"Dense_0": {"kernel": jnp.array([[now], [after]]), "bias": jnp.zeros(1)}}
        weights = replace(state.value.weights, params=state.value.weights.params | {"head": head})
        return replace(state, value=replace(state.value, weights=weights))

    return edit


def implicit(**settings):
    return build("iql", **{"head": Noise(0.0), "critic_hidden": (1,)} | settings)


@pytest.mark.parametrize(("now", "weight"), [(1.0, 0.7), (6.0, 0.3)])
def test_iql_moves_v_first_then_weighs_the_actor_and_backs_up_the_new_v(now, weight):
    agent = implicit(loss=the_target, beta=0.5, polyak_rate=0.25)
    _, after, metrics = learn(agent, with_state_values(now, 8.0), taken=0.5)
    assert metrics["value_loss"] == approx(weight * (3 - now) ** 2), "towards the lower critic"
    step = 0.1 * 2 * weight * (3 - now)  # Of both the kernel's entry and the bias.
    assert metrics["value"] == approx(now + 2 * step)
    assert metrics["advantage_weight"] == approx(math.exp(0.5 * (3 - now - 2 * step)))
    density = 0.5**2 / 2 + math.log(2 * math.pi) / 2
    assert metrics["actor_loss"] == approx(metrics["advantage_weight"] * density)
    assert metrics["loss"] / 2 == approx(1 + 0.5 * (8 + step))
    assert after.actor.target is after.value.target is None


def test_iql_caps_its_weights_and_moves_its_target_critics():
    before, after, metrics = learn(
        implicit(beta=1e3, polyak_rate=0.25), with_state_values(0.0, 0.0)
    )
    assert metrics["advantage_weight"] == approx(100)
    old, new, target = (
        x.params["head"]["output_0"]["bias"]
        for x in (before.critic.weights, after.critic.weights, after.critic.target)
    )
    assert new != old
    assert target == approx(0.75 * old + 0.25 * new)


def test_iql_anneals_only_its_actor_and_along_a_cosine():
    agent = jaxrl.agents.iql(CONTINUOUS)
    step = jaxrl.Step(iteration=jnp.int32(1), iterations=jnp.int32(3), size=1)
    moves = [
        replace(one, transform=optax.sgd(1)).descend(
            lambda x: (-x, None), 0.0, optax.sgd(1).init(0.0), step
        )
        for one in (agent.actor_optimizer, agent.optimizer)
    ]
    assert [move.params for move in moves] == approx([0.75, 1])


class Logged:
    spec = LINE

    def open(self, seeds):
        raise AssertionError("offline learning steps no task")


def test_normalisers_and_the_reward_scale_come_from_the_data_and_then_stay():
    data = jaxrl.load_dataset(counting(), LINE)
    agent = jaxrl.agents.iql(LINE, hidden=(2,), batch_size=4, normalize_observations=True)
    learner = jaxrl.make_learner(agent, Logged(), dataset=data, updates=3)
    state, metrics = jax.jit(learner.run)(KEY)
    policy, seen = agent.policy(state.agent), [10, 11, 0, 1, 20]
    assert policy.reward_scale == approx((90 - 3) / 1000), "the fragment, with -6, does not count"
    for weights in *policy.weights.values(), state.agent.critic.target:
        assert weights.moments.mean[0] == approx(np.mean(seen))
        assert weights.moments.variance[0] == approx(np.var(seen))
    assert metrics["updates"].tolist() == [1, 1, 1]


def test_a_sample_stops_at_its_episodes_end_and_bootstraps_only_from_a_time_limit():
    seen = set()

    def noting(batch, after, scores, source_scores):
        ends = [x[:, -1, 0] for x in batch.stacks()]
        rows = jnp.stack([batch.stacks()[0][:, 0, 0], *ends, batch.reward, batch.discount], -1)
        jax.debug.callback(lambda x: seen.update(map(tuple, x.tolist())), rows)
        return jaxrl.parts.Greedy()(batch, after, scores, source_scores)

    spec = replace(LINE, action_space=DISCRETE.action_space)
    data = jaxrl.load_dataset(counting(actions=np.zeros(7, int)), spec)
    agent = jaxrl.agents.dqn(
        spec, torso=MLP(()), target_rule=noting, frame_stack=2, gamma=0.5, normalize_rewards=False
    )
    task = type("Task", (Logged,), {"spec": spec})()
    jax.block_until_ready(jaxrl.make_learner(agent, task, dataset=data, updates=2).run(KEY))
    assert seen == {  # The frame before, the source, the destination, the reward, the discount.
        (0, 0, 2, 2, 0.25),
        (0, 1, 2, 2, 0.5),
        (10, 10, 11, 65, 0),
        (10, 11, 11, 50, 0),
        (20, 20, 21, -6, 0.5),
    }


@pytest.mark.parametrize(
    ("name", "settings"),
    [("bc", {"memory": "gru"}), ("sac", {"memory": "lstm"}), ("cql", {}), ("iqn", {}), ("iql", {})],
)
def test_any_agent_with_replay_learns_offline_or_with_the_data_in_its_batches(name, settings):
    env = jaxrl.make_env("CartPole-v1")
    agent, data = small(name, env, **settings)[0], jaxrl.load_dataset(random_play(env), env)
    for budget in {"updates": 5}, {"steps": 40, "dataset_share": 0.5}:

        def run(data, budget=budget):
            return jaxrl.make_learner(agent, env, dataset=data, **budget).run(KEY)

        state, metrics = jax.eval_shape(run, data)
        assert metrics["loss"].shape == (5,)
        assert (state.agent.replay is None) == ("updates" in budget)
