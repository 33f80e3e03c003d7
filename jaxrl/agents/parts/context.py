"""What a part may ask of the update that it serves, and the state that it may keep."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
from jax import Array

from jaxrl.cpu import random
from jaxrl.errors import UsageError
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Network, Weights, merge_time
from jaxrl.types import Metrics, PyTree, Rollout, Step

_PART_KEYS, _ENCODER_KEYS = 2**26, 2**25  # Far from those that an update splits from its key.


def horizon_of(part: Any) -> int:
    """How many steps after each sample a part or an auxiliary loss asks for."""
    horizon = getattr(part, "horizon", 0)
    return horizon if isinstance(horizon, int) else 0


@dataclass(frozen=True)
class Encoders:
    """A network's torso as a function, with its online or its target weights.

    Attributes:
        target: Without a target network it is None, and the online weights serve, as constants.
        head_arguments: What the head takes after the features.
    """

    network: Network
    online: Weights
    target: Weights | None
    key: Array
    head_arguments: tuple[Array, ...] = ()

    def encode(self, obs: PyTree, target: bool = False) -> Array:
        """The torso's flattened output, `[..., F]`, for observations as it takes them."""
        example = jax.tree.leaves(self.network.encoder.example())[0]
        shape = jax.tree.leaves(obs)[0].shape
        leading = shape[: len(shape) - example.ndim]
        obs = jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(leading) :]), obs)
        weights, key = self._side(target)
        return self.network.run_torso(weights, obs, Mode.TARGET, key)[0].reshape(*leading, -1)

    def project(self, features: Array, target: bool = False) -> Array:
        """`Network.project` of what `encode` gives, `[..., F]`. A head after a core has no say."""
        if self.network.recurrent:
            return features
        (weights, key), rows = self._side(target), features.reshape(-1, features.shape[-1])
        projected = self.network.project(weights, rows, key, *self.head_arguments)
        return projected.reshape(*features.shape[:-1], -1)

    def prepared(self, window: Rollout) -> Rollout:
        """A window of raw frame stacks, with its observations as the torso takes them."""
        rows = window.timestep
        obs = self.network.encoder(self.online.moments, merge_time(rows.obs))
        obs = jax.tree.map(lambda x: x.reshape(*rows.first.shape, *x.shape[1:]), obs)
        return replace(window, timestep=replace(rows, obs=obs))

    def _side(self, target: bool) -> tuple[Weights, Array]:
        weights = jax.lax.stop_gradient(self.target or self.online) if target else self.online
        return weights, random.fold_in(self.key, _ENCODER_KEYS + target)


@dataclass(frozen=True, kw_only=True)
class Context:
    """What a part's method gets if it has a parameter named `context`.

    Attributes:
        key: For this part, in this update.
        step: How far training has come.
        state: The part's own, which its `init_state(context)` began; else None.
        batch: All that the update learns from: a `Batch`, or for an estimator the `Rollout`. It is
            None while the agent acts. In `init_state` it is a blank rollout.
    """

    key: Array
    step: Step
    state: PyTree = None
    batch: Any = None
    _encoders: Encoders | None = None
    _steps: Callable[[int], Rollout] | None = None
    _horizon: int = 0

    @property
    def window(self) -> Rollout:
        """The part's `horizon` of steps from each sample, or else one. See `Seen.window`."""
        if self._encoders is None or self._steps is None:
            raise UsageError("context.window is there only in an update, when context.batch is")
        return self._encoders.prepared(self._steps(max(self._horizon, 1)))

    def encode(self, obs: PyTree, target: bool = False) -> Array:
        """As `Seen.encode`, with the weights from before this update, as constants."""
        if self._encoders is None:
            raise UsageError("context.encode is there only in an update, when context.batch is")
        return self._encoders.encode(obs, target)


@dataclass(frozen=True)
class WithState:
    """What a part's method may return in place of its result. Acting takes only the result.

    Attributes:
        result: What the method would return otherwise.
        state: The part's new state, with the shapes of the old. None leaves that as it is.
        metrics: Scalars to log.
    """

    result: Any
    state: PyTree = None
    metrics: Metrics = field(default_factory=dict)


class Parts:
    """Gives an agent's parts their context during one update, and gathers what they hand back.

    Attributes:
        states: By part; None if no part has one.
        metrics: Those of all of them.
    """

    def __init__(self, context: Context, states: Mapping[str, PyTree] | None) -> None:
        self._context, self.states, self.metrics = context, states, dict[str, Array]()

    def bind(self, name: str, number: int, part: Any) -> Any:
        """The part, to be called as if it took no context."""
        return _Bound(part, partial(self._call, name, number, part))

    def first_states(self, parts: Mapping[str, Any]) -> dict[str, PyTree] | None:
        """What the parts with an `init_state` start from."""
        return {
            name: part.init_state(self._context_for(name, number, part))
            for number, (name, part) in enumerate(parts.items())
            if hasattr(part, "init_state")
        } or None

    def through(self, loss: Callable[[PyTree], tuple[Array, Any]]) -> Callable[[PyTree], Any]:
        """The loss, with what the parts hand back inside it as one more output, for `adopt`."""

        def with_handed_back(params: PyTree) -> tuple[Array, Any]:
            before, (value, aux) = (self.states, self.metrics), loss(params)
            after, (self.states, self.metrics) = (self.states, self.metrics), before
            return value, (aux, after)

        return with_handed_back

    def adopt(self, handed_back: tuple[Any, Metrics]) -> None:
        """Take what the parts handed back inside a loss."""
        self.states, self.metrics = handed_back

    def _context_for(self, name: str, number: int, part: Any) -> Context:
        key = random.fold_in(self._context.key, _PART_KEYS + number)
        state = (self.states or {}).get(name)
        return replace(self._context, key=key, state=state, _horizon=horizon_of(part))

    def _call(self, name: str, number: int, part: Any, method: Any, *args: Any, **more: Any) -> Any:
        if "context" in inspect.signature(method).parameters:
            more["context"] = self._context_for(name, number, part)
        result = method(*args, **more)
        if not isinstance(result, WithState):
            return result
        if result.state is not None:
            states = dict(self.states or {})
            old, new = (jax.tree.map(jax.numpy.shape, x) for x in (states.get(name), result.state))
            if old != new:
                raise UsageError(
                    f"the {name} handed back a state of shapes {new}, but its init_state gives "
                    f"{old}; make the two agree"
                )
            self.states = states | {name: result.state}
        self.metrics = self.metrics | result.metrics
        return result.result


@dataclass(frozen=True)
class _Bound:
    _part: Any
    _call: Callable[..., Any]

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self._call(self._part, *args, **keywords)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._part, name)
        return partial(self._call, found) if callable(found) else found
