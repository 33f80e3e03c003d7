"""A run's identity: its config, with fingerprints for whatever was built in Python."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from jaxrl import agents
from jaxrl.envs.host.task import HostTask
from jaxrl.envs.make import is_named, module_of_task
from jaxrl.envs.wrappers import JaxTask
from jaxrl.errors import UsageError
from jaxrl.fingerprints import digest, fingerprint, label_of, labelled, split
from jaxrl.names import AGENTS
from jaxrl.runs.spec.builders import custom_parts
from jaxrl.types import Agent

ACTING = "acting"  # The agent does not act as the built-in one of its name does.
_ACTING_METHODS = ("act", "initial_memory")
_ACTING_PARTS = ("torso", "core", "head", "actor")
# These change what a policy does, though its arrays keep their shapes.
_ACTING_SETTINGS = ("activation", "memory_window", "support_min", "support_max", "rescale_values")


def built_in_form(agent: Agent) -> tuple[Any, dict[str, Any]]:
    """The built-in agent that this one's name, settings and parts make, and its keywords."""
    origin = getattr(agent, "origin", None)
    if origin is None or agent.name not in AGENTS:
        return None, {}
    built = custom_parts(agent.settings)
    keywords = {name: x for name, x in agent.settings.items() if name not in built} | origin.parts
    try:
        return getattr(agents, agent.name)(origin.spec, tuned=False, **keywords), keywords
    except UsageError:  # A wrapper has added settings of its own.
        return None, {}


def keywords_to_rebuild(agent: Agent, purpose: str) -> dict[str, Any]:
    """What makes this very agent again from its name. One that its name would miss is refused."""
    stock, keywords = built_in_form(agent)
    if stock is None or digest(stock) != digest(agent):
        raise UsageError(f"{purpose}; pass the function that builds this one")
    return keywords


def agent_fingerprints(agent: Agent) -> dict[str, str]:
    """Those of its built parts, and of all of it unless it is a built-in agent as it comes."""
    stock, parts = built_in_form(agent)[0], getattr(getattr(agent, "origin", None), "parts", {})
    found = {name: fingerprint(part) for name, part in parts.items()}
    if stock is None or digest(stock) != digest(agent):
        found["agent"] = labelled(f"{type(agent).__name__} {agent.name}", agent)
    if stock is not None and "agent" in found and _acting(stock) != _acting(agent):
        found[ACTING] = labelled(type(agent).__name__, _acting(agent))
    return found


def _acting(agent: Agent) -> list[str]:
    return [digest(getattr(agent, name)) for name in _ACTING_METHODS]


def task_fingerprints(env: Any) -> dict[str, str]:
    """That of a task which its name and settings do not settle, and of any built keyword."""
    if isinstance(env, HostTask):
        return {} if env.fingerprint is None else {"env": env.fingerprint()}
    if is_named(env) and module_of_task(env.spec.name) is None:  # Else the user's code made it.
        return {}
    while isinstance(env, JaxTask):  # Its settings are recorded by name.
        env = env.env
    spaces = env.spec.observation_space, env.spec.action_space, env.spec.max_episode_steps
    return {"env": labelled(label_of(env), [env, spaces])}


def merged(of_points: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """One fingerprint for each name, from those at several points of a sweep."""
    by_name: dict[str, set[str]] = {}
    for one in of_points:
        for name, text in one.items():
            by_name.setdefault(name, set()).add(text)
    return {
        name: min(texts) if len(texts) == 1 else labelled(split(min(texts))[0], texts)
        for name, texts in by_name.items()
    }


def differences(
    stored: Mapping[str, Any],
    new: Mapping[str, str],
    excuse: str | None,
    names: Iterable[str],
    *,
    is_repair: bool = False,
) -> list[str]:
    """How some of a stored config's fingerprints differ from `new` ones.

    With an `excuse`, a digest that differs under the same label earns only a warning. For a
    repair it is enough that the class is the same.
    """
    found = []
    for name in names:
        was, now = (table.get(name, "built in") for table in (stored["fingerprints"], new))
        if was == now:
            continue
        labels = {
            split(text)[0].partition("(")[0] if is_repair else split(text)[0] for text in (was, now)
        }
        if len(labels) > 1 or "" in labels:
            found.append(f"{name}: {was} -> {now}")
        elif excuse is None:
            found.append(f"{name}: the code or the values inside {split(was)[0]} have changed")
        else:
            warnings.warn(f"{name} may have changed since the run began; {excuse}", stacklevel=1)
    return found


def version_excuse(stored: Mapping[str, Any], versions: Mapping[str, str]) -> str | None:
    """Why digests cannot be compared, if a library or Python has changed."""
    changed = [name for name, x in versions.items() if stored.get("versions", {}).get(name, x) != x]
    return f"with another version of {changed[0]} that cannot be checked" if changed else None


def check_acts_alike(stored: Mapping[str, Any], agent: Agent) -> None:
    """Refuse an agent in which a run's weights would not act as they did.

    Changed code earns only a warning, since tidying it must not lock a policy away.
    """
    found = [
        f"{name}: {stored[name]} -> {agent.settings[name]}"
        for name in _ACTING_SETTINGS
        if stored.get(name) is not None and agent.settings.get(name, stored[name]) != stored[name]
    ]
    if "fingerprints" in stored:
        new, excuse = agent_fingerprints(agent), "if so, its policy will act otherwise"
        if "grid" not in stored and "random" not in stored:  # Else they stand for many points.
            found += differences(stored, new, excuse, _ACTING_PARTS)
        if ACTING in stored["fingerprints"] and "agent" not in new:
            found.append(f"it acted through {split(stored['fingerprints'][ACTING])[0]}")
    if found:
        raise UsageError(
            f"the run was trained with another agent ({'; '.join(found)}); "
            "pass that one as agent=, or give --agent module:function"
        )
