import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from jaxrl.cli.benchmark import _cell
from jaxrl.runs.launch.watcher import describe_scores
from jaxrl.runs.store.folder import read_config, read_summary


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "did you mean 'train'"),
        ("train", "name an agent and a task"),
        ("train iqm CartPole-v1", "did you mean 'iqn'"),
        ("train dqn CartPol-v1", "did you mean 'CartPole-v1'"),
        ("train dqn CartPole-v1 --gama 0.9", "did you mean 'gamma'"),
        ("train dqn CartPole-v1 --stepz 9", "did you mean 'steps'"),
        ("train dqn CartPole-v1 --env.gravty 9", "did you mean 'gravity'"),
        ("train dqn CartPole-v1 --gamma -1", "gamma must be at least 0"),
        ("train dqn CartPole-v1 --gamma nan", "gamma must be a number"),
        ("train dqn CartPole-v1 --steps 0", "steps must be at least 1"),
        ("train dqn CartPole-v1 --steps 1.5", "whole number"),
        ("train dqn CartPole-v1 --steps 1 --steps 2", "given twice"),
        ("train dqn CartPole-v1 --out", "--out needs a value"),
        ("train dqn CartPole-v1 extra", "one word too many"),
        ("train dqn CartPole-v1 --grid gamma=0.5", "run them with sweep"),
        ("train dqn CartPole-v1 --replay-capacity 1 --n-step 9", "replay_capacity 1 is too small"),
        ("train dqn Pendulum-v1", "needs Discrete actions"),
        ("train nowhere:agent CartPole-v1", "cannot import 'nowhere'"),
        ("train --config none.toml", "No such file"),
        ("sweep dqn CartPole-v1 --grid gamma", "NAME=VALUE"),
        ("sweep dqn CartPole-v1 --grid gamma=0.5 --process-id 0 --out x", "--coordinator"),
        ("benchmark --agents ppo", "name the agents and the tasks"),
        ("benchmark --agents ppo --suite minatari", "did you mean 'minatar'"),
        ("benchmark --agents ppo,PPO --suite classic", "ppo is given twice"),
        ("benchmark --agents a=ppo,A=dqn --suite classic", "would share a folder"),
        ("benchmark --agents ppo(epochs) --suite classic", "cannot read 'ppo(epochs)'"),
        ("benchmark --agents ppo --suite classic --grid gamma=0.9", "belongs to a sweep"),
        ("benchmark --agents a2c,dqn --envs CartPole-v1,Pendulum-v1", "dqn on Pendulum-v1: dqn"),
        ("benchmark --agents dqn(gama=1) --suite classic", "2 more: unknown dqn setting 'gama'"),
        ("report --label runs", "NAME=DIR"),
        ("report . --window 0", "at least 1"),
        ("eval nowhere", "no folder"),
        ("export .", "not a run folder"),
        ("report", "at least one run folder"),
        ("check", "name an agent"),
        ("check dqn --env.gravity 5", "name the task too"),
        ("report . --env.gravity 5", "unknown report setting 'env.gravity'"),
        ("collect nowhere --steps 9", "name a run folder, the steps and the data set"),
        ("eval", "name a run folder"),
    ],
)
def test_bad_input_gets_one_line_and_exit_code_2(command, words, message):
    code, out, err = command(*words.split())
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not any(Path().iterdir())


def test_a_task_is_found_in_the_working_folder(command, monkeypatch):
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    Path("nearby.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('Nearby-v0', 'gymnasium.envs.classic_control:CartPoleEnv')\n"
    )
    assert command("check", "--env", "nearby:Nearby-v0")[0] == 0


def test_the_command_that_a_stopped_run_prints_resumes_it(command):
    Path("flaky.py").write_text(
        "import os, gymnasium\n"
        "from tests.tiny import Corridor, linear\n"
        "class Flaky(Corridor):\n"
        "    def step(self, action):\n"
        "        assert os.path.exists('mended')\n"
        "        return super().step(action)\n"
        "gymnasium.register('Flaky-v0', Flaky)\n"
    )
    words = "train", "flaky:linear", "flaky:Flaky-v0", "--steps", 64, "--out", "my run"
    code, _, err = command(*words)
    assert code == 1
    Path("mended").touch()
    _, *resuming = shlex.split(err.partition("to resume: ")[2].splitlines()[0])
    assert command(*resuming)[0] == 0
    assert read_summary("my run")["runs"][0]["status"] == "finished"


