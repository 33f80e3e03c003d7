"""What makes the same weights compute something else, although their shapes fit."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any

from jaxrl.errors import UsageError
from jaxrl.fingerprints import split
from jaxrl.runs.spec.identity import ACTING, agent_fingerprints, relabelled
from jaxrl.runs.store.files import jsonable
from jaxrl.runs.store.folder import is_sweep
from jaxrl.types import Agent

# The settings that each part's weights depend on. The "values" are the outputs of a critic.
READ_BY = {
    "torso": (
        *("activation", "network", "detect_channels", "frame_stack", "critic_only"),
        *("batch_norm", "batch_norm_epsilon", "residual", "spectral_norm"),
    ),
    "core": ("memory", "memory_window"),
    "head": ("activation", "squash_log_std"),
    "actor": (),
    "values": (
        "support_min",
        "support_max",
        "rescale_values",
        "hl_gauss",
        "normalize_rewards",
        "critic_scale",
    ),
}


def changed_meanings(
    stored: Mapping[str, Any], agent: Agent, parts: Collection[str], *, is_built_in: bool = False
) -> list[str]:
    """How these parts of an agent differ from those that the `stored` run trained.

    Changed code earns only a warning, since tidying it must not lock weights away.
    """
    names = dict.fromkeys(name for part in parts for name in READ_BY[part])
    settings = jsonable(agent.settings)
    found = [
        f"{name}: {stored[name]} -> {settings[name]}"
        for name in names
        if name in stored and name in settings and stored[name] != settings[name]
    ]
    if found or "fingerprints" not in stored or is_sweep(stored):  # Those stand for many points.
        return found
    old, new = stored["fingerprints"], agent_fingerprints(agent, is_built_in=is_built_in)
    if not (found := relabelled(old, new, parts)):
        _warn_of([name for name in parts if old.get(name) != new.get(name)])
    return found


def check_acts_alike(stored: Mapping[str, Any], agent: Agent, *, is_built_in: bool) -> None:
    """Refuse an agent in which the policy of the `stored` run would not act as it did."""
    found = changed_meanings(stored, agent, READ_BY, is_built_in=is_built_in)
    if not found and (old := stored.get("fingerprints")) is not None:
        new = agent_fingerprints(agent, is_built_in=is_built_in)
        if ACTING in old and "agent" not in new:
            found.append(f"it acted through {split(old[ACTING])[0]}")
        elif ACTING in new and ACTING not in old:
            _warn_of(["the agent"])
    if found:
        raise UsageError(
            f"the run was trained with another agent ({'; '.join(found)}); "
            "pass that one as agent=, or give --agent module:function"
        )


def _warn_of(changed: list[str]) -> None:
    if changed:
        warnings.warn(
            f"{' or '.join(changed)} may have changed since the run began; if so, its weights will "
            "act otherwise",
            stacklevel=1,
        )
