"""`make_learner` under JAX's transformations, and against `train`."""

from dataclasses import dataclass, replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from jax.sharding import Mesh, PartitionSpec

import jaxrl
from jaxrl import EnvSpec, TimeStep, UsageError
from jaxrl.names import AGENTS, SEARCH_AGENTS
from tests.agents.small import CONTINUOUS_AGENTS, RAW, small
from tests.tiny import LinearQ

KEY = jax.random.key(0)
SETTINGS = {
    "dqn": {"prioritized": True, "n_step": 2, "updates_per_rollout": 1, "normalize_rewards": True},
    "r2d2": {"burn_in": 0, "updates_per_rollout": 1, "rollout_length": 12},
    "rainbow": {"updates_per_rollout": 1, "support_min": -3.0, "support_max": 3.0},
    "fqf": {"fraction_rate": 0.0},
    "a2c": {"memory": "gru", "redo_period_steps": 4, "reset_period_steps": 4, "rnd_scale": 0.1}
    | {"normalize_advantages": False, **RAW},
}


@pytest.mark.sampled
# bc has no gamma, and the data of a search changes with it.
@pytest.mark.parametrize("name", [x for x in AGENTS if x not in ("bc", *SEARCH_AGENTS)])
@pytest.mark.extended
def test_a_step_has_the_true_gradient_under_vmap_and_shard_map(name):
    def size_of_update(key, gamma, gravity):
        task = "Pendulum-v1" if name in CONTINUOUS_AGENTS else None
        env = jaxrl.make_env(task or "CartPole-v1", gravity=gravity, max_episode_steps=3)
        # With a large epsilon Adam is smooth enough for finite differences.
        smooth = {"gamma": gamma, "learning_rate": 0.3, "adam_epsilon": 1.0}
        agent, env = small(
            name, None if name == "deictic" else env, **smooth | SETTINGS.get(name, {})
        )
        learner = jaxrl.make_learner(agent, env, steps=1000)
        state = start = learner.init(key)
        if name == "reinforce":  # It learns from the rollout before.
            state, _ = learner.step(state, 0)
        state, _ = learner.step(state, int(name == "reinforce"))
        trained = getattr(agent, "parameters", agent.policy)
        pairs = zip(*(jax.tree.leaves(trained(one.agent)) for one in (state, start)), strict=True)
        return sum(jnp.sum((new - old) ** 2) for new, old in pairs)

    mesh, split = Mesh(np.array(jax.devices()[:1]), ("runs",)), PartitionSpec("runs")
    runs = jax.vmap(jax.value_and_grad(size_of_update, 1))
    sharded = jax.jit(jax.shard_map(runs, mesh=mesh, in_specs=split, out_specs=split))
    keys = jax.vmap(jax.random.key)(jnp.array([0, 0, 0, 1, 0]))
    gammas, gravities = jnp.array([0.8, 0.798, 0.802, 0.8, 0.8]), jnp.array([9.0, 9, 9, 9, 90])
    sizes, slopes = jax.device_get(sharded(keys, gammas, gravities))
    assert slopes[0] != 0
    assert slopes[0] == pytest.approx((sizes[2] - sizes[1]) / 0.004, rel=0.03)
    assert sizes[3] != sizes[0]
    assert sizes[4] != sizes[0] or name == "deictic"


@pytest.mark.extended
def test_a_whole_run_has_a_finite_gradient_through_adam_dead_units_and_the_warm_up():
    def loss(rate):
        agent, env = small("dqn", learning_rate=rate, warmup_steps=16, batch_size=1)
        learner = jaxrl.make_learner(agent, env, steps=160)
        state, metrics = learner.run(KEY)
        return metrics["loss"][-5:].mean() + learner.evaluate(KEY, state, episodes=2).mean()

    gradient = jax.jit(jax.grad(loss))(1e-3)
    assert np.isfinite(gradient)
    assert gradient != 0


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_train_and_a_scan_reach_the_same_weights_and_score(name):
    agent, env = small(name, jaxrl.make_env("CartPole-v1"))
    result = jaxrl.train(
        agent, env, steps=400, seed=5, eval_episodes=7, log_every=400, progress=False
    )
    learner, key = jaxrl.make_learner(agent, env, steps=400), jax.random.key(5)
    state, metrics = jax.lax.scan(learner.step, learner.init(key), jnp.arange(learner.iterations))
    chex.assert_trees_all_close(
        agent.policy(state.agent), result.policy().parameters, rtol=1e-4, atol=1e-6
    )
    assert learner.evaluate(key, state, episodes=7).mean() == pytest.approx(result.eval_returns[0])
    total = np.nansum(metrics["episode_return"] * metrics["episodes"])
    assert total / metrics["episodes"].sum() == pytest.approx(result.metrics["episode_return"][0])


