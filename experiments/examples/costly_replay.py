"""A reward that pays for the task's cost, at a price that rises as DQN trains.

The price is applied to each replayed batch, so old steps are learned at today's price.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from gymnasium import spaces

import jaxrl


@dataclass(frozen=True)
class Toll:
    """One choice: the free road pays 1, and the toll road pays 2 and reports a cost of 1."""

    spec = jaxrl.EnvSpec(observation_space=spaces.Box(0, 1, (1,)), action_space=spaces.Discrete(2))

    def reset(self, key: jax.Array) -> Any:
        return None, jaxrl.TimeStep.start(jnp.ones(1))

    def step(self, key: jax.Array, state: None, action: jax.Array) -> Any:
        info = {"cost": action}
        return None, jaxrl.TimeStep.arrive(jnp.ones(1), 1 + action, terminated=True, info=info)


def thrifty_dqn(spec: jaxrl.EnvSpec, price: float = 0.0, **settings: Any) -> jaxrl.Agent:
    """Like any float setting, `price` can be given a schedule."""

    def on_batch(key: jax.Array, own: None, batch: jaxrl.Rollout) -> jaxrl.Rollout:
        rows: Any = batch.timestep
        reward = rows.reward - price * rows.info["cost"]
        return replace(batch, timestep=replace(rows, reward=reward))

    return jaxrl.wrap(jaxrl.agents.dqn(spec, **settings), "thrifty", on_batch=on_batch)


if __name__ == "__main__":
    for price in 0.0, "linear:0:3:0.5":
        result = jaxrl.train(thrifty_dqn, Toll(), price=price, steps=10_000)
        print(f"at price {price}, the cost is", result.summary["runs"][0]["eval_info"]["cost"])
