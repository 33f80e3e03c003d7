"""Short runs whose outcome is known."""

import gymnasium
import numpy as np
import pytest

import jaxrl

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
