"""Reading and writing Minari data sets, through the `minari` package."""

import io
import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from jaxrl.datasets.logs import Log, Source, check_fits
from jaxrl.envs.host.gate import without_text
from jaxrl.envs.host.masks import MASK
from jaxrl.envs.host.registry import PREFIX, find_registered
from jaxrl.errors import UsageError, import_extra
from jaxrl.settings import CUSTOM
from jaxrl.spaces import space_tree
from jaxrl.types import EnvSpec, PyTree

METADATA = "metadata.json"
_OUR_TASK, _CUT_SHORT = "jaxrl_task", "jaxrl_cut_short"
_WATCHERS = "Record", "Monitor", "RenderCollection"  # Wrappers that change nothing.
_ID = re.compile(r"([-\w]{2,}/)*[-\w]+-v\d+")


def _minari(module: str = "minari") -> ModuleType:
    return import_extra(module, purpose="a Minari data set", extra="offline")


def is_id(name: str) -> bool:
    """Whether a name has the form of a Minari id, such as `mine/pendulum-v0`."""
    return _ID.fullmatch(name) is not None


def folder_of_id(name: str) -> Path:
    """Where Minari keeps the data set with an id."""
    return Path(_minari("minari.storage").get_dataset_path(name))


def open_folder(folder: Path) -> Source:
    """The data set whose `metadata.json` is in a folder."""
    minari = _minari()
    metadata = json.loads((folder / METADATA).read_bytes())
    if not {"observation_space", "action_space"} <= metadata.keys():
        _check_makes_a_registered_task(json.loads(metadata["env_spec"]))
    return replace(
        open_object(minari.MinariDataset(folder)),
        location=str(folder.parent if folder.name == "data" else folder),
    )


def _check_makes_a_registered_task(described: Mapping[str, Any]) -> None:
    """Minari finds missing spaces by running code that the file names."""
    own = find_registered(described["id"].rpartition(":")[2]).entry_point
    wrappers = [one["entry_point"] for one in described.get("additional_wrappers", ())]
    if described["entry_point"] != own or not all(x.startswith("gymnasium.") for x in wrappers):
        raise UsageError(
            "it states no spaces, and finding them would run code that it names; if you trust "
            "it, load it with Minari and pass that as dataset="
        )


def open_object(dataset: Any) -> Source:
    """A `MinariDataset`, which may have been filtered."""
    if not dataset.total_steps:
        raise UsageError("it is empty; log some steps first")
    space = without_text(dataset.observation_space, dataset.id)
    row = sum(np.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(space_tree(space)))
    check_fits(float(row) * (dataset.total_steps + dataset.total_episodes))
    has_masks = MASK in (dataset[0].infos or {}) or MASK in getattr(space, "spaces", ())
    masked = has_masks and not isinstance(dataset.action_space, spaces.Box)
    spec = EnvSpec(observation_space=space, action_space=dataset.action_space, masked=masked)
    return Source(
        name=dataset.id,
        location=CUSTOM,
        spec=spec,
        declares_spaces=True,
        task=partial(_task_of, dataset.storage.metadata),
        read=partial(_read, dataset, space),
        wrappers=_wrappers_of(dataset.storage.metadata),
    )


def _described_task(metadata: Mapping[str, Any]) -> dict[str, Any]:
    return dict(json.loads(metadata.get("eval_env_spec") or metadata.get("env_spec") or "{}"))


def _wrappers_of(metadata: Mapping[str, Any]) -> tuple[str, ...]:
    names = [one["name"] for one in _described_task(metadata).get("additional_wrappers") or ()]
    return tuple(name for name in names if not name.startswith(_WATCHERS))


def _task_of(metadata: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]]:
    """The task by its registered name. The entry point that the file gives is never run."""
    if _OUR_TASK in metadata:
        return str(metadata[_OUR_TASK]["name"]), dict(metadata[_OUR_TASK]["settings"])
    if not (described := _described_task(metadata)):
        raise UsageError("it names no task")
    name = described["id"].rpartition(":")[2]
    registered = find_registered(name)
    usual = registered.kwargs | {"max_episode_steps": registered.max_episode_steps}
    given = described.get("kwargs", {}) | {"max_episode_steps": described["max_episode_steps"]}
    given.pop("render_mode", None)
    usual = json.loads(json.dumps(usual, default=repr))
    return PREFIX + name, {k: x for k, x in given.items() if k not in usual or x != usual[k]}


def _selected(observations: PyTree, space: Any) -> PyTree:
    if isinstance(space, spaces.Dict):
        return {name: _selected(observations[name], part) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_selected(x, part) for x, part in zip(observations, space, strict=True))
    return np.asarray(observations)


