"""Whether a command describes the run that a folder already holds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrl.errors import UsageError
from jaxrl.names import AGENTS
from jaxrl.runs.spec import identity
from jaxrl.runs.spec.builders import find_builder
from jaxrl.runs.spec.earlier import as_trained
from jaxrl.runs.spec.experiment import TASK, Experiment
from jaxrl.runs.spec.options import FREE_OPTIONS, OPTIONS, uses_dataset
from jaxrl.runs.store.files import jsonable
from jaxrl.runs.store.folder import CONFIG, SUMMARY, read_summary
from jaxrl.runs.store.policy_file import describe_spec, policy_path, read_policy

_SKIPPED = {"format_version", "versions", "fingerprints", "env_settings", *FREE_OPTIONS}


def check_unchanged(stored: Mapping[str, Any], experiment: Experiment, folder: Path) -> None:
    """Refuse a resume that differs in more than a larger budget or its logging."""
    changes = _changed_settings(as_trained(stored, experiment.env.spec), experiment)
    fix = "leave them out to resume it, or"
    if not changes and "fingerprints" in stored:
        excuse = identity.version_excuse(stored, experiment.config["versions"])
        runs = read_summary(folder)["runs"] if (folder / SUMMARY).exists() else []
        if failed := any(run["status"] == "failed" for run in runs):
            excuse = "it had failed, so this is taken to be the repair"
        names = sorted({*stored["fingerprints"], *experiment.fingerprints} - {identity.ACTING})
        if changes := identity.differences(
            stored, experiment.fingerprints, excuse, names, is_repair=failed
        ):
            fix = f'if it trains the same, delete "fingerprints" from its {CONFIG}, or else'
    elif not changes and "env" in experiment.fingerprints:
        changes = _changed_spaces(experiment, folder)
    if changes:
        raise UsageError(
            f"{folder} holds a run with other settings ({'; '.join(changes)}); "
            f"{fix} choose a new out folder"
        )


def _changed_settings(stored: Mapping[str, Any], experiment: Experiment) -> list[str]:
    def flat(one: Mapping[str, Any]) -> dict[str, Any]:
        of_task = {TASK + name: value for name, value in one["env_settings"].items()}
        return {name: value for name, value in {**one, **of_task}.items() if name not in _SKIPPED}

    config, declared = experiment.config, {**experiment.declared, **OPTIONS}
    # Neither a built agent nor a user's function declares all the settings that it records.
    if (name := experiment.example_agent.name) in AGENTS:
        declared = {**find_builder(name).own, **declared}
    if stored["format_version"] == 1:  # It kept of a task's keywords only what JSON holds.
        plain = jsonable(experiment.env.spec.settings)
        config = config | {"env_settings": {name: plain[name] for name in config["env_settings"]}}
    old, new = flat(stored), flat(config)
    if new.get("steps", 0) > old.get("steps", 0):
        old["steps"] = new["steps"]
        if experiment.offline:
            old["updates"] = new["updates"]
    if experiment.logged and uses_dataset(stored):  # It may have moved, but must not have changed.
        old["dataset"], new["dataset"] = (x["fingerprints"]["dataset"] for x in (stored, config))
    for name in new.keys() - old.keys():  # A later version added it, or it was left out.
        old[name] = jsonable(getattr(declared.get(name), "default", None))
    return [f"{name}: {old[name]} -> {new.get(name)}" for name in old if old[name] != new.get(name)]


def _changed_spaces(experiment: Experiment, folder: Path) -> list[str]:
    """Of a task built in Python, format 1 recorded no more than the spaces, with its policy."""
    if not policy_path(folder, 0).exists():
        return []
    old = read_policy(policy_path(folder, 0))[1]
    new = experiment.task(read_summary(folder)["runs"][0]["settings"]).spec
    return [
        f"{name}: {getattr(old, name)} -> {getattr(new, name)}"
        for name in ("observation_space", "action_space")
        if jsonable(describe_spec(old)[name]) != jsonable(describe_spec(new)[name])
    ]
