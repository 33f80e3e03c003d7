"""A log as the rows of a task's `Dataset`, if the two agree and every value is sound."""

import warnings
from collections.abc import Mapping
from typing import Any, cast

import jax
import numpy as np
from gymnasium import Space, spaces

from jaxrl.datasets.logs import Log
from jaxrl.errors import UsageError
from jaxrl.replay import Dataset
from jaxrl.spaces import array_dtype, centre_and_radius, mask_size, space_tree
from jaxrl.types import EnvSpec, PyTree, TimeStep

_ALIGNMENT = 64  # XLA uses a NumPy array in place only if it starts at a multiple of this.
_SLACK = 1e-4  # Of half the width of the bounds: an action may have been rounded.
_MOST_ROWS = 2**31 - 1
_FIX = "name the task that it was logged on, with the same settings"


def check_spaces(declared: EnvSpec, task: EnvSpec) -> None:
    """Refuse a task whose actions or observations mean other things than the data set's."""
    theirs, ours = declared.action_space, task.action_space
    if not _is_alike(theirs, ours):
        raise UsageError(f"its actions are {theirs}, but those of {task.name} are {ours}; {_FIX}")
    theirs, ours = declared.observation_space, task.observation_space
    trees = space_tree(theirs), space_tree(ours)
    is_one_tree = len(set(map(jax.tree.structure, trees))) == 1
    if not (is_one_tree and jax.tree.all(jax.tree.map(_has_same_form, *trees))):
        raise UsageError(
            " ".join(f"its observations are {theirs}, but {task.name}'s are {ours}; {_FIX}".split())
        )
    if not jax.tree.all(
        jax.tree.map(lambda a, b: type(a) is not type(b) or _is_alike(a, b), *trees)
    ):
        warnings.warn(
            f"the data set's observations have other bounds than those of {task.name}; if a "
            "wrapper changed them when they were logged, the scores will be wrong",
            stacklevel=1,
        )


def _is_alike(first: Space[Any], second: Space[Any]) -> bool:
    if type(first) is not type(second) or first.shape != second.shape:
        return False
    names = [name for name in ("low", "high", "n", "nvec", "start") if hasattr(first, name)]
    return all(np.allclose(getattr(first, name), getattr(second, name)) for name in names)


def _has_same_form(first: Space[Any], second: Space[Any]) -> bool:
    if isinstance(first, spaces.Box):  # MiniGrid declares as a Box what we read as codes.
        is_rescaled = isinstance(second, spaces.Box) and (first.dtype == np.uint8) != (
            second.dtype == np.uint8
        )
        return first.shape == second.shape and not is_rescaled
    return _is_alike(first, second)


def to_dataset(log: Log, spec: EnvSpec) -> Dataset:
    """The log as the agents of a task read it, with the best episodes first."""
    if not len(log.rewards):
        raise UsageError("it is empty; log some steps first")
    if len(log.rewards) + len(log.lengths) > _MOST_ROWS:
        raise UsageError(f"it has over {_MOST_ROWS:,} observations; use fewer episodes")
    by_step, by_row = _Checker(log.lengths), _Checker(log.lengths + 1)
    obs = by_row.observations(log.observations, spec.observation_space, "observations")
    rewards = by_step.numbers(log.rewards, "rewards")
    actions = by_step.actions(log.actions, spec.action_space)
    _warn_of_limit(log, spec)

    returns = np.add.reduceat(log.rewards.astype(float), by_step.starts)
    order = np.argsort(-returns, kind="stable")
    episode = np.repeat(np.arange(len(order)), log.lengths + 1)
    first = np.diff(episode, prepend=-1) > 0
    last = np.roll(first, -1)
    timestep = cast(Any, TimeStep)(  # Its fields hold NumPy arrays here, as the Dataset's do.
        obs=obs,
        reward=np.insert(rewards, by_step.starts, 0),
        discount=(~(last & log.terminated[episode])).astype(np.float32),
        first=first,
        last=last,
        action_mask=_masks(log, spec, actions, last) if spec.masked else None,
    )
    rows = np.argsort(-returns[episode], kind="stable")
    return cast(Any, Dataset)(
        timestep=jax.tree.map(lambda x: _aligned(x, rows), timestep),
        action=_aligned(np.insert(actions, np.cumsum(log.lengths), 0, axis=0), rows),
        sources=_aligned(np.arange(len(rows), dtype=np.int32), np.flatnonzero(~last[rows])),
        returns=_aligned(returns.astype(np.float32), order),
        ends=_aligned(np.cumsum(log.lengths[order], dtype=np.int32), np.arange(len(order))),
    )


def _aligned(array: np.ndarray, index: np.ndarray) -> np.ndarray:
    """`array[index]`, in memory that XLA can use in place."""
    size = len(index) * array[0].nbytes
    room = np.empty(size + _ALIGNMENT, np.uint8)
    taken = room[-room.ctypes.data % _ALIGNMENT :][:size].view(array.dtype)
    return np.take(array, index, 0, taken.reshape(len(index), *array.shape[1:]), "clip")


