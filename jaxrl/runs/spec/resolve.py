"""From what a user gave, and what a run folder already holds, to an experiment."""

import dataclasses
import os
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from jaxrl.agents.recipes.tuned import PRESETS, default_steps
from jaxrl.datasets.logs import Source
from jaxrl.envs import make_env, task_settings
from jaxrl.envs.make import is_named, module_of_task, takes_any_keyword
from jaxrl.errors import UsageError, unknown
from jaxrl.names import AGENTS, OFFLINE_AGENTS
from jaxrl.runs.spec.builders import Builder, check_agent, custom_parts, find_builder, is_agent
from jaxrl.runs.spec.data import NO_TASK, NoSimulator, Shelf, offline_options, split_data_options
from jaxrl.runs.spec.earlier import as_trained, with_stored_defaults
from jaxrl.runs.spec.experiment import (
    NOT_SETTINGS,
    TASK,
    Experiment,
    build_leniently,
    recorded_name,
    sweepable,
)
from jaxrl.runs.spec.init_from import fingerprint_of_policies, normalisers_of
from jaxrl.runs.spec.keywords import decoded
from jaxrl.runs.spec.options import DATA_OPTIONS, OPTIONS, SWEEP_OPTIONS, RunOptions, uses_dataset
from jaxrl.runs.spec.search import Search, flat_names
from jaxrl.runs.spec.values import guess, plain_name, read_values, respell
from jaxrl.settings import CUSTOM


def read_task(task: Any, settings: Mapping[str, Any]) -> Any:
    """`make_env`, for settings that may still be text."""
    declared = task_settings(task.strip()) if isinstance(task, str) else {}
    if not declared:
        return make_env(task, **{name: decoded(guess(x)) for name, x in settings.items()})
    settings, others = respell(settings, declared), {}
    if takes_any_keyword(task.strip()):
        others = {name: decoded(guess(settings.pop(name))) for name in settings.keys() - declared}
    return make_env(task.strip(), **read_values(declared, settings, owner=task), **others)


def agent_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of a stored config that its agent was built with."""
    others = {*NOT_SETTINGS, *OPTIONS, *(DATA_OPTIONS if uses_dataset(config) else ())} - {
        "num_envs"
    }
    return {k: x for k, x in config.items() if k not in others and not k.startswith(TASK)}


def _check_trusted(what: str, name: str, module: str | None, imports: Collection[str]) -> None:
    """A stored file must not make jaxrl run code that the user did not name."""
    if module is not None and module not in imports:
        raise UsageError(
            f"the run's {what} is {name}; if you trust that code, give --import {module} "
            f"(from Python, pass {what}=)"
        )


def stored_builder(config: Mapping[str, Any], imports: Collection[str]) -> Builder:
    """The builder of a stored run's agent, from a module only if the user named it."""
    name = config["agent"]
    module = name.rpartition(":")[0] or None
    parts = " and ".join(custom_parts(agent_settings(config)))
    if name in AGENTS and not parts:
        return find_builder(name)
    if module is None or module == "__main__":
        raise UsageError(
            f"the run's {parts or 'agent'} was built in Python, and no file holds it; "
            "pass agent=, or give --agent module:function"
        )
    _check_trusted("agent", name, module, imports)
    return find_builder(name)


def stored_task(config: Mapping[str, Any], imports: Collection[str]) -> str:
    """The name of a stored run's task, from a module only if the user named it."""
    name = config["env"]
    if name == NO_TASK:
        raise UsageError("the run learned without a simulator; pass env=, or give --env")
    if name == CUSTOM:
        raise UsageError("the run's task was built in Python; pass env=, or give --env")
    _check_trusted("env", name, module_of_task(name), imports)
    return str(name)


