"""Train PPO on CartPole, then on a heavier, longer pole: from those weights, and from scratch."""

import tempfile

import numpy as np

import jaxrl


def returns(steps: int = 200_000, seeds: int = 4) -> dict[str, np.ndarray]:
    """Each seed's final return on the second task, which gets a fortieth of the first's steps."""
    heavy = jaxrl.make_env("CartPole-v1", pole_mass=0.5, half_length=1.0)
    options = {"seeds": seeds, "progress": False}
    with tempfile.TemporaryDirectory() as first:
        jaxrl.train("ppo", "CartPole-v1", steps=steps, out=first, **options)
        return {
            name: jaxrl.train(
                "ppo", heavy, steps=steps // 40, init_from=start, **options
            ).eval_returns
            for name, start in {"fine-tuned": first, "from scratch": None}.items()
        }


if __name__ == "__main__":
    for name, scores in returns().items():
        print(f"{name}: {scores.round()}")
