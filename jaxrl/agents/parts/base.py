"""What all the built-in agents have in common."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any

from jax import Array

from jaxrl.agents.parts.auxiliary import AUXILIARY, Auxiliary, Seen
from jaxrl.agents.parts.batch import Samples
from jaxrl.agents.parts.optimizer import Optimizer
from jaxrl.agents.parts.rewards import PolicyState, Rewards
from jaxrl.agents.parts.weights import params_of
from jaxrl.networks.modes import Mode
from jaxrl.networks.network import Network, Weights
from jaxrl.settings import count
from jaxrl.types import EnvSpec, Metrics, PyTree, Step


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
    rollout_length: Annotated[int, count("How many steps each one takes between learning.")] = 1
    rewards: Rewards
    name: str = "custom"
    settings: Mapping[str, Any] = field(default_factory=dict)
    origin: Origin | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class NetworkAgent(Assembled):
    """An agent that trains `Network`s. Its state has their `weights`, and `returns`."""

    optimizer: Optimizer
    auxiliary: Auxiliary

    def policy(self, state: PyTree) -> PolicyState:
        return PolicyState(state.weights, self.rewards.scale(state.returns))

    def parameters(self, state: PyTree) -> PyTree:
        return params_of(state.weights)

    def _descend(
        self,
        loss_of: Callable[[Any], tuple[Array, PyTree]],
        network: Network,
        own: PyTree,
        samples: Samples,
        key: Array,
        step: Step,
        seen: Seen | None = None,
    ) -> tuple[PyTree, PyTree, Metrics]:
        """Train a network, whose `NetworkState` is `own`, for one step: `(own, aux, metrics)`.

        `loss_of(read) -> (scalar, aux)` is given a function that runs the head on the samples. The
        losses that the torso sows are added to it, and with `seen` the auxiliary ones.
        """

        def loss(weights: Weights) -> tuple[Array, PyTree]:
            features = samples.sources(network, weights, Mode.LEARN, key)
            main, aux = loss_of(partial(network.read, weights, features.rows, Mode.LEARN, key))
            auxiliary = self.auxiliary.losses(weights, seen, features.rows, key)
            total = sum(auxiliary.values(), main + features.sown_loss)
            return total, (replace(weights, batch_stats=features.batch_stats), (aux, auxiliary))

        own, (aux, auxiliary), metrics = own.descend(self.optimizer, loss, step)
        return own, aux, {**metrics, AUXILIARY: auxiliary}
