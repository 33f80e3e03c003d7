"""What a benchmark trains: the command, over what its folder remembers of earlier ones."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxrl.envs import task_settings
from jaxrl.errors import UsageError
from jaxrl.fingerprints import digest
from jaxrl.runs.benchmarks.choices import Choice, read_choices
from jaxrl.runs.benchmarks.suites import Suite, find_suite
from jaxrl.runs.spec.builders import find_builder, is_agent
from jaxrl.runs.spec.keywords import decoded, encoded
from jaxrl.runs.spec.options import DATA_OPTIONS, FREE_OPTIONS, OPTIONS, SWEEP_OPTIONS
from jaxrl.runs.spec.resolve import stored_builder, stored_task
from jaxrl.runs.spec.values import guess, plain_name, respell, split_list
from jaxrl.runs.store.config_migrations import migrated_benchmark
from jaxrl.runs.store.folder import FORMAT_VERSION, read_json
from jaxrl.settings import CUSTOM

RECORD = "benchmark.json"
MOST_PAIRS = 2000

_LONGEST_FOLDER_NAME = 60
_REFUSED = {
    "agent": "a benchmark takes agents, not agent",
    "env": "a benchmark takes envs, not env",
    **{
        name: f"{name} belongs to a sweep; in a benchmark, name each variant: a=ppo(gamma=0.9)"
        for name in ("grid", "random", *SWEEP_OPTIONS)
    },
}


@dataclass(frozen=True, kw_only=True)
class Study:
    """Each of `agents` on each of `tasks`, both by label.

    Attributes:
        suites: The suite of each task that has one.
        options: Those of a run, for every pair.
        record: What the folder is to remember, the choices of earlier commands included.
    """

    agents: Mapping[str, Choice]
    tasks: Mapping[str, Choice]
    suites: Mapping[str, Suite]
    options: Mapping[str, Any]
    record: Mapping[str, Any]

    def config(self, agent: str, task: str) -> dict[str, Any]:
        """What `train` is given for a pair. The narrowest choice of a budget wins."""
        of_task, suite = dict(self.tasks[task].settings), self.suites.get(task)
        what = self.tasks[task].what
        takes = (
            task_settings(what) if isinstance(what, str) and of_task.keys() & DATA_OPTIONS else {}
        )
        names = ["steps", *(name for name in DATA_OPTIONS if name not in takes)]
        of_run = {name: of_task.pop(name) for name in names if name in of_task}
        config = _over(dict(self.options) | of_run, self.agents[agent].settings)
        if suite and (config.get("dataset") is None or config.get("dataset_share")):
            config.setdefault("steps", suite.steps)
        config.pop("workers", None)  # They share out the pairs, not one pair's seeds.
        if refused := [name for name in map(plain_name, config) if name in _REFUSED]:
            raise UsageError(_REFUSED[refused[0]])
        return config | {
            "agent": self.agents[agent].what,
            "env": self.tasks[task].what,
            "env_settings": _over(suite.env_settings if suite else {}, of_task),
        }

    def labels(self, agent: str, task: str) -> dict[str, Any]:
        """What a report is told of a pair. A changed task no longer has its suite's scores."""
        choice, suite = self.tasks[task], self.suites.get(task)
        changed = {
            f"env.{name}" for name in {*map(plain_name, choice.settings)} - {"steps", *DATA_OPTIONS}
        }
        return {
            "agent": agent,
            "task": task,
            "suite": suite.name if suite and changed <= FREE_OPTIONS else None,
            "place": [[*self.record["envs"]].index(task), [*self.record["agents"]].index(agent)],
        }


def folder_name(label: str) -> str:
    """A name that any file system takes, and that stays inside the benchmark's folder."""
    name = re.sub(r"[^A-Za-z0-9_.=]+", "-", label).strip(".-=")
    is_faithful = re.fullmatch(r"\w[\w .,:/=()-]*", label, re.ASCII) and name != RECORD
    if is_faithful and len(name) <= _LONGEST_FOLDER_NAME:
        return name
    return f"{name[:_LONGEST_FOLDER_NAME]}-{digest(label)[:6]}".lstrip("-")


