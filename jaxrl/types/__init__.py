"""The contracts between environments, agents and the learner."""

from jaxrl.types.agents import PROBE, Agent, Metrics, has_memory, is_stochastic, is_team, searches
from jaxrl.types.rows import (
    COST,
    PRESENT,
    TEAM,
    PyTree,
    Rollout,
    Simulator,
    TimeStep,
    valid_transitions,
)
from jaxrl.types.step import Step
from jaxrl.types.tasks import Env, EnvSpec, Goals, HostBatch, HostEnv, check_one_player

__all__ = ["Agent", "Env", "EnvSpec", "HostBatch", "HostEnv", "Rollout", "Step", "TimeStep"]
