"""One auxiliary loss on PPO, IQN and SAC: predicting how the observation will change."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import jaxrl

TASKS = {"ppo": "CartPole-v1", "iqn": "CartPole-v1", "sac": "Pendulum-v1"}


class Dynamics(nn.Module):
    """A forward model on the agent's own features."""

    @nn.compact
    def __call__(self, seen: jaxrl.parts.Seen) -> dict[str, jax.Array]:
        action = seen.action.reshape(len(seen.action), -1)
        hidden = nn.relu(nn.Dense(64)(jnp.concatenate([seen.features, action], -1)))
        change = nn.Dense(seen.obs.shape[-1])(hidden)
        return {"dynamics_loss": ((seen.obs + change - seen.next_obs) ** 2).mean(-1)}


def train(agent: str, steps: int | None = None) -> tuple[np.ndarray, float]:
    """The logged auxiliary loss and the final return. The budget is by default the tuned one."""
    result = jaxrl.train(agent, TASKS[agent], auxiliary=Dynamics(), steps=steps, progress=False)
    logged = result.metrics["dynamics_loss"]
    return logged[~np.isnan(logged)], result.eval_returns[0]


if __name__ == "__main__":
    for agent, task in TASKS.items():
        loss, score = train(agent)
        print(f"{agent} on {task}: loss from {loss[0]:.3g} to {loss[-1]:.3g}, return {score:.0f}")