def test_episode_metrics_are_means_and_none_is_not_zero():
    env = jaxrl.make_env("Probe/Counter-v0", length=5)
    _, metrics = jaxrl.make_learner(LinearQ(1), env, steps=40, num_envs=3).run(KEY)
    assert metrics["episodes"].tolist() == [0, 3, 3, 0]
    np.testing.assert_array_equal(metrics["episode_return"], [np.nan, 5, 5, np.nan])


def test_every_kind_of_key_serves_and_evaluation_works_under_shard_map():
    learner = jaxrl.make_learner(LinearQ(4), "CartPole-v1", steps=32)

    def score(key):
        return learner.evaluate(key, learner.run(key)[0], episodes=130)

    scores = jax.jit(score)(KEY)
    assert scores.shape == jax.eval_shape(score, jax.random.key(0, impl="rbg")).shape == (130,)
    mesh, split = Mesh(np.array(jax.devices()[:1]), ("runs",)), PartitionSpec("runs")
    sharded = jax.shard_map(jax.vmap(score), mesh=mesh, in_specs=split, out_specs=split)
    np.testing.assert_array_equal(jax.jit(sharded)(jax.random.PRNGKey(0)[None])[0], scores)


@dataclass(frozen=True)
class Long:
    spec = EnvSpec(observation_space=spaces.Box(0, 1, (1,)), action_space=spaces.Discrete(2))

    def reset(self, key):
        return None, TimeStep.start(jnp.zeros(1))

    def step(self, key, state, action):
        return None, TimeStep.arrive(jnp.zeros(1), 0.1)


def test_a_million_rewards_of_a_tenth_are_worth_100_000():
    env = jaxrl.make_env(Long(), max_episode_steps=10**6)
    learner = jaxrl.make_learner(LinearQ(1), env, steps=10**6, num_envs=1)
    state, metrics = jax.jit(learner.run)(KEY)
    assert metrics["episode_return"][-1] == pytest.approx(1e5, abs=0.1)
    assert learner.evaluate(KEY, state, episodes=1)[0] == pytest.approx(1e5, abs=0.1)


def test_a_metric_with_a_name_of_the_runs_own_is_renamed():
    class Clashing(LinearQ):
        def learn(self, key, state, rollout, step):
            return state, {"step": 0.5, "episodes": 0.25}

    with pytest.warns(UserWarning, match="that metric is agent_"):
        metrics = jaxrl.train(Clashing(4), "CartPole-v1", steps=16, eval_episodes=0).metrics
    assert [metrics[name][0] for name in ("step", "agent_step", "agent_episodes")] == [
        16,
        0.5,
        0.25,
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jaxrl.make_learner("dqn", "CartPole-v1", steps=9), "takes a built agent"),
        (lambda: jaxrl.make_learner(LinearQ(4), "gymnasium:CartPole-v1", steps=9), "needs a JAX"),
        (lambda: jaxrl.make_learner(LinearQ(4), "CartPole-v1", steps=0), "at least 1"),
        (lambda: jaxrl.make_learner(LinearQ(4), "CartPole-v1", steps=9).init(0), "takes one key"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(UsageError, match=message):
        call()


def test_no_gradient_flows_into_the_data():
    def total(gravity):
        env = jaxrl.make_env("CartPole-v1", gravity=gravity)
        learner = jaxrl.make_learner(LinearQ(4), env, steps=16)
        state = learner.init(KEY)
        return learner.collect(replace(state, agent=state.agent * gravity), 0)[1].timestep.obs.sum()

    assert jax.grad(total)(9.8) == 0
