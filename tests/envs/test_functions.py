"""Tasks named as `module:function`."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxrl
from jaxrl.errors import UsageError
from jaxrl.runs.store.folder import read_config, read_summary

OWN = "tests.envs.simulators"
QUICK = "--steps", 32, "--eval-episodes", 2, "--out", "run"


def scores(folder="run"):
    return [run["eval_return"] for run in read_summary(Path(folder))["runs"]]


def test_a_function_in_the_working_folder_trains_resumes_and_is_told_from_its_edit(
    command, tmp_path
):
    text = (
        "from tests.envs.simulators import Paying\ndef make(pay=1.0): return Paying({} * pay, 1.0)"
    )
    (tmp_path / "my_tasks.py").write_text(text.format(2))
    words = "train", "tests.tiny:linear", "my_tasks:make", "--env.pay", "1.5", *QUICK
    assert command(*words)[0] == 0
    assert scores() == [3.0]
    assert read_config(Path("run"))["env_settings"] == {"pay": 1.5}
    assert "--import my_tasks" in command("eval", "run", "--import", "tests.tiny")[2]
    code, out, _ = command(
        "eval", "run", "--import", "tests.tiny", "--import", "my_tasks", "--env.pay", 4
    )
    assert (code, " 8" in out) == (0, True)
    assert command(*words)[0] == 0
    (tmp_path / "my_tasks.py").write_text(text.format(20))
    del sys.modules["my_tasks"]
    code, _, errors = command(*words)
    assert (code, "pay=3.0" in errors) == (2, True)


@pytest.mark.parametrize(
    ("axis", "expected", "programs"),
    [("pay=1,2", [1, 2], 1), ("reach=1,2", [1, 1], 2), ("bonuses=[1],[2]", None, 2)],
)
def test_its_arguments_can_be_swept_and_floats_share_a_program_if_they_can(
    axis, expected, programs
):
    name, _, values = axis.partition("=")
    grid = {f"env.{name}": json.loads(f"[{values}]")}
    result = jaxrl.sweep(
        "tests.tiny:linear",
        f"{OWN}:make_paying",
        grid=grid,
        steps=16,
        confirm_seeds=0,
        eval_episodes=1,
    )
    np.testing.assert_allclose(result.eval_returns, expected or [2, 3])
    assert len(result.summary["batches"]) == programs


def test_a_gymnasium_class_is_swept_from_a_config(command, tmp_path):
    (tmp_path / "sweep.toml").write_text(
        f'agent = "a2c"\nenv = "{OWN}:Dice"\nworkers = 1\nconfirm_seeds = 0\nhidden = [4]\n'
        '[env_settings]\nmax_episode_steps = 1\n[grid]\n"env.pay" = [1, 100]\n'
    )
    assert command("sweep", "--config", "sweep.toml", *QUICK)[0] == 0
    low, high = scores()
    assert 1 <= low <= 3
    assert 100 <= high <= 300


def test_a_function_may_return_a_named_task():
    env = jaxrl.make_env(f"{OWN}:make_named", size=3, max_episode_steps=2)
    assert (env.spec.observation_space.shape, env.spec.max_episode_steps) == ((3, 3), 2)
    assert env.spec.info == ("success",)


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("make_payng", {}, "did you mean 'make_paying'"),
        ("make_paying", {"py": 1}, "did you mean 'pay'"),
        ("make_paying", {"pay": "much"}, "pay must be a number"),
        ("make_named", {}, "give --env.size"),
        ("make_nothing", {}, "returned a int"),
    ],
)
def test_a_wrong_function_or_argument_is_named(name, settings, words):
    with pytest.raises(UsageError, match=words):
        jaxrl.make_env(f"{OWN}:{name}", **settings)
