"""The run folders under a path, and the entries that each gives for one metric."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.errors import UsageError
from jaxrl.report.entry import SAMPLED, Entry, View
from jaxrl.runs.spec.search import TASK, of_task
from jaxrl.runs.spec.values import plain_name
from jaxrl.runs.store.curves import (
    EPISODE,
    RETURN,
    Curve,
    Lines,
    averaged,
    default_window,
    lines_by_run,
)
from jaxrl.runs.store.folder import (
    CHECKPOINTS,
    CONFIRMATION,
    SUMMARY,
    bests,
    describe_point,
    read_config,
    read_metrics,
    read_summary,
)
from jaxrl.runs.store.lineage import ancestry, winners


def run_folders(path: str | os.PathLike[str]) -> Iterator[Path]:
    """The run folders at any depth under a path. A sweep's fresh seeds are part of it."""
    seen = set()
    for name, inner, files in os.walk(Path(path).expanduser(), followlinks=True):
        is_new = (real := Path(name).resolve()) not in seen  # Links may form a loop.
        seen.add(real)
        own = (CONFIRMATION, CHECKPOINTS) if SUMMARY in files else ()
        inner[:] = sorted(x for x in inner if is_new and x not in own and not x.startswith("."))
        if is_new and SUMMARY in files:
            yield Path(name)


@dataclass(frozen=True)
class _Folder:
    path: Path
    summary: Mapping[str, Any]
    config: Mapping[str, Any]
    column: str | None
    lines: Mapping[int, Lines]


def entries_of(path: Path, view: View, *, best: bool) -> list[Entry]:
    """A folder's entries, not yet named. With `best`, a sweep gives its winner on fresh seeds."""
    summary, config, metrics = read_summary(path), read_config(path), read_metrics(path)
    metric = RETURN if view.score == SAMPLED else plain_name(view.metric)
    if view.score == SAMPLED and any(
        run["eval_return"] is not None and SAMPLED not in run for run in summary["runs"]
    ):
        raise UsageError(
            f"{path} has no {SAMPLED}, since its agent learns no distribution or an earlier "
            "version scored it; leave it out, or leave out --metric"
        )
    if view.is_return and RETURN not in metrics:  # Its only episodes are those of its evaluations.
        metric = "eval_return"
    spelt = {plain_name(name): name for name in metrics}
    names = metric, EPISODE + metric, f"{EPISODE}is_{metric}"
    column = next((spelt[name] for name in names if name in spelt), None)
    lines = lines_by_run(metrics, column or RETURN) if column or view.is_return else {}
    folder = _Folder(path, summary, config, column, lines)
    if config.get("sampler") == "pbt" and summary["runs"]:
        return [_winners(folder, view)]
    by_point: dict[str, dict[int, int]] = {}
    for index, run in enumerate(summary["runs"]):
        # A search that draws a point twice repeats its seeds, which must count only once.
        by_point.setdefault(describe_point(run["settings"]), {}).setdefault(run["seed"], index)
    groups = [[*by_seed.values()] for by_seed in by_point.values()]
    entries = [_entry(folder, view, own, summary["runs"][own[0]]["settings"]) for own in groups]
    has_choice = any(run["settings"] for run in summary["runs"])
    return _confirmed(folder, view) if best and has_choice else entries


