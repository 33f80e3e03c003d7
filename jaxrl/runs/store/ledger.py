"""Writing a run folder's summary and metrics, which several processes may share."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxrl.runs.store import metrics_file
from jaxrl.runs.store.files import locked, sync, write_json
from jaxrl.runs.store.folder import (
    CONFIG,
    FORMAT_VERSION,
    METRICS,
    SUMMARY,
    read_config,
    read_summary,
)

_TIMES = ("compile_seconds", "train_seconds")
_ADOPTED = {"steps", "updates", "dataset", "env_settings", "fingerprints", "versions"}


def unfinished_groups(summary: Mapping[str, Any], budget: Callable[[Any], int]) -> list[int]:
    """The groups with a run that has neither diverged nor finished `budget(its settings)`."""

    def has_ended(run: Mapping[str, Any]) -> bool:
        is_done = run["status"] == "finished" and run["steps"] >= budget(run["settings"])
        return is_done or run["status"] == "diverged"

    return [
        number
        for number, group in enumerate(summary["batches"])
        if not all(has_ended(summary["runs"][index]) for index in group["runs"])
    ]


@dataclass(frozen=True)
class Ledger:
    """Each change is made under a lock and leaves whole files."""

    folder: Path

    def create(self, agent: str, env: str) -> None:
        """Start a summary with no runs, unless there is one."""
        if not (self.folder / SUMMARY).exists():
            totals = dict.fromkeys(("steps", "updates", "parameters", *_TIMES))
            head = {"format_version": FORMAT_VERSION, "agent": agent, "env": env}
            write_json(self.folder / SUMMARY, head | totals | {"runs": [], "batches": []})

    def adopt(self, config: Mapping[str, Any]) -> None:
        """Record the budget, fingerprints and versions of the command that now trains."""
        with locked(self.folder / ".writing"):
            stored, summary = read_config(self.folder), read_summary(self.folder)
            new = {**config, **stored} | {name: config[name] for name in _ADOPTED & config.keys()}
            new["provenance"] = past = stored["provenance"] | {"code": config["provenance"]["code"]}
            if stored.get("steps") != config.get("steps"):
                past["extended_from"] = [*past.get("extended_from", ()), stored["steps"]]
            first = stored["versions"].get("first_jaxrl", stored["versions"].get("jaxrl"))
            if first != config["versions"]["jaxrl"]:
                new["versions"] = config["versions"] | {"first_jaxrl": first}
            if new != stored:
                write_json(self.folder / SUMMARY, summary | {"format_version": FORMAT_VERSION})
                write_json(self.folder / CONFIG, new)

    @contextmanager
    def summary(self) -> Iterator[dict[str, Any]]:
        """The summary, to be changed in place."""
        with locked(self.folder / ".writing"):
            summary = read_summary(self.folder)
            yield summary
            for name in ("steps", "updates", "parameters"):
                values = {run[name] for run in summary["runs"]}
                summary[name] = values.pop() if len(values) == 1 else None
            for name in _TIMES:  # Processes work side by side, so the slowest one counts.
                by_process: dict[int, float] = {}
                for group in summary["batches"]:
                    by_process[group["process"]] = by_process.get(group["process"], 0) + group[name]
                summary[name] = round(max(by_process.values(), default=0.0), 4)
            write_json(self.folder / SUMMARY, summary)

    def add_runs(self, runs: Sequence[Mapping[str, Any]], groups: Sequence[Sequence[int]]) -> None:
        """List new runs, and the groups, as indices into them, in which they will train."""
        blank = {"status": "running", "eval_return": None, "steps": 0, "updates": 0}
        with self.summary() as summary:
            offset = len(summary["runs"])
            summary["runs"] += [{**run, **blank} for run in runs]
            summary["batches"] += [
                {"runs": [offset + i for i in group], "process": 0, **dict.fromkeys(_TIMES, 0.0)}
                for group in groups
            ]

    def update(self, group: int, runs: Sequence[Mapping[str, Any]], **own: Any) -> None:
        """Change the entries of a group's runs, and the group's own."""
        with self.summary() as summary:
            summary["batches"][group] |= own
            for index, changes in zip(summary["batches"][group]["runs"], runs, strict=True):
                summary["runs"][index].pop("divergence", None)  # A population revives its members.
                summary["runs"][index] |= changes

    def mark_stopped(self) -> None:
        """Runs that were waiting their turn are no longer running."""
        if all(run["status"] != "running" for run in read_summary(self.folder)["runs"]):
            return
        with self.summary() as summary:
            for run in summary["runs"]:
                if run["status"] == "running":
                    run["status"] = "interrupted"

    def append(self, lines: Sequence[metrics_file.Line], *, durably: bool = False) -> None:
        """Add lines of metrics; `durably` waits for the disk, as a checkpoint must."""
        with locked(self.folder / ".writing"):
            metrics_file.append_lines(self.folder / METRICS, lines)
            if durably:
                sync(self.folder / METRICS)

    def rewind(self, runs: Collection[int], step: int) -> None:
        """Forget the lines that some runs wrote after a step."""
        with locked(self.folder / ".writing"):
            metrics_file.drop_lines_after(self.folder / METRICS, runs, step)
