"""Reading the checkpoints of earlier formats. Their configs are in `config_migrations`."""

import math
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.learner.divergence import INPUTS
from jaxrl.learner.tally import COUNTS
from jaxrl.replay.ring import NO_ARRIVAL
from jaxrl.runs.store.schema import LOG, Arrays

_MOMENTS = {"count": "count", "mean": "mu", "square": "nu"}
_TEMPERATURE = "/gain_optimizer"


def read_orbax_arrays(folder: Path, index: Mapping[str, Any]) -> Arrays:
    """The arrays of format 1, which Orbax holds by number, less the empty ones."""
    import orbax.checkpoint as ocp  # Late, since importing it takes half a second.

    own = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=own, active_processes={own})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    with tempfile.TemporaryDirectory() as scratch:  # Orbax reads brackets in a path as a pattern.
        Path(scratch, "arrays").symlink_to(folder)
        numbered = ocp.Checkpointer(handler, multiprocessing_options=alone).restore(
            Path(scratch, "arrays")
        )
    return {
        name: np.zeros(one["shape"], one["dtype"])
        if 0 in one["shape"]
        else np.asarray(numbered[str(number)])
        for number, (name, one) in enumerate(index.items())
    }


def migrated(arrays: Arrays, version: int, wanted: Arrays) -> Arrays:
    """A checkpoint's arrays under today's names.

    Args:
        arrays: As they were stored, each `[runs, ...]`.
        version: The format that they were stored in.
        wanted: The names and shapes that the run has today, which format 1 did not always record.
    """
    if version == 1:
        arrays = _named_log(_named_moments(arrays, wanted), wanted)
        for name in (name for name in wanted if re.search(r"\barrival$", name)):
            arrays.setdefault(name, np.full(wanted[name].shape, NO_ARRIVAL, np.float32))
        # The temperature shared a user's optimizer. Where that was not Adam, its own starts anew.
        if any(_TEMPERATURE in name and name not in arrays for name in wanted):
            arrays = {name: x for name, x in arrays.items() if _TEMPERATURE not in name} | {
                name: np.zeros(x.shape, x.dtype)
                for name, x in wanted.items()
                if _TEMPERATURE in name
            }
    return _with_key(arrays) if "identity/seed" in arrays else arrays


def _with_key(arrays: Arrays) -> Arrays:
    """Formats 1 and 2 kept a run's seed and floats under "identity". Its key holds that seed."""
    arrays = {name.removeprefix("identity/"): array for name, array in arrays.items()}
    seeds = arrays.pop("seed")
    return arrays | {"key/data": np.stack([np.zeros_like(seeds), seeds], -1)}


def _named_moments(arrays: Arrays, wanted: Arrays) -> Arrays:
    """Format 1 kept Adam's state at its place in an optax chain, and a small one in one vector."""
    arrays = dict(arrays)
    optimizers = [
        name.removesuffix("/adam/count") for name in wanted if name.endswith("/adam/count")
    ]
    for optimizer in optimizers:
        chained = re.compile(rf"({re.escape(optimizer)}(/\d+)+)/count")
        for place in [found[1] for name in arrays if (found := chained.fullmatch(name))]:
            for new, old in _MOMENTS.items():
                start = f"{optimizer}/adam/{new}"
                names = [name for name in wanted if f"{name}/".startswith(f"{start}/")]
                arrays |= _renamed(
                    arrays, f"{place}/{old}", start, {name: wanted[name] for name in names}
                )
    return arrays


def _renamed(arrays: Arrays, old: str, new: str, wanted: Arrays) -> Arrays:
    """Take what lies under `old` out of `arrays`, and give it under `new`."""
    if old not in arrays:
        under = [name for name in arrays if name.startswith(f"{old}/")]
        return {new + name.removeprefix(old): arrays.pop(name) for name in under}
    ends = np.cumsum([math.prod(one.shape[1:]) for one in wanted.values()])
    vector = arrays[old].reshape(len(arrays[old]), -1)
    if vector.shape[1] != ends[-1]:
        return {}
    del arrays[old]
    parts = zip(wanted.items(), np.split(vector, ends[:-1], 1), strict=True)
    return {name: part.reshape(len(part), *one.shape[1:]) for (name, one), part in parts}


def _named_log(arrays: Arrays, wanted: Arrays) -> Arrays:
    """Format 1 kept the agent's metrics in the order of their names, and one spare place."""
    arrays = dict(arrays)
    tally = {
        name: arrays.pop(f"tally/{name}")
        for name in ("unfinished", "finished", "sums", "counts", "went_bad")
    }

    def without_error(sums: np.ndarray) -> np.ndarray:
        return np.stack([sums, np.zeros_like(sums)], 1)

    def by_name(part: str, names: list[str], table: np.ndarray) -> Arrays:
        return {f"{LOG}{part}/{name}": table[..., place] for place, name in enumerate(names)}

    watched = f"{LOG}went_bad/"
    metrics = [name.removeprefix(watched) for name in wanted if name.startswith(watched)]
    metrics = metrics[len(INPUTS) :]
    if len(metrics) != tally["sums"].shape[-1] - 1:  # Which was which is no longer known.
        metrics = []
    return {
        **arrays,
        "episodes": without_error(tally["unfinished"]),
        **by_name("sums", ["episode_return", "episode_length"], without_error(tally["finished"])),
        **by_name("sums", metrics, without_error(tally["sums"])),
        **by_name("counts", list(COUNTS), tally["counts"]),
        **by_name("went_bad", [*INPUTS, *metrics], tally["went_bad"]),
    }
