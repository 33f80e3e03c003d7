"""From a run folder back to its result, its policies, its state and the task that they learned."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.envs import make_env
from jaxrl.errors import UsageError
from jaxrl.fingerprints import split
from jaxrl.learner.folding import paired
from jaxrl.learner.keys import with_keys, without_keys
from jaxrl.learner.pure import LearnerState, PureLearner
from jaxrl.runs.policy import Policy
from jaxrl.runs.results import Result, SweepResult
from jaxrl.runs.spec.builders import custom_parts, is_agent
from jaxrl.runs.spec.data import NO_TASK, NoSimulator, Shelf
from jaxrl.runs.spec.experiment import agent_settings
from jaxrl.runs.spec.identity import check_built_for
from jaxrl.runs.spec.meaning import check_acts_alike
from jaxrl.runs.spec.options import uses_dataset
from jaxrl.runs.spec.resolve import builder_of_run, read_task, stored_task
from jaxrl.runs.spec.search import Point, of_task
from jaxrl.runs.spec.values import respell
from jaxrl.runs.store.checkpoints import Checkpoints, group_folder
from jaxrl.runs.store.folder import chosen_run, is_sweep, read_config, read_summary
from jaxrl.runs.store.policy_file import stored_spec
from jaxrl.runs.stored_policy import stored_policy
from jaxrl.settings import CUSTOM
from jaxrl.types import Agent, EnvSpec

# The settings that a trained policy may be given anew, and what each needs.
_OF_ACTING = {"risk": "a return distribution", "simulations": "a search"}


def load_policy(
    folder: str | os.PathLike[str],
    run: int | None = None,
    *,
    env: Any = None,
    agent: Any = None,
    risk: str | None = None,
    imports: Collection[str] = (),
) -> Policy:
    """The latest policy of a run. Loading unpickles nothing, and needs no simulator.

    Args:
        folder: A run folder.
        run: An index into the `runs` of its summary. It is the first seed by default, and must be
            given for a sweep.
        env: Another task that the parameters fit, or its name.
        agent: The agent, or the function that builds it, if it was not a built-in one as it comes.
        risk: Act with this attitude to risk, such as "cvar:0.25", instead of the trained one.
        imports: The modules that may be imported, if the run names one.

    Example:
        >>> policy = jaxrl.load_policy("runs/first", run=0)
        >>> action, memory = policy.act([0.0, 0.0, 0.1, 0.0], None)
    """
    return changed_policy(folder, run, env=env, agent=agent, imports=imports, risk=risk)


def changed_policy(
    folder: str | os.PathLike[str],
    run: int | None,
    *,
    env: Any,
    agent: Any,
    imports: Collection[str],
    **changes: Any,
) -> Policy:
    """`load_policy`, with other values for the settings in `_OF_ACTING`. None keeps the run's."""
    changes = {name: value for name, value in changes.items() if value is not None}
    if is_agent(agent) and changes:
        raise UsageError(f"the agent is already built; give {min(changes)} where you build it")
    other, config = None if env is None else make_env(env).spec, read_config(folder)
    agent_for = partial(_stored_agent, config, agent, imports, is_own_task=env is None, **changes)
    return stored_policy(Path(folder).expanduser(), run, agent_for, other)


def load_result(
    folder: str | os.PathLike[str], *, agent: Any = None, imports: Collection[str] = ()
) -> Result:
    """What `train` or `sweep` returned for a run folder, as far as its runs have come.

    Args:
        folder: A run folder.
        agent: As in `load_policy`. Only the result's `policy` needs it.
        imports: As in `load_policy`.

    Example:
        >>> jaxrl.load_result("runs/first").metrics["episode_return"]
    """
    config = read_config(folder)
    kind = SweepResult if is_sweep(config) else Result
    return kind(Path(folder).expanduser(), partial(_stored_agent, config, agent, imports))


