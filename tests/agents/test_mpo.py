"""A test for each line that defines MPO."""

from dataclasses import replace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

from jaxrl.distributions import Gaussian
from tests.agents.test_algorithms import DISCRETE, Table, build, learn, the_target

approx = pytest.approx


class Normal(nn.Module):
    @nn.compact
    def __call__(self, state):
        mean, raw = (self.param(name, nn.initializers.zeros, (1,)) for name in ("mean", "raw"))
        return Gaussian(0 * state[:, :1] + mean, 0 * state[:, :1] + raw)


class Linear(nn.Module):
    """`slope` times the action's last element, or its square."""

    power: int = 1

    @nn.compact
    def __call__(self, obs, action):
        return self.param("slope", nn.initializers.ones, ()) * action[:, -1] ** self.power


def mpo(head=None, power=1, **settings):
    samples = {} if head else {"action_samples": 5000}
    fixed = {"head": head or Normal(), "critic_network": Linear(power), "n_step": 1}
    return build("mpo", loss=the_target, **fixed | samples | settings)


def setting(online=None, target=None, **duals):
    """Sets the actor's heads and the duals, and ruins the online critic, which nothing may read."""

    def with_head(weights, head):
        head = jax.tree.map(jnp.float32, head, is_leaf=lambda x: isinstance(x, list))
        return replace(
            weights, params=weights.params | {"head": weights.params["head"] | (head or {})}
        )

    def edit(state):
        actor, own = state.actor, state.parts["objective"]
        actor = replace(
            actor, weights=with_head(actor.weights, online), target=with_head(actor.target, target)
        )
        critic = with_head(state.critic.weights, {"critic_0": {"slope": -99.0}})
        raw = {k: jnp.full_like(own["duals"][k], np.log(np.expm1(x))) for k, x in duals.items()}
        parts = {"objective": own | {"duals": own["duals"] | raw}}
        return replace(
            state, actor=actor, critic=replace(state.critic, weights=critic), parts=parts
        )

    return edit


def step_of(before, after, name):
    """The gradient that SGD at 0.1 has followed."""
    return (
        before.actor.weights.params["head"][name] - after.actor.weights.params["head"][name]
    ) / 0.1


def test_the_critic_backs_up_the_target_policys_mean_value_of_clipped_actions_without_entropy():
    metrics = learn(mpo(power=2), setting({"mean": [-5.0]}, {"mean": [1.0]}))[-1]
    square = stats.norm(1, 0.5).expect(lambda a: np.clip(a, -1, 1) ** 2)
    assert metrics["loss"] == approx(1 + 0.5 * square, abs=0.01)


def test_the_mean_follows_both_sets_of_weights_and_is_held_to_its_target():
    duals = {"temperature": 1.0, "penalty_temperature": 0.2, "mean_multiplier": 3.0}
    before, after, metrics = learn(mpo(), setting({"mean": [0.6]}, {"mean": [0.5]}, **duals))
    actions = np.linspace(-3, 4, 7001)
    prior, clipped = stats.norm(0.5, 0.5).logpdf(actions), actions.clip(-1, 1)
    weights = softmax(prior + clipped) + softmax(prior - np.abs(actions - clipped) / 0.2)
    fit, hold = -weights @ (actions - 0.6) / 0.25, 3 * 0.1 / 0.25
    assert step_of(before, after, "mean") == approx(fit + hold, abs=0.05)
    assert metrics["actor_mean_kl"] == approx(0.1**2 / 2 / 0.25, rel=1e-4)
    assert metrics["actor_std_kl"] == 0
    # The deviation is fitted about the target's mean. At a raw 0, d log(std) is 0.5 / log 2.
    spread = -weights @ ((actions - 0.5) ** 2 / 0.25 - 1) * 0.5 / np.log(2)
    assert step_of(before, after, "raw") == approx(spread, abs=0.03)


def test_each_dual_takes_one_step_of_adam_towards_its_bound_and_has_a_floor():
    edit = setting({"mean": [0.2]}, temperature=0.1, penalty_temperature=1.53e-8)
    before, after, _ = learn(mpo(penalty_kl=9.0), edit)
    old, new = (state.parts["objective"]["duals"] for state in (before, after))
    assert (old["mean_multiplier"], old["std_multiplier"]) == (10, 1000)
    assert new["temperature"] - old["temperature"] == approx(0.01, rel=0.01)
    assert new["mean_multiplier"] - old["mean_multiplier"] == approx(0.01, rel=0.01)
    assert new["std_multiplier"] - old["std_multiplier"] == approx(-0.01, rel=0.02)
    assert -18 <= new["penalty_temperature"] < old["penalty_temperature"]


def test_discrete_actions_are_all_weighed_under_the_target_policy():
    agent, old = mpo(Table(((0, 0), (0, 0))), spec=DISCRETE), np.log([[0.8, 0.2], [0.4, 0.6]])
    edit = setting(target={"table": old.tolist()}, temperature=1.0, multiplier=2.0)
    before, after, metrics = learn(agent, edit)
    assert metrics["loss"] == approx(1 + 0.5 * 0.6)
    assert step_of(before, after, "table")[0, 0] == approx(
        (0.5 - 0.5954) + 2 * (0.5 - 0.8), abs=1e-3
    )


def test_both_targets_are_copied_once_in_a_period():
    edit = setting({"mean": [0.3]})
    _, waiting, copied, _ = learn(mpo(target_delay=2, action_samples=2), edit, times=2)
    assert waiting.actor.target.params["head"]["mean"] == 0
    assert waiting.critic.target.params["head"]["critic_0"]["slope"] == 1
    for own in copied.actor, copied.critic:
        jax.tree.map(np.testing.assert_array_equal, own.target, own.weights)
