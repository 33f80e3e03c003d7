"""The sources of data sets: which reader a name, a path or an object goes to."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxrl.datasets import minari_files
from jaxrl.datasets.arrays import open_arrays
from jaxrl.datasets.logs import Source
from jaxrl.datasets.rows import Episodes, check_spaces, checked_episodes
from jaxrl.envs import make_env
from jaxrl.errors import UsageError, missing_extra, one_line
from jaxrl.replay import Dataset
from jaxrl.types import EnvSpec, check_one_player

_OF_BYTES = OSError, EOFError, zipfile.BadZipFile, zlib.error
_OF_CONTENT = ValueError, LookupError, TypeError, AssertionError, RuntimeError


@contextmanager
def _reading(name: Any) -> Iterator[None]:
    """Name the data set in any error. What a library raises on a bad file gets its fix."""
    try:
        yield
    except (ImportError, *_OF_BYTES, *_OF_CONTENT) as error:
        cause = error.__cause__ if isinstance(error, UsageError) else error
        raise UsageError(f"cannot use the data set {name}: {_explained(error)}") from cause


def _explained(error: Exception) -> str:
    if isinstance(error, UsageError):
        return str(error)
    if isinstance(error, ImportError):
        is_extra = "h5py" in str(error)
        return str(missing_extra("a Minari data set", "offline")) if is_extra else one_line(error)
    if "pickle" in str(error):
        return "it holds pickled objects, or is no .npz file; save plain arrays with numpy.savez"
    return f"it is cut off or damaged ({one_line(error)}); copy or download it again"


def open_dataset(dataset: Any) -> Source:
    """Find what `load_dataset` takes, and read its spaces."""
    if isinstance(dataset, str | os.PathLike):
        with _reading(dataset):
            return _open_named(os.fspath(dataset).strip())
    with _reading("that was passed"):
        if isinstance(dataset, Mapping):
            return open_arrays(dataset)
        if hasattr(dataset, "iterate_episodes"):
            return minari_files.open_object(dataset)
        raise UsageError(
            f"it is a {type(dataset).__name__}; give a Minari id, a path, a MinariDataset or a "
            "dict of arrays"
        )


def _open_named(name: str) -> Source:
    path = Path(name).expanduser().absolute()
    if not path.exists():
        if not minari_files.is_id(name):
            raise UsageError("there is no such file or folder, and it is no Minari id")
        if not (path := minari_files.folder_of_id(name)).exists():
            raise UsageError(
                f"it is neither here nor at {path}, and jaxrl downloads nothing; to fetch a "
                f"published one, run: minari download {name}"
            )
    is_minaris = path.name in ("main_data.hdf5", minari_files.METADATA)
    for folder in [path / "data", path] if path.is_dir() else [path.parent] * is_minaris:
        if (folder / minari_files.METADATA).exists():
            return minari_files.open_folder(folder)
    if path.is_dir():
        raise UsageError(f"{path} has no data/{minari_files.METADATA}, so it is not Minari's")
    return open_arrays(path)


def read_episodes(source: Source, spec: EnvSpec) -> Episodes:
    """A data set's steps, checked against a task."""
    check_one_player(spec)
    with _reading(source.name):
        if source.declares_spaces:
            check_spaces(source.spec, spec)
        return checked_episodes(
            source.read(spec.masked), spec, declares_spaces=source.declares_spaces
        )


def load_dataset(dataset: Any, env: Any) -> Dataset:
    """Read a data set into memory, for `make_learner` or to inspect it. Nothing is downloaded.

    Args:
        dataset: A Minari id, folder or `MinariDataset`; or an `.npz` file, an HDF5 file or a dict
            with D4RL's `observations`, `actions`, `rewards`, `terminals`, and `timeouts` or
            `next_observations` or both.
        env: The task that it was logged on, as `make_env` takes it, or its `EnvSpec`.

    Returns:
        A `jaxrl.replay.Dataset` of NumPy arrays.

    Example:
        >>> data = jaxrl.load_dataset("pendulum-v0", "Pendulum-v1")
        >>> data.returns.mean(), len(data.sources)
    """
    spec = env if isinstance(env, EnvSpec) else make_env(env).spec
    return read_episodes(open_dataset(dataset), spec).dataset()
