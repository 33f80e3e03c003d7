import os
import subprocess
import sys
import threading
from contextlib import closing
from functools import partial

import gymnasium
import jax
import numpy as np
import psutil
import pytest

import jaxrl
from jaxrl.envs.host.pool import best_count, in_workers
from jaxrl.envs.host.trial import Trial, try_out
from jaxrl.errors import EnvFailure, UsageError
from jaxrl.runs.store.folder import read_summary
from tests import tiny
from tests.envs import simulators
from tests.envs.simulators import Careless, Dice

pytestmark = pytest.mark.extended

SMALL = {"num_envs": 5, "rollout_length": 4, "hidden": (4,), "progress": False, "eval_episodes": 7}


def opened(task, count, instances=3, **more):
    task, _ = in_workers(jaxrl.make_env(task), count, instances=instances, steps=10**6, **more)
    return closing(task.open(range(instances)))


def rows_of(batch, steps):
    rows = [batch.reset()]
    for _ in range(steps):
        rows.append(batch.step(rows[-1].action_mask.argmax(-1)))
    return jax.tree.leaves(rows)


def descendants():
    return {child.pid for child in psutil.Process().children(recursive=True)}


def test_training_and_scores_are_the_same_with_any_number_of_workers(tmp_path):
    pids, before = tmp_path / "pids", descendants()
    pids.mkdir()
    for count in 0, 3:
        task = lambda: Dice(pay=0.5, pids=pids)  # noqa: E731
        jaxrl.train(
            "a2c", task, steps=200, seeds=2, env_workers=count, out=tmp_path / str(count), **SMALL
        )
    tiny.assert_same_runs(tmp_path / "0", tmp_path / "3")
    serial, parallel = (read_summary(tmp_path / name)["runs"] for name in "03")
    assert serial == parallel
    assert read_summary(tmp_path / "3")["batches"][0]["env_workers"] == 3
    assert 0 <= serial[0]["eval_info"]["is_success"] <= 1
    assert len(list(pids.iterdir())) == 1 + 3 + 2 * 3, (
        "this process, then training's, then the greedy and the sampled evaluation's"
    )
    assert descendants() <= before


def test_each_member_of_a_vector_environment_keeps_its_place():
    vector = gymnasium.vector.SyncVectorEnv([partial(Dice, pay) for pay in (1.0, 10.0, 100.0)])
    with opened(vector, 0) as serial, opened(vector, 2) as parallel:
        np.testing.assert_equal(rows_of(parallel, 30), rows_of(serial, 30))


@pytest.mark.parametrize(
    ("then", "words"),
    [
        ("raise", "raised ZeroDivisionError in step"),
        ("die", "died in step"),
        ("hang", "hung in step"),
    ],
)
def test_a_failing_worker_gives_its_traceback_and_a_run_that_resumes(then, words, tmp_path):
    before, options = descendants(), {"steps": 400, "out": tmp_path, **SMALL}
    with pytest.raises(EnvFailure, match=words) as caught:
        jaxrl.train(
            "a2c", partial(Dice, lifetime=40, then=then), env_workers=2, env_timeout=3, **options
        )
    assert "in go_wrong" in str(caught.value)
    assert descendants() <= before
    (run,) = read_summary(tmp_path)["runs"]
    assert run["status"] == "failed"
    assert 0 < run["steps"] < 400
    with pytest.warns(UserWarning, match="repair"):
        result = jaxrl.train("a2c", partial(Dice, then=then), env_workers=0, **options)
    assert result.summary["runs"][0]["status"] == "finished"


SCRIPT = """
import gymnasium, sys, jaxrl
from jaxrl.envs.host.pool import in_workers
from tests.envs.simulators import Dice

class Own(Dice):
    def go_wrong(self):
        print("stuck", flush=True)
        super().go_wrong()

gymnasium.register("Own-v0", "__main__:Own")
task = jaxrl.make_env("Own-v0", lifetime=30, then="hang", pids=sys.argv[1])
batch = in_workers(task, 2, instances=2, steps=1)[0].open([0, 1])
row = batch.reset()
while True:
    row = batch.step(row.action_mask.argmax(-1))
"""