def _warn_of_limit(log: Log, spec: EnvSpec) -> None:
    at_limit = log.lengths == spec.max_episode_steps
    if at_limit.sum() > 1 and log.terminated[at_limit].all():
        warnings.warn(
            f"every episode of the data set that lasts {spec.max_episode_steps} steps, the limit "
            f"of {spec.name}, is marked terminal; if time ran out, mark them as timeouts instead",
            stacklevel=1,
        )


def _masks(log: Log, spec: EnvSpec, actions: np.ndarray, last: np.ndarray) -> np.ndarray:
    size = mask_size(spec.action_space)
    if log.masks is None or log.masks.shape != (len(last), size):
        raise UsageError(
            f"{spec.name} has action masks, so it needs {size} flags for each observation, in "
            "a Minari data set's infos as action_mask"
        )
    masks = log.masks.astype(bool)
    if isinstance(spec.action_space, spaces.Discrete):
        is_bad = ~masks[~last, actions]
        _Checker(log.lengths).refuse(is_bad, actions, "actions", "which its mask forbids")
    return masks


class _Checker:
    """Checks arrays that have `lengths` entries for each episode, and says where a fault is."""

    def __init__(self, lengths: np.ndarray) -> None:
        self.starts, self._count = np.cumsum(lengths) - lengths, int(lengths.sum())

    def refuse(self, is_bad: np.ndarray, values: np.ndarray, name: str, why: str) -> None:
        """Raise an error about the first of the values that is bad, if any is."""
        if is_bad.any():
            place = np.unravel_index(is_bad.argmax(), is_bad.shape)
            episode = np.searchsorted(self.starts, place[0], "right") - 1
            raise UsageError(
                f"its {name} hold {values[place]:.6g} at step {place[0] - self.starts[episode]} of "
                f"episode {episode}, {why}; mend the data, or leave that episode out"
            )

    def numbers(self, values: np.ndarray, name: str) -> np.ndarray:
        """As float32."""
        with np.errstate(over="ignore"):
            held = values.astype(np.float32, copy=False)
        self.refuse(~np.isfinite(held), values, name, "which is not a finite float32")
        return held

    def observations(self, values: PyTree, space: Space[Any], name: str) -> PyTree:
        """In the dtypes that a `TimeStep` holds."""
        if isinstance(space, spaces.Dict | spaces.Tuple):
            parts = dict(space.items() if isinstance(space, spaces.Dict) else enumerate(space))
            given = dict(enumerate(values)) if isinstance(values, tuple) else values
            if not isinstance(given, Mapping) or parts.keys() - given.keys():
                raise UsageError(f"its {name} lack some of the parts {list(parts)}; {_FIX}")
            held = {k: self.observations(given[k], x, f"{name}/{k}") for k, x in parts.items()}
            return held if isinstance(space, spaces.Dict) else tuple(held.values())
        values, dtype = self._shaped(values, space, name), array_dtype(space)
        return self.numbers(values, name) if dtype.kind == "f" else self._whole(values, space, name)

    def actions(self, values: np.ndarray, space: Space[Any]) -> np.ndarray:
        """As an agent gives them: floats within their bounds, or choices that count from 0."""
        values = self._shaped(values, space, "actions")
        if not isinstance(space, spaces.Box):
            chosen = self._whole(values, space, "actions") - getattr(space, "start", 0)
            return chosen.astype(np.int32)  # type: ignore[no-any-return]
        held, slack = self.numbers(values, "actions"), _SLACK * centre_and_radius(space)[1]
        outside = (held < space.low - slack) | (held > space.high + slack)
        self.refuse(outside, values, "actions", f"outside the bounds of {space}")
        return np.clip(held, space.low, space.high).astype(np.float32)  # type: ignore[no-any-return]

    def _shaped(self, values: Any, space: Space[Any], name: str) -> np.ndarray:
        shape = (self._count, *(space.shape or ()))
        have = getattr(values, "shape", None)
        is_scalar = have is not None and np.prod(have) == np.prod(shape) == self._count
        if have != shape and not is_scalar:
            theirs = f"have shape {have[1:]}" if have else "have several parts"
            raise UsageError(f"its {name} {theirs}, but the task's have shape {shape[1:]}; {_FIX}")
        return values.reshape(shape)  # type: ignore[no-any-return]

    def _whole(self, values: np.ndarray, space: Any, name: str) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            held = values.astype(array_dtype(space), copy=False)
        if held is not values:
            self.refuse(held != values, values, name, f"which is no {space.dtype}")
        if not isinstance(space, spaces.Box):
            low = getattr(space, "start", 0)
            count = space.n if isinstance(space, spaces.Discrete) else getattr(space, "nvec", 2)
            why = f"outside the bounds of {' '.join(str(space).split())[:60]}"
            self.refuse((held < low) | (held >= low + count), values, name, why)
        return held
