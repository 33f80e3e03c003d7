"""What all the built-in agents have in common."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Annotated, Any, ClassVar, Self

import jax
from jax import Array

from jaxrl.agents.parts.auxiliary import AUXILIARY, Auxiliary, Seen, sown_metric
from jaxrl.agents.parts.batch import Samples
from jaxrl.agents.parts.context import Context, Encoders, Parts, horizon_of
from jaxrl.agents.parts.optimizer import Optimizer
from jaxrl.agents.parts.rewards import PolicyState, Rewards
from jaxrl.agents.parts.weights import params_of
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Network, Weights
from jaxrl.settings import count
from jaxrl.types import EnvSpec, Metrics, PyTree, Rollout, Step

_ACTING_PARTS = "value_model", "actor", "critic"  # A policy holds the state of these.


@dataclass(frozen=True)
class Origin:
    """What a built-in agent was made from, besides its settings.

    Attributes:
        parts: The built parts that it was given.
        idle: The settings that it was given and has no use for on this task, and why.
        given: The names of the keywords that it was given.
    """

    spec: EnvSpec
    parts: Mapping[str, Any]
    idle: Mapping[str, str]
    given: frozenset[str]


@dataclass(frozen=True, kw_only=True)
class Assembled:
    """The plain attributes of the `Agent` protocol. `recipe` fills in the last three."""

    num_envs: Annotated[int, count("How many environments are stepped together.")] = 1
    rollout_length: Annotated[
        int,
        count("How many steps each environment takes in a rollout, after which the agent learns."),
    ] = 1
    rewards: Rewards
    name: str = "custom"
    settings: Mapping[str, Any] = field(default_factory=dict)
    origin: Origin | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class NetworkAgent(Assembled):
    """An agent that trains `Network`s. Its state has their `weights`, `returns` and `parts`.

    Attributes:
        places: For each part that a user may replace, the fields that lead to it.
    """

    optimizer: Optimizer
    auxiliary: Auxiliary
    places: ClassVar[Mapping[str, tuple[str, ...]]] = {}

    def policy(self, state: PyTree) -> PolicyState:
        kept = {name: x for name, x in (state.parts or {}).items() if name in _ACTING_PARTS}
        scale = self.rewards.scale(state.returns)
        return PolicyState(self._acting_weights(state), scale, kept or None)

    def parameters(self, state: PyTree) -> PyTree:
        return params_of(state.weights)

    def _acting_weights(self, state: PyTree) -> PyTree:
        return state.weights

    @property
    def _parts(self) -> dict[str, Any]:
        found = {
            name: reduce(lambda holder, one: getattr(holder, one, None), fields, self)  # type: ignore[arg-type, return-value]
            for name, fields in self.places.items()
        }
        return {name: part for name, part in found.items() if part is not None}

    @property
    def _horizon(self) -> int:
        """The most steps after a sample that a part or an auxiliary loss asks for."""
        askers = *self._parts.values(), *self.auxiliary.modules.values()
        return max(map(horizon_of, askers), default=0)

    def _first_parts(self, key: Array, blank: Rollout) -> PyTree:
        context = Context(key=key, step=Step.final(), batch=blank)
        return Parts(context, None).first_states(self._parts)

    def _bound(self, states: PyTree, context: Context) -> tuple[Self, Parts]:
        """The agent whose parts get this context, and what gathers all that they hand back."""

        def put(holder: Any, fields: tuple[str, ...], part: Any) -> Any:
            inner = put(getattr(holder, fields[0]), fields[1:], part) if fields[1:] else part
            return replace(holder, **{fields[0]: inner})

        agent, parts = self, Parts(context, states)
        for number, (name, part) in enumerate(self._parts.items()):
            agent = put(agent, self.places[name], parts.bind(name, number, part))
        return agent, parts

    def _acting(self, policy: PolicyState, key: Any = None, step: Step | None = None) -> Self:
        """The agent whose parts get the context of a choice, by default of a trained policy's."""
        context = Context(key=jax.random.key(0) if key is None else key, step=step or Step.final())
        return self._bound(policy.parts, context)[0]

    def _updating(
        self, state: PyTree, encoders: Encoders, samples: Samples, step: Step
    ) -> tuple[Self, Parts]:
        """`_bound` for one update."""
        context = Context(
            key=encoders.key, step=step, batch=samples, _encoders=encoders, _steps=samples.steps
        )
        return self._bound(state.parts, context)

    def _descend(
        self,
        loss_of: Callable[[Any], tuple[Array, PyTree]],
        network: Network,
        own: PyTree,
        samples: Samples,
        key: Array,
        step: Step,
        *,
        name: str,
        parts: Parts,
        optimizer: Optimizer | None = None,
        seen: Seen | None = None,
    ) -> tuple[PyTree, PyTree, Metrics]:
        """Train a network, whose `NetworkState` is `own`, for one step: `(own, aux, metrics)`.

        `loss_of(read) -> (scalar, aux)` is given a function that runs the head on the samples. The
        losses that the torso sows are added to it, and with `seen` the auxiliary ones.
        """

        def loss(weights: Weights) -> tuple[Array, PyTree]:
            features = samples.sources(network, weights, Mode.LEARN, key)
            main, aux = loss_of(partial(network.read, weights, features.rows, Mode.LEARN, key))
            encoders = self._encoders(network, weights, own.target, key)
            terms, kept = self.auxiliary.losses(encoders, seen, features, samples, step)
            terms = sown_metric(features.sown_loss) | terms
            weights = replace(weights, batch_stats=features.batch_stats, auxiliary_state=kept)
            return sum(terms.values(), main), (weights, (aux, terms))

        optimizer = optimizer or self.optimizer
        own, (aux, terms), metrics = own.descend(optimizer, loss, step, parts, (name,))
        return own, aux, {**metrics, AUXILIARY: terms}

    def _encoders(self, network: Network, online: Weights, target: Any, key: Array) -> Encoders:
        return Encoders(network, online, target, key)
