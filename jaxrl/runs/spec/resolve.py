"""From what a user gave, and what a run folder already holds, to an experiment."""

import dataclasses
import os
import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from jaxrl.agents.recipes.tuned import PRESETS, default_steps, tuned_settings
from jaxrl.datasets.logs import Source
from jaxrl.envs import make_env, task_settings
from jaxrl.envs.host.registry import PREFIX
from jaxrl.envs.make import is_named, module_of_task, settings_of_task, takes_any_keyword
from jaxrl.errors import UsageError, unknown
from jaxrl.imports import check_trusted
from jaxrl.learner.searchable import check_searchable
from jaxrl.names import AGENTS, DATASET_SHARES, OFFLINE_AGENTS
from jaxrl.runs.spec import builders, identity
from jaxrl.runs.spec.builders import Builder, custom_parts, find_builder
from jaxrl.runs.spec.data import NO_TASK, ONLY_ONLINE, NoSimulator, Shelf, split_data_options
from jaxrl.runs.spec.experiment import NOT_SETTINGS, Experiment, Trace, agent_settings
from jaxrl.runs.spec.init_from import fingerprint_of_policies, inherited_settings
from jaxrl.runs.spec.keywords import decoded
from jaxrl.runs.spec.options import DATA_OPTIONS, OPTIONS, SWEEP_OPTIONS, RunOptions, uses_dataset
from jaxrl.runs.spec.search import TASK, Search, flat_names
from jaxrl.runs.spec.values import guess, plain_name, read_values, respell
from jaxrl.runs.store.folder import describe_point
from jaxrl.settings import CUSTOM, Setting
from jaxrl.types import EnvSpec

_EVALUATIONS = 10


def read_task(task: Any, settings: Mapping[str, Any]) -> Any:
    """`make_env`, for settings that may still be text."""
    declared = task_settings(task.strip()) if isinstance(task, str) else {}
    if not declared:
        return make_env(task, **{name: decoded(guess(x)) for name, x in settings.items()})
    settings, others = respell(settings, declared), {}
    if takes_any_keyword(task.strip()):
        others = {name: decoded(guess(settings.pop(name))) for name in settings.keys() - declared}
    return make_env(task.strip(), **read_values(declared, settings, owner=task), **others)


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
    check_trusted("agent", name, module, imports)
    return find_builder(name)


def stored_task(config: Mapping[str, Any], imports: Collection[str]) -> str:
    """The name of a stored run's task, from a module only if the user named it."""
    name = config["env"]
    if name == NO_TASK:
        raise UsageError("the run learned without a simulator; pass env=, or give --env")
    if name == CUSTOM:
        raise UsageError("the run's task was built in Python; pass env=, or give --env")
    check_trusted("env", name, module_of_task(name), imports)
    return str(name)


def builder_of_run(agent: Any, stored: Mapping[str, Any], imports: Collection[str]) -> Builder:
    """The builder of an agent, whose defaults are the settings of the `stored` run, if any.

    Args:
        agent: What the user gave, or None for the run's own.
        stored: The run's config. A keyword that the user's code gave is no default: code that now
            leaves it out describes another run.
        imports: The modules that the user allowed.
    """
    if agent is None and not stored:
        raise UsageError("name an agent and a task, as in: jaxrl train iqn CartPole-v1")
    settings, given = agent_settings(stored), stored.get("provenance", {}).get("given", ())
    defaults = {k: x for k, x in settings.items() if k not in (*given, *custom_parts(settings))}
    builder = stored_builder(stored, imports) if agent is None else find_builder(agent)
    if origin := builder.name == stored.get("agent") and getattr(builder.built, "origin", None):
        left_open = (agent.settings.keys() & defaults.keys()) - origin.given - {"num_envs"}
        if changes := builders.changed_settings({k: defaults[k] for k in sorted(left_open)}, agent):
            with suppress(UsageError):  # One that was changed after it was built stays as it is.
                keywords = identity.keywords_to_rebuild(agent, "") | changes
                untuned = dataclasses.replace(find_builder(agent.name), tuned=False)
                builder = find_builder(untuned.build(origin.spec, keywords))
                builders.warn_of_kept(changes)
    # What a run stored is complete, and must not pick up what has been tuned since.
    return dataclasses.replace(builder, defaults=defaults, tuned=not (stored and builder.built_in))


