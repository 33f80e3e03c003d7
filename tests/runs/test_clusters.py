"""Limits, devices, Slurm and several machines, with stand-ins for what this machine lacks."""

import json
import os
import signal
import socket
from types import SimpleNamespace

import jax
import numpy as np
import psutil
import pytest

import jaxrl
from jaxrl import UsageError, limits
from jaxrl.cli.distributed import own_gpus
from jaxrl.learner.footprint import Footprint
from jaxrl.learner.trainer import Trainer
from jaxrl.runs.launch import hardware, memory, slurm
from jaxrl.runs.launch.slurm_request import Request
from jaxrl.runs.launch.watcher import Watcher
from jaxrl.runs.store.folder import read_metrics, read_summary
from tests import tiny

GB = 10**9


@pytest.fixture
def gpus(monkeypatch):
    """Four cards of 12 GB."""
    stats = {"bytes_limit": 12 * GB, "bytes_in_use": 0}
    cards = [
        SimpleNamespace(platform="gpu", local_hardware_id=i, memory_stats=stats.copy)
        for i in range(4)
    ]
    monkeypatch.setattr(jax, "local_devices", lambda: cards)
    monkeypatch.setattr(memory, "free_memory", lambda: 1000 * GB)
    return cards


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/job/step",
            {
                "job/memory.max": "2000000000",
                "job/step/memory.max": "max",
                "job/cpu.max": "50000 100000",
            },
        ),
        (
            "4:memory:/job\n3:cpu,cpuacct:/job",
            {
                "memory/job/memory.limit_in_bytes": "2000000000",
                "cpu,cpuacct/job/cpu.cfs_quota_us": "50000",
                "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_the_limits_of_enclosing_cgroups_hold(own, files, tmp_path, monkeypatch):
    for name, text in {**files, "own": own}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(limits, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    assert limits.count_cores() == 1
    assert limits.free_memory() < 2 * GB


def test_the_limits_of_a_slurm_job_hold(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "100")
    assert limits.count_cores() == 1
    assert limits.free_memory() < 100 * 2**20


def test_memory_is_planned_for_each_device(gpus):
    def run_of(gigabytes, dataset=0):
        return Footprint(gigabytes * GB, gigabytes * GB, 0, 0, dataset * GB)

    room = memory.room_here(None, 1)
    assert room.most_runs(run_of(4), one_device=False) == 2 * 4
    assert room.most_runs(run_of(4), one_device=True) == 2
    with pytest.raises(UsageError, match=r"28 GB of one device.*lower replay_capacity"):
        room.most_runs(run_of(28), one_device=False)
    assert room.most_runs(run_of(4, dataset=room.device / GB - 5), one_device=True) == 1
    with pytest.raises(UsageError, match="the data set takes 28 GB"):
        room.most_runs(run_of(4, dataset=28), one_device=False)


def test_workers_share_gpus_without_exhausting_them(gpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    assert hardware.count_workers(None, is_host_sweep=True) == 4
    each = [hardware.worker_environment(index, 8) for index in range(8)]
    assert [one["CUDA_VISIBLE_DEVICES"] for one in each] == list("45674567")
    assert 2 * float(each[0]["XLA_PYTHON_CLIENT_MEM_FRACTION"]) < 1
    gpus[0].platform = "tpu"
    assert hardware.count_workers(None, is_host_sweep=True) == 1


def test_running_out_of_memory_names_a_setting(monkeypatch):
    def fail(*_, **__):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    monkeypatch.setattr(Trainer, "compile", fail)
    with pytest.raises(UsageError, match=r"ran out of memory.*lower replay_capacity"):
        jaxrl.train("dqn", "CartPole-v1", replay_capacity=10**6, progress=False)


def test_a_run_records_its_device_and_tells_of_an_idle_gpu(monkeypatch):
    monkeypatch.setattr(hardware, "has_nvidia_gpu", lambda: True)
    with (
        pytest.warns(UserWarning, match="JAX sees only the CPU"),
        jax.default_matmul_precision("highest"),
    ):
        summary = jaxrl.train(tiny.linear, "CartPole-v1", steps=16, eval_episodes=0).summary
    assert (summary["runs"][0]["device"], summary["runs"][0]["matmul_precision"]) == (
        "cpu",
        "highest",
    )
    assert summary["batches"][0]["hardware"]["versions"]["jax"] == jax.__version__


@pytest.mark.parametrize(
    ("tasks", "place", "expected"),
    [("1(x2)", 0, [0, 1, 2, 3]), ("2(x2)", 1, [2, 3]), ("1,4", 3, [3])],
)
def test_slurm_tasks_divide_all_of_a_machines_gpus(tasks, place, expected, monkeypatch):
    variables = {"SLURM_LOCALID": place, "SLURM_TASKS_PER_NODE": tasks, "SLURM_NODEID": 1}
    for name, value in (variables | {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}).items():
        monkeypatch.setenv(name, str(value))
    assert own_gpus() == expected


@pytest.mark.parametrize("more", [{}, {"SLURM_GPUS_PER_TASK": "1"}])
@pytest.mark.parametrize("rank", [0, 1])
def test_the_ranks_of_mpirun_inside_sbatch_get_a_gpu_each(rank, more, monkeypatch):
    of_sbatch = {"SLURM_LOCALID": 0, "SLURM_TASKS_PER_NODE": 2, "CUDA_VISIBLE_DEVICES": "0,1"}
    of_mpirun = {"OMPI_COMM_WORLD_LOCAL_RANK": rank, "OMPI_COMM_WORLD_LOCAL_SIZE": 2}
    for name, value in (of_sbatch | of_mpirun | more).items():
        monkeypatch.setenv(name, str(value))
    assert own_gpus() == [rank]


def put_on_path(programs, folder, monkeypatch):
    """Stand in for each named program with a line of shell."""
    for name, text in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


@pytest.mark.parametrize(
    ("given", "asked"),
    [
        ({}, ["--gpus-per-node=1", "--cpus-per-task=4", "--mem=12GB", "--time=30"]),
        (
            {"gres": "gpu:a100:2", "mem": "64G", "timeout_min": 7},
            ["--gres=gpu:a100:2", "--mem=64G", "--time=7"],
        ),
        (
            {"time": "1-04:00", "setup": "module load x"},
            ["--time=1680", "module load x", "--requeue"],
        ),
        ({"time": "04:00:30"}, ["--time=241"]),
    ],
)
def test_slurm_is_asked_for_what_the_plan_needs(given, asked, tmp_path, monkeypatch):
    programs = {
        "sbatch": f'cp "$1" {tmp_path}/job; exit 1',
        "sinfo": "echo big 30:00 gpu:4",
        "srun": "",
    }
    put_on_path(programs, tmp_path, monkeypatch)
    with pytest.raises(UsageError, match="Slurm refused"):
        jaxrl.sweep(
            "dqn", "CartPole-v1", grid={"gamma": [0.9]}, steps=10**9, replay_capacity=10**8,
            slurm={"partition": "big", **given}, out=tmp_path / "run",
        )  # fmt: skip
    lines = [line.removeprefix("#SBATCH ") for line in (tmp_path / "job").read_text().splitlines()]
    assert set(asked) <= set(lines)
    assert sum("gpu" in line for line in lines if line.startswith("--g")) == 1


def test_many_jobs_go_in_several_arrays_and_the_users_squeue_filters_are_ignored(
    tmp_path, monkeypatch
):
    programs = {
        "sbatch": f"echo >> {tmp_path}/count; echo Submitted batch job $(wc -l < {tmp_path}/count)",
        "squeue": '[ "$3" = 2 ] && [ -z "$SQUEUE_STATES" ] && echo pending; true',
        "srun": "",
    }
    put_on_path(programs, tmp_path, monkeypatch)
    monkeypatch.setenv("SQUEUE_STATES", "RUNNING")
    monkeypatch.setattr(slurm, "_POLL_SECONDS", 0)
    with slurm.submitted([None] * 1002, Request.of({}), {}, tmp_path, Watcher()) as is_queued:
        assert is_queued()
    assert (tmp_path / "count").read_text() == "\n\n"


@pytest.mark.extended
def test_a_preempted_job_saves_is_requeued_and_finishes(tmp_path):
    flags = "--grid gamma=0.9 --steps 4M --log-every 20k --confirm-seeds 0 --eval-episodes 1"
    main = tiny.start(
        "sweep",
        "tests.tiny:linear",
        "CartPole-v1",
        *flags.split(),
        "--slurm",
        "cluster=local",
        "--out",
        tmp_path,
    )
    tiny.wait_for(lambda: len(read_metrics(tmp_path)["step"]), main)
    children = psutil.Process(main.pid).children(recursive=True)
    (job,) = [one for one in children if "submitit.core._submit" in one.cmdline()]
    job.send_signal(signal.SIGTERM)
    job.send_signal(signal.SIGUSR2)
    assert main.wait() == 0, main.communicate()
    assert any("resuming from step" in path.read_text() for path in tmp_path.glob("slurm/*.err"))


def start_machines(count, agent, flags, out):
    """Processes that have four devices between them, and share one run."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        cluster = f"--coordinator 127.0.0.1:{free.getsockname()[1]} --num-processes {count}"
    variables = os.environ | {"JAX_NUM_CPU_DEVICES": str(4 // count)}
    words = f"train {agent} CartPole-v1 --data-parallel --num-envs 8 --hidden 8 {flags}"
    return [
        tiny.start(
            *words.split(),
            "--out",
            out,
            *(f"{cluster} --process-id {i}".split() * (count > 1)),
            env=variables,
        )
        for i in range(count)
    ]


def finish(processes):
    for one in processes:
        _, errors = one.communicate(timeout=240)
        assert one.returncode == 0, errors


def assert_close_policies(first, second):
    ours, theirs = (dict(np.load(one / "policies" / "run-0.npz")) for one in (first, second))
    assert json.loads(ours.pop(".spec").item()) == json.loads(theirs.pop(".spec").item())
    for name, array in ours.items():
        np.testing.assert_allclose(array, theirs[name], atol=1e-4, err_msg=name)


@pytest.mark.extended
def test_two_machines_train_a_replay_agent_as_one_does(tmp_path):
    flags = "--steps 640 --warmup-steps 256 --rollout-length 8 --updates-per-rollout 2"
    for count in 1, 2:
        finish(start_machines(count, "dqn", flags, tmp_path / str(count)))
    assert read_summary(tmp_path / "2")["batches"][0]["hardware"]["devices"] == 4
    assert_close_policies(tmp_path / "1", tmp_path / "2")


@pytest.mark.extended
def test_two_machines_train_ppo_as_one_does_though_one_is_killed(tmp_path):
    flags = "--steps 2048 --rollout-length 8 --epochs 1 --minibatches 2 --checkpoint-every 128"
    finish(start_machines(1, "ppo", flags, tmp_path / "1"))
    first, second = start_machines(2, "ppo", flags, tmp_path / "2")
    tiny.wait_for(lambda: any(tmp_path.glob("2/checkpoints/*/step-*")), first, second)
    second.kill()
    second.communicate()
    errors = first.communicate(timeout=120)[1]
    assert first.returncode == 1
    assert "to resume" in errors
    assert "Traceback" not in errors
    finish(start_machines(2, "ppo", flags, tmp_path / "2"))
    assert_close_policies(tmp_path / "1", tmp_path / "2")
