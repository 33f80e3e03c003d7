"""Telling an agent or a task that its name makes from one that was built or changed in Python."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from jaxrl import agents
from jaxrl.envs.host.task import HostTask
from jaxrl.envs.make import module_of_task, with_settings
from jaxrl.envs.players.joint import Joint
from jaxrl.envs.wrappers import JaxTask
from jaxrl.errors import UsageError
from jaxrl.fingerprints import digest, fingerprint, is_users, label_of, labelled, split
from jaxrl.names import AGENTS
from jaxrl.runs.spec.program_hash import task_hash
from jaxrl.settings import CUSTOM
from jaxrl.types import Agent, EnvSpec, HostEnv

# Fingerprints besides those of `agent`, `env` and each built part.
ACTING = "acting"  # The agent does not act through the built-in one of its name.
PROGRAM = "program"  # The hash of all that runs.


def _built_in_form(agent: Any) -> tuple[Any, dict[str, Any]]:
    """The built-in agent that this one's name, settings and parts make, and its keywords."""
    origin = getattr(agent, "origin", None)
    if origin is None or agent.name not in AGENTS:
        return None, {}
    keywords = {**agent.settings, **origin.parts}
    try:
        return getattr(agents, agent.name)(origin.spec, tuned=False, **keywords), keywords
    except UsageError:  # A wrapper has added settings of its own.
        return None, {}


def keywords_to_rebuild(agent: Agent, purpose: str) -> dict[str, Any]:
    """What makes this very agent again from its name. One that its name would miss is refused."""
    stock, keywords = _built_in_form(agent)
    if digest(stock) != digest(agent):
        raise UsageError(f"{purpose}; pass the function that builds this one")
    return keywords


def differing(old: EnvSpec, new: EnvSpec, others: Iterable[str] = ()) -> list[str]:
    """How two specs differ in their spaces, and in the `others` of their fields."""
    names = "observation_space", "action_space", "players", "turns", *others
    pairs = {name: (getattr(old, name), getattr(new, name)) for name in names}
    return [f"{name}: {was} -> {now}" for name, (was, now) in pairs.items() if was != now]


def check_built_for(
    agent: Any, spec: EnvSpec, *, by_function: bool = False, only_spaces: bool = False
) -> None:
    """Refuse an agent that was built for a task which is not like this one in what it reads.

    Args:
        agent: It is checked if it is, or wraps, a built-in one.
        spec: That of the task which it is to be used on.
        by_function: The user's function built it. That may translate between the two tasks, as
            the user's own class may, so either earns only a warning.
        only_spaces: It is only to act, so nothing matters that only learning reads.
    """
    if (origin := getattr(agent, "origin", None)) is None or origin.spec is spec:
        return
    relabels = not only_spaces and bool(agent.settings.get("hindsight"))
    reads_limit = relabels or not (only_spaces or getattr(agent, "bootstraps", True))
    found = differing(origin.spec, spec, ["masked", *["max_episode_steps"] * reads_limit])
    if relabels and digest(origin.spec.goals) != digest(spec.goals):
        found.append("it judges goals otherwise")
    if found:
        cause = " ".join(f"the agent was built for another task ({'; '.join(found)})".split())
        if not (by_function or is_users(type(getattr(agent.act, "__self__", agent)))):
            raise UsageError(f"{cause}; build it from the spec of {spec.name}")
        warnings.warn(f"{cause}, so your code must translate between them", stacklevel=1)


def is_remade(env: Any) -> bool:
    """Whether making a task again from its settings gives this very task."""
    if isinstance(env, HostEnv):
        return True
    again = with_settings(env, {})
    return digest(again) == digest(env) or task_hash(again) == task_hash(env)


def agent_fingerprints(agent: Agent, *, is_built_in: bool = False) -> dict[str, str]:
    """Those of its built parts, and of all of it unless it is a built-in agent as it comes."""
    parts = getattr(getattr(agent, "origin", None), "parts", {})
    found = {name: fingerprint(part) for name, part in parts.items()}
    if not is_built_in and digest(stock := _built_in_form(agent)[0]) != digest(agent):
        found["agent"] = labelled(f"{type(agent).__name__} {agent.name}", agent)
        acting = [agent.act, agent.initial_memory]
        if stock is not None and digest(acting) != digest([stock.act, stock.initial_memory]):
            found[ACTING] = labelled(type(agent).__name__, acting)
    return found


def relabelled(
    old: Mapping[str, str], new: Mapping[str, str], names: Iterable[str], *, by_class: bool = False
) -> list[str]:
    """The fingerprints with another label; `by_class`, only those of another class."""

    def label(text: str) -> str:
        return split(text)[0].partition("(")[0] if by_class else split(text)[0]

    pairs = {name: (old.get(name, "built in"), new.get(name, "built in")) for name in names}
    return [
        f"{name}: {was} -> {now}" for name, (was, now) in pairs.items() if label(was) != label(now)
    ]


def task_fingerprints(env: Any, name: str) -> dict[str, str]:
    """That of a task which the `name` that it is recorded under and its settings do not settle."""
    if isinstance(env, HostTask):
        return {} if env.fingerprint is None else {"env": env.fingerprint()}
    if name != CUSTOM and module_of_task(name) is None:
        return {}
    while isinstance(env, JaxTask | Joint):  # Its settings are recorded by name.
        env = env.env
    spaces = env.spec.observation_space, env.spec.action_space, env.spec.max_episode_steps
    return {"env": labelled(label_of(env), [env, spaces])}
