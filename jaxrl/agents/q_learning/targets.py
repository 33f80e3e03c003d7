"""Target rules, which say what is backed up, and how the target network follows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Protocol

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl import losses
from jaxrl.agents.parts.batch import Batch
from jaxrl.agents.q_learning.value_models import Atoms, taken
from jaxrl.distributions import Categorical, EpsilonGreedy, greedy
from jaxrl.networks.network import Weights
from jaxrl.settings import About, share
from jaxrl.types import Step


class TargetRule(Protocol):
    """Turns the return of each next action into the return of a transition."""

    def __call__(
        self, batch: Batch, after: Atoms, scores: Array, source_scores: Callable[[], Array]
    ) -> Atoms:
        """The target, `[R, M]`.

        Args:
            batch: The transitions.
            after: The target network's returns at their destinations, `[R, A, M]`.
            scores: What actions are chosen by there, `[R, A]`.
            source_scores: Gives the scores at their sources, `[R, A]`.
        """


def _backed_up(batch: Batch, after: Atoms, policy: Array, bonus: Array | float) -> Atoms:
    """`reward + bonus + discount * after`, with `after` averaged over a policy, `[R, A]`."""
    values, probs = jax.tree.map(
        lambda x: (policy[..., None] * x).sum(1), (after.values, after.probs)
    )
    return Atoms((batch.reward + bonus)[:, None] + batch.discount[:, None] * values, probs)


@dataclass(frozen=True)
class Greedy:
    """Back up the whole return distribution of the legal action with the best score."""

    def __call__(
        self, batch: Batch, after: Atoms, scores: Array, source_scores: Callable[[], Array]
    ) -> Atoms:
        best = jax.nn.one_hot(greedy(scores, batch.next_mask), scores.shape[-1])
        return _backed_up(batch, after, best, 0.0)


@dataclass(frozen=True)
class Munchausen:
    """Back up a soft value, and pay the log-policy as a bonus (Vieillard et al., 2020).

    With `pi = softmax(scores / temperature)` and `l = temperature * log pi`, the target is
    `r + alpha * max(l(s, a), clip) + discount * sum_b pi(b) * (Z(s', b) - l(s', b))`.
    """

    temperature: Annotated[
        float, About("The softmax temperature of the policy in Munchausen's target.", above=0)
    ] = 0.03
    alpha: Annotated[float, share("The scale of the Munchausen bonus.")] = 0.9
    clip: Annotated[
        float, About("The lower bound of Munchausen's bonus, before scaling.", at_most=0)
    ] = -1.0

    def __call__(
        self, batch: Batch, after: Atoms, scores: Array, source_scores: Callable[[], Array]
    ) -> Atoms:
        policy = Categorical(scores / self.temperature, batch.next_mask)
        log_probs = Categorical(source_scores() / self.temperature, batch.mask).log_probs
        bonus = self.alpha * jnp.maximum(
            self.temperature * taken(log_probs, batch.action), self.clip
        )
        bonus += batch.discount * self.temperature * policy.entropy()
        return _backed_up(batch, after, policy.probs, bonus)


@dataclass(frozen=True)
class Retrace:
    """Follow a replayed sequence as far as its actions stay likely (Munos et al., 2016).

    It needs sequences of one-step transitions, with the chance that each action had.
    """

    trace_decay: Annotated[float, share("The lambda of Retrace's return.")] = 0.95
    epsilon: Annotated[float, share("The epsilon of the policy whose values are learned.")] = 0.01

    def __call__(
        self, batch: Batch, after: Atoms, scores: Array, source_scores: Callable[[], Array]
    ) -> Atoms:
        assert batch.probability is not None, "its agent keeps the probabilities"

        def in_time(samples: Array) -> Array:
            return samples.reshape(batch.length, -1)

        def of_next(samples: Array) -> Array:
            return jnp.roll(in_time(samples), -1, 0).ravel()

        policy, q = EpsilonGreedy(scores, self.epsilon, batch.next_mask), after.mean()
        action, chance = (
            of_next(batch.action),
            of_next(jnp.where(batch.valid, batch.probability, 1)),
        )
        returns = losses.retrace(
            in_time(batch.reward),
            in_time(batch.discount),
            in_time((policy.probs * q).sum(-1)),
            in_time(taken(q, action)),
            in_time(policy.log_prob(action) - jnp.log(chance)),
            self.trace_decay,
            valid=in_time(batch.valid),
            stop_gradient=False,
        )
        return Atoms(returns.reshape(-1, 1))


@dataclass(frozen=True)
class Conservative:
    """`alpha` times CQL's penalty on the values of the sources, `[R, A]`."""

    alpha: Annotated[
        float,
        About(
            "The weight of the conservative penalty, against a loss summed over quantiles.",
            at_least=0,
        ),
    ] = 1.0

    def __call__(self, q: Array, batch: Batch) -> Array:
        return self.alpha * losses.conservative_penalty(q, batch.action, mask=batch.mask)


@dataclass(frozen=True)
class TargetNetwork:
    """A copy of the weights that lags behind them.

    It moves by `polyak_rate` after each update; or else it is replaced after each period of
    environment steps; or, if that is 0, there is none and the online weights serve.
    """

    target_period_steps: Annotated[
        int, About("Copy the target network every so many steps. With 0 there is none.", at_least=0)
    ] = 256
    polyak_rate: Annotated[
        float | None,
        About(
            "How far the target networks move at each update. With `none` they are copied instead.",
            above=0,
            at_most=1,
        ),
    ] = None

    def init(self, weights: Weights) -> Weights | None:
        """The copy before training."""
        return weights if self.target_period_steps or self.polyak_rate is not None else None

    def after_rollout(self, target: Weights | None, weights: Weights, step: Step) -> Weights | None:
        """The copy after an iteration."""
        if target is None or self.polyak_rate is not None:
            return target
        return optax.tree.where(step.crosses(self.target_period_steps), weights, target)