def resolve(
    given: Mapping[str, Any],
    stored: Mapping[str, Any] | None = None,
    imports: Collection[str] = (),
    shelf: Shelf | None = None,
) -> Experiment:
    """The experiment with the `given` entries of a config, and for the rest the `stored` ones."""
    stored, shelf = stored or {}, shelf or Shelf()
    agent = with_stored_defaults(_agent(given, stored, imports), stored)
    explicit = {name: value for name, value in given.items() if name not in NOT_SETTINGS}
    explicit = respell(explicit, [*OPTIONS, *stored])
    own = agent.keywords if isinstance(agent, Builder) else ()
    dataset, data, explicit = split_data_options(explicit, stored, own)
    is_offline = dataset is not None and data.dataset_share is None
    has_task = any(one.get("env") not in (None, NO_TASK) for one in (given, stored))
    if dataset is not None and not has_task:
        settings, source = given.get("env_settings", {}), shelf.source(dataset)
        is_needed = bool(settings) or not is_offline
        env = _task_of_dataset(source, settings, imports, is_needed=is_needed, is_new=not stored)
    else:
        env = _task(given, stored, imports)
    if stored:
        stored = as_trained(stored, env.spec)
        _same("agent", stored["agent"], agent.name)
        _same("env", stored["env"], recorded_name(env))
    skipped = *NOT_SETTINGS, *(DATA_OPTIONS if uses_dataset(stored) else ())
    flat = {name: value for name, value in stored.items() if name not in skipped} | explicit
    chosen = {name: flat.pop(name) for name in OPTIONS if name in flat}
    if isinstance(chosen.get("init_from"), os.PathLike):
        chosen["init_from"] = os.fspath(chosen["init_from"])
    if str(chosen.get("wandb")).lower() in ("false", "no", "off"):
        chosen["wandb"] = None
    elif str(chosen.get("wandb")).lower() == "true":
        chosen["wandb"] = "jaxrl"
    options = RunOptions(**read_values(OPTIONS, chosen, owner="run"))
    options, sources = _with_source(options, stored, is_given="init_from" in explicit)
    options = dataclasses.replace(options, steps=data.updates or options.steps)
    _check_has_data(agent.name, dataset, options, is_offline=is_offline)
    if not isinstance(agent, Builder):
        if extra := [name for name in explicit if name not in OPTIONS]:
            if extra[0] in agent.settings:
                raise UsageError(f"the agent is already built; give {extra[0]} where you build it")
            raise unknown("option", extra[0], OPTIONS)
        flat = {}
    elif agent.built_in:
        for name in flat:
            if plain_name(name) not in agent.keywords:
                raise unknown(
                    f"{agent.name} setting", name, [*agent.keywords, *OPTIONS, *DATA_OPTIONS]
                )

    grid, random = (given.get(name, stored.get(name)) for name in ("grid", "random"))
    declared = sweepable(agent, env)
    if stored and "critic_only" in declared:
        flat.setdefault("critic_only", None)  # In format 1 an actor saw all of an observation.
    if options.init_from is not None and not stored:
        inherited = normalisers_of(Path(options.init_from)).items()
        flat = {name: x for name, x in inherited if name in declared} | respell(flat, declared)
    if is_named(env) and takes_any_keyword(env.spec.name):
        tables = [flat_names(table) for table in (grid, random) if isinstance(table, Mapping)]
        typed = set(map(plain_name, declared))
        asked = [name for table in tables for name in table if plain_name(name) not in typed]
        declared |= {name: None for name in asked if name.startswith(TASK)}
    search = Search.read(grid, random, declared, options)
    if not search.names and (extra := [name for name in explicit if name in SWEEP_OPTIONS]):
        raise UsageError(f"{extra[0]} belongs to a sweep; remove it, or give grid or random")
    if options.steps is None:
        name = agent.name
        if isinstance(agent, Builder) and agent.forwards:  # It shares the budget of what it wraps.
            name = build_leniently(agent, env.spec, flat, tuned=options.tuned)[0].name
        name = name if name in AGENTS else ""
        preset = flat.get("preset") if isinstance(agent, Builder) else agent.settings.get("preset")
        preset = str(preset).lower() if str(preset).lower() in PRESETS else None
        options = dataclasses.replace(
            options, steps=default_steps(name, env.spec.name, options.tuned, preset)
        )
    logged = None
    if is_offline:
        can_play = not isinstance(env, NoSimulator)
        options = offline_options(options, can_play=can_play, is_new=not stored)
    if dataset is not None:
        logged = shelf.logged(dataset, env.spec)
        sources["dataset"] = logged.fingerprint
    # What a run stored is complete, and must not pick up what a later version tunes.
    complete = bool(stored) and isinstance(agent, Builder) and agent.built_in
    return Experiment(
        agent=agent,
        env=env,
        settings=flat,
        tuned=options.tuned and not complete,
        options=options,
        search=search,
        declared=declared,
        sources=sources,
        logged=logged,
        dataset_share=data.dataset_share,
    )


