"""A log as the rows of a task's `Dataset`, if the two agree and every value is sound."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import jax
import numpy as np
from gymnasium import Space, spaces

from jaxrl.datasets.logs import Log
from jaxrl.envs.host.masks import MASK, flat_mask
from jaxrl.errors import UsageError
from jaxrl.fingerprints import digest_of_arrays
from jaxrl.replay import Dataset
from jaxrl.spaces import action_choices, array_dtype, centre_and_radius, mask_size, space_tree
from jaxrl.types import EnvSpec, PyTree, TimeStep

_ALIGNMENT = 64  # XLA uses a NumPy array in place only if it starts at a multiple of this.
_SLACK = 1e-4  # Of half the width of the bounds: an action may have been rounded.
_NEAR, _MOST_WIDTHS = 0.1, 10  # In widths of a Box, which real tasks do overstep a little.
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


@dataclass(frozen=True, kw_only=True)
class Episodes:
    """A log that has been checked against a task, as rows in the order of its file.

    Attributes:
        timestep: `[rows]`, of NumPy arrays.
        action: `[rows]`.
        returns: `[episodes]`.
        lengths: In transitions, `[episodes]`.
        whole: False for a fragment, `[episodes]`.
    """

    timestep: TimeStep
    action: np.ndarray
    returns: np.ndarray
    lengths: np.ndarray
    whole: np.ndarray

    def dataset(self) -> Dataset:
        """As a learner takes them: the whole episodes from best to worst, then the fragments."""
        return self._in_order(np.lexsort((-self.returns, ~self.whole)))

    def fingerprint(self) -> str:
        """A hash of the episodes, which does not depend on which of them count as whole."""
        by_return = self._in_order(np.argsort(-self.returns, kind="stable"))
        return digest_of_arrays(jax.tree.leaves(by_return))

    def _in_order(self, order: np.ndarray) -> Dataset:
        rows = np.argsort(np.repeat(np.argsort(order), self.lengths + 1), kind="stable")
        sources = np.flatnonzero(~self.timestep.last[rows])
        return cast(Any, Dataset)(
            timestep=jax.tree.map(lambda x: _aligned(x, rows), self.timestep),
            action=_aligned(self.action, rows),
            sources=_aligned(np.arange(len(rows), dtype=np.int32), sources),
            returns=_aligned(self.returns.astype(np.float32), order),
            ends=_aligned(np.cumsum(self.lengths[order], dtype=np.int32), np.arange(len(order))),
            fragments=int((~self.whole).sum()),
        )


def checked_episodes(log: Log, spec: EnvSpec, *, declares_spaces: bool) -> Episodes:
    """The log as the agents of a task read it.

    A log that `declares_spaces` like the task's is in its units, whatever values it holds.
    """
    if not len(log.rewards):
        raise UsageError("it is empty; log some steps first")
    if len(log.rewards) + len(log.lengths) > _MOST_ROWS:
        raise UsageError(f"it has over {_MOST_ROWS:,} observations; use fewer episodes")
    by_step, by_row = _Checker(log.lengths), _Checker(log.lengths + 1)
    obs = by_row.observations(log.observations, spec.observation_space, "observations")
    for space, values in zip(
        *map(jax.tree.leaves, (space_tree(spec.observation_space), obs)), strict=True
    ):
        by_row.within_reach(values, space, np.inf if declares_spaces else _MOST_WIDTHS)
    rewards = by_step.numbers(log.rewards, "rewards")
    actions = by_step.actions(log.actions, spec.action_space)
    _warn_of_limit(log, spec)
    episode = np.repeat(np.arange(len(log.lengths)), log.lengths + 1)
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
    return Episodes(
        timestep=timestep,
        action=np.insert(actions, np.cumsum(log.lengths), 0, axis=0),
        returns=np.add.reduceat(log.rewards.astype(float), by_step.starts),
        lengths=log.lengths,
        whole=log.are_whole(spec.max_episode_steps),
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
    """The legal actions on each row. One that was taken is legal, whatever its mask says."""
    space, size, given = spec.action_space, mask_size(spec.action_space), log.masks
    if given is None and isinstance(log.observations, Mapping):
        given = log.observations.get(MASK)
    if given is None:
        warnings.warn(
            f"{spec.name} has action masks but the data set has none, so all actions count as "
            f"legal while it is learned from; to use them, log them as {MASK}",
            stacklevel=1,
        )
        return np.ones((len(last), size), bool)
    is_flat = given.shape[1:] == (size,)
    masks = given.astype(bool) if is_flat else np.stack([flat_mask(space, one) for one in given])
    if masks.shape[1] != size:
        raise UsageError(f"its masks have {masks.shape[1]} flags, but the task's {size}; {_FIX}")
    choices = np.array(action_choices(space))
    taken = (
        np.flatnonzero(~last)[:, None],
        actions.reshape(len(actions), -1) + choices.cumsum() - choices,
    )
    if forbidden := int((~masks[taken]).any(-1).sum()):
        warnings.warn(
            f"{forbidden:,} of the data set's {len(actions):,} actions are ones that their masks "
            "rule out, and count as legal there; if the task never takes such an action, each mask "
            "must go with the observation that its action was chosen on",
            stacklevel=1,
        )
    masks[taken] = True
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

    def within_reach(self, values: np.ndarray, space: Space[Any], most_widths: float) -> None:
        """Refuse observations that lie so many widths outside a Box, and warn of nearer ones."""
        if not isinstance(space, spaces.Box) or values.dtype == bool:
            return
        low, high = space.low.astype(float), space.high.astype(float)
        beyond = np.maximum(low - values.min(0), values.max(0) - high)
        width = np.where(high > low, high - low, np.inf)
        if (beyond > most_widths * width).any():
            far = (values < low - most_widths * width) | (values > high + most_widths * width)
            why = "far outside the task's bounds, as if in other units"
            self.refuse(far, values, "observations", why)
        if (beyond > _NEAR * np.where(np.isfinite(width), width, 1)).any():
            warnings.warn(
                f"the data set's observations go up to {beyond.max():.3g} beyond the bounds of the "
                "task's space; if they are in other units, the scores will be wrong",
                stacklevel=1,
            )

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
