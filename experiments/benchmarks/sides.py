"""Running the two sides of a benchmark, each in its own process."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from experiments.benchmarks.environments import python_of

Reading = dict[str, Any]

_HERE = Path(__file__).parent


def _environment(**more: str) -> dict[str, str]:
    """No side inherits a compilation cache, and none takes all of a GPU's memory."""
    kept = {name: x for name, x in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    return kept | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **more}


def run(command: Sequence[Any], **variables: str) -> tuple[list[str], Reading]:
    """The lines that a command prints, and its peak memory and wall time."""
    words, started = list(map(str, command)), time.perf_counter()
    process = subprocess.run(
        [sys.executable, _HERE / "peak.py", *words],
        capture_output=True,
        text=True,
        env=_environment(**variables),
        check=False,
    )
    wall_seconds = time.perf_counter() - started
    if process.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{process.stdout}{process.stderr}")
    *lines, peak = process.stdout.splitlines()
    return lines, {"peak_gb": int(peak) / 1e9, "wall_seconds": wall_seconds}


def ours(
    words: Sequence[Any],
    flags: Mapping[str, Any],
    cache: str,
    program: Sequence[Any] = ("-m", "jaxrl"),
) -> Reading:
    """Run `jaxrl WORDS` as a user does: its summary and batch, peak memory and wall time.

    `program` is what Python is told to run in place of this checkout's command.
    """
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, *program, *words, "--out", out]
        command += [f"--{name}={value}" for name, value in flags.items()]
        _, cost = run(command, XDG_CACHE_HOME=cache)
        summary, config = (
            json.loads(Path(out, name).read_text()) for name in ("summary.json", "config.json")
        )
    rollout = config["num_envs"] * config["rollout_length"]
    batch = config.get("batch_size") or rollout // config.get("minibatches", 1)
    return {**summary, **cost, "batch": batch}


def peer(name: str, settings: Mapping[str, Any]) -> Reading:
    """Compile and train a peer once."""
    reading, cost = script(python_of(name), "peer.py", name, json.dumps(settings))
    return {**reading, **cost}


def script(python: Any, name: str, *arguments: Any, **variables: str) -> tuple[Any, Reading]:
    """The JSON that a script in this folder prints last, and its peak memory and wall time."""
    lines, cost = run([python, _HERE / name, *arguments], **variables)
    return json.loads(lines[-1]), cost
