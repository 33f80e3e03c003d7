"""SAC with critics of another architecture: residual blocks after layer norm, as in SimBa."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

import jaxrl


class ResidualCritic(nn.Module):
    """One critic. jaxrl gives each of the ensemble its own weights, and runs them as one."""

    width: int = 32

    @nn.compact
    def __call__(self, obs: jax.Array, action: jax.Array) -> jax.Array:
        x = nn.Dense(self.width)(jnp.concatenate([obs, action], -1))
        x += nn.Dense(self.width)(nn.relu(nn.Dense(2 * self.width)(nn.LayerNorm()(x))))
        return nn.Dense(1)(nn.LayerNorm()(x))


def residual_sac(spec: jaxrl.EnvSpec, width: int = 32, **settings: Any) -> jaxrl.Agent:
    """Three such critics, with a rate of their own, of which two make each target."""
    ours = {"num_critics": 3, "target_critics": 2, "critic_learning_rate": 3e-3}
    return jaxrl.agents.sac(spec, critic_network=ResidualCritic(width), **ours | settings)


if __name__ == "__main__":
    print("final return:", jaxrl.train(residual_sac, "Pendulum-v1").eval_returns[0])
