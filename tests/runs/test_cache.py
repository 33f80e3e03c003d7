import os
import time
from types import SimpleNamespace

import jax
import pytest

from jaxrl.learner.traces import recalled
from jaxrl.runs.launch import cache
from jaxrl.runs.launch.cache import TraceCache, code_stamps
from jaxrl.runs.launch.grouping import Programs
from jaxrl.runs.spec.resolve import resolve
from tests.tiny import assert_same_runs, start


@pytest.fixture
def recall_for(monkeypatch):
    """The cache that a new command would have for the given entries of a config."""
    monkeypatch.setattr(cache, "code_stamps", lambda *_: [])  # Other tests write modules.

    def find(point=None, **given):
        experiment = resolve({"agent": "a2c", "env": "CartPole-v1"} | given)
        runs = [{"seed": experiment.options.seed, "settings": point or {}}]
        return Programs(keep_traces=True).trainee(experiment, runs)[0].recall

    return find


def test_a_repeated_command_traces_nothing_and_changes_no_bit(tmp_path, command, monkeypatch):
    words = ["train", "a2c", "CartPole-v1", "--steps", "2k", "--hidden", "5", "--seeds", "2"]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    kept = []
    for out, seed in ("other", "7"), ("recalled", "0"):
        assert start(*words, "--out", out, "--seed", seed).wait() == 0
        kept.append({path: path.stat().st_mtime_ns for path in tmp_path.glob("cache/*/traces/*")})
    assert kept[0]
    assert kept[0] == kept[1]
    assert command(*words, "--out", "traced")[0] == 0
    assert_same_runs(tmp_path / "recalled", tmp_path / "traced")


def test_whatever_changes_a_trace_changes_its_key(recall_for, monkeypatch):
    sweep = {"grid": {"hidden": [[4], [8]]}}
    different = [
        recall_for(),
        recall_for(agent="ppo"),
        recall_for(env="Acrobot-v1"),
        recall_for(env="gymnasium:CartPole-v1"),
        recall_for(env_settings={"gravity": 5}),
        recall_for(gamma=0.5),
        recall_for(steps=1000),
        recall_for(num_envs=3),
        recall_for(tuned=False),
        recall_for({"hidden": (4,)}, **sweep),
        recall_for({"hidden": (8,)}, **sweep),
    ]
    with jax.default_matmul_precision("bfloat16"):
        different.append(recall_for())
    with monkeypatch.context() as patch:
        patch.setenv("MY_SWITCH", "1")
        different.append(recall_for())
    assert len({one.key for one in different}) == len(different)
    assert recall_for(seed=3) == different[0]
    assert recall_for(env="ALE/Pong-v5") == recall_for(env="ALE/Pong-v5")


def test_a_users_code_is_always_traced(recall_for):
    assert recall_for(agent="tests.tiny:linear") is None
    assert recall_for(env="tests.tiny:CartPole-v1") is None
    with jax.disable_jit():
        assert recall_for() is None


def test_an_edit_shows_even_with_the_old_size_and_time(tmp_path):
    path = tmp_path / "library.py"
    path.write_text("gamma = 1")
    modules, written = [SimpleNamespace(__file__=str(path))], path.stat().st_mtime_ns
    before = code_stamps(modules, time.time() + 60)
    began = time.time()
    time.sleep(0.05)
    path.write_text("gamma = 0")
    os.utime(path, ns=(written, written))
    assert code_stamps(modules, time.time() + 60) not in (before, None)
    assert code_stamps(modules, began) is None


def test_a_damaged_or_unwritable_entry_is_computed_again(tmp_path):
    recall = TraceCache(tmp_path)
    assert [recall("name", lambda n=n: n) for n in (1, 2)] == [1, 1]
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert [recall("name", lambda n=n: n) for n in (3, 4)] == [3, 3]
    assert TraceCache(tmp_path / "gone")("name", lambda: 5) == 5


def test_a_program_that_prints_is_traced_as_usual(tmp_path, capsys):
    def double(x):
        jax.debug.print("saw {}", x)
        return 2 * x

    assert jax.jit(recalled(double, "double", TraceCache(tmp_path)))(3) == 6
    jax.effects_barrier()
    assert "saw 3" in capsys.readouterr().out
