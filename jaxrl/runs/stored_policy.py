"""From a run's policy file to a policy."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from gymnasium import spaces

from jaxrl.errors import UsageError
from jaxrl.learner.folding import first_state
from jaxrl.learner.keys import with_keys, without_keys
from jaxrl.runs.policy import Policy
from jaxrl.runs.spec.search import Point
from jaxrl.runs.store.folder import chosen_run, read_summary
from jaxrl.runs.store.policy_file import policy_of_run, read_policy
from jaxrl.runs.store.schema import filled
from jaxrl.runs.team_policy import TeamPolicy
from jaxrl.types import Agent, EnvSpec


def _are_like_boxes(first: Any, second: Any) -> bool:
    return all(isinstance(x, spaces.Box) for x in (first, second)) and first.shape == second.shape


def stored_policy(
    folder: Path,
    run: int | None,
    agent_for: Callable[[EnvSpec, Point], Agent],
    other: EnvSpec | None = None,
) -> Policy:
    """A run's policy, for its own task or an `other`. `agent_for` takes its varied settings."""
    run = chosen_run(folder, run)
    arrays, own = read_policy(policy_of_run(folder, run))
    spec = built_for = own
    if other is not None:
        if (other.lineup, other.turns) != (own.lineup, own.turns):
            raise UsageError(
                f"the policy does not fit {other.name}: its players or their spaces differ"
            )
        limit = other.max_episode_steps or own.max_episode_steps  # REINFORCE is built with one.
        spec = built_for = dataclasses.replace(other, max_episode_steps=limit)
        if _are_like_boxes(own.action_space, other.action_space):  # Its actions keep their units.
            built_for = dataclasses.replace(spec, action_space=own.action_space)
    entry = read_summary(folder)["runs"][run]
    agent = agent_for(built_for, entry.get("final_settings", entry["settings"]))
    shapes = jax.eval_shape(lambda: without_keys(agent.policy(first_state(agent, spec))))
    try:
        parameters = filled(shapes, arrays)
    except ValueError as error:
        raise UsageError(f"the policy does not fit {agent.name} on {spec.name}: {error}") from None
    kind = TeamPolicy if spec.players else Policy
    return kind(agent, with_keys(jax.tree.map(jnp.asarray, parameters)), spec)
