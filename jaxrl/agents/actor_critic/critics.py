"""Critic models: what an ensemble's outputs, `[R, C, N]`, mean and how they are pooled."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Annotated, Literal, Protocol, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import losses
from jaxrl.agents.parts.histogram import Highest, Lowest, check_support
from jaxrl.agents.q_learning.value_models import Atoms, midpoints, taken
from jaxrl.settings import About

Guide: TypeAlias = Literal["lowest", "mean", "first"]


def _lowest(values: Array) -> Array:
    """`values.min(1)`. A reduction and its gradient would each be a kernel of their own."""
    return reduce(jnp.minimum, jnp.unstack(values, axis=1))


_GUIDES: dict[str, Callable[[Array], Array]] = {
    "lowest": _lowest,
    "mean": lambda values: values.mean(1),
    "first": lambda values: values[:, 0],
}


class Critic(Protocol):
    """Pools the outputs, `[R, C, N]`, of C critics on R samples, so as not to overestimate."""

    def returns(self, outputs: Array) -> Atoms:
        """What each critic says of the return, `[R, C, N]`."""

    def atoms(self, outputs: Array) -> Atoms:
        """The return that a target backs up, `[R, M]`."""

    def value(self, outputs: Array) -> Array:
        """What the actor maximises, `[R]`."""

    def fit(self, outputs: Array, targets: Atoms) -> Array:
        """The loss against targets, `[R, M]`, summed over the critics: `[R]`."""


@dataclass(frozen=True)
class Minimum:
    """Scalar critics, of which targets take the lowest (Fujimoto et al., 2018).

    Attributes:
        loss: `(q [R], targets [R]) -> [R]`.
        guide: Which of their values the actor climbs: "lowest", "mean" or "first".
    """

    loss: Callable[[Array, Array], Array]
    guide: Guide = "lowest"

    def returns(self, outputs: Array) -> Atoms:
        return Atoms(outputs)

    def atoms(self, outputs: Array) -> Atoms:
        return Atoms(_lowest(outputs))

    def value(self, outputs: Array) -> Array:
        return _GUIDES[self.guide](outputs[..., 0])

    def fit(self, outputs: Array, targets: Atoms) -> Array:
        return sum(self.loss(q, targets.mean()) for q in outputs[..., 0].T)  # type: ignore[return-value]


@dataclass(frozen=True)
class Truncated:
    """Quantile critics, whose pooled atoms lose their highest (Kuznetsov et al., 2020)."""

    loss: Callable[[Array, Array, Array], Array]
    dropped_per_critic: Annotated[
        int, About("How many of each critic's quantiles a target leaves out.", at_least=0)
    ] = 2

    def returns(self, outputs: Array) -> Atoms:
        return Atoms(outputs)

    def atoms(self, outputs: Array) -> Atoms:
        rows, critics, count = outputs.shape
        kept = critics * (count - self.dropped_per_critic)
        return Atoms(-jax.lax.top_k(-outputs.reshape(rows, -1), kept)[0])

    def value(self, outputs: Array) -> Array:
        return outputs.mean((1, 2))

    def fit(self, outputs: Array, targets: Atoms) -> Array:
        rows, critics, count = outputs.shape
        taus = jnp.broadcast_to(jnp.tile(midpoints(count), critics), (rows, critics * count))
        return self.loss(outputs.reshape(rows, -1), taus, targets.values) / count


@dataclass(frozen=True)
class CategoricalCritic:
    """Critics that give logits over evenly spaced returns (Palenicek et al., 2025).

    For each sample, a target takes the whole distribution of the critic with the lowest mean.

    Attributes:
        loss: `(logits [R, N], target_probs [R, N]) -> [R]`.
        guide: As in `Minimum`.
    """

    loss: Callable[[Array, Array], Array]
    low: Lowest = -5.0
    high: Highest = 5.0
    guide: Guide = "lowest"

    def __post_init__(self) -> None:
        check_support(self.low, self.high)

    @property
    def support(self) -> tuple[float, float]:
        """Its two ends."""
        return self.low, self.high

    def _support(self, outputs: Array) -> Array:
        return jnp.linspace(self.low, self.high, outputs.shape[-1])

    def returns(self, outputs: Array) -> Atoms:
        support = jnp.broadcast_to(self._support(outputs), outputs.shape)
        return Atoms(support, jax.nn.softmax(outputs))

    def atoms(self, outputs: Array) -> Atoms:
        return self.returns(taken(outputs, self.returns(outputs).mean().argmin(1)))

    def value(self, outputs: Array) -> Array:
        return _GUIDES[self.guide](self.returns(outputs).mean())

    def fit(self, outputs: Array, targets: Atoms) -> Array:
        assert targets.probs is not None, "targets come from `atoms`"
        probs = losses.categorical_projection(self._support(outputs), targets.values, targets.probs)
        return sum(self.loss(logits, probs) for logits in jnp.unstack(outputs, axis=1))  # type: ignore[return-value]
