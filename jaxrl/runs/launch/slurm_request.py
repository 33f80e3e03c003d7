"""What to ask Slurm for. Whatever the user gave stands; the rest follows from the plan."""

import math
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jaxrl.datasets.logs import COPIES_WHILE_READING
from jaxrl.errors import UsageError
from jaxrl.learner.footprint import Footprint
from jaxrl.learner.plan import Plan
from jaxrl.runs.launch.memory import GB, USABLE_SHARE, Room

_GPU_NAMES = "gpus_per_node", "gpus_per_task", "num_gpus", "gres"
_LISTS = "setup", "teardown", "srun_args"
_BASE_GB = 4  # For Python, the libraries and the compiler.
_USUAL_HOST_GB, _SMALL_GPU_GB = 32, 9  # JAX takes 9 GB of a card with 12.
_MOST_CORES, _CORES_WITH_A_GPU = 8, 4
_START_MINUTES, _USUAL_LONGEST_MINUTES = 20, 240
# Low guesses: operations a second on a core and on a GPU, and the seconds of one step of a task.
_CORE_RATE, _GPU_RATE = 2e9, 2e11
_JAX_STEP_SECONDS, _HOST_STEP_SECONDS = 2e-4, 2e-3


@dataclass(frozen=True, kw_only=True)
class Request:
    """The user's parameters for submitit, and what is known of the partition.

    Attributes:
        given: Without any "slurm_" before their names.
        gpus: For each job.
        longest_minutes: The most time to ask for. A job that needs more is requeued.
    """

    cluster: str
    given: Mapping[str, Any]
    gpus: int
    longest_minutes: int

    @staticmethod
    def of(parameters: Mapping[str, Any]) -> "Request":
        """A partition gets a GPU if `sinfo` says that it has some, or else if its name does."""
        given = {name.removeprefix("slurm_"): value for name, value in parameters.items()}
        cluster, partition = given.pop("cluster", "slurm"), str(given.get("partition", ""))
        for name in given.keys() & _LISTS:
            given[name] = [given[name]] if isinstance(given[name], str) else given[name]
        if "time" in given:  # submitit requeues a job only if it has its limit in minutes.
            minutes = _minutes(str(time := given.pop("time")))
            if not minutes or "timeout_min" in given:
                raise UsageError(f"give Slurm one time limit, like time=4:00:00, not {time!r}")
            given["timeout_min"] = minutes
        resources, limit = _ask_sinfo(partition) if cluster == "slurm" else ("", None)
        gpus = int(
            cluster == "slurm" and "gpu" in (partition if resources is None else resources).lower()
        )
        for name in given.keys() & _GPU_NAMES:
            count = str(given[name]).rpartition(":")[2]
            if name != "gres" or "gpu" in given[name]:
                gpus = int(count) if count.isdecimal() else 1
        return Request(
            cluster=cluster, given=given, gpus=gpus, longest_minutes=limit or _USUAL_LONGEST_MINUTES
        )

    def room(self, most_gb: float | None) -> Room:
        """What a group may use on a compute node. The login node's memory says nothing of it."""
        asked = self._memory_gb()
        host = max(asked - _BASE_GB, asked / 2) if asked else most_gb or _USUAL_HOST_GB
        return Room(
            host=USABLE_SHARE * host * GB,
            device=USABLE_SHARE * (most_gb or _SMALL_GPU_GB) * GB if self.gpus else None,
            devices=max(self.gpus, 1),
            is_a_guess=not asked or bool(self.gpus and not most_gb),
        )

    def parameters(self, groups: Sequence[tuple[Plan, Footprint]]) -> dict[str, Any]:
        """submitit's parameters for an array with a job for each group."""
        most_runs = max((len(plan.seeds) for plan, _ in groups), default=1)
        cores = _CORES_WITH_A_GPU if self.gpus else min(max(most_runs, 2), _MOST_CORES)
        cores = int(self.given.get("cpus_per_task", cores))
        held = max((self._bytes(*group) for group in groups), default=0)
        minutes = max((self._seconds(*group, cores) / 60 for group in groups), default=0)
        needed = [
            ("name", "jaxrl", ["job_name"]),
            ("gpus_per_node", self.gpus, _GPU_NAMES),
            ("cpus_per_task", cores, ["cpus_per_gpu"]),
            (
                "mem_gb",
                math.ceil(_BASE_GB + held / USABLE_SHARE / GB),
                ["mem", "mem_per_cpu", "mem_per_gpu"],
            ),
            ("timeout_min", min(math.ceil(_START_MINUTES + minutes), self.longest_minutes), []),
        ]
        ours = {
            name: value
            for name, value, others in needed
            if value and not self.given.keys() & others
        }
        return ours | dict(self.given)

    def _bytes(self, plan: Plan, footprint: Footprint) -> int:
        of_runs = len(plan.seeds) * self.room(None).host_bytes(footprint)
        return of_runs + 2 * COPIES_WHILE_READING * footprint.dataset  # A file may hold float64.

    def _seconds(self, plan: Plan, footprint: Footprint, cores: int) -> float:
        runs = len(plan.seeds)
        learning = (
            runs
            * footprint.operations
            / (_GPU_RATE if self.gpus else _CORE_RATE * min(cores, runs))
        )
        stepping = runs * plan.source.iteration_size * _HOST_STEP_SECONDS
        if not plan.source.on_host:
            stepping = plan.source.agent.rollout_length * _JAX_STEP_SECONDS
        return plan.iterations * (learning + stepping)

    def _memory_gb(self) -> float | None:
        text = (
            f"{self.given['mem_gb']}G" if "mem_gb" in self.given else str(self.given.get("mem", 0))
        )
        size = re.fullmatch(r"(\d+\.?\d*)([KMGT]?)B?", text.upper())
        if size is None:
            raise UsageError(f"Slurm's memory must be like mem_gb=16 or mem=16G, not {text!r}")
        return float(size[1]) * {"K": 1e-6, "G": 1, "T": 1e3}.get(size[2], 1e-3) or None


def _minutes(text: str) -> int | None:
    """A time in any of Slurm's forms: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text.strip())):
        return None
    parts = [int(part) for part in match[2].split(":")]
    units = (60, 1, 1 / 60) if match[1] or len(parts) == 3 else (1, 1 / 60)
    within_day = sum(part * unit for part, unit in zip(parts, units, strict=False))
    return math.ceil(24 * 60 * int(match[1] or 0) + within_day) or None


def _ask_sinfo(partition: str) -> tuple[str | None, int | None]:
    """A partition's generic resources and its time limit in minutes, where they can be found."""
    if shutil.which("sinfo") is None:
        return None, None
    command = ["sinfo", "--noheader", "--format=%P %l %G"]
    lines = [
        line.split()
        for line in subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    ]
    names = partition.split(",")
    found = [
        line
        for line in lines
        if len(line) == 3 and (line[0].rstrip("*") in names if partition else line[0].endswith("*"))
    ]
    if not found:
        return None, None
    # A partition that also has nodes without GPUs is not one that people choose for its GPUs.
    with_gpus = ["gpu" in line[2] for line in found]
    is_for_gpus = all(with_gpus) or (any(with_gpus) and "gpu" in partition.lower())
    return "gpu" * is_for_gpus, _minutes(found[0][1])
