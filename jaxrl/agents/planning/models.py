"""What a search tries its moves in: the task itself, or a learned model of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl.agents.parts.rewards import RewardsOf
from jaxrl.agents.parts.updates import or_zero
from jaxrl.agents.planning.search import Expand, Node
from jaxrl.agents.planning.targets import Targets, turn_signs
from jaxrl.cpu import random
from jaxrl.distributions import Categorical
from jaxrl.errors import UsageError
from jaxrl.networks.network import merge_time
from jaxrl.networks.planning import Forecast
from jaxrl.settings import About, count
from jaxrl.types import Metrics, PyTree, TimeStep


@dataclass(frozen=True)
class Acting:
    """What an agent lends its model for one search or update.

    Attributes:
        forecast: Runs the network on a row, `[B]`.
        read: Runs its head alone.
        rewards_of: Gives rewards as the agent learns them, and discounts without a sign.
        gamma: The discount factor.
    """

    forecast: Callable[[TimeStep], Forecast]
    read: Callable[..., Forecast]
    rewards_of: RewardsOf
    gamma: float


@dataclass(frozen=True)
class TaskModel:
    """The task's own `step`, as in AlphaZero (Silver et al., 2018)."""

    unroll_steps: ClassVar = 0
    reads_simulator: ClassVar = True

    def head_arguments(self, actions: Array) -> tuple[Array, ...]:
        """What the head takes besides features, in order to follow actions `[K, R]`."""
        return ()

    def losses(
        self, acting: Acting, expected: Forecast, targets: Targets, rows: TimeStep
    ) -> Metrics:
        """What the model itself must learn of R samples, `[R]`, given their rows, `[T, R]`."""
        return {}

    def __call__(self, acting: Acting, row: TimeStep) -> tuple[Node, Expand]:
        """The root of a search from a row, and the way on from any node."""
        if (simulator := row.simulator) is None:
            raise UsageError("this agent searches the task; a wrapper must keep reads_simulator")

        def node(row: TimeStep, states: PyTree, is_over: Array) -> Node:
            expected = jax.tree.map(lambda x: or_zero(x[0], ~is_over), acting.forecast(row))
            prior = Categorical(expected.logits, row.action_mask)
            return Node(prior, expected.value, (states, row.to_move, is_over | row.last))

        def expand(key: Array, action: Array, state: PyTree) -> tuple[Array, Array, Node]:
            states, mover, was_over = state
            states, row = simulator.step(random.split(key, len(action)), states, action)
            after = node(row, states, was_over)
            rows = jax.tree.map(lambda x: jnp.stack([x, x]), row)
            reward, discount = (x[0] for x in acting.rewards_of(rows))
            discount *= turn_signs(mover, row.to_move)
            # No task need make sense after its end, so an end's value goes into its reward.
            reward += jnp.where(row.last & (discount != 0), discount * after.value, 0)
            return or_zero(reward, ~was_over), or_zero(discount, ~was_over & ~row.last), after

        return node(row, simulator.states, jnp.zeros_like(row.last)), expand


@dataclass(frozen=True)
class LearnedModel:
    """The head's own dynamics, as in MuZero (Schrittwieser et al., 2020).

    It does not know where episodes end, but learns that nothing is earned from there on. Its
    states are also drawn to those of the observations that follow, as in EfficientZero (Ye et al.,
    2021), here by their squared distance.

    Attributes:
        turns: The task is a game of turns, so the model also says who moves next.
    """

    turns: bool
    unroll_steps: Annotated[int, count("How many steps the model learns to look ahead.", 50)] = 5
    consistency_weight: Annotated[
        float, About("How closely the model's states must follow those of real steps.", at_least=0)
    ] = 1.0
    reads_simulator: ClassVar = False

    def head_arguments(self, actions: Array) -> tuple[Array, ...]:
        """As in `TaskModel`."""
        return (actions,)

    def losses(
        self, acting: Acting, expected: Forecast, targets: Targets, rows: TimeStep
    ) -> Metrics:
        """As in `TaskModel`."""
        errors = expected.reward - targets.reward
        terms = {"reward_loss": targets.total(errors**2, targets.has_reward)}
        if self.turns:
            turn = optax.sigmoid_binary_cross_entropy(expected.moves_again, targets.moves_again)
            terms["turn_loss"] = targets.total(turn, targets.has_next_move)
        guessed = expected.latent[1:]
        following = merge_time(jax.tree.map(lambda x: x[1 : len(guessed) + 1], rows))
        seen = acting.forecast(following).latent.reshape(guessed.shape)
        drift = targets.total(((guessed - seen) ** 2).sum(-1), targets.has_next_row)
        return terms | {"consistency_loss": self.consistency_weight * drift}

    def __call__(self, acting: Acting, row: TimeStep) -> tuple[Node, Expand]:
        """As in `TaskModel`."""

        def node(expected: Forecast, mask: Array | None = None) -> Node:
            logits, value, latent = expected.logits, expected.value, expected.latent
            return Node(Categorical(logits[-1], mask), value[-1], latent[-1])

        def expand(key: Array, action: Array, latent: Array) -> tuple[Array, Array, Node]:
            expected = acting.read(latent, action[None], True)
            reward, moves_again = expected.reward[0], expected.moves_again[0]
            # This is the mean of 1 and -1 under the model's belief.
            sign = jnp.tanh(moves_again / 2) if self.turns else jnp.ones_like(reward)
            return reward, acting.gamma * sign, node(expected)

        return node(acting.forecast(row), row.action_mask), expand
