"""A peer's PPO with RL Baselines3 Zoo's settings: `python zoo.py sb3|sbx ENV` prints its score."""

import importlib
import sys

from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

ZOO = {  # Environments, steps, and the keywords.
    "CartPole-v1": (
        8,
        100_000,
        {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
        | {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left},
    ),
    "LunarLander-v3": (
        16,
        1_000_000,
        {"n_steps": 1024, "batch_size": 64, "n_epochs": 4, "gamma": 0.999, "gae_lambda": 0.98}
        | {"ent_coef": 0.01},
    ),
}

if __name__ == "__main__":
    peer, env = sys.argv[1:]
    library = importlib.import_module({"sb3": "stable_baselines3"}.get(peer, peer))
    count, steps, keywords = ZOO[env]
    model = library.PPO("MlpPolicy", make_vec_env(env, count, seed=0), seed=0, **keywords)
    model.learn(steps, log_interval=None)
    print(float(evaluate_policy(model, make_vec_env(env, 20, seed=1000), 20)[0]))
