"""The layout of a run folder, and its readers. They also work while the run is in progress."""

import csv
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.errors import UsageError
from jaxrl.runs.store.config_migrations import migrated_config

FORMAT_VERSION = 3
# The entries of a config that describe its run, and are no settings.
RECORDS = "format_version", "versions", "fingerprints", "provenance"

CONFIG = "config.json"
SUMMARY = "summary.json"
METRICS = "metrics.csv"
PICTURE = "learning_curve.png"
POLICIES = "policies"
CHECKPOINTS = "checkpoints"
CONFIRMATION = "confirmation"
LINEAGE = "lineage.csv"

KEY_COLUMNS = ("run", "seed", "step")

_SCORE = int | float | None
_RUN = {"seed": int, "settings": dict, "status": str, "steps": int, "eval_return": _SCORE}
_TRAINING_RUN = {"updates": int, "parameters": int}
_OPTIONAL = {"batches": list, "best": dict | None, "best_by_task": list, "benchmark": dict}
_OPTIONAL_OF_RUN = {"divergence": dict, "eval_info": dict, "copies": list, "final_settings": dict}
_TIMES = {"compile_seconds": _SCORE, "train_seconds": _SCORE}
_MEND = "restore it from a copy, or train again in a new out folder"


def check_format(version: Any, path: Path) -> None:
    """Refuse a file that a later jaxrl wrote."""
    if not str(version).isdecimal():
        raise UsageError(f"{path} has no valid format_version, so jaxrl did not write it")
    if int(version) > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format_version {version}, newer than the {FORMAT_VERSION} that this "
            "jaxrl reads; upgrade jaxrl"
        )


def read_json(
    folder: str | os.PathLike[str], name: str, needs: Mapping[str, type]
) -> dict[str, Any]:
    """One of a folder's records, with the type of each entry that it `needs` checked."""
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
    _check_entries(path, "it", content, needs)
    return content


def read_config(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """The resolved settings: `agent`, `env`, `env_settings`, every flat name, and `RECORDS`.

    A config of an earlier format is given in today's.
    """
    config = read_json(folder, CONFIG, {"agent": str, "env": str, "env_settings": dict})
    path = Path(folder).expanduser()
    _check_entries(path / CONFIG, "it", config, _if_there(config, dict.fromkeys(RECORDS[1:], dict)))
    config = {"versions": {}, "provenance": {}} | migrated_config(config, path / POLICIES)
    return config | {"format_version": FORMAT_VERSION}


def is_sweep(config: Mapping[str, Any]) -> bool:
    """Whether a stored config varies any setting."""
    return "grid" in config or "random" in config


def bests(summary: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The winners in a sweep's summary, one for each task of its grid."""
    return summary.get("best_by_task") or ([summary["best"]] if summary.get("best") else [])


def chosen_run(folder: str | os.PathLike[str], run: int | None, flag: str = "run") -> int:
    """The run that a folder means: the one that is named, or the first if all have one setting.

    Args:
        folder: A run folder.
        run: What the user gave, if anything.
        flag: The keyword that they give it by.
    """
    summary = read_summary(folder)
    runs, best = summary["runs"], summary.get("best") or {}
    option = f"--{flag.replace('_', '-')}"
    if run is None and len({describe_point(one["settings"]) for one in runs}) > 1:
        winners = [i for i, one in enumerate(runs) if one["settings"] == best.get("settings")]
        hint = "".join(f", and run {i} has the best" for i in best.get("runs", winners)[:1])
        raise UsageError(
            f"{folder} is a sweep; say which run with {option} N (from Python, "
            f"{flag}=N). Its {SUMMARY} lists their settings{hint}"
        )
    if not isinstance(run or 0, int | np.integer) or not 0 <= (run or 0) < len(runs):
        raise UsageError(f"{option} must be from 0 to {len(runs) - 1} in {folder}, not {run}")
    return int(run or 0)


def read_summary(folder: str | os.PathLike[str], *, to_train: bool = False) -> dict[str, Any]:
    """`summary.json`, whose `runs` gives each run's seed, varied settings, status and score.

    Args:
        folder: A run folder.
        to_train: Also require the entries that only training reads, such as `batches`.
    """
    path = Path(folder).expanduser() / SUMMARY
    summary = read_json(folder, SUMMARY, {"agent": str, "env": str, "runs": list})
    _check_entries(path, "it", summary, _if_there(summary, _OPTIONAL))
    for run in summary["runs"]:
        _check_entries(path, "a run", run, _RUN | (_TRAINING_RUN if to_train else {}))
        _check_entries(path, "a run", run, _if_there(run, _OPTIONAL_OF_RUN))
    for group in summary.get("batches", ()):
        of_training = {"process": int, **_TIMES} if to_train else {}
        _check_entries(path, "a batch", group, {"runs": list, **of_training})
    for best in bests(summary):
        _check_entries(path, "its best", best, {"settings": dict, "eval_return": _SCORE})
    if to_train:
        _check_entries(path, "it", summary, {"batches": list, **_TIMES})
        grouped = [index for group in summary["batches"] for index in group["runs"]]
        if sorted(map(repr, grouped)) != sorted(map(repr, range(len(summary["runs"])))):
            raise UsageError(f"{path} is damaged: its batches do not hold each run once; {_MEND}")
    return summary


def _if_there(content: Mapping[str, Any], kinds: Mapping[str, Any]) -> dict[str, Any]:
    return {key: kind for key, kind in kinds.items() if key in content}


def _check_entries(path: Path, owner: str, content: Any, needs: Mapping[str, Any]) -> None:
    for key, kind in needs.items():
        if not isinstance(content, dict) or not isinstance(content.get(key, ...), kind):
            raise UsageError(f"{path} is damaged: {owner} has no valid {key!r}; {_MEND}")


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


def describe_point(point: Mapping[str, Any]) -> str:
    """`gamma=0.9, hidden=[64, 64]`."""
    return ", ".join(
        f"{name}={value if isinstance(value, str) else json.dumps(value)}"
        for name, value in point.items()
    )