def test_a_missing_extra_gives_its_install_command(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    code, _, err = command("train", "dqn", "CartPole-v1", "--tensorboard")
    assert (code, "pip install '.[tensorboard]'" in err) == (2, True)


def test_help_and_list_do_not_import_jax():
    script = """
import sys
from jaxrl.cli import main
for command in "--help", "list", "train", "sweep", "benchmark", "eval", "export", "report", "check":
    assert main([command, "-h"]) == 0
assert "jax" not in sys.modules
"""
    assert "MinAtar/Breakout-v1" in subprocess.check_output(
        [sys.executable, "-c", script], text=True
    )


def test_an_agents_help_shows_its_settings_as_tuned(command):
    out = command("train", "dqn", "CartPole-v1", "--help")[1]
    sections = {x.partition(":")[0]: " ".join(x.split()) for x in out.split("\n\n")}
    own = [title for title in sections if title.startswith("Settings of dqn")]
    assert "--learning-rate FLOAT" in sections[own[0]]
    assert "--[no-]prioritized" in sections["Settings of dqn, replay"]
    assert "a target sums. The default is 5." in sections["Settings of dqn, replay"]
    assert "--env.gravity FLOAT" in out


def test_flags_win_over_the_config_and_each_run_gets_a_new_folder(command):
    Path("a.yaml").write_text("agent: tests.tiny:linear\nenv: CartPole-v1\nsteps: 32\ngamma: 0.1\n")
    for _ in range(2):
        code, _, err = command("train", "--config", "a.yaml", "--gamma=0.2", "--eval-episodes", "0")
        assert (code, "100%  return" in err) == (0, True)
    first, second = sorted(Path("runs").iterdir())
    assert read_config(first) == read_config(second)
    assert (read_config(first)["gamma"], read_summary(first)["steps"]) == (0.2, 32)
    assert (first / "metrics.csv").read_text().startswith("run,seed,step,")


def test_the_exit_code_says_when_every_run_diverged(command):
    words = "train tests.tiny:linear CartPole-v1 --learning-rate 1e30 --steps 1k --out nan"
    code, out, _ = command(*words.split())
    assert (code, "1 of 1 diverged" in out) == (3, True)
    (run,) = read_summary("nan")["runs"]
    assert (run["eval_return"], run["divergence"]) == (None, {"step": 32, "quantity": "loss"})
    assert "diverged" in command("eval", "nan", "--import", "tests.tiny")[2]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda summary: summary.pop("batches"), "it has no valid 'batches'"),
        (lambda summary: summary.update(best=[1]), "it has no valid 'best'"),
        (lambda summary: summary["batches"].clear(), "do not hold each run once"),
        (lambda summary: summary["batches"][0].pop("process"), "a batch has no valid 'process'"),
        (lambda summary: summary["runs"][0].pop("steps"), "a run has no valid 'steps'"),
        (lambda summary: summary["runs"][0].update(eval_return="9"), "no valid 'eval_return'"),
    ],
)
def test_a_damaged_summary_is_named(command, damage, message):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "format-1" / "a2c", "run")
    summary = read_summary("run")
    damage(summary)
    Path("run/summary.json").write_text(json.dumps(summary))
    code, _, err = command("train", "--out", "run")
    assert (code, message in err) == (2, True)


@pytest.mark.parametrize("describe", [describe_scores, _cell])
def test_no_printed_mean_leaves_out_a_diverged_seed(describe):
    runs = [{"status": "finished", "eval_return": score} for score in (100, 300)]
    assert "200" in describe(runs)
    text = describe([*runs, {"status": "diverged", "eval_return": None}])
    assert "1 of 3 diverged" in text
    assert "200" not in text