def resolve(
    given: Mapping[str, Any],
    stored: Mapping[str, Any] | None = None,
    imports: Collection[str] = (),
    shelf: Shelf | None = None,
    trace: Trace | None = None,
    learned_on: EnvSpec | None = None,
) -> Experiment:
    """The experiment with the `given` entries of a config, and for the rest the `stored` ones.

    A stored run without a simulator keeps the spaces that it has `learned_on`.
    """
    stored, shelf, agent = stored or {}, shelf or Shelf(), given.get("agent")
    builder = builder_of_run(agent, stored, imports)
    grid, random = (given.get(name, stored.get(name)) for name in ("grid", "random"))
    explicit = {name: value for name, value in given.items() if name not in NOT_SETTINGS}
    explicit = respell(explicit, [*OPTIONS, *stored])
    named = [*explicit, *(TASK + name for name in given.get("env_settings", {}))]
    if (built := builder.built) is not None and (grid or random):
        keywords = identity.keywords_to_rebuild(built, "a sweep builds its agents")
        builder, explicit = find_builder(built.name), keywords | respell(explicit, keywords)
    share = DATASET_SHARES.get(builder.name)
    dataset, data, explicit = split_data_options(explicit, stored, builder.keywords, share)
    is_offline = dataset is not None and data.dataset_share is None
    source = None if dataset is None else partial(shelf.source, dataset)
    env = _task(given, stored, imports, source, is_needed=not is_offline)
    if learned_on and isinstance(env, NoSimulator):
        env = NoSimulator(learned_on)
    env_name = _recorded_name(env, is_object=not isinstance(given.get("env"), str | None))
    for what, name in {"agent": builder.name, "env": env_name}.items():
        if stored.get(what, name) != name:
            raise UsageError(
                f"the folder holds another run ({what}: {stored[what]} -> {name}); "
                "choose a new out folder"
            )
    if builder.built is None:  # Else it is checked where it is used.
        identity.check_built_for(built, env.spec)
    # What a partial binds is given, and so is not taken from the stored run.
    bound = agent_settings(agent.keywords) if isinstance(agent, partial) else {}
    skipped = *NOT_SETTINGS, *(DATA_OPTIONS if uses_dataset(stored) else ()), *bound
    flat = {name: value for name, value in stored.items() if name not in skipped} | explicit
    options = _options({name: flat.pop(name) for name in OPTIONS if name in flat})
    options, provenance = _with_source(options, stored, is_given="init_from" in explicit)
    _check_has_data(builder.name, dataset, options, is_offline=is_offline)
    _check_names(builder, flat if builder.built is None else explicit)
    builder = dataclasses.replace(builder, tuned=builder.tuned and options.tuned)
    if options.init_from is not None and not stored:
        inherited = inherited_settings(options)
        flat = {k: x for k, x in inherited.items() if k in builder.own} | respell(flat, builder.own)
        builder = dataclasses.replace(builder, defaults=inherited if builder.forwards else {})
    declared = _declared(builder, env, [table for table in (grid, random) if table])
    search = Search.read(grid, random, declared, options)
    _check_search(search, env, explicit)
    logged = None if dataset is None else shelf.logged(dataset, env.spec, data.dataset_share)
    overridden = [name for name in search.names if plain_name(name) in map(plain_name, named)]
    notices = [f"{name} is varied, so its fixed value has no effect" for name in overridden]
    experiment = Experiment(
        builder=builder,
        env=env,
        env_name=env_name,
        settings=flat,
        options=options,
        search=search,
        declared=declared,
        provenance=provenance | ({"dataset": logged.fingerprint} if logged else {}),
        logged=logged,
        notices=(*notices, *search.idle_options(options)),
        trace=trace,
    )
    if (name := experiment.example_agent.name) in DATASET_SHARES and data.dataset_share is None:
        raise UsageError(
            f"{name} learns from a data set beside its own steps; give --dataset and --steps"
            + f", and --dataset-share {DATASET_SHARES[name]}" * (share is None)
        )
    steps = data.updates or options.steps or _default_steps(experiment)
    experiment = dataclasses.replace(experiment, options=dataclasses.replace(options, steps=steps))
    for point in experiment.examples:
        check_searchable(experiment.built(point).agent, experiment.built(point).env)
    if env.spec.turns and options.sampler == "pbt":
        raise UsageError("pbt ranks by the return in training, which self-play lacks; use random")
    experiment = _offline(experiment) if is_offline else experiment
    has_no_returns = is_offline or env.spec.turns
    return _with_evaluations(experiment) if has_no_returns and not stored else experiment


