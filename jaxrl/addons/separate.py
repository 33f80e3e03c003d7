"""Independent learners that share nothing: each has its own weights, optimizer and replay."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
from jax import Array

from jaxrl.errors import UsageError
from jaxrl.replay.kept import Unread
from jaxrl.settings import CUSTOM
from jaxrl.types import EnvSpec, Metrics, PyTree, Rollout, Step, TimeStep, is_team

_OF_STATE = "policy", "parameters", "weights", "targets", "with_weights", "with_targets"
_OF_ROWS = "distribution", "values", "quantiles"


@dataclass(frozen=True)
class Separate:
    """One copy of an agent for each player, under `vmap`. Its state has a leading axis of them."""

    inner: Any
    players: int
    settings: Mapping[str, Any]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("inner", "activations", "with_dataset"):
            raise AttributeError(name)
        found = getattr(self.inner, name)
        if name in _OF_STATE:
            return jax.vmap(found, axis_size=self.players)
        return partial(self._ask, found) if name in _OF_ROWS else found

    def init(self, key: Array, timestep: TimeStep) -> PyTree:
        return self.begin(self.inner.init, key, timestep)

    def begin(self, init: Callable[..., PyTree], key: Array, row: TimeStep, *own: PyTree) -> PyTree:
        """The state that `init(key, row, *own)` gives for each player."""
        return jax.vmap(init)(jax.random.split(key, self.players), self._by_player(row), *own)

    def act(
        self, key: Array, policy: PyTree, memory: PyTree, row: TimeStep, step: Step, **how: bool
    ) -> Any:
        act = jax.vmap(lambda *own: self.inner.act(*own, step, **how))
        keys = jax.random.split(key, self.players)
        return _together(act(keys, policy, *self._by_player((memory, row))))

    def learn(
        self, key: Array, state: PyTree, rollout: Rollout, step: Step
    ) -> tuple[PyTree, Metrics]:
        """Each metric is the players' mean."""

        def learn(key: Array, state: PyTree, rollout: Rollout) -> tuple[PyTree, Metrics]:
            state, metrics = self.inner.learn(key, _reshaped(state, lambda x: x[1:]), rollout, step)
            return _reshaped(state, lambda shape: (self.players, *shape)), metrics

        own = self._by_player(replace(rollout, memory=None), axis=1)
        own = replace(own, memory=self._by_player(rollout.memory))
        state, metrics = jax.vmap(learn)(jax.random.split(key, self.players), state, own)
        return state, {name: x.mean(0) for name, x in metrics.items()}

    def _ask(self, method: Any, policy: PyTree, memory: PyTree, row: TimeStep, *more: Any) -> Any:
        if method.__name__ == "values":  # Only its further argument is by row.
            return _together(jax.vmap(method)(policy, *self._by_player((memory, row, *more))))
        ask = jax.vmap(lambda *own: method(*own, *more))
        return _together(ask(policy, *self._by_player((memory, row))))

    def _by_player(self, tree: PyTree, axis: int = 0) -> PyTree:
        """`[..., B * P, ...] -> [P, ..., B, ...]`."""

        def split(x: Array) -> Array:
            shape = (
                *x.shape[:axis],
                x.shape[axis] // self.players,
                self.players,
                *x.shape[axis + 1 :],
            )
            return jax.numpy.moveaxis(x.reshape(shape), axis + 1, 0)

        return jax.tree.map(split, tree)


def _together(tree: PyTree) -> PyTree:
    """`[P, B, ...] -> [B * P, ...]`."""
    return jax.tree.map(
        lambda x: jax.lax.collapse(x.swapaxes(0, 1), 0, 2) if x.ndim > 1 else x, tree
    )


def _reshaped(state: PyTree, change: Callable[[tuple[int, ...]], tuple[int, ...]]) -> PyTree:
    """`vmap` does not reach the shapes of the arrays that are not stored."""
    return jax.tree.map(
        lambda x: replace(x, shape=change(x.shape)) if isinstance(x, Unread) else x,
        state,
        is_leaf=lambda x: isinstance(x, Unread),
    )


def separate_weights(agent: Any, spec: EnvSpec) -> Any:
    """Give each player of a task its own copy of an agent.

    Example:
        >>> agent = jaxrl.addons.separate_weights(MyAgent(env.spec), env.spec)
    """
    if not spec.players or is_team(agent):
        raise UsageError("separate_weights needs an independent learner, and several players")
    return Separate(agent, len(spec.players), {**agent.settings, "separate_weights": CUSTOM})
