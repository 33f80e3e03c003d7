"""Functional reinforcement learning on JAX.

Names load on first use, so `import jaxrl.losses` and `jaxrl --help` pay only for what they need.
"""

import importlib.util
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
        load_state,
        sweep,
        train,
    )
    from jaxrl.types import Agent, Env, EnvSpec, Rollout, Step, TimeStep

__version__ = "0.3.0"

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
    "load_state",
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

# The modules that hold the names above, with those that are quickest to import first.
_HOMES = "errors", "types", "envs", "addons", "datasets", "learner", "runs", "checks"


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'jaxrl' has no attribute {name!r}")
    if importlib.util.find_spec(f"jaxrl.{name}"):
        return importlib.import_module(f"jaxrl.{name}")
    homes = (importlib.import_module(f"jaxrl.{home}") for home in _HOMES)
    return getattr(next(home for home in homes if name in home.__all__), name)


def __dir__() -> list[str]:
    return list(__all__)
