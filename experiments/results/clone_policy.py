"""Clone a trained policy from rendered frames, with each narrow image classifier.

The teacher is PPO on Catch's three numbers. The students see only pictures.
"""

import jax
import numpy as np
import optax
from flax import linen as nn

import jaxrl
from experiments.results import network_jobs, playing
from experiments.results.catch import STEPS, Catch
from jaxrl import networks

STUDENTS = {  # Each with the side of its pictures.
    "vgg11:0.125": 32,
    "vgg19:0.125": 32,
    "overfeat:0.0625": 72,
    "inception-v3:0.125": 75,
}
FIT_STEPS, ACTIONS = 600, 3


class Student(nn.Module):
    """A classifier as a torso, under one layer of logits."""

    network: str

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        torso = networks.architecture(self.network).torso.copy()
        return nn.Dense(ACTIONS)(torso(images, train).reshape(len(images), -1))


def demonstrations(teacher: jaxrl.Policy, env: Catch, count: int, seed: int) -> tuple:
    """Frames of random play, which visits every state, and what the teacher would do in each."""
    played = playing.play(Catch(), playing.at_random(env), count, STEPS, seed)
    actions = np.array([teacher.act(obs)[0] for obs in played.obs.reshape(-1, 3)])
    return np.asarray(jax.vmap(env.observe)(jax.tree.map(np.ravel, played.states))), actions


def clone(name: str, teacher: jaxrl.Policy) -> None:
    """Fit a student, and score it on frames that it never saw."""
    env = Catch("image", STUDENTS[name])
    frames, actions = demonstrations(teacher, env, 1500, seed=0)
    new_frames, new_actions = demonstrations(teacher, env, 300, seed=1)
    student = jaxrl.fit(
        Student(name),
        optax.softmax_cross_entropy_with_integer_labels,
        frames,
        actions,
        steps=FIT_STEPS,
        optimizer=optax.adam(optax.cosine_decay_schedule(1e-3, FIT_STEPS)),
        weight_decay=3e-4,
    )
    accuracy = np.mean(student.predict(new_frames, batch_size=50).argmax(-1) == new_actions)
    commonest = np.mean(new_actions == np.bincount(actions).argmax())
    network_jobs.report(
        name,
        f"copy a policy from {env.side}x{env.side} frames",
        f"{accuracy:.1%} of actions",
        f"{commonest:.1%}, the commonest action",
    )


if __name__ == "__main__":
    names = network_jobs.chosen(STUDENTS, __doc__)
    trained = jaxrl.train("ppo", Catch(), steps=100_000, progress=False)
    print("the teacher's return is", trained.eval_returns[0])
    for name in names:
        clone(name, trained.policy())