def load_state(
    folder: str | os.PathLike[str],
    run: int | None = None,
    *,
    env: Any = None,
    agent: Any = None,
    dataset: Any = None,
    imports: Collection[str] = (),
) -> LearnerState:
    """All that a run carried at its latest checkpoint, even if it diverged.

    Its `agent` holds the weights, the target networks, the optimizer and replay. On a JAX task, the
    learner of the same agent can go on from it.

    Args:
        folder: A run folder.
        run: As in `load_policy`.
        env: The task, if it was built in Python.
        agent: As in `load_policy`.
        dataset: The data set, if it was passed from Python or has moved.
        imports: As in `load_policy`.

    Example:
        >>> state = jaxrl.load_state("runs/first", run=0)
        >>> jaxrl.load_policy("runs/first").agent.weights(state.agent)
    """
    folder, run = Path(folder).expanduser(), chosen_run(folder, run)
    config, summary = read_config(folder), read_summary(folder)
    point = summary["runs"][run].get("final_settings", summary["runs"][run]["settings"])
    if env is None and config["env"] == NO_TASK and (spec := stored_spec(folder)):
        task: Any = NoSimulator(spec)
    else:
        task = load_task(folder, run, imports=imports) if env is None else make_env(env)
    if uses_dataset(config):
        if dataset is None and (dataset := config["dataset"]) == CUSTOM:
            raise UsageError("the run's data set was passed from Python; pass it again as dataset=")
        dataset = Shelf().logged(dataset, task.spec, config["dataset_share"]).dataset
    built = _stored_agent(config, agent, imports, task.spec, point)
    envs = 1 if dataset and dataset.share is None else {**config, **point}["num_envs"]
    learner = PureLearner(*paired(built, task), envs, 1, config.get("policy_lag", 0), dataset)
    group, runs = next((i, x["runs"]) for i, x in enumerate(summary["batches"]) if run in x["runs"])
    shapes = jax.eval_shape(lambda: without_keys(learner.init(jax.random.key(0))))
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct((len(runs), *x.shape), x.dtype), shapes)
    checkpoints = Checkpoints(group_folder(folder, group), writes=False)
    restored = checkpoints.restore(replace(shapes, floats=None), learner.source.iteration_size)
    if restored is None:
        raise UsageError(f"run {run} of {folder} has no checkpoint; train it with an out folder")
    return with_keys(jax.tree.map(lambda x: jnp.asarray(x[runs.index(run)]), restored[0]))  # type: ignore[no-any-return]


def _stored_agent(
    config: Mapping[str, Any],
    given: Any,
    imports: Collection[str],
    spec: EnvSpec,
    point: Point,
    *,
    is_own_task: bool = True,
    **changes: Any,
) -> Agent:
    """The agent of the run at a point, from what the user has `given` for it, if anything."""
    stored = {**config, **point}
    builder, settings = builder_of_run(given, stored, imports), agent_settings(stored)
    if builder.name != config["agent"]:  # A function that builds the parts which were custom.
        settings = {k: x for k, x in settings.items() if k not in custom_parts(settings)}
    for name in changes.keys() - settings.keys():
        raise UsageError(f"{name} needs {_OF_ACTING[name]}, which {config['agent']} lacks")
    agent = builder.build_leniently(spec, settings | changes)[0]
    check_built_for(builder.built if is_own_task else None, spec, only_spaces=True)
    check_acts_alike(stored, agent, is_built_in=builder.built_in)
    return agent


def load_task(
    folder: str | os.PathLike[str],
    run: int | None,
    settings: Mapping[str, Any] | None = None,
    imports: Collection[str] = (),
) -> Any:
    """The task that a run trained on, with any of its `settings` changed."""
    name, stored = stored_task(read_config(folder), imports), _task_settings(folder, run)
    return read_task(name, stored | respell(settings or {}, stored))


def describe_task(folder: str | os.PathLike[str], run: int | None) -> str:
    """The name and the settings of a run's task, and the class of one that is a user's own."""
    config, settings = read_config(folder), _task_settings(folder, run)
    label = split(config.get("fingerprints", {}).get("env", ""))[0]
    details = [label] * bool(label) + [f"{name}={x}" for name, x in sorted(settings.items())]
    return str(config["env"]) + f" ({', '.join(details)})" * bool(details)


def _task_settings(folder: str | os.PathLike[str], run: int | None) -> dict[str, Any]:
    point = read_summary(folder)["runs"][chosen_run(folder, run)]["settings"]
    return {**read_config(folder)["env_settings"], **of_task(point)}
