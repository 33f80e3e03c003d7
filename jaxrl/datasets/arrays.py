"""Transitions as arrays under D4RL's names: in an `.npz` file, an HDF5 file or a dict."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from gymnasium import Space, spaces

from jaxrl.datasets.logs import Log, Source, check_fits
from jaxrl.envs.suites.adapter import space_of
from jaxrl.errors import UsageError, import_extra
from jaxrl.settings import CUSTOM
from jaxrl.types import EnvSpec, PyTree

_NEEDED = "observations", "actions", "rewards", "terminals"
_NAMES = {name: name for name in (*_NEEDED, "timeouts", "next_observations")}
_NAMES |= {"terminations": "terminals", "truncations": "timeouts"}
_MOST_ACTIONS = 100_000


def open_arrays(given: Path | Mapping[str, Any]) -> Source:
    """The data set in a file or a dict. A dict observation's entries are `observations/NAME`."""
    arrays = _read_file(given) if isinstance(given, Path) else _chosen(given)
    log = _episodes(arrays)

    def task() -> Any:
        raise UsageError("it names no task")

    return Source(
        name=given.stem if isinstance(given, Path) else "arrays",
        location=str(given) if isinstance(given, Path) else CUSTOM,
        spec=EnvSpec(
            observation_space=space_of(jax.tree.map(lambda x: x[0], arrays["observations"])),
            action_space=_action_space(log.actions),
        ),
        declares_spaces=False,
        task=task,
        read=lambda: log,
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


def _episodes(arrays: Mapping[str, Any]) -> Log:
    """Cut the transitions into episodes, wherever a flag or a jump in the observations says so."""
    if not _count_steps(arrays):
        raise UsageError("it is empty; log some steps first")
    obs, after = arrays["observations"], arrays.get("next_observations")
    actions, rewards = arrays["actions"], _column(arrays, "rewards")
    if not isinstance(actions, np.ndarray):
        raise UsageError("its actions must be one array")
    if after is None and "timeouts" not in arrays:
        raise UsageError(
            "it has neither timeouts nor next_observations, so the ends of its episodes are "
            "unknown; add timeouts, which are all false if the task has no time limit"
        )
    terminal = _flags(arrays, "terminals")
    ends = terminal | (_flags(arrays, "timeouts") if "timeouts" in arrays else False)
    ends[-1], kept = True, np.ones(len(ends), bool)
    if after is None:
        # Where a time limit led is unknown, so that step's own observation is the episode's last.
        # What follows a terminal step is never used.
        after, kept = obs, terminal | ~ends
    elif jax.tree.map(np.shape, obs) != jax.tree.map(np.shape, after):
        raise UsageError("its next_observations are not shaped as its observations")
    else:
        for now, then in zip(jax.tree.leaves(obs), jax.tree.leaves(after), strict=True):
            ends[:-1] |= _differ(now[1:], then[:-1]).any(tuple(range(1, now.ndim)))
    lasts = np.flatnonzero(ends)
    lengths = np.diff(np.cumsum(kept)[lasts], prepend=0)
    lasts, lengths = lasts[lengths > 0], lengths[lengths > 0]
    return Log(
        observations=jax.tree.map(
            lambda now, then: np.insert(now[kept], np.cumsum(lengths), then[lasts], 0), obs, after
        ),
        masks=None,
        actions=actions[kept],
        rewards=rewards[kept],
        lengths=lengths,
        terminated=terminal[lasts],
    )


def _differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One reading is the same in two precisions, if it is in the lower one."""
    lower = min(first.dtype, second.dtype) if first.dtype.kind == second.dtype.kind == "f" else None
    return np.asarray(first, lower) != np.asarray(second, lower)  # type: ignore[no-any-return]


def _action_space(actions: np.ndarray) -> Space[Any]:
    """Whole numbers are choices. Others lie in [-1, 1] if they can, as D4RL's do."""
    finite = np.abs(actions[np.isfinite(actions)].astype(float))
    reach = float(finite.max(initial=1))
    if actions.dtype.kind != "f" and actions.size == len(actions) and reach < _MOST_ACTIONS:
        return spaces.Discrete(int(reach) + 1)
    return spaces.Box(-reach, reach, actions.shape[1:] or (1,))