def _check_has_data(name: str, dataset: Any, options: RunOptions, *, is_offline: bool) -> None:
    """An offline agent that trains online by mistake would give a plausible, wrong score."""
    if name == "bc" and not is_offline:
        raise UsageError("bc only imitates a data set; give --dataset and --updates")
    if name in OFFLINE_AGENTS and dataset is None and options.init_from is None:
        raise UsageError(
            f"{name} learns from a data set; give --dataset, or --init-from to go on online "
            "from an offline run"
        )


def _task_of_dataset(
    source: Source,
    settings: Mapping[str, Any],
    imports: Collection[str],
    *,
    is_needed: bool,
    is_new: bool,
) -> Any:
    """The task that a data set names, or a stand-in if it cannot be made and is not needed."""
    stand_in = NoSimulator(dataclasses.replace(source.spec, name=source.name))
    if not is_new:
        return stand_in
    try:
        name, own = source.task()
        _check_trusted("env", name, module_of_task(name), imports)
        return read_task(name, {**own, **respell(settings, own)})
    except UsageError as error:
        cause = f"the task of the data set {source.name} cannot be made ({error})"
        if is_needed:
            raise UsageError(f"{cause}; name it after the agent") from None
        guess = f", and its actions are taken to be {source.spec.action_space}"
        warnings.warn(
            f"{cause}, so nothing is evaluated{guess * (not source.declares_spaces)}; "
            "to evaluate, name a task after the agent",
            stacklevel=1,
        )
        return stand_in


def _with_source(
    options: RunOptions, stored: Mapping[str, Any], *, is_given: bool
) -> tuple[RunOptions, dict[str, str]]:
    """The options with the whole path of `init_from`, and the fingerprint of what it holds.

    A run that has begun no longer needs that folder, so it may have gone.
    """
    if options.init_from is None:
        if options.init_keep is not None:
            raise UsageError("init_keep has no effect without init_from; remove it")
        return options, {}
    if options.init_keep == ():
        raise UsageError("init_keep is empty; name torso, core or head, or leave it out for all")
    folder = Path(options.init_from).expanduser().absolute()
    options = dataclasses.replace(options, init_from=str(folder))
    recorded = stored.get("fingerprints", {}).get("init_from")
    if recorded and stored["init_from"] == str(folder) and not (is_given and folder.exists()):
        return options, {"init_from": recorded}
    return options, {"init_from": fingerprint_of_policies(folder)}


def _agent(given: Mapping[str, Any], stored: Mapping[str, Any], imports: Collection[str]) -> Any:
    agent = given.get("agent")
    if agent is None:
        if not stored:
            raise UsageError("name an agent and a task, as in: jaxrl train iqn CartPole-v1")
        return stored_builder(stored, imports)
    return check_agent(agent, "the agent") if is_agent(agent) else find_builder(agent)


def _task(given: Mapping[str, Any], stored: Mapping[str, Any], imports: Collection[str]) -> Any:
    task, settings = given.get("env"), given.get("env_settings", {})
    if task is None:
        if not stored:
            raise UsageError("name a task after the agent, as in: jaxrl train iqn CartPole-v1")
        task = stored_task(stored, imports)
    if isinstance(task, str) and task.strip().lower() == stored.get("env", "").lower():
        settings = stored["env_settings"] | respell(settings, stored["env_settings"])
    return read_task(task, settings)


def _same(what: str, stored: str, given: str) -> None:
    if stored != given:
        raise UsageError(
            f"the folder holds another run ({what}: {stored} -> {given}); choose a new out folder"
        )
