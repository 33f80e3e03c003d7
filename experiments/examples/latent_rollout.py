"""An auxiliary loss over five steps: a model must follow the target encoder's features."""

import flax.linen as nn
import jax
import jax.numpy as jnp

import jaxrl


class LatentRollout(nn.Module):
    """From a sample's features and its next actions, it predicts the features that follow."""

    num_actions: int
    horizon = 5  # This asks for `seen.window`.

    @nn.compact
    def __call__(self, seen: jaxrl.parts.Seen) -> dict[str, jax.Array]:
        window, latent, loss = seen.window, seen.features, jnp.zeros(len(seen.features))
        later = seen.encode(window.timestep.obs[1:], target=True)
        model = nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(latent.shape[-1])])
        for action, wanted, valid in zip(window.action, later, window.valid, strict=True):
            latent += model(jnp.hstack([latent, jax.nn.one_hot(action, self.num_actions)]))
            loss += jnp.where(valid, jnp.square(latent - wanted).mean(-1), 0)
        return {"latent_loss": loss / self.horizon}


def train(steps: int | None = None) -> jaxrl.Result:
    """DQN with that loss, for the tuned budget unless `steps` is given."""
    return jaxrl.train("dqn", "CartPole-v1", auxiliary=LatentRollout(2), steps=steps)


if __name__ == "__main__":
    print("final return:", train().eval_returns[0])
