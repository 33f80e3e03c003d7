"""Predict MinAtar Breakout's next frames from the current one and the actions to come."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

import jaxrl
from experiments.results import network_jobs, playing
from jaxrl import networks

CHANNELS, ACTIONS, STEPS = 4, 3, 12
HEADS = {  # A MinAtar pixel is 0 or 1.
    "ImageSoftmaxHead": (1, networks.ImageSoftmaxHead(CHANNELS, values=2)),
    "VideoSoftmaxHead": (2, networks.VideoSoftmaxHead(2, CHANNELS, values=2)),
}


class Predictor(nn.Module):
    """Three convolutions over the frame and the actions, then a pixel head."""

    head: nn.Module

    @nn.compact
    def __call__(self, frames: jax.Array, actions: jax.Array) -> jax.Array:
        moves = jax.nn.one_hot(actions, ACTIONS).reshape(len(actions), 1, 1, -1)
        x = jnp.concatenate([frames, jnp.tile(moves, (1, *frames.shape[1:3], 1))], -1)
        for _ in range(3):
            x = nn.relu(networks.Conv(24, (3, 3))(x))
        return self.head(x)


def clips(ahead: int, episodes: int, seed: int) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """From random play: a frame with the next actions, and the `[N, ahead]` frames that follow."""
    env = jaxrl.make_env("MinAtar/Breakout-v1")
    played = playing.play(env, playing.at_random(env), episodes, STEPS, seed)
    episode, start = np.nonzero(played.live[:, ahead:])
    later = episode[:, None], start[:, None] + np.arange(ahead)
    return (played.obs[episode, start], played.actions[later]), played.obs[:, 1:][later]


if __name__ == "__main__":
    for name in network_jobs.chosen(HEADS, __doc__):
        ahead, head = HEADS[name]
        model = jaxrl.fit(
            Predictor(head),
            lambda logits, frames: networks.pixel_cross_entropy(
                logits, frames.reshape(logits.shape[:-1])
            ),
            *clips(ahead, 2000, seed=0),
            steps=1200,
            learning_rate=5e-3,
        )
        inputs, truth = clips(ahead, 300, seed=1)
        predicted = np.reshape(networks.pixel_preview(model.predict(inputs)), truth.shape)
        learned, copied = (
            np.sum(guess != truth) / (len(truth) * ahead)
            for guess in (predicted, inputs[0][:, None])
        )
        network_jobs.report(
            name,
            f"predict {ahead} frame{'s' * (ahead > 1)} of MinAtar Breakout",
            f"{learned:.2f} wrong pixels a frame",
            f"{copied:.2f}, copying the last frame",
        )
