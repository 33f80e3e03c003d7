"""`wrap`: adding to an agent from outside."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
from jax import Array
from jax.tree_util import Partial, register_dataclass

from jaxrl.errors import UsageError
from jaxrl.settings import CUSTOM
from jaxrl.types import Agent, Metrics, PyTree, Rollout, Step, TimeStep

_INIT_KEY = 2**29  # Far from the keys that the agent splits from the same one.
_READING_STATE = "parameters", "weights", "targets", "activations"
_CHANGING_STATE = "with_weights", "with_targets", "with_dataset"


@register_dataclass
@dataclass(frozen=True)
class WrappedState:
    """The state of the agent inside, and the wrapper's own."""

    inner: PyTree
    own: PyTree


@dataclass(frozen=True, kw_only=True)
class Wrapped:
    """An agent inside a wrapper. What the wrapper does not change is the inner agent's."""

    inner: Any
    label: str
    settings: Mapping[str, Any]
    own_init: Callable[..., Any] | None
    own_learn: Callable[..., Any] | None
    own_hook: Callable[..., Any] | None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "inner":  # Copying asks for these of an empty object.
            raise AttributeError(name)
        found = getattr(self.inner, name)
        if name in _READING_STATE:
            return lambda state, *arguments: found(state.inner, *arguments)
        if name in _CHANGING_STATE:
            return lambda state, given: replace(state, inner=found(state.inner, given))
        return found

    def policy(self, state: WrappedState) -> PyTree:
        return self.inner.policy(state.inner)

    def init(self, key: Array, timestep: TimeStep) -> WrappedState:
        state = self.inner.init(key, timestep)
        if self.own_init is None:
            return WrappedState(state, None)
        made = self.own_init(jax.random.fold_in(key, _INIT_KEY), state, timestep)
        return WrappedState(*self._checked(made, "init", "state", "own"))

    def learn(
        self, key: Array, state: WrappedState, rollout: Rollout, step: Step
    ) -> tuple[WrappedState, Metrics]:
        if self.own_hook is not None:
            step = replace(step, batch_hooks=(*step.batch_hooks, Partial(self._hook, state.own)))
        if self.own_learn is None:
            inner, metrics = self.inner.learn(key, state.inner, rollout, step)
            return replace(state, inner=inner), metrics
        learned = self.own_learn(key, state.inner, state.own, rollout, step)
        inner, own, metrics = self._checked(learned, "learn", "state", "own", "metrics")
        return WrappedState(inner, own), metrics

    def _hook(self, own: PyTree, key: Array, batch: Rollout) -> Rollout:
        assert self.own_hook is not None, "only a hook that exists is passed on"
        changed = self.own_hook(key, own, batch)
        if jax.tree.map(jax.numpy.shape, changed) != jax.tree.map(jax.numpy.shape, batch):
            raise UsageError(
                f"the on_batch of {self.label} must return a Rollout of the same shapes"
            )
        return changed

    def _checked(self, result: Any, function: str, *names: str) -> tuple[Any, ...]:
        if type(result) not in (tuple, list) or len(result) != len(names):
            raise UsageError(f"the {function} of {self.label} must return ({', '.join(names)})")
        return tuple(result)


def wrap(
    agent: Agent,
    name: str,
    *,
    init: Callable[[Array, PyTree, TimeStep], tuple[PyTree, PyTree]] | None = None,
    learn: Callable[[Array, PyTree, PyTree, Rollout, Step], tuple[PyTree, PyTree, Metrics]]
    | None = None,
    on_batch: Callable[[Array, PyTree, Rollout], Rollout] | None = None,
) -> Any:
    """Add state and behaviour of your own to any agent. Wrappers nest.

    Below, `state` is the agent's state and `own` is any pytree of arrays. It is saved and resumed
    with the rest, and is None without `init`. Metrics are logged with the agent's.

    Args:
        agent: The agent, which goes on acting as it did.
        name: What the run's settings record the wrapper as.
        init: `(key, state, timestep) -> (state, own)`, called once, after the agent's own.
        learn: `(key, state, own, rollout, step) -> (state, own, metrics)`. It calls
            `agent.learn(key, state, rollout, step)` itself.
        on_batch: `(key, own, batch) -> batch`, called on all that the agent learns from, before
            rewards are clipped, scaled or summed. A batch is a `Rollout`. With replay it is each
            sampled batch, with a short run of consecutive rows for each sample and no memory, so
            a bonus that is added here is never stale. It holds the task's info and the agent's
            extras. `own` is as the latest `learn` left it.

    Example:
        >>> def count(key, state, own, rollout, step):
        ...     state, metrics = agent.learn(key, state, rollout, step)
        ...     own += rollout.valid.sum()
        ...     return state, own, metrics | {"seen": own}
        >>> counted = jaxrl.wrap(agent, "count", init=lambda key, state, _: (state, 0), learn=count)
    """
    if not hasattr(agent, "learn") or isinstance(agent, type):
        raise UsageError("wrap takes a built agent, as in wrap(jaxrl.agents.dqn(env.spec), 'name')")
    if not isinstance(name, str) or not name:
        raise UsageError(f"wrap takes a name after the agent, not {name!r}")
    if agent.settings.get(name, CUSTOM) != CUSTOM:
        raise UsageError(f"{name!r} is a setting of {agent.name}; give the wrapper another name")
    settings = {**agent.settings, name: CUSTOM}
    return Wrapped(
        inner=agent,
        label=name,
        settings=settings,
        own_init=init,
        own_learn=learn,
        own_hook=on_batch,
    )
