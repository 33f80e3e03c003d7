"""Train by self-play with the shipped settings, and play 1,000 games against each fixed opponent.

python -m experiments.results.games ["AGENT GAME" ...]
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import jaxrl
from experiments import publishing
from experiments.examples.opponents import looking_ahead, perfect_tic_tac_toe
from jaxrl.runs import playback
from jaxrl.runs.stored_runs import changed_policy

_GAMES = 1000
_SEEDS = {"alphazero Pgx/connect_four": 2}  # The others have three.
_OPPONENTS: dict[str, Callable[[], Any]] = {
    "random": lambda: None,
    "perfect": perfect_tic_tac_toe,
    "2 moves ahead": lambda: looking_ahead(2),
    "4 moves ahead": lambda: looking_ahead(4),
}
# The opponents of each run, and whether it searches against them.
MATCHES = {
    "alphazero Pgx/tic_tac_toe": [("perfect", True), ("random", True), ("random", False)],
    "alphazero Pgx/connect_four": [("2 moves ahead", True), ("4 moves ahead", True)],
    "muzero Pgx/tic_tac_toe": [("perfect", True), ("random", True)],
}


def played(name: str, seed: int = 0, seeds: int = 3, **settings: Any) -> Iterator[dict[str, str]]:
    """The lines of the table for one agent on one game, with a count for each seed."""
    agent, game = name.split()
    env = jaxrl.make_env(game)
    result = jaxrl.train(agent, env, seed=seed, seeds=seeds, **settings)
    how: dict[str, Any] = {"env": None, "agent": None, "imports": ()}
    for opponent, searches in MATCHES[name]:
        other, how["simulations"] = _OPPONENTS[opponent](), None if searches else 0
        policies = (changed_policy(result.folder, run, **how) for run in range(seeds))
        scores = [
            playback.evaluate(policy, env, episodes=_GAMES, seed=seed + run, opponent=other).info
            for run, policy in enumerate(policies)
        ]
        yield {
            "`jaxrl train ...`": f"`{name}`",
            "Steps": f"{result.summary['steps']:,}",
            "Plays by": "search" if searches else "network",
            "Opponent": opponent,
            **{
                kind.title(): ", ".join(f"{one[kind].sum():.0f}" for one in scores)
                for kind in ("wins", "losses")
            },
        }


def _lines(stored: dict[str, Any]) -> list[dict[str, str]]:
    return [line for name in MATCHES for line in stored.get(name, ())]


if __name__ == "__main__":
    for chosen in sys.argv[1:] or MATCHES:
        print(
            publishing.table(lines := list(played(chosen, seeds=_SEEDS.get(chosen, 3)))), flush=True
        )
        publishing.record("search.md", "games", {chosen: lines}, _lines)
