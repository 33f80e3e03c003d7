"""An agent that starts from given weights instead of random ones."""

from dataclasses import dataclass, replace
from typing import Any

import jax
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.addons.scheduled import Scheduled
from jaxrl.addons.separate import Separate
from jaxrl.addons.wrapper import Wrapped
from jaxrl.learner.folding import Folded
from jaxrl.networks import Moments
from jaxrl.types import PyTree, TimeStep


@register_dataclass
@dataclass(frozen=True)
class Start:
    """What a run takes from an earlier one.

    Attributes:
        weights: As `agent.weights` gives them, with None for each array that starts afresh.
        returns: The moments that rewards are scaled by, if they carry over.
        parts: The state of the parts that acting needs, by name.
    """

    weights: PyTree
    returns: Moments | None
    parts: PyTree = None


@dataclass(frozen=True)
class _Started:
    agent: Any
    start: Start

    def __getattr__(self, name: str) -> Any:
        return getattr(self.agent, name)

    def init(self, key: Array, timestep: TimeStep) -> PyTree:
        state = self.agent.init(key, timestep)
        weights = jax.tree.map(
            lambda fresh, given: fresh if given is None else given,
            self.agent.weights(state),
            self.start.weights,
        )
        state = self.agent.with_weights(state, weights)
        if self.start.parts:
            state = replace(state, parts=state.parts | self.start.parts)
        if self.start.returns is None:
            return state
        return replace(state, returns=replace(state.returns, moments=self.start.returns))


class _StartedApart(_Started):
    def init(self, key: Array, timestep: TimeStep) -> PyTree:
        def init(key: Array, row: TimeStep, start: Start) -> PyTree:
            return starting_from(self.agent.inner, start).init(key, row)

        return self.agent.begin(init, key, timestep, self.start)


def starting_from(agent: Any, start: Start) -> Any:
    """The agent, whose `init` puts in the weights before any wrapper's `init` sees the state."""
    if isinstance(agent, Wrapped | Scheduled | Folded):
        return replace(agent, inner=starting_from(agent.inner, start))
    return (_StartedApart if isinstance(agent, Separate) else _Started)(agent, start)
