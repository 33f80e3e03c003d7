"""Value models: what a head's output says about returns, and the loss that teaches it.

`read(*arguments)` runs the head on the features of R samples. A is the number of actions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Protocol, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import losses, settings
from jaxrl.agents.parts.histogram import BEYOND_SUPPORT, Highest, Lowest, check_support, is_beyond
from jaxrl.cpu import random
from jaxrl.errors import UsageError
from jaxrl.settings import About
from jaxrl.types import Metrics

Read: TypeAlias = Callable[..., Any]

_EXAMPLE_FRACTIONS = 8


@dataclass(frozen=True)
class Atoms:
    """A discrete distribution of the return: values in order of their fraction, `[..., N]`.

    `probs` has the same shape, or is None where the atoms are equally likely.
    """

    values: Array
    probs: Array | None = None

    def mean(self) -> Array:
        """`[...]`."""
        return self.values.mean(-1) if self.probs is None else (self.values * self.probs).sum(-1)

    def map(self, function: Callable[[Array], Array]) -> "Atoms":
        """The distribution of an increasing function of the return."""
        return Atoms(function(self.values), self.probs)

    def quantiles(self, taus: Array) -> Array:
        """The atoms in which the fractions `taus`, `[K]` or `[..., K]`, fall: `[..., K]`."""
        count = self.values.shape[-1]
        taus = jnp.broadcast_to(taus, (*self.values.shape[:-1], taus.shape[-1]))
        if self.probs is None:
            index = (taus * count).astype(jnp.int32)
        else:
            index = (self.probs.cumsum(-1)[..., None, :] < taus[..., None]).sum(-1)
        return jnp.take_along_axis(self.values, index.clip(0, count - 1), -1)


def spread_quantiles(atoms: Atoms, taus: Array) -> Array:
    """The quantiles, `[..., K]`, of evenly spaced atoms whose mass is spread between neighbours.

    This suits a support in normalised units, whose atoms are no particular returns.
    """
    assert atoms.probs is not None, "a support has probabilities"
    width, above = atoms.values[..., 1:2] - atoms.values[..., :1], atoms.probs.cumsum(-1)
    taus = jax.lax.broadcast_to_rank(taus[:, None], above.ndim + 1)
    inside = (taus - (above - atoms.probs)[..., None, :]) / (atoms.probs[..., None, :] + 1e-30)
    return atoms.values[..., :1] + width * (inside.clip(0, 1).sum(-1) - 0.5)


def support_metrics(part: Any, targets: Atoms, valid: Array) -> Metrics:
    """If a part has a `support`, the share of the targets, `[R, M]`, that is beyond its ends."""
    if (support := getattr(part, "support", None)) is None:
        return {}
    return {
        BEYOND_SUPPORT: losses.masked_mean(targets.map(partial(is_beyond, support)).mean(), valid)
    }


@dataclass(frozen=True)
class Fit:
    """How the prediction for the actions taken meets its target.

    Attributes:
        loss: `[R]`.
        error: The size of the mistake, from which replay takes priorities, `[R]`.
        prediction: `[R, N]`.
    """

    loss: Array
    error: Array
    prediction: Atoms


class ValueModel(Protocol):
    """One way to represent the return of each action.

    `read(*arguments)` runs the agent's head on R samples. A is the number of actions.
    """

    def head_arguments(self) -> tuple[Array, ...]:
        """What the head takes after the features, as an example to initialise or inspect it."""

    def atoms(self, read: Read, key: Array | None = None) -> Atoms:
        """`[R, A, N]`. With a key they are a target for `fit`, and may be samples."""

    def quantiles(self, read: Read, taus: Array) -> Array:
        """`[K] -> [R, A, K]`."""

    def fit(self, read: Read, key: Array, action: Array, target: Atoms) -> Fit:
        """Compare the prediction for `action`, `[R]`, with `target`, `[R, M]`."""


def midpoints(count: int) -> Array:
    """The middles of `count` equal parts of [0, 1]."""
    return (jnp.arange(count) + 0.5) / count


def taken(by_action: Array, action: Array) -> Array:
    """`[R, A, ...], [R] -> [R, ...]`. A sum, since a gather's gradient is a slow scatter."""
    chosen = jax.nn.one_hot(action, by_action.shape[1], dtype=bool)
    return jnp.where(jnp.expand_dims(chosen, range(2, by_action.ndim)), by_action, 0).sum(1)


