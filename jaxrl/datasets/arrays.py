"""Transitions as arrays under D4RL's names: in an `.npz` file, an HDF5 file or a dict."""

import zipfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from gymnasium import Space, spaces
from numpy.lib.npyio import NpzFile

from jaxrl.datasets.logs import Log, Source, check_fits
from jaxrl.envs.host.masks import MASK
from jaxrl.envs.suites.adapter import space_of
from jaxrl.errors import UsageError, import_extra
from jaxrl.settings import CUSTOM
from jaxrl.types import EnvSpec, PyTree

_NEEDED = "observations", "actions", "rewards", "terminals"
_NAMES = {name: name for name in (*_NEEDED, "timeouts", "next_observations")}
_NAMES |= {"terminations": "terminals", "truncations": "timeouts"}
_MASKS, _NEXT_MASKS = "action_masks", "next_action_masks"
_NAMES |= {_MASKS: _MASKS, MASK: _MASKS, _NEXT_MASKS: _NEXT_MASKS, f"next_{MASK}": _NEXT_MASKS}
_MASKS_IN_INFOS = f"infos/{MASK}"
_MOST_ACTIONS = 100_000
_LEAST_RADIUS = 1e-3  # Of the range of an action that never changes, as a share of its size.


def open_arrays(given: Path | Mapping[str, Any]) -> Source:
    """The data set in a file or a dict. A dict observation's entries are `observations/NAME`."""
    arrays = _read_file(given) if isinstance(given, Path) else _chosen(given)
    _check_arrays(arrays)
    obs = arrays["observations"]
    masks = arrays.get(_MASKS, obs.get(MASK) if isinstance(obs, Mapping) else None)
    actions = _action_space(arrays["actions"], masks)

    def task() -> Any:
        raise UsageError("it names no task")

    return Source(
        name=given.stem if isinstance(given, Path) else "arrays",
        location=str(given) if isinstance(given, Path) else CUSTOM,
        spec=EnvSpec(
            observation_space=space_of(jax.tree.map(lambda x: x[0], obs)),
            action_space=actions,
            masked=masks is not None and isinstance(actions, spaces.Discrete),
        ),
        declares_spaces=False,
        task=task,
        read=partial(_episodes, arrays),
    )


def _name_of(key: str) -> str | None:
    return _NAMES.get(str(key).partition("/")[0].strip().lower())


