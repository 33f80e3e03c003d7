"""Runs that an earlier version stored keep their settings, although defaults may have changed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from jaxrl import __version__
from jaxrl.fingerprints import digest
from jaxrl.networks.observations import stacks_channels_first
from jaxrl.runs.spec.builders import (
    Builder,
    changed_settings,
    custom_parts,
    find_builder,
    warn_of_kept,
)
from jaxrl.runs.spec.identity import built_in_form
from jaxrl.runs.store.folder import first_version
from jaxrl.types import EnvSpec


def as_trained(stored: Mapping[str, Any], spec: EnvSpec) -> dict[str, Any]:
    """A stored config, which also says so if its run read images as version 0.1 did."""
    frames = stored.get("frame_stack", 2)  # A sweep may have varied it.
    is_changed = "fingerprints" not in stored and stacks_channels_first(
        spec.observation_space, frames
    )
    is_built_in = "normalize_observations" in stored and "torso" not in stored
    return {"detect_channels": False, **stored} if is_changed and is_built_in else dict(stored)


def with_stored_defaults(agent: Any, stored: Mapping[str, Any]) -> Any:
    """A builder or a built agent, with a stored run's settings where the user's code gave none.

    An agent that was changed after it was built cannot be built again, and is left as it is.
    """
    if not stored or first_version(stored) == __version__:
        return agent
    if isinstance(agent, Builder):
        return replace(agent, for_earlier_run=True)
    stock, keywords = built_in_form(agent)
    if stock is None or agent.name != stored["agent"] or digest(stock) != digest(agent):
        return agent
    left_open = (agent.settings.keys() & stored.keys()) - agent.origin.given - {"num_envs"}
    kept = {name: stored[name] for name in left_open - set(custom_parts(stored))}
    if changes := changed_settings(kept, agent):
        warn_of_kept(changes)
        return find_builder(agent.name).build(agent.origin.spec, keywords | changes, tuned=False)
    return agent