def _stratified(key: Array, rows: int, count: int) -> Array:
    """For each row, one uniform fraction in each of `count` equal parts of [0, 1]."""
    return (jnp.arange(count)[None] + jax.random.uniform(random.fused(key), (rows, count))) / count


@dataclass(frozen=True)
class _Model:
    loss: Callable[..., Array]

    def head_arguments(self) -> tuple[Array, ...]:
        return ()

    def atoms(self, read: Read, key: Array | None = None) -> Atoms:
        raise NotImplementedError

    def quantiles(self, read: Read, taus: Array) -> Array:
        return self.atoms(read).quantiles(taus)


@dataclass(frozen=True)
class Scalar(_Model):
    """The head gives expected returns, `[R, A]`. The loss is `loss(q [R], targets [R])`.

    If the head gives logits over bins, `[R, A, K]`, the loss takes those, and `mean` turns them
    into values between the ends of its `support`.
    """

    mean: Callable[[Array], Array] = jnp.asarray
    support: tuple[float, float] | None = None

    def atoms(self, read: Read, key: Array | None = None) -> Atoms:
        return Atoms(self.mean(read())[..., None])

    def fit(self, read: Read, key: Array, action: Array, target: Atoms) -> Fit:
        output, targets = taken(read(), action), target.mean()
        q = self.mean(output)
        return Fit(self.loss(output, targets), targets - q, Atoms(q[:, None]))


@dataclass(frozen=True)
class FixedSupport(_Model):
    """The head gives logits over `count` evenly spaced returns (Bellemare et al., 2017).

    The loss is `loss(logits [R, N], target_probs [R, N])`.
    """

    low: Lowest = -100.0
    high: Highest = 100.0
    count: Annotated[
        int, About("How many returns the categorical distribution is over.", at_least=2)
    ] = 101

    def __post_init__(self) -> None:
        check_support(self.low, self.high)

    @property
    def support(self) -> tuple[float, float]:
        """Its two ends."""
        return self.low, self.high

    def _distribution(self, logits: Array) -> Atoms:
        return Atoms(jnp.broadcast_to(self._support(), logits.shape), jax.nn.softmax(logits))

    def _support(self) -> Array:
        return jnp.linspace(self.low, self.high, self.count)

    def atoms(self, read: Read, key: Array | None = None) -> Atoms:
        return self._distribution(read())

    def fit(self, read: Read, key: Array, action: Array, target: Atoms) -> Fit:
        assert target.probs is not None, "targets come from `atoms`"
        logits = taken(read(), action)
        probs = losses.categorical_projection(self._support(), target.values, target.probs)
        loss = self.loss(logits, probs)
        return Fit(loss, loss, self._distribution(logits))


@dataclass(frozen=True)
class FixedQuantiles(_Model):
    """The head gives the quantiles at N midpoints (Dabney, Rowland et al., 2018).

    The loss, as for the models below, is `loss(quantiles [R, N], taus [R, N], targets [R, M])`.
    """

    def atoms(self, read: Read, key: Array | None = None) -> Atoms:
        return Atoms(read())

    def fit(self, read: Read, key: Array, action: Array, target: Atoms) -> Fit:
        quantiles = taken(read(), action)
        taus = jnp.broadcast_to(midpoints(quantiles.shape[-1]), quantiles.shape)
        loss = self.loss(quantiles, taus, target.values)
        return Fit(loss, loss, Atoms(quantiles))


