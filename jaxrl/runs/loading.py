"""From a run folder back to its result, its policies and the task that they learned."""

import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from jaxrl.envs import make_env
from jaxrl.errors import UsageError
from jaxrl.runs.policy import Policy, stored_policy
from jaxrl.runs.results import Result, SweepResult
from jaxrl.runs.spec.builders import check_agent, custom_parts, find_builder, is_agent
from jaxrl.runs.spec.earlier import as_trained, with_stored_defaults
from jaxrl.runs.spec.experiment import TASK, build_leniently
from jaxrl.runs.spec.identity import check_acts_alike
from jaxrl.runs.spec.resolve import (
    agent_settings,
    read_task,
    stored_builder,
    stored_task,
)
from jaxrl.runs.spec.search import Point
from jaxrl.runs.spec.values import respell
from jaxrl.runs.store.folder import read_config, read_summary
from jaxrl.types import Agent, EnvSpec


def load_policy(
    folder: str | os.PathLike[str],
    run: int = 0,
    *,
    env: Any = None,
    agent: Any = None,
    risk: str | None = None,
    imports: Collection[str] = (),
) -> Policy:
    """The latest policy of a run. Loading unpickles nothing, and needs no simulator.

    Args:
        folder: A run folder.
        run: An index into the `runs` of its summary.
        env: Another task that the parameters fit, or its name.
        agent: The agent, or the function that builds it, if it was not a built-in one as it comes.
        risk: Act with this attitude to risk, such as "cvar:0.25", instead of the trained one.
        imports: The modules that may be imported, if the run names one.

    Example:
        >>> policy = jaxrl.load_policy("runs/first", run=0)
        >>> action, memory = policy.act([0.0, 0.0, 0.1, 0.0], None)
    """
    other = None if env is None else make_env(env).spec
    agent_for = _agent_builder(read_config(folder), agent, risk, imports)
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
    kind = SweepResult if "grid" in config or "random" in config else Result
    return kind(Path(folder).expanduser(), _agent_builder(config, agent, None, imports))


def _agent_builder(
    config: Mapping[str, Any], agent: Any, risk: str | None, imports: Collection[str]
) -> Callable[[EnvSpec, Point], Agent]:
    if is_agent(agent) and risk is not None:
        raise UsageError("the agent is already built; give risk where you build it")

    def agent_for(spec: EnvSpec, point: Point) -> Agent:
        built = build(spec, point)
        check_acts_alike({**config, **point}, built)
        return built

    def build(spec: EnvSpec, point: Point) -> Agent:
        if is_agent(agent):
            return with_stored_defaults(check_agent(agent, "the agent"), {**config, **point})  # type: ignore[no-any-return]
        builder = stored_builder(config, imports) if agent is None else find_builder(agent)
        builder = with_stored_defaults(builder, config)
        settings = agent_settings({**as_trained(config, spec), **point})
        if builder.name != config["agent"]:  # A function that builds the parts which were custom.
            settings = {k: x for k, x in settings.items() if k not in custom_parts(settings)}
        if risk is not None:
            if "risk" not in settings:
                raise UsageError(f"risk needs a return distribution, which {config['agent']} lacks")
            settings["risk"] = risk
        return build_leniently(builder, spec, settings, tuned=not builder.built_in)[0]

    return agent_for


def load_task(
    folder: str | os.PathLike[str],
    run: int,
    settings: Mapping[str, Any] | None = None,
    imports: Collection[str] = (),
) -> Any:
    """The task that a run trained on, with any of its `settings` changed."""
    config, point = read_config(folder), read_summary(folder)["runs"][run]["settings"]
    varied = {name.removeprefix(TASK): x for name, x in point.items() if name.startswith(TASK)}
    stored = config["env_settings"] | varied
    return read_task(stored_task(config, imports), stored | respell(settings or {}, stored))
