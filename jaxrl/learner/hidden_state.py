"""Trial episodes that show whether a JAX task holds more than its observations."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.distributions import greedy
from jaxrl.learner.instances import reset_envs, step_envs
from jaxrl.spaces import mask_size
from jaxrl.types import Env, PyTree, TimeStep

_STARTS, _PAIRS, _STEPS = 2048, 64, 32


@dataclass(frozen=True)
class Trial:
    """The rows of some episodes, the actions on them, and which count, `[steps, episodes]`."""

    rows: TimeStep
    actions: np.ndarray
    counts: np.ndarray

    @property
    def has_two_sides(self) -> bool:
        """Whether the side to move is always 0 or 1."""
        return bool(np.isin(np.asarray(self.rows.to_move)[self.counts], (0, 1)).all())

    @property
    def hides_something(self) -> bool:
        """Whether one move has two outcomes from rows that look the same, at the same time."""
        rows, moved = self.rows, self.counts[:-1] & self.counts[1:]
        shown = rows.obs, rows.action_mask
        before = jax.tree.map(lambda x: x[:-1][moved], (shown, self.actions))
        after = jax.tree.map(lambda x: x[1:][moved], (shown, rows.reward, rows.last))
        causes = _labels((before, moved.nonzero()[0]))
        return len({*_labels((causes, after))}) > len({*causes})


def trials(env: Env) -> list[Trial]:
    """Episodes that are made to look alike, so that whatever parts them must be hidden.

    In the first trial the starts look the same. Half of its episodes move alike, to reach a hidden
    card, and the others at random, to make secret moves. Where there are too many deals for two to
    look the same, a second trial plays each start beside a copy that has one number of another's.
    """
    looks = _labels(_run_now(lambda seeds: _starts(env, seeds)[1].obs, np.arange(_STARTS)))
    seeds = np.lexsort((looks, -np.bincount(looks)[looks]))[:_PAIRS].repeat(2)
    splices = (False, True) if len({*looks}) > _STARTS // 2 else (False,)
    return [Trial(*_run_now(partial(_play, env, splice), seeds)) for splice in splices]


def _starts(env: Env, seeds: Array) -> tuple[PyTree, TimeStep]:
    return reset_envs(env, jax.vmap(jax.random.key)(seeds))


def _play(env: Env, splice: bool, seeds: Array) -> tuple[TimeStep, Array, Array]:
    """The fields of a `Trial`, from seeds that come in pairs."""

    def step(carry: PyTree, liking: Array) -> tuple[PyTree, tuple[TimeStep, Array]]:
        states, row = carry
        action = greedy(liking, row.action_mask)
        return step_envs(env, jax.random.split(key, len(seeds)), states, action), (row, action)

    key, (states, row) = jax.random.key(0), _starts(env, seeds)
    likings = jax.random.uniform(key, (_STEPS, len(seeds), mask_size(env.spec.action_space)))
    if splice:
        states, likings = _spliced(key, states), likings[:, ::2].repeat(2, 1)
    else:
        likings = likings.at[:, ::2].set(likings[:, :1])
    rows, actions = jax.lax.scan(step, (states, row), likings)[1]
    counts = jnp.cumsum(rows.last, 0) - rows.last == 0
    return rows, actions, counts.at[0].set(not splice)  # The first row is not that of a copy.


def _spliced(key: Array, states: PyTree) -> PyTree:
    """The second state of each pair takes one number, in which they differ, from the next pair."""
    leaves, structure = jax.tree.flatten(states)
    places = [i for i, x in enumerate(leaves) if not jnp.issubdtype(x.dtype, jax.dtypes.prng_key)]
    own = [leaves[i].reshape(2 * _PAIRS, -1) for i in places]
    differ = [x != jnp.roll(x, -2, 0) for x in own]
    # Each array is as likely as any other, so that a large one does not crowd out a small one.
    chances = jnp.concatenate([x / jnp.maximum(x.sum(1, keepdims=True), 1) for x in differ], 1)
    chosen = jax.random.categorical(jax.random.fold_in(key, 1), jnp.log(chances))
    chosen = jnp.where(jnp.arange(2 * _PAIRS) % 2, chosen, -1)
    for place, x in zip(places, own, strict=True):
        is_taken = jnp.arange(x.shape[1])[None] == chosen[:, None]
        leaves[place] = jnp.where(is_taken, jnp.roll(x, -2, 0), x).reshape(leaves[place].shape)
        chosen -= x.shape[1]
    return jax.tree.unflatten(structure, leaves)


def _run_now(function: Callable[[Array], PyTree], argument: np.ndarray) -> PyTree:
    """Run it even inside a trace. An arbitrary number stands in for each traced setting."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(argument)

    with jax.core.eval_context():
        run = jax.jit(partial(jax.core.eval_jaxpr, traced.jaxpr, [*map(_untraced, traced.consts)]))
        return jax.tree.unflatten(jax.tree.structure(shapes), jax.device_get(run(argument)))


def _untraced(x: Any) -> Any:
    if not isinstance(x, jax.core.Tracer):
        return x
    zeros = jnp.zeros(x.shape, x.dtype)
    return zeros + 0.37 if jnp.issubdtype(x.dtype, jnp.floating) else zeros


def _labels(tree: PyTree) -> np.ndarray:
    """A number for each entry along the leaves' first axis, the same where entries are equal."""
    numbers: dict[tuple[bytes, ...], int] = {}
    entries = zip(
        *(map(np.ndarray.tobytes, x[:, None]) for x in jax.tree.leaves(tree)), strict=True
    )
    return np.array([numbers.setdefault(entry, len(numbers)) for entry in entries], int)