@dataclass(frozen=True)
class SampledQuantiles(_Model):
    """The head gives the quantile at any fraction (Dabney, Ostrovski et al., 2018).

    An update draws `count` fractions, and others for its target, stratified. Acting uses
    midpoints, so the greedy policy is deterministic.
    """

    count: int
    num_target_quantiles: Annotated[int, settings.count("How many returns a target samples.")] = 8
    num_acting_quantiles: Annotated[int, settings.count("How many quantiles score an action.")] = 32
    shared_fractions: Annotated[
        bool, About("Draw the quantiles' fractions once for a whole batch, which is faster.")
    ] = True

    def head_arguments(self) -> tuple[Array, ...]:
        return (midpoints(_EXAMPLE_FRACTIONS),)

    def atoms(self, read: Read, key: Array | None = None) -> Atoms:
        if key is None:
            return Atoms(read(midpoints(self.num_acting_quantiles)))
        rows = len(jax.eval_shape(read, midpoints(1)))
        return Atoms(read(self._fractions(key, rows, self.num_target_quantiles)))

    def quantiles(self, read: Read, taus: Array) -> Array:
        return read(taus)

    def fit(self, read: Read, key: Array, action: Array, target: Atoms) -> Fit:
        taus = self._fractions(key, len(action), self.count)
        quantiles = taken(read(taus), action)
        loss = self.loss(quantiles, jnp.broadcast_to(taus, quantiles.shape), target.values)
        return Fit(loss, loss, Atoms(quantiles))

    def _fractions(self, key: Array, rows: int, count: int) -> Array:
        taus = _stratified(key, 1 if self.shared_fractions else rows, count)
        return taus[0] if self.shared_fractions else taus


class ProposingHead(nn.Module):
    """An implicit quantile head, and logits for the widths of `count` intervals of fractions.

    The logits are multiplied by `rate`. Under Adam that slows their learning by the same factor,
    which FQF needs, without a second optimizer.
    """

    quantiles: nn.Module
    count: int
    rate: Annotated[
        float, About("The learning rate of the fractions, as a share of the network's.", at_least=0)
    ] = 0.01

    def __post_init__(self) -> None:
        if self.count < 2:
            raise UsageError("num_quantiles must be at least 2, or there is no fraction to learn")
        super().__post_init__()

    @nn.compact
    def __call__(self, features: Array, taus: Array | None) -> Array:
        """The quantiles at `taus`, `[R, A, K]`; or for None the logits, `[R, count]`."""
        propose = nn.Dense(self.count, kernel_init=nn.initializers.zeros, name="fractions")
        logits = self.rate * propose(jax.lax.stop_gradient(features))
        return logits if taus is None else self.quantiles(features, taus)


@dataclass(frozen=True)
class LearnedQuantiles(_Model):
    """A `ProposingHead` chooses each state's fractions (Yang et al., 2019).

    The return is a staircase with steps of unequal width, and targets are samples from it.
    """

    fraction_entropy: Annotated[
        float, About("The weight of the bonus that keeps fractions apart.", at_least=0)
    ] = 0.01

    def head_arguments(self) -> tuple[Array, ...]:
        return (midpoints(_EXAMPLE_FRACTIONS),)

    def atoms(self, read: Read, key: Array | None = None) -> Atoms:
        widths = jax.nn.softmax(read(None))
        values = read(widths.cumsum(-1) - widths / 2)
        staircase = Atoms(values, jnp.broadcast_to(widths[:, None], values.shape))
        if key is None:
            return staircase
        return Atoms(staircase.quantiles(_stratified(key, *widths.shape)[:, None]))

    def quantiles(self, read: Read, taus: Array) -> Array:
        """Lines between the middles of the steps. A step itself is off by half its height."""
        widths = jax.nn.softmax(read(None))
        middles = widths.cumsum(-1) - widths / 2
        of_actions = jax.vmap(jnp.interp, (None, None, 0))
        return jax.vmap(of_actions, (None, 0, 0))(taus, middles, read(middles))

    def fit(self, read: Read, key: Array, action: Array, target: Atoms) -> Fit:
        logits = read(None)
        widths = jax.nn.softmax(logits)
        edges = widths.cumsum(-1)
        taus, inner = jax.lax.stop_gradient(edges - widths / 2), edges[:, :-1]
        quantiles = taken(read(taus), action)
        at_edges = taken(read(jax.lax.stop_gradient(inner)), action)
        proposal = losses.fraction_loss(inner, at_edges, quantiles)
        proposal -= self.fraction_entropy * losses.entropy(logits)
        loss = self.loss(quantiles, taus, target.values)
        # The proposal reads the head at the edges, so it must be taught there too.
        others = proposal + self.loss(at_edges, jax.lax.stop_gradient(inner), target.values)
        total = loss + (others - jax.lax.stop_gradient(others))  # Only their gradient is added.
        return Fit(total, loss, Atoms(quantiles, widths))
