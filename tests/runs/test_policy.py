import json
import shutil
import sys
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest
from PIL import Image

import jaxrl
from jaxrl import EnvSpec, UsageError
from jaxrl.runs.store.policy_file import read_policy, write_policy

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1" / "dqn-long"


def edit_config(folder, **changes):
    path = Path(folder, "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.extended
def test_risk_turns_iqn_from_the_risky_arm_to_the_safe_one(command):
    words = "--steps 12k --kappa 0 --hidden 16 --learning-rate 5e-3 --epsilon-end 0.5 --out risk"
    assert command("train", "iqn", "Probe/Risk-v0", *words.split())[0] == 0
    neutral = jaxrl.load_policy("risk")
    assert neutral.act([1])[0] == 1
    np.testing.assert_allclose(neutral.quantiles([1], [0.1, 0.7]), [[0.5, 0.5], [-1, 2]], atol=0.25)
    assert neutral.values([1], action=1) == pytest.approx(1.25, abs=0.2)
    assert neutral.distribution([1]).probs.tolist() == pytest.approx([0.25, 0.75])
    assert {int(neutral.act([1], key=jax.random.key(i))[0]) for i in range(30)} == {0, 1}
    assert "return 0.5 over" in command("eval", "risk", "--risk", "cvar:0.25")[1]


def test_memory_a_mask_and_a_dict_work_together_in_training_acting_and_export(command):
    words = "--memory gru --memory-size 8 --hidden 16 --steps 30k --learning-rate 1e-2 --out run"
    assert "return 1\n" in command("train", "ppo", "Probe/MaskedRecall-v0", *words.split())[1]
    assert "(obs, action_mask, memory, first)" in command("export", "run", "--out", "p.jax")[1]
    exported = jax.export.deserialize(bytearray(Path("p.jax").read_bytes()))
    policy, env = jaxrl.load_policy("run"), gymnasium.make("jaxrl.gym:Probe/MaskedRecall-v0")
    carried = tuple(np.zeros(x.shape, x.dtype) for x in exported.in_avals[3:-1])
    for seed in range(6):
        (obs, info), memory, done = env.reset(seed=seed), None, False
        while not done:
            mask = info["action_mask"]
            same, carried = exported.call(obs, mask.astype(bool), carried, memory is None)
            action, memory = policy.act(obs, memory, action_mask=mask)
            assert action == same
            obs, reward, done, _, info = env.step(action)
        assert reward == 1
    with pytest.raises(UsageError, match="pass action_mask"):
        policy.act(obs)


def test_eval_plays_other_tasks_films_and_overwrites_nothing(command):
    code, out, _ = command("eval", FIXTURE, "--env", "gymnasium:CartPole-v1", "--episodes", 2)
    assert (code, "over 2 episodes" in out) == (0, True)
    assert command("eval", FIXTURE, "--env.max-episode-steps", 5, "--video", "a.gif")[0] == 0
    assert Image.open("a.gif").n_frames > 1
    assert "exists" in command("eval", FIXTURE, "--video", "a.gif")[2]
    assert "does not fit" in command("eval", FIXTURE, "--env", "Acrobot-v1")[2]
    assert "needs a return distribution" in command("eval", FIXTURE, "--risk", "cvar:0.5")[2]
    assert "--run must be from 0 to 0" in command("eval", FIXTURE, "--run", 1)[2]


@pytest.mark.parametrize("entry", [{"agent": "planted:build"}, {"env": "planted:Task-v0"}])
def test_a_module_that_a_stored_file_names_is_not_imported(command, entry):
    shutil.copytree(FIXTURE, "run")
    Path("planted.py").touch()
    edit_config("run", **entry)
    for words in ["eval", "run"], ["train", "--out", "run"]:
        code, _, err = command(*words)
        assert (code, "--import planted" in err) == (2, True)
    assert "planted" not in sys.modules


def test_pickles_and_newer_formats_are_refused(command):
    shutil.copytree(FIXTURE, "run")
    np.savez("run/policies/run-0.npz", weights=np.array([{}], object))
    assert "pickled data" in command("eval", "run")[2]
    edit_config("run", format_version=4)
    with pytest.raises(UsageError, match=r"format_version 4.*upgrade"):
        jaxrl.load_policy("run")


def test_spaces_survive_a_policy_file(tmp_path):
    spaces = gymnasium.spaces
    box = spaces.Box(np.array([-np.inf, 0]), np.array([1, np.inf]), dtype=np.float64)
    parts = [box, spaces.Discrete(3, start=-1), spaces.MultiBinary([2, 3]), spaces.MultiBinary(2)]
    spec = EnvSpec(
        observation_space=spaces.Dict(
            b=spaces.Tuple(parts), a=spaces.Box(0, 255, (3, 3), np.uint8)
        ),
        action_space=spaces.MultiDiscrete([2, 3], start=[1, 0]),
    )
    write_policy(tmp_path / "policy.npz", {}, spec)
    assert read_policy(tmp_path / "policy.npz") == ({}, spec)