def _pieces(episode: Any, space: Any, with_masks: bool, is_cut: bool) -> Iterator[Log]:
    """An episode, divided wherever a flag ends it. One that `is_cut` only ran out of steps."""
    steps, terminal = len(episode.rewards), np.ravel(episode.terminations).astype(bool)
    masks = (episode.infos or {}).get(MASK) if with_masks else None
    rows = _selected(episode.observations, space), None if masks is None else np.asarray(masks)
    truncated = np.ravel(episode.truncations).astype(bool)
    by_step = episode.actions, terminal, truncated
    if {len(x) - 1 for x in jax.tree.leaves(rows)} | set(map(len, by_step)) != {steps}:
        raise UsageError(
            f"its episode {episode.id} is cut off: {steps} rewards need as many actions and flags, "
            "and one observation more; leave that episode out"
        )
    stops = np.flatnonzero(terminal | truncated) + 1
    for start, stop in pairwise(np.unique([0, *stops, steps])):
        obs, masks = jax.tree.map(lambda x, a=start, b=stop: x[a : b + 1], rows)
        yield Log(
            observations=obs,
            masks=masks,
            actions=np.asarray(episode.actions)[start:stop],
            rewards=np.ravel(episode.rewards)[start:stop],
            lengths=np.array([stop - start]),
            terminated=terminal[stop - 1 : stop],
            timed_out=(truncated & ~terminal & (not is_cut))[stop - 1 : stop],
            played=np.array([stop - start]),
        )


def _read(dataset: Any, space: Any, with_masks: bool) -> Log:
    cut, episodes = dataset.storage.metadata.get(_CUT_SHORT, ()), dataset.iterate_episodes()
    pieces = [vars(x) for one in episodes for x in _pieces(one, space, with_masks, one.id in cut)]
    return Log(**jax.tree.map(lambda *parts: np.concatenate(parts), *pieces))


def place_to_write(out: str | os.PathLike[str]) -> tuple[Path, str]:
    """The folder and the id of a new data set. A name that starts in a folder here is no id."""
    text, path = os.fspath(out), Path(out).expanduser()
    is_named = isinstance(out, str) and is_id(text) and not Path(path.parts[0]).exists()
    folder = folder_of_id(text) if is_named else path
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} exists; choose another name for the data set")
    _minari()
    name = re.sub(r"[^-\w]+", "-", folder.absolute().name)
    return folder, text if is_named else name if is_id(name) else f"{name}-v0"


def write_episodes(
    folder: Path,
    dataset_id: str,
    episodes: Iterable[tuple[Mapping[str, Any], bool]],
    spec: EnvSpec,
    task: Mapping[str, Any] | None,
    description: str,
) -> None:
    """Write a data set, which appears only once it is whole. Images are not compressed.

    Args:
        folder: As `place_to_write` gave it.
        dataset_id: Likewise.
        episodes: The keywords of a Minari `EpisodeBuffer` for each, and whether it is whole.
        spec: Their spaces.
        task: The `name` and `settings` that make their task again, if it has a name.
        description: How they were made.
    """
    minari, buffer = _minari(), _minari("minari.data_collector").EpisodeBuffer
    folder = folder.absolute()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent) as temporary:
        (whole := Path(temporary, "whole")).mkdir()
        storage = _minari("minari.dataset.minari_storage").MinariStorage.new(
            whole / "data",
            spec.observation_space,
            spec.action_space,
            _registered_twin(spec) if task and not task["settings"] else None,
            jpeg_encoding=False,
        )
        cut: list[int] = []

        def buffers() -> Iterator[Any]:
            for number, (episode, is_whole) in enumerate(episodes):
                if not is_whole:
                    cut.append(number)
                yield buffer(**episode)

        # HDF5 crashes the process on a full disk, so it writes to memory.
        path, storage._file_path = storage._file_path, io.BytesIO()
        storage.update_episodes(buffers())
        path.write_bytes(storage._file_path.getbuffer())
        about = {"dataset_id": dataset_id, "minari_version": minari.__version__}
        about |= {"description": description, "dataset_size": storage.get_size(), _CUT_SHORT: cut}
        storage.update_metadata(about | ({_OUR_TASK: task} if task else {}))
        whole.rename(folder)
    namespace, namespaces = dataset_id.rpartition("/")[0], _minari("minari.namespace")
    if namespace and namespace not in namespaces.list_local_namespaces():
        namespaces.create_namespace(namespace)


def _registered_twin(spec: EnvSpec) -> Any:
    """The entry of Gymnasium's registry for this very task, so that Minari can make it again."""
    entry = gymnasium.registry.get(spec.name.removeprefix(PREFIX))
    with suppress(gymnasium.error.Error, ImportError):
        if entry is not None and isinstance(entry.entry_point, str):
            with closing(gymnasium.make(entry)) as env:
                return entry if env.observation_space == spec.observation_space else None
    return None
