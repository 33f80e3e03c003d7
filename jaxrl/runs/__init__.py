"""Runs, sweeps and benchmarks: their settings, folders, checkpoints and policies.

Names load on first use, so that reading a config or a run folder does not import JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxrl.runs.benchmarks.benchmark import BenchmarkResult, benchmark
    from jaxrl.runs.policy import Policy
    from jaxrl.runs.recordings import collect
    from jaxrl.runs.results import Result, SweepResult
    from jaxrl.runs.stored_runs import load_policy, load_result, load_state
    from jaxrl.runs.training import sweep, train

__all__ = [
    "BenchmarkResult",
    "Policy",
    "Result",
    "SweepResult",
    "benchmark",
    "collect",
    "load_policy",
    "load_result",
    "load_state",
    "sweep",
    "train",
]

_HOMES = {
    "BenchmarkResult": "benchmarks.benchmark",
    "Policy": "policy",
    "Result": "results",
    "SweepResult": "results",
    "benchmark": "benchmarks.benchmark",
    "collect": "recordings",
    "load_policy": "stored_runs",
    "load_result": "stored_runs",
    "load_state": "stored_runs",
    "sweep": "training",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
