"""What a report calls each task and each run folder."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxrl.fingerprints import digest, split
from jaxrl.report.entry import Entry
from jaxrl.runs.spec.options import FREE_OPTIONS
from jaxrl.runs.spec.search import TASK
from jaxrl.runs.store.folder import RECORDS, describe_point
from jaxrl.runs.store.policy_file import describe_spec, policy_path, read_policy
from jaxrl.settings import CUSTOM

_NOT_OF_AGENT = {*RECORDS, "env", "env_settings", "grid"}
_NOT_OF_AGENT |= {"random", "seed", "seeds", "confirm_seeds", *FREE_OPTIONS}
_MOST_SETTINGS_NAMED = 3
_BY_TASK = "by task"


def task_names(entries: Sequence[Entry]) -> list[str]:
    """The label that a benchmark gave each one's task, or else its name and what sets it apart."""
    keys = [(entry.folder, repr(entry.config["env_settings"])) for entry in entries]
    heads = dict(zip(keys, entries, strict=True))
    by_env = _grouped([*heads.values()], lambda entry: entry.env)
    plain = {key: _task_name(entry, by_env[entry.env]) for key, entry in heads.items()}
    given = {key: one.benchmark["task"] for key, one in heads.items() if "task" in one.benchmark}
    borrowed = {plain[key]: label for key, label in given.items()}  # For a run from elsewhere.
    labels = {key: given.get(key) or borrowed.get(name, name) for key, name in plain.items()}
    meanings = Counter(label for label, _ in {(labels[key], x) for key, x in plain.items()})

    def unambiguous(label: str, name: str) -> str:
        return label if meanings[label] == 1 else name if label in name else f"{label}: {name}"

    return [_one_line(unambiguous(labels[key], plain[key])) for key in keys]


def source_names(entries: Sequence[Entry], labels: Mapping[Path, str]) -> dict[Path, str]:
    """A name that no other owner on the task has, and that the same variant has on every task.

    There is one entry for each owner on each of its tasks.
    """
    names, suffixes = {}, {}
    for stem, alike in _grouped(entries, lambda x: labels.get(x.owner) or _stem(x)).items():
        for entry, differing in zip(alike, _differences(alike), strict=True):
            names[entry.owner] = f"{stem} ({describe_point(differing)})" if differing else stem
    for twins in _grouped(entries, lambda x: (x.task, _one_line(names[x.owner]))).values():
        if len(twins) > 1:
            places = [entry.owner.absolute().parts for entry in twins]
            for entry, parts in zip(twins, places, strict=True):
                own = [part for part in parts if not all(part in other for other in places)]
                suffixes[entry.owner] = f" [{'/'.join(own) or entry.owner}]"
    return {owner: _one_line(name + suffixes.get(owner, "")) for owner, name in names.items()}


def _one_line(text: Any) -> str:
    return " ".join(str(text).split())


def _grouped(entries: Sequence[Entry], key: Callable[[Entry], Any]) -> dict[Any, list[Entry]]:
    groups: dict[Any, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(key(entry), []).append(entry)
    return groups


def _stem(entry: Entry) -> str:
    kind = " PBT" if entry.members else " sweep" if entry.point else ""
    return f"{entry.benchmark.get('agent') or entry.agent}{kind}"


def _differences(alike: Sequence[Entry]) -> list[dict[str, Any]]:
    """For each entry, its values of the settings that tell the folders on one task apart."""
    by_task = [[one.config for one in own] for own in _grouped(alike, lambda x: x.task).values()]

    def kinds(names: Sequence[str]) -> int:
        return sum(len({repr([x.get(name) for name in names]) for x in own}) for own in by_task)

    def values(name: str) -> list[set[str]]:
        return [{repr(x[name]) for x in own if name in x} for own in by_task]

    every = dict.fromkeys(name for one in alike for name in one.config if name not in _NOT_OF_AGENT)
    names = [name for name in every if any(len(own) > 1 for own in values(name))]
    if len(names) > _MOST_SETTINGS_NAMED:
        names = [x for i, x in enumerate(names) if kinds(names[: i + 1]) > kinds(names[:i])]

    def shown(name: str, value: Any) -> Any:
        """A tuned value differs from task to task, though it is the same variant on each."""
        on_all = set.intersection(*values(name))
        is_tuned = all(len(own - on_all) == 1 for own in values(name)) and repr(value) not in on_all
        return _BY_TASK if is_tuned else value

    return [{k: shown(k, one.config[k]) for k in names if k in one.config} for one in alike]


def _fingerprint(entry: Entry) -> tuple[str, str]:
    """The label and digest of a task built in Python. Format 1 recorded only its spaces."""
    if "fingerprints" in entry.config or entry.config["env"] != CUSTOM:
        return split(entry.config.get("fingerprints", {}).get("env", ""))
    path = policy_path(entry.folder, min(entry.runs))
    return CUSTOM, digest(describe_spec(read_policy(path)[1])) if path.exists() else ""


def _base_name(entry: Entry, entries: Sequence[Entry]) -> str:
    """The task's name, with as much of its fingerprint as tells it from the others."""
    own = _fingerprint(entry)
    settings = entry.config["env_settings"]
    alike = {_fingerprint(x) for x in entries if x.config["env_settings"] == settings} - {("", "")}
    is_changed = entry.config["env"] == CUSTOM and any(x.config["env"] != CUSTOM for x in entries)
    if not own[1] or (entry.env != CUSTOM and len(alike) == 1 and not is_changed):
        return entry.env
    name = own[0] if entry.env == CUSTOM else f"{entry.env} {own[0]}"
    return f"{name} #{own[1][:6]}" if sum(label == own[0] for label, _ in alike) > 1 else name


def _conditions(entry: Entry) -> dict[str, Any]:
    """The settings that decide what a score on the task means."""
    own = {k: x for k, x in entry.config["env_settings"].items() if TASK + k not in FREE_OPTIONS}
    limit = entry.config.get("eval_max_steps")
    return own | ({"eval_max_steps": limit} if limit else {})


def _data_names(entries: Sequence[Entry]) -> dict[str, str]:
    """A name for each offline data set, by its hash."""
    places = {one.dataset: str(one.config["dataset"]) for one in entries if one.dataset}
    short = {key: Path(place).name for key, place in places.items()}
    uses = Counter(short.values())
    return {key: name + f" #{key[:6]}" * (uses[name] > 1) for key, name in short.items()}


def _task_name(entry: Entry, entries: Sequence[Entry]) -> str:
    """With what tells it from the other `entries`, which are those of its `env`."""
    others = [*map(_conditions, entries)]
    differing = {k: x for k, x in _conditions(entry).items() if any(y.get(k) != x for y in others)}
    if entry.dataset and len(datasets := _data_names(entries)) > 1:
        differing["dataset"] = datasets[entry.dataset]
    name = _base_name(entry, entries)
    return f"{name} ({describe_point(differing)})" if differing else name