def test_a_script_needs_no_guard_and_its_hung_workers_die_with_it(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    words = [sys.executable, tmp_path / "script.py", tmp_path]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as script:
        assert "stuck" in script.stdout.readline()
        family = psutil.Process(script.pid).children(recursive=True)
        script.kill()
    assert len(family) == 3, "a supervisor and two workers"

    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    tiny.wait_for(lambda: all(map(is_gone, family)))


def test_workers_end_though_a_forked_child_holds_their_sockets():
    before = descendants()
    with opened(Dice, 2) as batch:
        batch.reset()
        holder = subprocess.Popen(
            ["sleep", "600"], pass_fds=[one.socket.fileno() for one in batch._workers]
        )
        kept = os.dup(batch._supervisor.stdin.fileno())
    assert descendants() - {holder.pid} <= before
    os.close(kept)
    holder.kill()
    holder.wait()


def test_the_command_shows_the_traceback_of_a_worker_line_by_line(command):
    task = "tests.envs.simulators:Dice", "--env.lifetime=30", "--env-workers=2"
    code, _, errors = command("train", "a2c", *task, "--steps=4000")
    assert code == 1
    assert '\n    raise ZeroDivisionError("worn out")\n' in errors


def test_the_number_of_workers_suits_the_task(monkeypatch):
    monkeypatch.setattr("jaxrl.envs.host.pool.count_cores", lambda: 4)

    def count(seconds, waits, steps=10**6):
        harmless = {"rows": "", "draws_globally": False, "shares_state": False}
        trial = Trial(steps=3, seconds=seconds, waits=waits, **harmless)
        return best_count(trial, 16, steps)

    assert [count(1e-5, False), count(1e-3, False), count(4e-3, True)] == [0, 4, 16]
    assert count(4e-3, True, steps=100) == 0, "starting them would take longer"
    assert try_out(jaxrl.make_env(partial(Dice, wait=0.05))).waits
    assert (
        in_workers(jaxrl.make_env(partial(Dice, wait=0.05)), None, instances=6, steps=10**6)[1] == 6
    )


def test_a_task_that_cannot_be_sent_is_refused_or_stepped_here():
    lock = threading.Lock()

    def make():
        with lock:
            return Dice(wait=0.01)

    with pytest.raises(UsageError, match=r"cannot be sent.*env_workers=0"):
        opened(make, 2)
    with pytest.warns(UserWarning, match="without workers"), opened(make, None) as batch:
        assert batch.reset().first.all()


def test_a_task_that_a_script_has_patched_is_not_silently_another(monkeypatch):
    monkeypatch.setattr(simulators, "PAY", 5.0)
    with pytest.raises(UsageError, match="acts otherwise in a fresh process"):
        opened(Dice, 2)


def test_workers_do_not_share_the_global_generator_and_a_trial_leaves_it_alone():
    task = jaxrl.make_env(Careless)
    before = np.random.get_state()
    with pytest.warns(UserWarning, match="global random generator"), opened(task, 3) as batch:
        assert len(np.unique(batch.reset().obs["noise"])) == 6
    np.testing.assert_equal(np.random.get_state(), before)


def test_workers_are_idle_on_a_jax_task():
    with pytest.warns(UserWarning, match="env_workers has no effect"):
        jaxrl.train(tiny.linear, "CartPole-v1", steps=16, eval_episodes=0, env_workers=2)


def test_workers_hide_indices_and_take_new_seeds():
    env = jaxrl.make_env("gymnasium:CartPole-v1", hide=(1, 3))
    with opened(env, 2) as batch, closing(env.open([7, 8, 2**32 - 1])) as serial:
        batch.reset()
        batch.reseed([7, 8, 2**32 - 1])
        np.testing.assert_array_equal(batch.reset().obs, serial.reset().obs, strict=True)