def read_study(given: Mapping[str, Any], folder: Path, imports: Collection[str]) -> Study:
    """The study with the `given` entries of a config, and for the rest the stored ones."""
    stored, shared = _stored(folder), respell(given, OPTIONS)
    agents, envs, names = (shared.pop(name, None) for name in ("agents", "envs", "suite"))
    of_tasks = shared.pop("env_settings", {})
    options = {name: shared.pop(name) for name in OPTIONS if name in shared}
    if refused := [name for name in shared if name in _REFUSED]:
        raise UsageError(_REFUSED[refused[0]])
    if (agents is None and not stored["agents"]) or not (envs or names or stored["envs"]):
        raise UsageError(
            "name the agents and the tasks, as in --agents ppo,pqn --suite classic, "
            "or --envs CartPole-v1,Acrobot-v1"
        )
    new_suites = {task: suite for suite in _suites(names) for task in suite.scores}
    named = {task: Choice(task, {}) for task in new_suites}
    named |= {} if envs is None else read_choices("env", envs)
    tasks = _merged("env", named, stored["envs"], of_tasks, imports)
    named = {} if agents is None else read_choices("agent", agents)
    chosen = _merged("agent", named, stored["agents"], shared, imports)
    if len(chosen) * len(tasks) > MOST_PAIRS:
        raise UsageError(
            f"{len(chosen)} agents on {len(tasks)} tasks are more than the {MOST_PAIRS} pairs that "
            "a benchmark may have; divide them among several out folders"
        )
    suites = {task: find_suite(name) for task, name in stored["suites"].items()} | new_suites
    options = decoded(stored["options"]) | options
    record: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "agents": stored["agents"] | {k: _entry("agent", x) for k, x in chosen.items()},
        "envs": stored["envs"] | {k: _entry("env", x) for k, x in tasks.items()},
        "suites": {task: suite.name for task, suite in suites.items()},
        "options": encoded({k: guess(x) for k, x in options.items() if k != "workers"}),
    }
    for labels in record["agents"], record["envs"]:
        _check_apart(labels)
    return Study(agents=chosen, tasks=tasks, suites=suites, options=options, record=record)


def _stored(folder: Path) -> dict[str, Any]:
    tables = dict.fromkeys(("agents", "envs", "suites", "options"), dict)
    if (folder / RECORD).exists():
        stored = read_json(folder, RECORD, tables)
        entries = [(kind, x) for kind in ("agent", "env") for x in stored[f"{kind}s"].values()]
        is_whole = all(isinstance(x, dict) and isinstance(x.get(kind), str) for kind, x in entries)
        if not (is_whole and all(isinstance(x, str) for x in stored["suites"].values())):
            raise UsageError(
                f"{folder / RECORD} is damaged; restore it, or choose a new out folder"
            )
        return migrated_benchmark(stored)
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file; choose a new out folder")
    if folder.exists() and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise UsageError(f"{folder} has files but is not a benchmark; choose a new out folder")
    return {name: {} for name in tables}


def _suites(names: Any) -> list[Suite]:
    listed = names if isinstance(names, list | tuple) else [] if names is None else [names]
    return [find_suite(name) for text in listed for name in split_list(str(text))]


def _over(under: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    return {**under, **respell(settings, under)}


def _merged(
    kind: str,
    named: Mapping[str, Choice],
    stored: Mapping[str, Any],
    shared: Mapping[str, Any],
    imports: Collection[str],
) -> dict[str, Choice]:
    """The `named` choices, or else all `stored` ones. A label keeps the settings that it had."""
    merged = {}
    for label, choice in (named or {label: Choice(label, {}) for label in stored}).items():
        what, earlier = choice.what, dict(stored.get(label, {}))
        name = earlier.pop(kind, None)
        if name is not None and what == label and (name != label or not named):
            what = name  # The folder names this code, and the user has not.
            (stored_builder if kind == "agent" else stored_task)({kind: name}, imports)
        settings = _over(shared, choice.settings)
        kept = {k: x for k, x in respell(earlier, settings).items() if k not in settings}
        try:
            merged[label] = Choice(what, decoded(kept) | settings)
        except UsageError:
            raise UsageError(
                f"{label} has a part that was built in Python; pass it again"
            ) from None
    return merged


def _entry(kind: str, choice: Choice) -> dict[str, Any]:
    if is_agent(choice.what):
        raise UsageError("a benchmark builds an agent for each task; pass the function that does")
    if isinstance(choice.settings.get("dataset"), Mapping):
        raise UsageError("a benchmark records its data sets by name; save these arrays to a file")
    name = choice.what if isinstance(choice.what, str) else CUSTOM
    if kind == "agent":
        name = find_builder(choice.what).name
    return {kind: name, **encoded(guess(dict(choice.settings)))}


def _check_apart(labels: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for label in labels:
        if (other := seen.setdefault(folder_name(label).lower(), label)) != label:
            raise UsageError(f"{other!r} and {label!r} would share a folder; rename one")
