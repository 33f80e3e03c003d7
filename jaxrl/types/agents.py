"""What an agent must be, and what it may say of itself."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias

import jax
from jax import Array

from jaxrl.types.rows import PyTree, Rollout, TimeStep
from jaxrl.types.step import Step

Metrics: TypeAlias = dict[str, Array]

# Begins the name of a metric that is not logged, and only shows where a run first went wrong. The
# rest is a rank, a colon and the place.
PROBE = "probe:"


class Agent(Protocol):
    """A frozen dataclass of parts and settings. Its state is a pytree of arrays.

    An agent may also have these methods, which are used where they exist:

    - `distribution(policy, memory, timestep)`: its distribution over actions.
    - `values(policy, memory, timestep, action=None)`: `[B, actions]` from a Q agent, else `[B]`.
    - `quantiles(policy, memory, timestep, taus)`: `[B, actions, len(taus)]`.
    - `parameters(state)`: everything it trains, if that differs from `policy(state)`.
    - `weights(state)`, `with_weights(state, weights)` and `activations(state, rollout)`, which
      `init_from` and the add-ons need. `jaxrl.parts.Inspectable` describes them.
    - `with_dataset(state, dataset)`: the state, made ready to learn from `step.dataset`. Offline,
      each call of `learn` is one update, and no transition of its rollout counts.

    One whose values stop at a time limit, as Monte Carlo returns do, has `bootstraps = False`.
    One whose memory serves only to explore has `has_memory = False`.
    One whose `distribution` serves only to explore has `is_stochastic = False`.
    One that learns from the rewards and episodes of a whole team has `is_team = True`.
    One that can play both sides of a game of turns has `takes_turns = True`.
    One that tries actions in the task has `reads_simulator = True`, and gets `timestep.simulator`.
    One that acts by a search has `searches = True`. A `Policy` then gives `act` `search=False`.
    """

    @property
    def name(self) -> str: ...

    @property
    def settings(self) -> Mapping[str, Any]:
        """The keywords that build this agent again. A built part is recorded as "custom"."""

    @property
    def num_envs(self) -> int:
        """How many environments it trains on, unless told otherwise."""

    @property
    def rollout_length(self) -> int:
        """T, the steps each environment takes between calls of `learn`."""

    def init(self, key: Array, timestep: TimeStep) -> PyTree:
        """The state before training. `timestep`, `[B]`, is an example that gives the shapes."""

    def initial_memory(self, batch: int) -> PyTree:
        """The memory of `batch` environments before their first rows; None if it has none."""

    def policy(self, state: PyTree) -> PyTree:
        """The part of the state that acting needs."""

    def act(
        self,
        key: Array,
        policy: PyTree,
        memory: PyTree,
        timestep: TimeStep,
        step: Step,
        *,
        explore: bool,
    ) -> tuple[Array, PyTree, PyTree]:
        """Choose actions for a row, `[B]`: the actions, the new memory, and extras for `learn`.

        Discrete actions count from 0 and continuous ones may leave their bounds; the learner
        maps both into the action space.
        """

    def learn(
        self, key: Array, state: PyTree, rollout: Rollout, step: Step
    ) -> tuple[PyTree, Metrics]:
        """Learn from one rollout: the new state and scalar metrics.

        The metric `updates` is the number of gradient steps taken (1 if absent). Where it is 0
        the other metrics are not logged. `actor_updates`, if it is there, weighs the metrics whose
        names begin with `actor_`. A loss that is not finite marks the run as diverged.
        """


def has_memory(agent: Agent) -> bool:
    """Whether an agent's greedy action depends on earlier rows."""
    return bool(getattr(agent, "has_memory", jax.tree.leaves(agent.initial_memory(1))))


def is_stochastic(agent: Agent) -> bool:
    """Whether the policy that an agent learns is a distribution, and so has a sampled score."""
    return bool(getattr(agent, "is_stochastic", hasattr(agent, "distribution")))


def searches(agent: Agent) -> bool:
    """Whether an agent acts by a search, unless it is told to use its network alone."""
    return bool(getattr(agent, "searches", False))


def is_team(agent: Agent) -> bool:
    """Whether an agent learns for several players as a team, and not for each on its own."""
    return bool(getattr(agent, "is_team", False))
