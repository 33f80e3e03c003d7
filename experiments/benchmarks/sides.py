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


def _environment(**more: str) -> dict[str, str]:
    """No side inherits a compilation cache, and none takes all of a GPU's memory."""
    kept = {name: x for name, x in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    return kept | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **more}


def ours(words: Sequence[Any], flags: Mapping[str, Any], cache: str) -> Reading:
    """Run `jaxrl WORDS` as a user does: its summary and config, peak memory and wall time."""
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, "-m", "jaxrl", *map(str, words), "--out", out]
        command += [f"--{name}={value}" for name, value in flags.items()]
        started = time.perf_counter()
        process = subprocess.Popen(
            command, stdout=log, stderr=log, env=_environment(XDG_CACHE_HOME=cache)
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall_seconds, process.returncode = time.perf_counter() - started, status
        if status:
            log.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{log.read()}")
        summary, config = (
            json.loads(Path(out, name).read_text()) for name in ("summary.json", "config.json")
        )
    rollout = config["num_envs"] * config["rollout_length"]
    return summary | {
        "batch": config.get("batch_size") or rollout // config.get("minibatches", 1),
        "peak_gb": usage.ru_maxrss * 1024 / 1e9,
        "wall_seconds": wall_seconds,
    }


def peer(name: str, settings: Mapping[str, Any]) -> Reading:
    """Compile and train a peer once."""
    return dict(script(python_of(name), "peer.py", name, json.dumps(settings)))


def script(python: Any, name: str, *arguments: Any) -> Any:
    """The JSON that a script in this folder prints last."""
    command = [python, Path(__file__).with_name(name), *map(str, arguments)]
    printed = subprocess.check_output(command, text=True, env=_environment())
    return json.loads(printed.splitlines()[-1])
