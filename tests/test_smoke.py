"""One pass through the whole package, which CI also runs on the newest JAX."""

import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np

import jaxrl
from jaxrl.runs.store.folder import read_metrics, read_summary

FIXTURE = Path(__file__).parent / "fixtures" / "format-1" / "dqn-long"


def test_ppo_learns_cartpole_and_scores_the_same_in_gymnasium(command):
    code, out, _ = command("train", "ppo", "CartPole-v1", "--steps", "300k", "--out", "run")
    assert code == 0
    assert "saved in run" in out
    score = read_summary("run")["runs"][0]["eval_return"]
    assert score > 400
    policy, env, total = jaxrl.load_policy("run"), gymnasium.make("CartPole-v1"), 0
    for seed in range(10):
        (obs, _), memory, done = env.reset(seed=seed), None, False
        while not done:
            action, memory = policy.act(obs, memory)
            obs, reward, terminated, truncated, _ = env.step(action)
            total, done = total + reward, terminated or truncated
    assert abs(total / 10 - score) < 75
    assert Path("run/learning_curve.png").read_bytes().startswith(b"\x89PNG")


def test_a_run_of_format_1_opens_evaluates_and_resumes(command):
    shutil.copytree(FIXTURE, "old")
    stored, rows = read_summary("old"), read_metrics("old")
    code, out, _ = command("eval", "old")
    assert code == 0
    assert f"return {stored['runs'][0]['eval_return']:.6g} " in out
    code, _, err = command("train", "--out", "old", "--steps", 2 * stored["steps"])
    assert code == 0
    assert f"resuming from step {stored['steps']:,}" in err
    assert read_summary("old")["steps"] == 2 * stored["steps"]
    np.testing.assert_equal(read_metrics("old")["loss"][: len(rows["loss"])], rows["loss"])


def test_an_exported_policy_acts_without_jaxrl(command):
    assert command("export", FIXTURE, "--out", "policy.jax")[0] == 0
    observations = np.random.default_rng(0).normal(size=(20, 4)).astype(np.float32)
    np.save("observations", observations)
    script = """
import sys, jax, numpy
sys.modules["jaxrl"] = None
policy = jax.export.deserialize(bytearray(open("policy.jax", "rb").read()))
print([int(policy.call(obs)) for obs in numpy.load("observations.npy")])
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    policy = jaxrl.load_policy(FIXTURE)
    actions = [int(policy.act(obs)[0]) for obs in observations]
    assert printed.strip() == str(actions)
    assert set(actions) == {0, 1}


def test_a_recurrent_agent_trains_on_a_gymnasium_task():
    result = jaxrl.train(
        "pqn", "Blackjack-v1", steps=256, num_envs=2, rollout_length=8, memory="gru", hidden=[8]
    )
    assert -1 <= result.eval_returns[0] <= 1
    assert result.policy().values((15, 10, 0)).shape == (2,)
