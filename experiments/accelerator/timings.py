"""Speed on this device, beside rejax's on the same work where rejax is installed."""

import importlib.util
import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jaxrl
from experiments.accelerator.checks import Lines
from experiments.benchmarks import environments, kernels, sides
from experiments.benchmarks.workloads import WORKLOADS

_PURE_JAX_RL = {"num_envs": 4, "steps": 131_072}
_PGX = {
    "env": "MinAtar/Breakout-v1",
    "num_envs": 4096,
    "epochs": 3,
    "minibatches": 128,
    "steps": 5_242_880,
}
# For each part: a workload of the CPU's benchmark, what changes in it, and the seeds to time.
_TIMINGS: dict[str, list[tuple[str, dict[str, Any], tuple[int, ...]]]] = {
    "ppo-cartpole": [("ppo-cartpole", _PURE_JAX_RL, (1, 2048))],
    "minatar": [
        ("ppo-cartpole", _PGX, (1,)),
        ("pqn-breakout-minatar-conv", {"steps": 1_048_576}, (1,)),
    ],
    "replay": [
        ("dqn-cartpole", {"steps": 10_000}, (1, 64)),
        ("iqn-cartpole", {"steps": 3000}, (1, 64)),
    ],
}


def _rejax_python() -> Any:
    """An interpreter that already has rejax. With no network, it cannot be installed."""
    peer = environments.FOLDER / "rejax" / "bin" / "python"
    return sys.executable if importlib.util.find_spec("rejax") else peer if peer.exists() else None


def _small(settings: dict[str, Any]) -> dict[str, Any]:
    envs = min(settings["num_envs"], 4)
    sizes = {"num_envs": envs, "steps": max(2 * envs * settings["rollout_length"], 128)}
    return (
        settings
        | sizes
        | {"seeds": min(settings["seeds"], 2)}
        | ({"minibatches": 2} if "epochs" in settings else {})
    )


def _timed(settings: dict[str, Any]) -> str:
    ours = dict(settings)
    if (settings["agent"], settings["env"]) == ("ppo", _PGX["env"]):  # rejax's PPO has only an MLP.
        ours["torso"] = jaxrl.networks.MLP(tuple(ours.pop("hidden")), ours["activation"])
    summary = jaxrl.train(**ours, eval_episodes=0, log_every=ours["steps"], progress=False).summary
    rate = summary["steps"] * settings["seeds"] / summary["train_seconds"]
    result = f"{rate:,.0f} steps/s, after {summary['compile_seconds']:.0f} s of compiling"
    if python := _rejax_python():
        theirs = sides.script(python, "peer.py", "rejax", json.dumps(settings))[0]
        result += f"; {theirs['train_seconds'] / summary['train_seconds']:.2f}x rejax"
    return result


def training(part: str, agents: Sequence[str], is_small: bool) -> Lines:
    """The steps a second of all seeds together, without compilation."""
    for name, changes, counts in _TIMINGS[part]:
        for seeds in counts:
            settings = replace(WORKLOADS[name], changes=changes | {"seeds": seeds}).settings
            settings = _small(settings) if is_small else settings
            if settings["agent"] in agents:
                what = "{agent} on {env}, {seeds} x {steps:,} steps".format(**settings)
                yield what, _timed(settings)


def loss(agents: Sequence[str], is_small: bool) -> Lines:
    """The value and gradient of the quantile Huber loss, beside rlax's where that is installed."""
    shapes = [(32, 32)] if is_small else [(32, 32), (512, 200)]
    ours = kernels.quantile_loss_seconds("jaxrl", shapes)
    theirs = (
        kernels.quantile_loss_seconds("rlax", shapes) if importlib.util.find_spec("rlax") else {}
    )
    for shape, seconds in ours.items():
        ratio = f"; {theirs[shape] / seconds:.2f}x rlax" if theirs else ""
        yield f"quantile loss, {shape}", f"{1e6 * seconds:,.0f} microseconds{ratio}"


PARTS = {part: partial(training, part) for part in _TIMINGS} | {"loss": loss}
