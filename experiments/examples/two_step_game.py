"""A JAX task of your own with two players: the two-step game of Rashid et al. (2018).

The first player chooses between a state that always pays 7, and one that pays 8 only if both
players then take action 1. A sum of their values cannot represent that, and QMIX's mixer can.

python -m experiments.examples.two_step_game
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from gymnasium import spaces

import jaxrl

PLAYERS = "one", "two"
PAYOFFS = [[[0, 0], [0, 0]], [[7, 7], [7, 7]], [[0, 1], [1, 8]]]


@dataclass(frozen=True)
class TwoStepGame:
    spec = jaxrl.EnvSpec(
        players=PLAYERS, observation_space=spaces.Discrete(3), action_space=spaces.Discrete(2)
    )

    def reset(self, key: jax.Array) -> Any:
        return jnp.int32(0), dict.fromkeys(PLAYERS, jaxrl.TimeStep.start(jnp.int32(0)))

    def step(self, key: jax.Array, state: jax.Array, actions: dict[str, jax.Array]) -> Any:
        reward = jnp.array(PAYOFFS)[state, actions["one"], actions["two"]]
        after = jnp.where(state == 0, 1 + actions["one"], state)
        row = jaxrl.TimeStep.arrive(after, reward, terminated=state > 0)
        return after, dict.fromkeys(PLAYERS, row)


def train(agent: str, **settings: Any) -> Any:
    """With uniform exploration throughout, as in the paper."""
    return jaxrl.train(agent, TwoStepGame(), epsilon_end=1.0, steps=20_000, **settings)


if __name__ == "__main__":
    for agent in "vdn", "qmix":
        print(agent, train(agent, seeds=3, progress=False).eval_returns)
