"""jaxrl until it solves a task: `python until_solved.py SETTINGS THRESHOLD`, as in `zoo.py`."""

import json
import os
import sys
import tempfile
from typing import Any

os.environ.setdefault("JAX_CPU_ENABLE_ASYNC_DISPATCH", "false")  # As the command does.

import jaxrl


def exit_when_solved(line: dict[str, Any]) -> None:
    if line.get("eval_return", -float("inf")) >= float(sys.argv[2]):
        print(line["step"])
        sys.exit()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as out:
        jaxrl.train("ppo", out=out, callback=exit_when_solved, **json.loads(sys.argv[1]))
    print("null")
