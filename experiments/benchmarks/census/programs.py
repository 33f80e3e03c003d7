"""Counts one program. It runs in the census's own environment, and prints JSON.

python -m experiments.benchmarks.census.programs ROW SIDE
"""

import json
import sys
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jaxrl
from experiments.benchmarks import peer, plain_alphazero
from experiments.benchmarks.census.rows import ROWS
from experiments.benchmarks.census.schedule import Thunk, count, h100, on_h100, schedule
from jaxrl.learner.layout import Layout
from jaxrl.learner.program import Program
from jaxrl.learner.stepper import CompiledStepper
from jaxrl.runs.spec.resolve import resolve

Settings = dict[str, Any]
# The steps that are repeated, the iterations that they make, and the whole program's bytes.
Turn = tuple[list[Thunk], int, int]


def _main_loop(train: Callable[[Any], Any], key: jax.Array, settings: Settings) -> Turn:
    """One turn of the loop over iterations in a function that does all of training."""
    if settings["seeds"] > 1:
        train, key = jax.vmap(train), jax.random.split(key, settings["seeds"])
    thunks, size = schedule(jax.jit(train).lower(on_h100(key)))
    iterations = settings["steps"] // (settings["num_envs"] * settings["rollout_length"])
    (loop,) = (thunk for thunk in thunks if thunk.trips == iterations)
    return loop.blocks[1], 1, size


def of_learner(settings: Settings) -> Turn:
    """`PureLearner.run`, with the metrics of every iteration."""
    own = {k: x for k, x in settings.items() if k not in ("agent", "env", "steps", "seeds")}
    env = jaxrl.make_env(settings["env"])
    agent = getattr(jaxrl.agents, settings["agent"])(env.spec, **own)
    learner = jaxrl.make_learner(agent, env, steps=settings["steps"])
    return _main_loop(learner.run, jax.random.key(0), settings)


def of_train(settings: Settings) -> Turn:
    """The whole call that `train` makes for a chunk of iterations."""
    seeds = range(settings["seeds"])
    plan = resolve(settings).plan([{}] * len(seeds), seeds)
    layout = Layout(1, len(seeds), jax.sharding.Mesh(np.array([h100()]), ("runs",)))
    program = Program(plan)
    stepper = CompiledStepper(program, plan, layout)
    state = jax.eval_shape(layout.over_runs(program.init), (*plan.runs, None))
    thunks, size = schedule(stepper.lower(on_h100(state))[0])
    return thunks, stepper.pause_at(1), size


def of_peer(settings: Settings) -> Turn:
    """rejax's `train`, or for self-play a plain loop over mctx. Neither keeps any metrics."""
    if settings["agent"] == "alphazero":
        return _main_loop(plain_alphazero.trainer(settings), jax.random.key(0), settings)
    return _main_loop(peer.rejax_algorithm(settings).train, jax.random.PRNGKey(0), settings)


SIDES = {"learner": of_learner, "train": of_train, "peer": of_peer}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    steps, iterations, size = SIDES[sys.argv[2]](ROWS[sys.argv[1]])
    total = count(steps)
    counts = {x: round(total[x] / iterations, 1) for x in ("operations", "submissions", "waits")}
    print(json.dumps(counts | {"bytes": size}))
