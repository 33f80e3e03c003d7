"""Short runs whose outcome is known."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl

pytestmark = pytest.mark.extended

QUIET = {"progress": False, "hidden": [16], "learning_rate": 5e-3}


def test_c51_recovers_the_probabilities_of_a_return():
    support = {"support_min": -1, "support_max": 1, "num_atoms": 3}
    policy = jaxrl.train("c51", "Probe/Distribution-v0", steps=60_000, **support, **QUIET).policy()
    quantiles = policy.quantiles([1], (np.arange(200) + 0.5) / 200)[policy.act([1])[0]]
    probs = [np.mean(quantiles == atom) for atom in (-1, 0, 1)]
    np.testing.assert_allclose(probs, [0.2, 0.3, 0.5], atol=0.03)


def test_quantiles_are_true_at_kappa_0_and_pulled_inwards_at_kappa_1():
    env = jaxrl.make_env("Probe/Distribution-v0", rewards="normal")
    result = jaxrl.sweep(
        "qrdqn",
        env,
        grid={"kappa": [0, 1]},
        num_quantiles=5,
        steps=40_000,
        confirm_seeds=0,
        **QUIET,
    )
    tails = [result.policy(run).quantiles([1], [0.9]).mean() for run in (0, 1)]
    np.testing.assert_allclose(tails, [1.28, 0.99], atol=0.1)


class Strict(gymnasium.Wrapper):
    def step(self, action):
        assert self.unwrapped.action_mask(self.unwrapped.s)[action], "an illegal action"
        return super().step(action)


@pytest.mark.parametrize("agent", ["dqn", "a2c"])
def test_no_action_on_taxi_is_illegal(agent):
    result = jaxrl.train(agent, lambda: Strict(gymnasium.make("Taxi-v4")), steps=3000, **QUIET)
    assert result.metrics["transitions"][-1] > 2900
    assert result.eval_returns[0] >= -200  # An illegal pick-up or drop-off would cost 10.


class TwoLaws:
    """One step. The observation says whether the reward is uniform on [-7, 7] or normal."""

    def __init__(self, actions):
        self.spec = jaxrl.EnvSpec(observation_space=spaces.Discrete(2), action_space=actions)

    def reset(self, key):
        is_normal = jax.random.randint(key, (), 0, 2)
        return is_normal, jaxrl.TimeStep.start(is_normal)

    def step(self, key, is_normal, action):
        draws = jax.random.normal(key) * 2, jax.random.uniform(key, minval=-7, maxval=7)
        reward = jax.numpy.where(is_normal, *draws)
        return is_normal, jaxrl.TimeStep.arrive(is_normal, reward=reward, terminated=True)


@pytest.mark.parametrize("agent", ["c51", "rainbow", "qrdqn", "iqn", "miqn", "fqf", "tqc"])
def test_each_distributional_agent_learns_known_distributions(agent):
    sizes = {"num_envs": 32, "rollout_length": 1, "updates_per_rollout": 1, "batch_size": 64}
    own = {"kappa": 0.0}
    if agent in ("c51", "rainbow"):  # Priorities would favour the tails.
        own = {"support_min": -8, "support_max": 8, "num_atoms": 33, "prioritized": False}
    env = TwoLaws(spaces.Box(-1, 1, (1,)) if agent == "tqc" else spaces.Discrete(1))
    options = QUIET | {"anneal_learning_rate": True, "learning_rate": 2e-2, "eval_episodes": 0}
    policy = jaxrl.train(agent, env, steps=60_000, **sizes, **own, **options).policy()
    learned = [policy.quantiles(obs, [0.1, 0.5, 0.9])[0] for obs in (0, 1)]
    np.testing.assert_allclose(learned, [[-5.6, 0, 5.6], [-2.56, 0, 2.56]], atol=0.5)