def _entry(folder: _Folder, view: View, indices: Sequence[int], point: Mapping[str, Any]) -> Entry:
    summary, of_tasks = folder.summary, folder.config["env_settings"] | of_task(point)
    runs = {index: _marked(summary["runs"][index]) for index in indices}
    lines = {index: folder.lines[index] for index in indices if index in folder.lines}
    window = view.window or default_window({**folder.config, **point})
    curves = {index: averaged(own, window) for index, own in lines.items()}
    curves = {index: curve for index, curve in curves.items() if len(curve[0])}
    reported = (folder.column or "").removeprefix(EPISODE)
    finished = {index: run for index, run in runs.items() if run["status"] == "finished"}
    is_evaluated = view.is_return or (
        reported != folder.column and any(reported in x.get("eval_info", {}) for x in runs.values())
    )
    if view.is_return:
        finals = {index: run.get(view.score) for index, run in runs.items()}
    elif is_evaluated:
        finals = {index: run.get("eval_info", {}).get(reported) for index, run in finished.items()}
    else:
        finals = {index: curves[index][1][-1] for index in finished if index in curves}
    groups = {index: one for one in summary.get("batches", ()) for index in one.get("runs", ())}
    if view.x_axis == "time":
        curves = {
            i: _timed(curve, runs[i], groups.get(i), folder.path) for i, curve in curves.items()
        }
    is_averaged = any(np.isfinite(own.episodes).all() for own in lines.values())
    return Entry(
        folder=folder.path,
        owner=folder.path,
        agent=summary["agent"],
        env=summary["env"],
        config={**folder.config, "env_settings": of_tasks},
        benchmark=summary.get("benchmark") or {},
        point={name: x for name, x in point.items() if not name.startswith(TASK)},
        runs=runs,
        column=folder.column,
        curves=curves,
        window=window if is_averaged else None,
        finals={index: x for index, x in finals.items() if x is not None},
        is_evaluated=is_evaluated,
        is_greedy=view.score != SAMPLED,
        together=frozenset(len(groups[index]["runs"]) for index in runs if index in groups),
        best=next((one for one in bests(summary) if one["settings"] == point), None),
        lowest=min((np.nanmin(own.values) for own in lines.values()), default=np.nan),
    )


def _marked(run: Mapping[str, Any]) -> Mapping[str, Any]:
    """Format 1 did not mark a score that was not finite."""
    is_lost = (
        run["status"] == "finished" and run.get("eval_episodes") and run["eval_return"] is None
    )
    return {**run, "status": "diverged"} if is_lost else run


def _timed(curve: Curve, run: Mapping[str, Any], group: Any, folder: Path) -> Curve:
    """Over seconds of training. A run of version 0.1 has only its total, so its pace is even."""
    if group is None or group.get("train_seconds") is None:
        raise UsageError(f"{folder / SUMMARY} records no times; draw it against steps")
    readings = {0: 0.0} | {int(step): x for step, x in group.get("clock", {}).items()}
    readings.setdefault(run["steps"], group["train_seconds"])
    steps = sorted(readings)
    return np.interp(curve[0], steps, [readings[step] for step in steps]), curve[1]


def _winners(folder: _Folder, view: View) -> Entry:
    """Each population's winner, whose curve follows its weights back through every copy."""
    members, lines = folder.summary["runs"], {}
    for index in winners(members):
        parts = [
            [x[(own.steps > stretch.start) & (own.steps <= stretch.stop)] for x in own]
            for stretch in ancestry(members, index)
            if (own := folder.lines.get(stretch.run))
        ]
        if any(np.isfinite(values).any() for _, values, _ in parts):
            lines[index] = Lines(*map(np.concatenate, zip(*parts, strict=True)))
    entry = _entry(replace(folder, lines=lines), view, winners(members), {})
    return replace(entry, members=members)


def _confirmed(folder: _Folder, view: View) -> list[Entry]:
    """A sweep's best setting for each task on its fresh seeds, in place of all its entries."""
    chosen = [one["settings"] for one in bests(folder.summary) if "seeds" in one]
    fresh = [
        path.parent
        for path in sorted(folder.path.glob(f"{CONFIRMATION}/*/{SUMMARY}"))
        if any(run["settings"] in chosen for run in read_summary(path.parent)["runs"])
    ]
    axes = of_task(folder.config.get("grid", {})).values()
    if len(fresh) < math.prod(map(len, axes)):
        raise UsageError(
            f"{folder.path} has no best setting on fresh seeds{' for each task' * bool(axes)}; "
            "finish the sweep with confirm_seeds above 0"
        )
    entries = [entry for path in fresh for entry in entries_of(path, view, best=False)]
    return [replace(entry, owner=folder.path) for entry in entries]
