"""A stored policy: NumPy arrays, and the spaces of the task that it learned. Nothing is pickled."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from jaxrl.envs.players.lineup import Lineup
from jaxrl.errors import UsageError
from jaxrl.runs.store.files import replacing
from jaxrl.runs.store.folder import POLICIES, read_summary
from jaxrl.types import EnvSpec

_SPEC = ".spec"
_OWN_SPACES = "observation_spaces", "action_spaces"


def policy_path(folder: Path, run: int) -> Path:
    """Where a run's policy is."""
    return folder / POLICIES / f"run-{run}.npz"


def policy_of_run(folder: Path, run: int) -> Path:
    """The file of a run's policy, or an error that says why there is none."""
    runs = read_summary(folder)["runs"]
    in_training = runs[run].get("divergence", {}).get("quantity") != "eval_return"
    if runs[run]["status"] == "diverged" and in_training:
        raise UsageError(f"run {run} in {folder} diverged, so it has no policy; choose another")
    if not policy_path(folder, run).exists():
        raise UsageError(f"run {run} in {folder} has no policy until its first checkpoint")
    return policy_path(folder, run)


def describe_spec(spec: EnvSpec) -> dict[str, Any]:
    """A spec without its settings, as JSON holds it."""
    spec = spec.lineup.player_spec(spec) if spec.lineup else spec
    return {
        **({"lineup": _describe_lineup(spec.lineup)} if spec.lineup else {}),
        **({"turns": True} if spec.turns else {}),
        "observation_space": _describe(spec.observation_space),
        "action_space": _describe(spec.action_space),
        "name": spec.name,
        "max_episode_steps": spec.max_episode_steps and int(spec.max_episode_steps),
        "masked": bool(spec.masked),
    }


def write_policy(path: Path, arrays: Mapping[str, np.ndarray], spec: EnvSpec) -> None:
    """Replace a policy file."""
    contents: dict[str, Any] = {**arrays, _SPEC: np.array(json.dumps(describe_spec(spec)).encode())}
    path.parent.mkdir(exist_ok=True)
    with replacing(path, "wb") as file:
        np.savez(file, **contents)


def read_policy(path: Path) -> tuple[dict[str, np.ndarray], EnvSpec]:
    """A policy's arrays by name, and the spec of its task without the settings."""
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
        described = json.loads(arrays.pop(_SPEC).item())
        made = {name: _space(described[name]) for name in ("observation_space", "action_space")}
        lineup, spec = described.pop("lineup", None), EnvSpec(**described | made)
        return arrays, _lineup(lineup).player_spec(spec) if lineup else spec
    except (
        OSError,
        EOFError,
        ValueError,
        KeyError,
        TypeError,
        NotImplementedError,
        zipfile.BadZipFile,
    ) as error:
        reason = "it holds pickled data" if "pickle" in str(error) else error
        raise UsageError(
            f"{path} is damaged or is no policy: {reason}; "
            "run the training command again to make it from the checkpoint"
        ) from error


def stored_spec(folder: Path) -> EnvSpec | None:
    """The spec beside any of a folder's policies. The next command makes a damaged one again."""
    whole = filter(is_whole_policy, sorted((folder / POLICIES).glob("*.npz")))
    return next((read_policy(path)[1] for path in whole), None)


def is_whole_policy(path: Path) -> bool:
    """Whether a policy file is there and can be read."""
    try:
        return bool(read_policy(path))
    except UsageError:
        return False


def _describe_lineup(lineup: Lineup) -> dict[str, Any]:
    own = {name: list(map(_describe, getattr(lineup, name))) for name in _OWN_SPACES}
    return own | {
        "names": lineup.names,
        "gives_masks": bool(lineup.gives_masks),
        "state_size": int(lineup.state_size),
    }


def _lineup(described: dict[str, Any]) -> Lineup:
    own: dict[str, Any] = {name: tuple(map(_space, described[name])) for name in _OWN_SPACES}
    own["names"] = tuple(described["names"])
    return Lineup(**described | own)


def _describe(space: Space[Any]) -> list[Any]:
    if isinstance(space, spaces.Dict):
        return ["Dict", [[name, _describe(part)] for name, part in space.items()]]
    if isinstance(space, spaces.Tuple):
        return ["Tuple", [_describe(part) for part in space]]
    if isinstance(space, spaces.Box):
        ends = [x.flat[0] if (x == x.flat[0]).all() else x for x in (space.low, space.high)]
        return ["Box", str(space.dtype), space.shape, *(end.tolist() for end in ends)]
    if isinstance(space, spaces.Discrete):
        return ["Discrete", str(space.dtype), int(space.n), int(space.start)]
    if isinstance(space, spaces.MultiDiscrete):
        return ["MultiDiscrete", str(space.dtype), space.nvec.tolist(), space.start.tolist()]
    return ["MultiBinary", space.shape]


def _space(described: list[Any]) -> Space[Any]:
    match described:
        case ["Dict", parts]:
            return spaces.Dict([(name, _space(part)) for name, part in parts])
        case ["Tuple", parts]:
            return spaces.Tuple([_space(part) for part in parts])
        case ["Box", dtype, shape, low, high]:
            return spaces.Box(np.full(shape, low, dtype), np.full(shape, high, dtype), shape, dtype)
        case ["Discrete", dtype, count, start]:
            return spaces.Discrete(count, start=start, dtype=dtype)
        case ["MultiDiscrete", dtype, counts, starts]:
            return spaces.MultiDiscrete(counts, dtype, start=starts)
        case ["MultiBinary", shape]:
            return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    raise ValueError("it describes an unknown space")
