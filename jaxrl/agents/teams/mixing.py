"""Q-learning of a team's value, which a mixer makes of its players' values (VDN and QMIX)."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.parts.batch import Batch
from jaxrl.agents.parts.rewards import PolicyState
from jaxrl.agents.q_learning.agent import QLearning, ReplayingState
from jaxrl.agents.q_learning.value_models import Atoms, Fit, Read, Scalar, taken
from jaxrl.agents.teams.views import by_team, central_view
from jaxrl.cpu import random
from jaxrl.distributions import greedy
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Memory, Weights, merge_time
from jaxrl.networks.torsos import flattened
from jaxrl.types import PRESENT, TEAM, Metrics, PyTree, Rollout, Step, TimeStep


class MixingHead(nn.Module):
    """A head of each player's action values, `[R, A]`, and a mixer on top of it.

    Given the actions, `[R]`, who is present, `[R]`, and each team's state, `[R / P, S]`, it gives
    every player its team's value, `[R]`.
    """

    own: Any
    mixer: Any
    players: int

    def __call__(self, features: Array, *team: Array) -> Array:
        values = self.own(features)
        if not team:
            return values
        action, present, state = team
        values = by_team(jnp.where(present, taken(values, action), 0.0), self.players)
        return jnp.repeat(self.mixer(values, state), self.players)[: len(features)]


@dataclass(frozen=True)
class _OfTeams:
    """A scalar value model that fits the values of one batch's teams."""

    model: Any
    view: tuple[Array, Array]

    def head_arguments(self) -> tuple[Array, ...]:
        return ()

    def fit(self, read: Read, key: Array, action: Array, target: Atoms) -> Fit:
        return self.model.fit(lambda: read(action, *self.view)[:, None], key, 0 * action, target)  # type: ignore[no-any-return]


@dataclass(frozen=True, kw_only=True)
class MixedQLearning(QLearning):
    """Regresses `mixer(q(s, a))` on `r + discount * target mixer(target q(s', best actions))`.

    Its network has an `OwnView` and a `MixingHead`, and its replay samples whole teams.
    """

    model: Scalar
    is_team: ClassVar = True
    has_mixer: ClassVar = True
    places: ClassVar = {}

    def values(
        self, policy: PolicyState, memory: Memory, timestep: TimeStep, action: Array | None = None
    ) -> Array:
        """Each player's own values, `[B, A]`; or with their actions, their team's, `[B]`."""
        if action is None:
            return super().values(policy, memory, timestep)
        inputs = self.network.inputs(memory, jax.tree.map(lambda x: x[None], timestep))
        view = self._view(policy.weights, merge_time(inputs.stacks))
        return policy.in_task_units(self._evaluating(policy, memory, timestep)(action, *view))

    def _view(self, weights: Weights, stacks: PyTree) -> tuple[Array, Array]:
        """Who is present, `[R]`, and each team's state, `[R / P, S]`."""
        encoded = self.network.encoder.whole(weights.moments, stacks)  # type: ignore[attr-defined]
        state = flattened(central_view(encoded, self.network.head.players))
        return stacks[TEAM][PRESENT][:, -1, 0], state

    def _initial_weights(self, key: Array, blank: Rollout) -> Weights:
        encoder = self.network.encoder
        bare = Weights(params=None, batch_stats=None, moments=encoder.empty_moments())
        view = self._view(bare, encoder.zeros(1, encoder.frame_stack))
        weights = self.network.init(key, jnp.zeros(1, jnp.int32), *view)
        return self.auxiliary.init(self._encoders(self.network, weights, None, key), blank)

    def _update(
        self, state: ReplayingState, batch: Batch, key: Array, step: Step, number: Array
    ) -> tuple[ReplayingState, Array, Metrics]:
        model: Any = _OfTeams(self.model, self._view(state.weights, batch.stacks()[0]))
        return QLearning._update(replace(self, model=model), state, batch, key, step, number)

    def _target(self, state: ReplayingState, batch: Batch, key: Array) -> Atoms:
        def at_destinations(weights: Weights, key: Array) -> Read:
            features = batch.destinations(self.network, weights, key)
            return self._head(weights, features, Mode.TARGET, key)

        (target_key, online_key), weights = random.split(key), state.target or state.weights
        read = at_destinations(weights, target_key)
        scores = at_destinations(state.weights, online_key)() if self.double_q else read()
        after = read(greedy(scores, batch.next_mask), *self._view(weights, batch.stacks()[1]))
        return Atoms((batch.reward + batch.discount * after)[:, None])
