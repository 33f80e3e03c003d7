"""Functional reinforcement learning on JAX.

Names load on first use, so `import jaxrl.losses` and `jaxrl --help` pay only for what they need.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxrl import (
        addons,
        agents,
        analysis,
        distributions,
        envs,
        losses,
        networks,
        parts,
        replay,
        report,
        schedules,
    )
    from jaxrl.addons import wrap
    from jaxrl.checks import check
    from jaxrl.datasets import load_dataset
    from jaxrl.envs import make_env
    from jaxrl.errors import UsageError
    from jaxrl.learner import PureLearner, fit, make_learner
    from jaxrl.runs import (
        BenchmarkResult,
        Policy,
        Result,
        SweepResult,
        benchmark,
        collect,
        load_policy,
        load_result,
        sweep,
        train,
    )
    from jaxrl.types import Agent, Env, EnvSpec, Rollout, Step, TimeStep

__version__ = "0.2.0"

__all__ = [
    "Agent",
    "BenchmarkResult",
    "Env",
    "EnvSpec",
    "Policy",
    "PureLearner",
    "Result",
    "Rollout",
    "Step",
    "SweepResult",
    "TimeStep",
    "UsageError",
    "addons",
    "agents",
    "analysis",
    "benchmark",
    "check",
    "collect",
    "distributions",
    "envs",
    "fit",
    "load_dataset",
    "load_policy",
    "load_result",
    "losses",
    "make_env",
    "make_learner",
    "networks",
    "parts",
    "replay",
    "report",
    "schedules",
    "sweep",
    "train",
    "wrap",
]

_HOMES = {
    **dict.fromkeys(["Agent", "Env", "EnvSpec", "Rollout", "Step", "TimeStep"], "types"),
    **dict.fromkeys(["BenchmarkResult", "Policy", "Result", "SweepResult"], "runs"),
    **dict.fromkeys(["benchmark", "load_policy", "load_result", "sweep", "train"], "runs"),
    "UsageError": "errors",
    "check": "checks",
    "collect": "runs",
    "load_dataset": "datasets",
    "PureLearner": "learner",
    "fit": "learner",
    "make_env": "envs",
    "make_learner": "learner",
    "wrap": "addons",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"jaxrl.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"jaxrl.{name}")
    raise AttributeError(f"module 'jaxrl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
