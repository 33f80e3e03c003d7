"""A peer's PPO until it solves a task. It runs in the peer's environment.

`python zoo.py sb3|sbx RACE SEED` takes a `solved.Race` as JSON, and prints the steps that it
took, or null if its budget ended first.
"""

import importlib
import json
import sys
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy


def make_tasks(name: str, count: int, seed: int) -> Any:
    """Copies of a task with no render mode.

    Stable-Baselines3 sets one by default, and LunarLander then simulates its exhaust as well.
    """
    return make_vec_env(name, count, seed=seed, env_kwargs={"render_mode": None})


class ExitWhenSolved(BaseCallback):
    """Evaluates just after an update, as jaxrl does."""

    def __init__(self, race: dict[str, Any]) -> None:
        super().__init__()
        self.race, self.tasks = race, make_tasks(race["env"], race["episodes"], seed=1000)

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        steps = self.model.num_timesteps
        if steps and steps % self.race["eval_every"] == 0:
            score, _ = evaluate_policy(self.model, self.tasks, self.race["episodes"])
            if score >= self.race["threshold"]:
                print(steps)
                sys.exit()


if __name__ == "__main__":
    peer, race, seed = sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3])
    library, zoo = (
        importlib.import_module({"sb3": "stable_baselines3"}.get(peer, peer)),
        race["zoo"],
    )

    def schedule(start: float) -> Any:
        return (lambda left: start * left) if zoo["anneal_learning_rate"] else start

    model = library.PPO(
        "MlpPolicy",
        make_tasks(race["env"], zoo["num_envs"], seed=seed),
        n_steps=zoo["rollout_length"],
        batch_size=zoo["num_envs"] * zoo["rollout_length"] // zoo["minibatches"],
        n_epochs=zoo["epochs"],
        gamma=zoo["gamma"],
        gae_lambda=zoo["gae_lambda"],
        ent_coef=zoo["entropy_coefficient"],
        learning_rate=schedule(zoo["learning_rate"]),
        clip_range=schedule(zoo["clip"]),
        seed=seed,
    )
    model.learn(zoo["steps"], ExitWhenSolved(race), log_interval=None)
    print("null")
