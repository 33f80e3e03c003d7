"""The critics' own network, learning rate and subset."""

from dataclasses import replace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import UsageError
from jaxrl.agents.actor_critic.ensemble import Ensemble
from jaxrl.networks import Mode, apply
from jaxrl.networks.normalized import BatchNorms, NormalizedMLP
from tests.agents.small import RAW, small
from tests.agents.test_algorithms import KEY, Noise, build, learn, the_target

pytestmark = pytest.mark.extended


class Level(nn.Module):
    @nn.compact
    def __call__(self, obs, action):
        return self.param("level", nn.initializers.normal(), ()) + 0 * action[:, 0]


def with_levels(state):
    """Target critic i says i + 1, and the online ones ten times that."""

    def levels(weights, factor):
        head = {f"critic_{i}": {"level": jnp.float32(factor * (i + 1))} for i in range(10)}
        return replace(weights, params=weights.params | {"head": head})

    critic = state.critic
    critic = replace(critic, weights=levels(critic.weights, 10), target=levels(critic.target, 1))
    return replace(state, critic=critic)


def rlpd(**settings):
    fixed = {"critic_network": Level(), "head": Noise(0.0), "loss": lambda q, targets: targets}
    return build("rlpd", gamma=0.99, polyak_rate=1e-9, **fixed | settings)


def test_each_target_is_the_lower_of_two_critics_drawn_without_replacement():
    agent = rlpd(updates_per_rollout=2000, backup_entropy=False, tune_temperature=False)
    # The mean minimum is 11/3, and would be 3.85 with replacement.
    assert learn(agent, with_levels)[-1]["loss"] / 10 == pytest.approx(1 + 0.99 * 11 / 3, abs=0.1)


def test_rlpd_backs_up_entropy_and_moves_its_actor_once_last_against_the_mean_of_all():
    metrics = learn(rlpd(target_critics=10, updates_per_rollout=19), with_levels)[-1]
    assert metrics["actor_updates"] == 0
    assert metrics["loss"] / 10 == pytest.approx(1 + 0.99 * (1 + metrics["entropy"]), rel=1e-4)
    metrics = learn(rlpd(updates_per_rollout=20, temperature=0.0), with_levels)[-1]
    assert (metrics["actor_updates"], metrics["actor_loss"]) == (1, pytest.approx(-55))


def test_rlpd_needs_a_data_set_and_takes_half_of_each_batch_from_it(tmp_path):
    with pytest.raises(UsageError, match="give --dataset and --steps"):
        jaxrl.train("rlpd", "Pendulum-v1")
    env = jaxrl.make_env("Probe/Constant-v0", actions="continuous")
    log = {name: np.zeros((4, 1), np.float32) for name in ("observations", "next_observations")}
    log |= {"actions": np.zeros((4, 1)), "rewards": np.full(4, 3.0), "terminals": np.ones(4, bool)}
    sizes = {"num_critics": 2, "batch_size": 512, "hidden": (2,), "warmup_steps": 64}
    result = jaxrl.train("rlpd", env, dataset=log, loss=the_target, steps=66, **sizes | RAW)
    # Half of this task's replayed rows are resets, so a third of what counts pays 1.
    assert result.metrics["loss"][-1] / 2 == pytest.approx((2 * 3 + 1) / 3, abs=0.05)


def test_the_critics_have_a_learning_rate_of_their_own():
    agent, env = small("sac", learning_rate=0.01, critic_learning_rate=0.5, updates_per_rollout=1)
    learner = jaxrl.make_learner(agent, env, steps=8)
    before, after = jax.jit(lambda: (learner.init(KEY), learner.run(KEY)[0]))()
    for name, rate in ("actor", 0.01), ("critic", 0.5):
        old, new = (jax.tree.leaves(agent.weights(x.agent)[name].params) for x in (before, after))
        assert max(np.abs(a - b).max() for a, b in zip(old, new, strict=True)) == pytest.approx(
            rate, rel=1e-3
        )


class Reads(nn.Module):
    @nn.compact
    def __call__(self, obs, action, train):
        assert isinstance(obs, dict), "it gets the observation as a torso would"
        x = jnp.concatenate([*(x.reshape(len(x), -1) for x in jax.tree.leaves(obs)), action], -1)
        x = nn.Dropout(0.1, deterministic=not train)(nn.BatchNorm(not train)(nn.Dense(3)(x)))
        return nn.Dense(1)(x)


def test_a_users_critics_differ_keep_their_statistics_and_score_each_discrete_action():
    env = jaxrl.make_env("BitFlip-v0", bits=3)
    agent, _ = small("sac", env, critic_network=Reads(), num_critics=3, target_critics=2)
    result = jaxrl.train(agent, env, steps=32, eval_episodes=0, progress=False)
    critic = result.policy().parameters.weights["critic"]
    means = [own["BatchNorm_0"]["mean"][0].item() for own in critic.head_stats.values()]
    assert len({0, *means}) == 4
    obs = env.spec.observation_space.sample()
    assert len(set(result.policy().values(obs).tolist())) == 3


def test_critics_that_run_as_one_give_what_they_give_apart():
    layers = NormalizedMLP((3,), batch_norms=BatchNorms())
    apart, inputs = Ensemble(layers, 4, 2), (jax.random.normal(KEY, (5, 3)), jnp.ones((5, 1)))
    variables, subset = apart.init(KEY, *inputs), jnp.array([3, 1])
    for mode, asked in (
        (Mode.LEARN, None),
        (Mode.TARGET, subset),
        (Mode.TARGET, jnp.arange(4)[::-1]),
    ):
        one, other = (
            apply(x, variables, *inputs, asked, mode=mode, key=KEY, mask=jnp.arange(5) > 0)
            for x in (apart, apart.clone(together=True))
        )
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), one, other)


@pytest.mark.parametrize("settings", [{}, {"critic_dropout": 0.1}, {"critic_network": Level()}])
def test_ten_critics_take_no_more_products_than_three(settings):
    def products(critics):
        learner = jaxrl.make_learner(*small("sac", num_critics=critics, **settings), steps=8)
        state = jax.eval_shape(learner.init, KEY)
        return jax.jit(learner.step).lower(state, 0).as_text().count("dot_general")

    assert products(10) == products(3)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("sac", {"target_critics": 3}, "exceeds num_critics"),
        ("tqc", {"critic_network": Level()}, r"return 25 output"),
        ("sac", {"critic_network": Level(), "critic_hidden": (3,)}, "critic_hidden has no effect"),
        ("sac", {"critic_learning_rate": 0.1}, "no effect with your own optimizer"),
        ("sac", {"objective": lambda actor: actor.value.mean()}, "one loss for each sample"),
    ],
)
def test_what_cannot_work_is_refused(name, settings, message):
    with pytest.raises(UsageError, match=message):
        learn(build(name, **settings))
