"""The `jaxrl` command. Each subcommand is a module, imported only when it runs."""

import importlib
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from jaxrl import __version__
from jaxrl.errors import EnvFailure, Stopped, UsageError, unknown

__all__ = ["main"]

_COMMANDS = {
    "train": ("train", "train", "Train an agent on a task"),
    "sweep": ("train", "sweep", "Train a grid, a random search or a population of settings"),
    "benchmark": ("benchmark", "benchmark", "Train several agents on several tasks"),
    "eval": ("policy", "evaluate", "Score a trained policy, or film it"),
    "export": ("policy", "export", "Write a policy that runs without jaxrl"),
    "collect": ("policy", "collect", "Write a Minari data set from trained policies"),
    "report": ("report", "report", "Compare runs in one page, with intervals"),
    "check": ("check", "check", "Test an agent or a task for faults"),
    "list": ("names", "list_names", "Name the agents and the tasks"),
}
_FAILED, _BAD_INPUT = 1, 2


def _help() -> str:
    commands = "\n".join(f"  {name:<11}{about}." for name, (*_, about) in _COMMANDS.items())
    return (
        "usage: jaxrl COMMAND [ARGUMENTS]\n\njaxrl trains reinforcement-learning agents.\n\n"
        f"{commands}\n\nTo start, run: jaxrl train iqn CartPole-v1\n"
        "For the flags of a command, run: jaxrl COMMAND --help"
    )


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def _run(arguments: Sequence[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help", "help"):
        print(_help())
        return 0
    if arguments[0] == "--version":
        print(f"jaxrl {__version__}")
        return 0
    if arguments[0].lower() not in _COMMANDS:
        raise unknown("command", arguments[0], _COMMANDS)
    module, function, _ = _COMMANDS[arguments[0].lower()]
    return int(getattr(importlib.import_module(f"jaxrl.cli.{module}"), function)(arguments[1:]))


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    # A Gymnasium task waits for each action, and waking another thread for it doubles the wait.
    os.environ.setdefault("JAX_CPU_ENABLE_ASYNC_DISPATCH", "false")
    if isinstance(sys.stdout, io.TextIOWrapper):  # A label may have letters that the locale lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return _run(sys.argv[1:] if arguments is None else arguments)
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except (UsageError, EnvFailure, Stopped, OSError) as error:
        # Only a failure in a worker has more lines, which are the traceback of the user's task.
        joint = "\n" if isinstance(error, EnvFailure) else " "
        print(f"error: {joint.join(str(error).splitlines())}", file=sys.stderr)
        return _BAD_INPUT if isinstance(error, UsageError) else _FAILED
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
