"""The layout of a run folder, and its readers. They also work while the run is in progress."""

import csv
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.errors import UsageError

FORMAT_VERSION = 2

CONFIG = "config.json"
SUMMARY = "summary.json"
METRICS = "metrics.csv"
PICTURE = "learning_curve.png"
POLICIES = "policies"
CHECKPOINTS = "checkpoints"
CONFIRMATION = "confirmation"

KEY_COLUMNS = ("run", "seed", "step")


def check_format(version: Any, path: Path) -> None:
    """Refuse a file that a later jaxrl wrote."""
    if not str(version).isdecimal():
        raise UsageError(f"{path} has no valid format_version, so jaxrl did not write it")
    if int(version) > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format_version {version}, newer than the {FORMAT_VERSION} that this "
            "jaxrl reads; upgrade jaxrl"
        )


def _read_json(folder: str | os.PathLike[str], name: str, needs: dict[str, type]) -> dict[str, Any]:
    path = Path(folder).expanduser() / name
    if not path.parent.is_dir():
        raise UsageError(f"there is no folder {path.parent}")
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError as error:
        raise UsageError(f"{path.parent} is not a run folder: it has no {name}") from error
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"cannot read {path}: {error}") from error
    check_format(content.get("format_version") if isinstance(content, dict) else None, path)
    for key, kind in needs.items():
        if not isinstance(content.get(key), kind):
            raise UsageError(f"{path} is damaged: it has no valid {key!r}")
    return content


def read_config(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """The resolved settings: `agent`, `env`, `env_settings`, `versions` and every flat name."""
    return _read_json(folder, CONFIG, {"agent": str, "env": str, "env_settings": dict})


def read_summary(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """`summary.json`, whose `runs` gives each run's seed, varied settings, status and score."""
    summary = _read_json(folder, SUMMARY, {"agent": str, "env": str, "runs": list})
    for entry in summary["runs"]:
        if not isinstance(entry, dict) or not {"seed", "settings", "status"} <= entry.keys():
            raise UsageError(
                f"{Path(folder) / SUMMARY} is damaged: a run lacks its seed, settings or status"
            )
    return summary


def whole_lines(path: Path) -> Iterator[list[str]]:
    """A metrics file's header and lines, without a last line that is still being written."""
    if path.exists():
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            whole = (text for text in file if text.endswith("\n") or _is_final(path.parent, text))
            yield from filter(any, csv.reader(whole))


def _is_final(folder: Path, text: str) -> bool:
    """Whether a line is the last of a finished run, from which an editor took the line end."""
    runs = read_summary(folder)["runs"] if (folder / SUMMARY).exists() else []
    return any(
        run["status"] == "finished" and text.startswith(f"{index},{run['seed']},{run['steps']},")
        for index, run in enumerate(runs)
    )


def read_metrics(folder: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """Each column of `metrics.csv`, `[lines]`, ordered by run and step. A missing value is NaN."""
    path = Path(folder).expanduser() / METRICS
    try:
        lines = whole_lines(path)
        header = next(lines, list(KEY_COLUMNS))
        if tuple(header[: len(KEY_COLUMNS)]) != KEY_COLUMNS:
            raise ValueError(f"it does not begin with {','.join(KEY_COLUMNS)}")
        table = np.fromiter(
            (_numbers(line, len(header)) for line in lines), np.dtype((float, len(header)))
        )
    except (OSError, ValueError, csv.Error) as error:
        raise UsageError(f"cannot read {path}: {error}") from error
    return as_columns(header, table)


def _numbers(line: list[str], width: int) -> list[float]:
    if len(line) != width:
        raise ValueError(f"the line {','.join(line)[:40]!r} has {len(line)} cells, not {width}")
    return [float(cell or "nan") for cell in line]


def as_columns(header: list[str], table: np.ndarray) -> dict[str, np.ndarray]:
    """A table, `[lines, columns]`, as named columns ordered by run and step."""
    table = table[np.lexsort((table[:, 2], table[:, 0]))]
    return {
        name: column.astype(np.int64) if name in KEY_COLUMNS else column
        for name, column in zip(header, table.T, strict=True)
    }


def curves(
    metrics: Mapping[str, np.ndarray], column: str = "episode_return"
) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """For each run that has any, the steps at which `column` has a value, and those values."""
    if column not in metrics:
        return {}
    known = ~np.isnan(metrics[column])
    runs, starts = np.unique(metrics["run"][known], return_index=True)
    steps, values = (np.split(metrics[name][known], starts[1:]) for name in ("step", column))
    return dict(zip(runs.tolist(), zip(steps, values, strict=True), strict=False))


def describe_point(point: Mapping[str, Any]) -> str:
    """`gamma=0.9, hidden=[64, 64]`."""
    return ", ".join(
        f"{name}={value if isinstance(value, str) else json.dumps(value)}"
        for name, value in point.items()
    )
