"""Speed on this device, beside rejax's on the same work where rejax is installed."""

import importlib.util
import json
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any

import numpy as np

from experiments.accelerator.checks import FAILED, Lines
from experiments.benchmarks import environments, kernels
from experiments.benchmarks.workloads import WORKLOADS

_PURE_JAX_RL = {"num_envs": 4, "steps": 32_768}
_PGX = {
    "env": "MinAtar/Breakout-v1",
    "num_envs": 4096,
    "epochs": 3,
    "minibatches": 128,
    "steps": 2_097_152,
}
# A workload of the CPU's benchmark, what changes in it, and the numbers of seeds to time.
_TIMINGS: list[tuple[str, dict[str, Any], tuple[int, ...]]] = [
    ("ppo-cartpole", _PURE_JAX_RL, (1, 2048)),
    ("ppo-cartpole", _PGX, (1,)),
    ("pqn-breakout-minatar-conv", {"steps": 262_144}, (1,)),
    ("dqn-cartpole", {"steps": 5000}, (1, 64)),
    ("iqn-cartpole", {"steps": 2000}, (1, 64)),
    ("sac-pendulum", {"steps": 2000}, (1, 64)),
]
_PAIRS = 5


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


def _started(python: Any, side: str, settings: dict[str, Any], pairs: int) -> Popen[str]:
    command = [python, "-m", "experiments.accelerator.side", side, json.dumps(settings), str(pairs)]
    return Popen(command, stdin=PIPE, stdout=PIPE, text=True, cwd=Path(__file__).parents[2])


def _seconds(side: Any, *, go: bool = True) -> float:
    """The time of a side's next round, or NaN if it has failed."""
    if go and side.poll() is None:
        print(file=side.stdin, flush=True)
    return float(side.stdout.readline() or "nan")


def _timed(settings: dict[str, Any], sides: Sequence[Popen[str]], pairs: int) -> str:
    ours, *theirs = np.array([list(map(_seconds, sides)) for _ in range(pairs)]).T
    if not np.isfinite([ours, *theirs]).all():
        return f"{FAILED}: a side stopped with the error above"
    result = f"{settings['steps'] * settings['seeds'] / np.median(ours):,.0f} steps/s"
    for ratios in (peer / ours for peer in theirs):
        result += f"; {np.median(ratios):.2f}x rejax ({ratios.min():.2f} to {ratios.max():.2f})"
    return result


def training(agents: Sequence[str], is_small: bool) -> Lines:
    """The steps a second of all seeds together, as the median of alternating pairs.

    All sides compile at once, since an accelerator is dear, and then they take turns on it.
    """
    chosen = [
        replace(WORKLOADS[name], changes=changes | {"seeds": seeds}).settings
        for name, changes, counts in _TIMINGS
        for seeds in counts
        if WORKLOADS[name].settings["agent"] in agents
    ]
    chosen, pairs = (list(map(_small, chosen)), 1) if is_small else (chosen, _PAIRS)
    pythons = {"jaxrl": sys.executable, "rejax": _rejax_python()}
    with ExitStack() as stack:
        started = [
            [
                stack.enter_context(_started(python, side, settings, pairs))
                for side, python in pythons.items()
                if python
            ]
            for settings in chosen
        ]
        for side in chain(*started):
            _seconds(side, go=False)
        for settings, sides in zip(chosen, started, strict=True):
            what = "{agent} on {env}, {seeds} x {steps:,} steps".format(**settings)
            yield what, _timed(settings, sides, pairs)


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


PARTS = {"training": training, "loss": loss}
