"""How replay chooses among its slots."""

from dataclasses import dataclass, replace
from typing import Annotated, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl import schedules
from jaxrl.cpu import random
from jaxrl.replay import sum_tree
from jaxrl.settings import About, share
from jaxrl.types import PyTree

_LEAST_PRIORITY = 1e-6


@dataclass(frozen=True)
class Span:
    """The slots that may be drawn: `count` of them from `start`, in a ring of `size`."""

    start: Array
    count: Array
    size: int


class Sampler(Protocol):
    """Chooses slots. Randomness is drawn apart, so that many updates can draw theirs at once."""

    def init(self, size: int) -> PyTree:
        """The state for `size` slots, none usable yet."""

    def reset(self, state: PyTree, slots: Array, usable: Array) -> PyTree:
        """These slots have new contents, which are usable or not."""

    def draw(self, key: Array, span: Span, shape: tuple[int, ...]) -> Array:
        """The random numbers for `shape[:-1]` batches of `shape[-1]` samples."""

    def choose(self, state: PyTree, draws: Array, fraction: Array) -> tuple[Array, Array]:
        """One batch's slots and importance weights, `fraction` of the way through the run."""

    def update(self, state: PyTree, slots: Array, errors: Array) -> PyTree:
        """Take note of the errors that learning met at these slots. NaN stands for none."""


@dataclass(frozen=True)
class Uniform:
    """Every usable slot is equally likely."""

    def init(self, size: int) -> None:
        return None

    def reset(self, state: None, slots: Array, usable: Array) -> None:
        return None

    def draw(self, key: Array, span: Span, shape: tuple[int, ...]) -> Array:
        return (
            span.start + jax.random.randint(random.fused(key), shape, 0, span.count)
        ) % span.size

    def choose(self, state: None, draws: Array, fraction: Array) -> tuple[Array, Array]:
        return draws, jnp.ones(draws.shape)

    def update(self, state: None, slots: Array, errors: Array) -> None:
        return None


@register_dataclass
@dataclass(frozen=True)
class Priorities:
    """Each slot's priority raised to the exponent, and the largest such value ever set."""

    tree: sum_tree.SumTree
    largest: Array


@dataclass(frozen=True)
class Prioritized:
    """Proportional prioritised replay (Schaul et al., 2016).

    A slot is drawn in proportion to `(|error| + 1e-6) ** exponent`, and a new one gets the
    largest priority so far. Importance weights are `probability ** -beta`, divided by the
    largest in the batch; with `anneal`, beta rises from `importance_exponent` to 1 over the run.
    """

    exponent: Annotated[
        float,
        About("The power that priorities are raised to. With 0 replay is uniform.", at_least=0),
    ] = 0.6
    importance_exponent: Annotated[
        float, share("The power of importance weights at the start of training.")
    ] = 0.4
    anneal: Annotated[bool, About("Raise the power of importance weights to 1 in the run.")] = True

    def init(self, size: int) -> Priorities:
        return Priorities(sum_tree.empty(size), jnp.ones(()))

    def reset(self, state: Priorities, slots: Array, usable: Array) -> Priorities:
        weights = jnp.where(usable, state.largest, 0.0)
        return replace(state, tree=sum_tree.set_weights(state.tree, slots, weights))

    def draw(self, key: Array, span: Span, shape: tuple[int, ...]) -> Array:
        strata = jnp.broadcast_to(jnp.arange(shape[-1]), shape)
        return (strata + jax.random.uniform(random.fused(key), shape)) / shape[-1]

    def choose(self, state: Priorities, draws: Array, fraction: Array) -> tuple[Array, Array]:
        slots = sum_tree.find(state.tree, draws)
        priorities = sum_tree.get(state.tree, slots)
        beta = schedules.linear(fraction * self.anneal, self.importance_exponent, 1.0)
        return slots, jnp.where(priorities > 0, (priorities.min() / priorities) ** beta, 0.0)

    def update(self, state: Priorities, slots: Array, errors: Array) -> Priorities:
        weights = (jnp.abs(errors) + _LEAST_PRIORITY) ** self.exponent
        # A slot that has become unusable since it was drawn stays so, and NaN changes nothing.
        before = sum_tree.get(state.tree, slots)
        weights = jnp.where((before > 0) & ~jnp.isnan(errors), weights, before)
        tree = sum_tree.set_weights(state.tree, slots, weights)
        return Priorities(tree, jnp.maximum(state.largest, weights.max()))


@dataclass(frozen=True)
class Together:
    """Draws a slot by another sampler, and takes all `size` slots of its group: a whole team."""

    sampler: Sampler
    size: int

    def init(self, size: int) -> PyTree:
        return self.sampler.init(size)

    def reset(self, state: PyTree, slots: Array, usable: Array) -> PyTree:
        return self.sampler.reset(state, slots, usable)

    def draw(self, key: Array, span: Span, shape: tuple[int, ...]) -> Array:
        return self.sampler.draw(key, span, (*shape[:-1], shape[-1] // self.size))

    def choose(self, state: PyTree, draws: Array, fraction: Array) -> tuple[Array, Array]:
        slots, weights = self.sampler.choose(state, draws, fraction)
        members = (slots // self.size * self.size)[:, None] + jnp.arange(self.size)[None]
        return members.ravel(), jnp.repeat(weights, self.size)

    def update(self, state: PyTree, slots: Array, errors: Array) -> PyTree:
        return self.sampler.update(state, slots, errors)
