"""How a command differs from the run that a folder holds."""

import json
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrl.errors import UsageError
from jaxrl.runs.spec.builders import declared_by
from jaxrl.runs.spec.experiment import Experiment, versions
from jaxrl.runs.spec.identity import ACTING, PROGRAM, differing, relabelled
from jaxrl.runs.spec.options import FREE_OPTIONS, OPTIONS, uses_dataset
from jaxrl.runs.spec.search import TASK
from jaxrl.runs.store.files import jsonable
from jaxrl.runs.store.folder import CONFIG, RECORDS, SUMMARY, is_sweep, read_summary
from jaxrl.runs.store.policy_file import policy_path, read_policy

_DIGEST = re.compile(r' #[0-9a-f]{12}(?="})')  # Of an object among a task's keywords.


def check_unchanged(stored: Mapping[str, Any], experiment: Experiment, folder: Path) -> None:
    """Refuse a resume that differs in more than a larger budget or its logging."""
    changes, fix = _changed_settings(stored, experiment), "leave them out to resume it, or"
    new = experiment.config["fingerprints"]
    runs = read_summary(folder)["runs"] if (folder / SUMMARY).exists() else []
    if not changes and "fingerprints" in stored:
        changes = _changed_code(stored, new, is_repair=any(x["status"] == "failed" for x in runs))
        fix = f'if it trains the same, delete "fingerprints" from its {CONFIG}, or else'
    elif not changes and "env" in new and (policy := policy_path(folder, 0)).exists():
        # Without fingerprints, a task built in Python is known by the spaces beside its policy.
        changes = differing(read_policy(policy)[1], experiment.built(runs[0]["settings"]).env.spec)
    if changes:
        raise UsageError(
            f"{folder} holds a run with other settings ({'; '.join(changes)}); "
            f"{fix} choose a new out folder"
        )
    for name, code in experiment.config["provenance"]["code"].items():
        if stored["provenance"].get("code", {}).get(name, code) != code:
            _warn(f"the code of {name} has changed since the run began; it keeps its settings")


def _warn(sentence: str) -> None:
    warnings.warn(sentence, stacklevel=1)


def _other_version(stored: Mapping[str, Any]) -> str | None:
    """What keeps the stored hashes from being compared with new ones, if anything does."""
    names = (name for name, x in versions().items() if stored["versions"].get(name, x) != x)
    return next((name if name == "platform" else f"version of {name}" for name in names), None)


def _changed_settings(stored: Mapping[str, Any], experiment: Experiment) -> list[str]:
    def flat(config: Mapping[str, Any]) -> dict[str, Any]:
        found = {**config, **{TASK + name: x for name, x in config["env_settings"].items()}}
        if uses_dataset(config):  # It may have moved, but must not have changed.
            found |= {"dataset": config["provenance"]["dataset"], "updates": None}
        skipped = {*RECORDS, "env_settings", *FREE_OPTIONS}
        text = json.dumps({name: x for name, x in found.items() if name not in skipped})
        return dict(json.loads(_DIGEST.sub("", text) if _other_version(stored) else text))

    old, new = flat(stored), flat(experiment.config)
    if "fingerprints" not in stored:  # Then a task's keywords need agree only as JSON holds them.
        plain = {TASK + name: jsonable(x) for name, x in experiment.env.spec.settings.items()}
        new |= {name: x for name, x in plain.items() if old.get(name, ...) == x}
    if new.get("steps", 0) > old.get("steps", 0):
        old["steps"] = new["steps"]
    declared = {**declared_by(experiment.example_agent), **experiment.declared, **OPTIONS}
    for name in new.keys() - old.keys():  # The run had no such setting, so it had the default.
        old[name] = jsonable(getattr(declared.get(name), "default", None))
    changes = [f"{name}: {x} -> {new.get(name)}" for name, x in old.items() if x != new.get(name)]
    start = experiment.provenance.get("init_from")
    if not changes and stored["provenance"].get("init_from", start) != start:
        changes.append(f"init_from: the weights in {new['init_from']} have changed")
    return changes


def _changed_code(
    stored: Mapping[str, Any], new: Mapping[str, str], *, is_repair: bool
) -> list[str]:
    """The hash decides, and the other fingerprints name the cause. Else the labels must agree."""
    old = stored["fingerprints"]
    names = sorted({*old, *new} - {ACTING, PROGRAM})
    if not names or (PROGRAM in old and old[PROGRAM] == new.get(PROGRAM)):
        return []
    other = _other_version(stored)
    if found := relabelled(old, new, names, by_class=is_repair or is_sweep(stored)):
        return found
    suspects = " or ".join([name for name in names if old[name] != new[name]] or names)
    if not (is_repair or other):
        return [f"the code or the values inside {suspects} have changed"]
    excuse = f"with another {other} that cannot be checked"
    excuse = "it had failed, so this is taken to be the repair" if is_repair else excuse
    _warn(f"{suspects} may have changed since the run began; {excuse}")
    return []
