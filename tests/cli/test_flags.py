"""Flags, loggers, and what a command leaves behind."""

import logging
import os
import struct
import zlib
from contextlib import ExitStack
from pathlib import Path

import jax
import psutil
import pytest

import jaxrl
from jaxrl.cli.flags import Command
from jaxrl.cli.launch import new_folder
from jaxrl.runs.launch import cache
from jaxrl.runs.launch.loggers import open_loggers
from jaxrl.runs.spec.options import OPTIONS, RunOptions
from jaxrl.runs.spec.resolve import resolve
from tests import tiny


@pytest.mark.parametrize(
    ("line", "flags"),
    [
        ("dqn --double-q Task", {"double_q": "true"}),
        ("--Double_Q off dqn Task", {"double_q": "off"}),
        ("--tensorboard dqn --no-tuned Task", {"tensorboard": True, "tuned": False}),
        ("dqn Task --no-wandb --no-max-grad-norm", {"wandb": None, "max_grad_norm": "none"}),
        ("dqn --hidden 64 64 Task -steps 1e3", {"hidden": "64 64", "steps": 1000}),
        ("dqn Task --v-min -1e-3", {"v_min": "-1e-3"}),
    ],
)
def test_flags_take_the_words_that_their_types_need(line, flags):
    parsed = Command("train", OPTIONS, {}, is_open=True).parse(line.split())
    assert (parsed.words, parsed.flags) == (["dqn", "Task"], flags)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("ppo CartPole-v1 --epochs 1B", "at most"),
        ("dqn CartPole-v1 --frame-stack 10000", "at most"),
        ("dqn CartPole-v1 --updates-per-rollout 1B", "at most"),
        ("a2c gymnasium:CartPole-v1 --num-envs 500k", "at most"),
        ("dqn CartPole-v1 --hidden 1B,1B", "lower hidden"),
        ("dqn CartPole-v1 --no-gamma", "no switch"),
        ("dqn CartPole-v1 --network", "needs a value"),
        ("dqn CartPole-v1 --seeds few", "whole number"),
    ],
)
def test_a_bad_flag_is_refused_and_leaves_no_folder(command, line, words):
    code, _, errors = command("train", *line.split())
    assert (code, os.listdir()) == (2, [])
    assert words in errors


@pytest.mark.parametrize("value", [False, "false", "No"])
def test_wandb_can_be_turned_off_in_a_config(value):
    assert resolve({"agent": "a2c", "env": "CartPole-v1", "wandb": value}).options.wandb is None


def test_two_commands_never_take_one_folder(command):
    with new_folder("run") as first, new_folder("run") as second:
        assert first != second


def test_tensorboard_keeps_no_file_open_and_writes_whole_records(tmp_path):
    from tensorboardX.proto.event_pb2 import Event

    before = psutil.Process().num_fds()
    (write,) = open_loggers(ExitStack(), RunOptions(tensorboard=True), tmp_path, {})
    for run in range(1000):
        write({"run": run, "seed": 0, "step": 8, "loss": run})
    assert psutil.Process().num_fds() <= before
    data, events = next(tmp_path.glob("tensorboard/run-999/*")).read_bytes(), []
    while data:
        (size,) = struct.unpack("<Q", data[:8])
        events.append(Event.FromString(data[12 : 12 + size]))
        data = data[16 + size :]
    assert (events[-1].step, events[-1].summary.value[0].simple_value) == (8, 999)


def test_a_resumed_run_is_one_run_of_wandb(tmp_path, monkeypatch):
    import wandb

    opened, init = [], wandb.init
    monkeypatch.setattr(wandb, "init", lambda **how: opened.append(how) or init(mode="disabled"))
    for steps in 16, 32:
        jaxrl.train(tiny.linear, "CartPole-v1", steps=steps, wandb="team/project", out=tmp_path)
    first, second = ([one[name] for name in ("entity", "project", "id")] for one in opened)
    assert first == second
    assert first[:2] == ["team", "project"]


def test_the_cache_loses_torn_entries_and_its_oldest(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "decompress_executable", zlib.decompress)
    whole = zlib.compress(os.urandom(1000))
    for age, (name, data) in enumerate({"torn": whole[:9], "new": whole, "old": whole}.items()):
        Path(tmp_path, f"{name}-cache").write_bytes(data)
        os.utime(tmp_path / f"{name}-cache", (100 - age, 100 - age))
    cache.tidy(tmp_path, most_bytes=1500)
    assert [path.name for path in tmp_path.glob("*-cache")] == ["new-cache"]


def test_training_leaves_the_settings_of_the_process_alone(tmp_path):
    def settings():
        return dict(jax.config.values), dict(os.environ), list(logging.root.handlers)

    before = settings()
    jaxrl.train(tiny.linear, "CartPole-v1", steps=16, seeds=2, out=tmp_path)
    assert settings() == before
