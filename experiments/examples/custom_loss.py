"""A new loss for QR-DQN: expectile regression (Rowland et al., 2019), in place of quantiles.

`python experiments/examples/custom_loss.py` trains it with priorities and n-step returns. It
also takes every flag:
`jaxrl train experiments.examples.custom_loss:expectile CartPole-v1 --prioritized`.
"""

from typing import Any

import jax
import jax.numpy as jnp

import jaxrl


def expectile_loss(estimates: jax.Array, taus: jax.Array, targets: jax.Array) -> jax.Array:
    """`|tau - (u < 0)| * u^2` with `u = target - estimate`: `[B, N], [B, N], [B, M] -> [B]`."""
    errors = jax.lax.stop_gradient(targets)[:, None, :] - estimates[:, :, None]
    return (jnp.abs(taus[:, :, None] - (errors < 0)) * errors**2).mean(-1).sum(-1)


def expectile(spec: jaxrl.EnvSpec, **settings: Any) -> jaxrl.Agent:
    """QR-DQN with that loss. It backs up expectiles as if they were samples, the naive form."""
    return jaxrl.agents.qrdqn(spec, loss=expectile_loss, **settings)


if __name__ == "__main__":
    result = jaxrl.train(expectile, "CartPole-v1", prioritized=True, n_step=3, seeds=2)
    print("final returns:", result.eval_returns)
