"""One side of a timing, in a process of its own.

    python -m experiments.accelerator.side jaxrl|rejax SETTINGS ROUNDS

It compiles and trains once, and then trains one more round for each line of its standard input. It
prints the seconds that each took. The peer's side must not import jaxrl, which it may lack.
"""

import json
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

from experiments.benchmarks.peer import Settings, compile_rejax


def _ours(settings: Settings, rounds: int, end_round: Callable[[], None]) -> None:
    """One `train`, in which each line of metrics ends a round."""
    import jaxrl

    if "MinAtar" in settings["env"] and settings["agent"] == "ppo":  # rejax's PPO has only an MLP.
        hidden = tuple(settings.pop("hidden"))
        settings["torso"] = jaxrl.networks.MLP(hidden, settings["activation"])

    def on_line(line: dict[str, Any]) -> None:
        if line["run"] == settings["seeds"] - 1:
            end_round()

    budget = {"steps": (1 + rounds) * settings["steps"], "log_every": settings["steps"]}
    jaxrl.train(**settings | budget, eval_episodes=0, progress=False, callback=on_line)


def _theirs(settings: Settings, rounds: int, end_round: Callable[[], None]) -> None:
    warnings.simplefilter("ignore")
    run, _ = compile_rejax(settings)
    for _ in range(1 + rounds):
        run()
        end_round()


def main(side: str, settings: str, rounds: str) -> None:
    """Train in rounds, and wait for a line of input after each."""
    started = time.perf_counter()

    def end_round() -> None:
        nonlocal started
        print(time.perf_counter() - started, flush=True)
        if not sys.stdin.readline():
            sys.exit()
        started = time.perf_counter()

    {"jaxrl": _ours, "rejax": _theirs}[side](json.loads(settings), int(rounds), end_round)


if __name__ == "__main__":
    main(*sys.argv[1:])
