"""A user's torso, optimizer, schedule and metric behave as in plain Flax and optax."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl import UsageError
from jaxrl.networks import NoisyDense
from tests import tiny

pytestmark = pytest.mark.extended

REPLAY = {"warmup_steps": 0, "replay_capacity": 64, "batch_size": 4, "updates_per_rollout": 1}
SMALL = {
    "dqn": REPLAY | {"polyak_rate": 0.1},
    "sac": REPLAY,
    "td3": REPLAY,
    "ppo": {"epochs": 1, "minibatches": 1},
    "pqn": {"epochs": 1, "minibatches": 1},
}


def trained(name, iterations=2, **parts):
    env = jaxrl.make_env("Pendulum-v1" if name in ("sac", "td3") else "CartPole-v1")
    sizes = SMALL[name] | {"num_envs": 2, "rollout_length": 4, "tuned": False}
    agent = getattr(jaxrl.agents, name)(env.spec, **sizes | parts)
    learner = jaxrl.make_learner(agent, env, steps=8 * iterations)

    def run(key):
        return jax.lax.scan(learner.step, learner.init(key), jnp.arange(iterations))

    state, metrics = jax.jit(run)(jax.random.key(0))
    return agent, state.agent, metrics


class Keeps(nn.Module):
    """It counts its calls, and only a sown loss moves `spare`."""

    @nn.compact
    def __call__(self, x):
        calls = self.variable("counts", "calls", lambda: jnp.int32(-1))
        calls.value += 1
        self.sow("losses", "pull", (self.param("spare", nn.initializers.zeros, ()) - 1) ** 2)
        self.sow("notes", "input", x)
        return nn.Dense(4)(x)


@pytest.mark.parametrize("name", ["dqn", "sac", "ppo", "pqn"])
def test_a_torso_keeps_its_collection_and_learns_from_what_it_sows(name):
    agent, state, _ = trained(name, torso=Keeps(), optimizer=optax.sgd(0.1))
    for weights in agent.weights(state).values():
        assert weights.params["torso"]["spare"] == pytest.approx(1 - 0.8**2)
        assert jax.tree.leaves(weights.batch_stats) == [2]


def test_a_head_that_sows_a_loss_is_refused():
    with pytest.raises(UsageError, match="auxiliary="):
        trained("dqn", head=Keeps())


@pytest.mark.parametrize("name", ["sac", "td3"])
def test_the_users_optimizer_sees_only_the_networks(name):
    labels = {"torso": "frozen", "core": "frozen", "head": "frozen"}
    optimizer = optax.partition({"frozen": optax.set_to_zero()}, labels)
    _, state, _ = trained(name, optimizer=optimizer, hidden=(4,))
    assert (state.log_gain != 0) == (name == "sac")


def test_ppos_first_ratio_is_one_under_parameter_noise():
    torso = nn.Sequential([NoisyDense(8), nn.tanh])
    agent, state, metrics = trained("ppo", torso=torso, learning_rate=0.1)
    assert not metrics.keys() & {"kl", "clip_fraction"}, "one update cannot show a move"
    _, still, metrics = trained("ppo", torso=torso, learning_rate=0.0, epochs=2)
    np.testing.assert_allclose(metrics["kl"], 0, atol=1e-9)
    moved = jax.tree.map(
        lambda a, b: (a != b).any(), *(agent.parameters(x)[0] for x in (state, still))
    )
    assert all(jax.tree.leaves(moved))


def test_a_schedule_as_the_learning_rate_is_adam_with_that_schedule():
    schedule = optax.linear_schedule(0.1, 0.01, 2)
    agent, ours, _ = trained("ppo", 3, learning_rate=schedule, max_grad_norm=None)
    _, plain, _ = trained("ppo", 3, optimizer=optax.adam(schedule, eps=1e-5))
    for pair in zip(*(jax.tree.leaves(agent.parameters(x)) for x in (ours, plain)), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-4)
    result = jaxrl.train("a2c", "CartPole-v1", learning_rate=schedule, steps=64, eval_episodes=0)
    assert result.policy().agent.settings["learning_rate"] == "custom"


@pytest.mark.parametrize("part", [{"optimizer": optax.lion}, {"torso": Keeps}])
def test_a_part_that_was_not_built_is_refused(part):
    with pytest.raises(UsageError, match="call it"):
        trained("dqn", **part)


def test_a_diagnostic_that_is_not_finite_does_not_end_the_run():
    def build(spec):
        agent = tiny.linear(spec)

        def learn(key, state, own, rollout, step):
            state, metrics = agent.learn(key, state, rollout, step)
            return state, own, metrics | {"ratio": jnp.where(step.iteration == 0, jnp.nan, 1.0)}

        return jaxrl.wrap(agent, "watched", learn=learn)

    result = jaxrl.train(build, "CartPole-v1", steps=32, log_every=16, eval_episodes=1)
    assert result.summary["runs"][0]["status"] == "finished"
    np.testing.assert_equal(result.metrics["ratio"], [np.nan, 1])