def _chosen(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays that have one of D4RL's names, with slashes as nested dicts."""

    def read(part: Any) -> PyTree:
        if isinstance(part, Mapping):
            return {name: read(one) for name, one in part.items()}
        return np.asarray(part)

    arrays: dict[str, Any] = {}
    for key in filter(_name_of, stored):
        *parents, last = str(_name_of(key)), *key.split("/")[1:]
        table = arrays
        for parent in parents:
            table = table.setdefault(parent, {})
        if not isinstance(table, dict) or last in table:
            raise UsageError(f"it has {_name_of(key)} twice; remove one")
        table[last] = read(stored[key])
    infos = stored["infos"] if "infos" in stored and not isinstance(stored, NpzFile) else None
    if _MASKS_IN_INFOS in stored:
        arrays.setdefault(_MASKS, read(stored[_MASKS_IN_INFOS]))
    elif isinstance(infos, Mapping) and MASK in infos:
        arrays.setdefault(_MASKS, read(infos[MASK]))
    if missing := [name for name in _NEEDED if name not in arrays]:
        raise UsageError(
            f"it has no {missing[0]}; it needs {', '.join(_NEEDED)} and timeouts, "
            f"and has {', '.join(map(str, list(stored)[:12])) or 'nothing'}"
        )
    return arrays


def _read_npz(path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
        check_fits(sum(x.file_size for x in entries if _name_of(x.filename.removesuffix(".npy"))))
    with np.load(path, allow_pickle=False) as file:
        return _chosen(file)


def _read_hdf5(path: Path) -> dict[str, Any]:
    h5py = import_extra("h5py", purpose="an HDF5 file", extra="offline")

    def size(part: Any) -> int:
        return sum(map(size, part.values())) if isinstance(part, Mapping) else int(part.nbytes)

    with h5py.File(path, "r") as file:
        check_fits(sum(size(file[key]) for key in filter(_name_of, file)))
        return _chosen(file)


def _read_file(path: Path) -> dict[str, Any]:
    readers = {".npz": _read_npz, ".hdf5": _read_hdf5, ".h5": _read_hdf5}
    if path.suffix.lower() not in readers:
        raise UsageError("its name must end in .npz, .hdf5 or .h5, or it must be a Minari folder")
    if not path.stat().st_size:
        raise UsageError("the file is empty; copy or write it again")
    return readers[path.suffix.lower()](path)


def _column(arrays: Mapping[str, Any], name: str) -> np.ndarray:
    values = arrays[name]
    if not isinstance(values, np.ndarray) or values.size != len(values):
        raise UsageError(f"its {name} must be one number for each step")
    return values.ravel()


def _flags(arrays: Mapping[str, Any], name: str) -> np.ndarray:
    values = _column(arrays, name)
    if not np.isin(values, (0, 1)).all():
        raise UsageError(f"its {name} must be true or false, or 1 or 0")
    return values.astype(bool)


def _count_steps(arrays: Mapping[str, Any]) -> int:
    counts = {}
    for path, array in jax.tree.leaves_with_path(dict(arrays)):
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        if array.dtype.kind not in "biuf" or not array.ndim:
            raise UsageError(f"its {name} must be an array of numbers with a row for each step")
        counts[name] = len(array)
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{name} has {count:,}" for name, count in counts.items())
        raise UsageError(f"its arrays differ in length ({listed}); give each a row for each step")
    return max(counts.values(), default=0)


def _check_arrays(arrays: Mapping[str, Any]) -> None:
    if not _count_steps(arrays):
        raise UsageError("it is empty; log some steps first")
    if not isinstance(arrays["actions"], np.ndarray):
        raise UsageError("its actions must be one array")
    obs, after = arrays["observations"], arrays.get("next_observations")
    if after is None and "timeouts" not in arrays:
        raise UsageError(
            "it has neither timeouts nor next_observations, so the ends of its episodes are "
            "unknown; add timeouts, which are all false if the task has no time limit"
        )
    if after is not None and jax.tree.map(np.shape, obs) != jax.tree.map(np.shape, after):
        raise UsageError("its next_observations are not shaped as its observations")


def _episodes(arrays: Mapping[str, Any], with_masks: bool) -> Log:
    """Cut the transitions into episodes, wherever a flag or a jump in the observations says so."""
    obs, after = arrays["observations"], arrays.get("next_observations")
    terminal = _flags(arrays, "terminals")
    jumps = np.zeros_like(terminal)
    for now, then in zip(jax.tree.leaves(obs), jax.tree.leaves(after), strict=False):
        jumps[:-1] |= _differ(now[1:], then[:-1]).any(tuple(range(1, now.ndim)))
    timed_out = _flags(arrays, "timeouts") if "timeouts" in arrays else jumps
    ends = terminal | timed_out | jumps
    ends[-1], kept = True, np.ones(len(ends), bool)
    masks = arrays.get(_MASKS) if with_masks else None
    next_masks = None if masks is None else arrays.get(_NEXT_MASKS)
    if after is None or (masks is not None and next_masks is None):
        # Where a time limit led is unknown, so that step's own row is the episode's last. No value
        # is read from what follows a terminal step.
        kept, next_masks = terminal | ~ends, masks
        after = obs if after is None else jax.tree.map(partial(_where, terminal), after, obs)
    rows, arrivals = (obs, masks), (after, next_masks)
    lasts = np.flatnonzero(ends)
    lengths = np.diff(np.cumsum(kept)[lasts], prepend=0)
    lasts, lengths = lasts[lengths > 0], lengths[lengths > 0]
    obs, masks = jax.tree.map(
        lambda now, then: np.insert(now[kept], np.cumsum(lengths), then[lasts], 0), rows, arrivals
    )
    return Log(
        observations=obs,
        masks=masks,
        actions=arrays["actions"][kept],
        rewards=_column(arrays, "rewards")[kept],
        lengths=lengths,
        terminated=terminal[lasts],
        timed_out=timed_out[lasts] & ~terminal[lasts],
        played=lengths + ~kept[lasts],
    )


def _where(rows: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.where(rows.reshape(-1, *[1] * (first.ndim - 1)), first, second)


def _differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One reading is the same in two precisions, if it is in the lower one."""
    lower = min(first.dtype, second.dtype) if first.dtype.kind == second.dtype.kind == "f" else None
    exact = np.asarray(first, lower) == np.asarray(second, lower)
    if lower is None or exact.all():
        return ~exact  # type: ignore[no-any-return]
    # One of them may have passed through float32, and then been saved as float64.
    return ~(exact | (first.astype(np.float32) == second.astype(np.float32)))  # type: ignore[no-any-return]


def _action_space(actions: np.ndarray, masks: np.ndarray | None) -> Space[Any]:
    """One column of whole numbers is a choice. Any other column has the range of its own values.

    One that fills over half of [-1, 1], and no more, has that range, as D4RL's do.
    """
    columns = np.ma.masked_invalid(actions.reshape(len(actions), *actions.shape[1:] or (1,)) * 1.0)
    low, high = columns.min(0).filled(0), columns.max(0).filled(0)
    if actions.dtype.kind != "f":
        if low.size == 1 and high.item() - (start := min(int(low.item()), 0)) < _MOST_ACTIONS:
            seen = int(high.item()) + 1 - start
            return spaces.Discrete(max(seen, 2 if masks is None else masks[0].size), start=start)
        return spaces.Box(low, np.maximum(high, low + 1), dtype=np.int64)
    is_usual = (low >= -1) & (high <= 1) & (high - low > 1)
    margin = np.where(low == high, _LEAST_RADIUS * np.maximum(np.abs(low), 1), 0)
    low, high = np.where(is_usual, -1, low - margin), np.where(is_usual, 1, high + margin)
    return spaces.Box(low.astype(np.float32), high.astype(np.float32))
