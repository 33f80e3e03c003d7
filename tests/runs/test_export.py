import sys
from dataclasses import dataclass
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest

import jaxrl
from experiments.results.onnx_actions import both_actions
from jaxrl.runs.export import export_policy, onnx_model, primitives
from tests import tiny

pytestmark = pytest.mark.extended

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"
WEIGHTS = jnp.array([[0.0, 0.0], [1, -1], [0, 0], [0, 0], [0, 0]])


def policy_of(agent):
    return jaxrl.Policy(agent, WEIGHTS, jaxrl.make_env("CartPole-v1").spec)


# A normaliser and a frame stack; a convolution; a transformer; an LSTM; patches.
@pytest.mark.parametrize("name", ["dqn", "pqn", "a2c", "ppo", "sac", "deictic"])
def test_onnxruntime_without_jax_takes_the_policys_actions(name, tmp_path):
    own, exported = both_actions(FIXTURES / name, tmp_path, sys.executable, steps=60)
    np.testing.assert_allclose(exported, own, atol=1e-4)


@dataclass(frozen=True)
class FollowsRewards(tiny.LinearQ):
    def act(self, key, policy, memory, timestep, step, *, explore):
        return (timestep.reward > timestep.obs[:, 0]).astype(int), None, None


def test_an_agent_that_reads_rewards_is_given_them_in_a_batch_of_any_size(tmp_path):
    signature = export_policy(policy_of(FollowsRewards(4)), tmp_path / "p.ONNX")
    assert signature == "(obs float32[batch, 4], reward float32[batch]) -> action"
    given = {"obs": np.ones((3, 4), np.float32), "reward": np.float32([0, 2, 0])}
    (actions,) = onnxruntime.InferenceSession(tmp_path / "p.ONNX").run(None, given)
    assert actions.tolist() == [0, 1, 0]
    assert jnp.cumsum.__module__.startswith("jax.")  # The converter's patch is gone.


def test_a_model_that_acts_otherwise_is_not_written(tmp_path, monkeypatch):
    def mistaken(act, *examples):
        return primitives.plainly(lambda obs: act(-obs), *examples)

    monkeypatch.setattr(onnx_model, "plainly", mistaken)
    with pytest.raises(jaxrl.UsageError, match=r"acted otherwise on 100%.*policy\.jax"):
        export_policy(policy_of(tiny.LinearQ(4)), tmp_path / "p.onnx")
    assert not any(tmp_path.iterdir())
