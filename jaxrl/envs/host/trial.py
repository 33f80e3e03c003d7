"""A few steps of one instance, which show how dear a task is and what it does."""

import random
import statistics
import time
from contextlib import ExitStack, closing, suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import cloudpickle
import jax
import numpy as np

from jaxrl.fingerprints import digest
from jaxrl.spaces import action_choices, mask_size
from jaxrl.types import HostEnv

_LEAST_STEPS, _MOST_STEPS, _MOST_SECONDS = 3, 24, 0.25


@dataclass(frozen=True, kw_only=True)
class Trial:
    """What one instance did in its first steps.

    Attributes:
        steps: How many it took.
        seconds: The median time of one.
        waits: Most of that time passed without work on a core.
        rows: A digest of all that it returned.
        draws_globally: It used the random generator of NumPy's or Python's module.
        shares_state: It changed something that the function which makes it holds.
    """

    steps: int
    seconds: float
    waits: bool
    rows: str
    draws_globally: bool
    shares_state: bool


def random_action(space: Any, mask: Any) -> Any:
    """A legal action, from the space's own generator."""
    if mask is None or np.shape(mask) != (mask_size(space),):
        return space.sample()
    parts = np.split(np.asarray(mask, bool), np.cumsum(action_choices(space))[:-1])
    legal = [space.np_random.choice(np.flatnonzero(part | ~part.any())) for part in parts]
    return (np.reshape(legal, space.shape) + getattr(space, "start", 0)).astype(space.dtype)


def seed_globally(seed: int) -> None:
    """Seed the generators that a careless task draws from."""
    random.seed(seed)
    np.random.seed(seed)


def _global_digest() -> str:
    return digest([random.getstate(), np.random.get_state()])


def _held_by(task: HostEnv) -> bytes | None:
    """All that a worker would get a copy of."""
    with suppress(Exception):
        return bytes(cloudpickle.dumps(getattr(task, "start", None)))
    return None


def try_out(task: HostEnv, steps: int | None = None) -> Trial:
    """Take `steps` seeded random steps, or as many as fit in a moment."""
    space = deepcopy(task.spec.action_space)
    space.seed(0)
    walls: list[float] = []
    works = []
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        seed_globally(0)
        instance = stack.enter_context(closing(task.open([0])))
        untouched, held, rows = _global_digest(), _held_by(task), [instance.reset()]
        while len(walls) < (steps or _MOST_STEPS):
            if steps is None and len(walls) >= _LEAST_STEPS and sum(walls) > _MOST_SECONDS:
                break
            action = random_action(space, jax.tree.map(lambda x: x[0], rows[-1].action_mask))
            wall, work = time.perf_counter(), time.process_time()
            rows.append(instance.step(np.asarray(action)[None]))
            works.append(time.process_time() - work)
            walls.append(time.perf_counter() - wall)
        draws_globally, shares_state = _global_digest() != untouched, _held_by(task) != held
    return Trial(
        steps=len(walls),
        seconds=statistics.median(walls),
        waits=statistics.median(works) < statistics.median(walls) / 2,
        rows=digest(jax.tree.leaves(rows)),
        draws_globally=draws_globally,
        shares_state=shares_state,
    )