def _with_evaluations(experiment: Experiment) -> Experiment:
    """An experiment whose curve comes from its evaluations, since training gives no returns."""
    options = experiment.options
    if options.eval_every is None and options.eval_episodes != 0:
        options = dataclasses.replace(options, eval_every=-(-(options.steps or 1) // _EVALUATIONS))
    return dataclasses.replace(experiment, options=options)


def _options(chosen: dict[str, Any]) -> RunOptions:
    if isinstance(chosen.get("init_from"), os.PathLike):
        chosen["init_from"] = os.fspath(chosen["init_from"])
    if str(chosen.get("wandb")).lower() in ("false", "no", "off"):
        chosen["wandb"] = None
    elif str(chosen.get("wandb")).lower() == "true":
        chosen["wandb"] = "jaxrl"
    return RunOptions(**read_values(OPTIONS, chosen, owner="run"))


def _check_names(builder: Builder, names: Collection[str]) -> None:
    """Refuse a name that is neither an option nor a setting that can still be given."""
    for name in (name for name in names if name not in OPTIONS):
        if builder.built is not None:
            if name in builder.built.settings:
                raise UsageError(f"the agent is already built; give {name} where you build it")
            raise unknown("option", name, OPTIONS)
        if builder.built_in and plain_name(name) not in builder.keywords:
            choices = [*builder.keywords, *OPTIONS, *DATA_OPTIONS]
            raise unknown(f"{builder.name} setting", name, choices)


def _declared(builder: Builder, env: Any, tables: list[Any]) -> dict[str, Setting | None]:
    """Every setting that a search may vary. The `tables` of one may add untyped ones."""
    declared: dict[str, Setting | None] = {name: OPTIONS[name] for name in ("steps", "num_envs")}
    declared |= builder.declared(env.spec) if tables else builder.own  # That may take a build.
    declared |= {TASK + name: setting for name, setting in settings_of_task(env).items()}
    if is_named(env) and takes_any_keyword(env.spec.name):
        typed = set(map(plain_name, declared))
        asked = [name for one in tables if isinstance(one, Mapping) for name in flat_names(one)]
        declared |= {x: None for x in asked if x.startswith(TASK) and plain_name(x) not in typed}
    return declared


def _check_search(search: Search, env: Any, explicit: Collection[str]) -> None:
    if not search.names and (extra := [name for name in explicit if name in SWEEP_OPTIONS]):
        raise UsageError(f"{extra[0]} belongs to a sweep; remove it, or give grid or random")
    if any(name.startswith(TASK) for name in search.names) and not identity.is_remade(env):
        raise UsageError(
            "a sweep makes the task again from its settings, but this one was changed after it "
            "was made; make that change a setting, or sweep only the agent's"
        )


def _recorded_name(env: Any, *, is_object: bool) -> str:
    """What a config calls a task. One that was changed after it was made has no name."""
    if isinstance(env, NoSimulator):
        return NO_TASK
    has_name = is_named(env) and (not is_object or identity.is_remade(env))
    return str(env.spec.name) if has_name else CUSTOM


def _default_steps(experiment: Experiment) -> int:
    builder, agent = experiment.builder, experiment.example_agent
    # A function with `**settings` shares the budget of the agent that it passes them to.
    name = agent.name if builder.forwards else builder.name
    settings = experiment.settings if builder.built is None else agent.settings
    preset = str(settings.get("preset")).lower()
    name, task = name if name in AGENTS else "", experiment.env.spec.name
    return default_steps(
        name, task, experiment.options.tuned, preset if preset in PRESETS else None
    )


def _offline(experiment: Experiment) -> Experiment:
    """An experiment as one that takes no steps."""
    options, agent = experiment.options, experiment.example_agent
    if options.policy_lag or options.sampler == "pbt":
        name = "policy_lag" if options.policy_lag else "sampler pbt"
        raise UsageError(f"{name} needs the agent's own steps; leave it out offline")
    if isinstance(experiment.env, NoSimulator):
        if options.eval_episodes or options.eval_every:
            raise UsageError("there is no simulator to evaluate on; name a task after the agent")
        options = dataclasses.replace(options, eval_episodes=0)
    usual = {name: setting.default for name, setting in builders.declared_by(agent).items()}
    if experiment.builder.tuned:
        usual |= tuned_settings(agent.name, experiment.env.spec.name)
    chosen = [name for name, x in agent.settings.items() if x != usual.get(name)]
    chosen += experiment.search.names
    idle = [name for name in ONLY_ONLINE if name in chosen and agent.name in AGENTS]
    notices = *experiment.notices, *(f"{name} has no effect offline" for name in idle)
    return dataclasses.replace(experiment, options=options, notices=notices)


def _check_has_data(name: str, dataset: Any, options: RunOptions, *, is_offline: bool) -> None:
    """An offline agent that trains online by mistake would give a plausible, wrong score."""
    if name == "bc" and not is_offline:
        raise UsageError("bc only imitates a data set; give --dataset and --updates")
    if name in OFFLINE_AGENTS and dataset is None and options.init_from is None:
        raise UsageError(
            f"{name} learns from a data set; give --dataset, or --init-from to go on online "
            "from an offline run"
        )


def _task(
    given: Mapping[str, Any],
    stored: Mapping[str, Any],
    imports: Collection[str],
    open_source: Callable[[], Source] | None,
    *,
    is_needed: bool,
) -> Any:
    """The task that is given or stored; else the data set's, or a stand-in if it is not needed."""
    task, settings = given.get("env"), given.get("env_settings", {})
    if open_source is None or any(one.get("env") not in (None, NO_TASK) for one in (given, stored)):
        if task is None and not stored:
            raise UsageError("name a task after the agent, as in: jaxrl train iqn CartPole-v1")
        task = stored_task(stored, imports) if task is None else task
        if isinstance(task, str) and task.strip().lower() == stored.get("env", "").lower():
            settings = stored["env_settings"] | respell(settings, stored["env_settings"])
        elif isinstance(task, str) and open_source is not None:
            return _as_it_was_logged(task, settings, open_source())
        return read_task(task, settings)
    source = open_source()
    stand_in = NoSimulator(dataclasses.replace(source.spec, name=source.name))
    if stored:
        return stand_in
    try:
        name, _ = source.task()
        check_trusted("env", name, module_of_task(name), imports)
        return _as_it_was_logged(name, settings, source)
    except UsageError as error:
        cause = f"the task of the data set {source.name} cannot be made ({error})"
        if is_needed or settings:
            raise UsageError(f"{cause}; name it after the agent") from None
        guess = f", and its actions are taken to be {source.spec.action_space}"
        warnings.warn(
            f"{cause}, so nothing is evaluated{guess * (not source.declares_spaces)}; "
            "to evaluate, name a task after the agent",
            stacklevel=1,
        )
        return stand_in


def _as_it_was_logged(task: str, settings: Mapping[str, Any], source: Source) -> Any:
    """A named task, with the settings that a data set from it records under those given."""
    try:
        name, own = source.task()
    except UsageError:
        return read_task(task, settings)
    if len({one.strip().removeprefix(PREFIX).lower() for one in (name, task)}) > 1:
        return read_task(task, settings)
    if source.wrappers:
        raise UsageError(
            f"{source.name} was logged on {name} inside the wrapper {source.wrappers[0]}, so its "
            "task must be a function that makes it so"
        )
    try:
        return read_task(task, {**own, **respell(settings, own)})
    except UsageError as error:
        logged = f"{source.name} was logged on {name} with {describe_point(own)}, but "
        raise UsageError(logged * bool(own) + str(error)) from None


def _with_source(
    options: RunOptions, stored: Mapping[str, Any], *, is_given: bool
) -> tuple[RunOptions, dict[str, str]]:
    """The options with the whole path of `init_from`, and the fingerprint of what it holds.

    A run that has begun no longer needs that folder, so it may have gone.
    """
    if options.init_from is None:
        for name in "init_keep", "init_run":
            if getattr(options, name) is not None:
                raise UsageError(f"{name} has no effect without init_from; remove it")
        return options, {}
    if options.init_keep == ():
        raise UsageError("init_keep is empty; name torso, core or head, or leave it out for all")
    folder = Path(options.init_from).expanduser().absolute()
    options = dataclasses.replace(options, init_from=str(folder))
    recorded = stored.get("provenance", {}).get("init_from")
    if recorded and stored["init_from"] == str(folder) and not (is_given and folder.exists()):
        return options, {"init_from": recorded}
    return options, {"init_from": fingerprint_of_policies(folder)}
