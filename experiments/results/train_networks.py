"""Train each named RL network once, and set its return beside the best without looking."""

import tomllib
from pathlib import Path
from typing import Any

import jaxrl
from experiments.results import network_jobs, playing
from experiments.results.catch import Catch


def recipe(name: str, **changes: Any) -> dict[str, Any]:
    """The settings in a file of examples/recipes/."""
    path = Path(__file__).parents[1] / "examples" / "recipes" / f"{name}.toml"
    return tomllib.loads(path.read_text()) | changes


def on(env: Any, agent: str, steps: int, **settings: Any) -> dict[str, Any]:
    """The settings of one run."""
    return {"env": env, "agent": agent, "steps": steps, **settings}


IMAGE, BOARD = Catch("image"), Catch("image", side=12)
Q = {"batch_size": 32, "updates_per_rollout": 4, "gamma": 0.9, "learning_rate": 5e-4}
Q |= {"n_step": 1, "layer_norm": False, "normalize_rewards": False, "epsilon_repeat": 1}
IQN = Q | {"num_acting_quantiles": 8, "embedding_size": 64, "kappa": 1.0}
PPO = {"activation": "relu", "rollout_length": 32, "epochs": 2, "learning_rate": 5e-4}
RUNS = {
    "cnn-dqn": on(IMAGE, "dqn", 12_000, **Q),
    "cnn-qrdqn": on(IMAGE, "qrdqn", 12_000, kappa=1.0, **Q),
    "cnn-iqn": on(IMAGE, "iqn", 12_000, **IQN),
    "cnn-critic": on(IMAGE, "ppo", 20_000, **PPO),
    "cnn-policy-large": on(IMAGE, "ppo", 20_000, **PPO),
    "cnn-policy-small": on(IMAGE, "ppo", 20_000, **PPO),
    "frame-gru-actor": on(IMAGE, "ppo", 20_000, frame_stack=2, **PPO),
    "impala": on(BOARD, "ppo", 20_000, **PPO),
    "minatar": on(BOARD, "ppo", 20_000, **PPO),
    "set-encoder": on(Catch("entities"), "ppo", 20_000, **PPO),
    "window-encoder": on(Catch(), "ppo", 20_000, frame_stack=3, **PPO),
    "mlp-actor": on(Catch(), "ppo", 20_000, **PPO),
    "small-mlp-value": on(Catch(), "ppo", 20_000, **PPO),
    "mlp-qrdqn": on(Catch(), "qrdqn", 12_000, kappa=1.0, **Q),
    "mlp-iqn": on(Catch(), "iqn", 12_000, **IQN),
    "dropout-reinforce": recipe("dropout-reinforce"),
    "board-categorical": recipe("board-advantage", env=BOARD, steps=30_000),
    "board-gaussian": recipe("board-advantage", env=Catch("image", 12, True), steps=30_000),
    "plain-q": recipe("plain-q", steps=40_000),
    "plain-q-window": recipe(
        "plain-q", env=Catch(), network="window-lstm-q", frame_stack=2, steps=12_000, **Q
    ),
}


def describe(env: Any) -> str:
    """A task, for the table."""
    if isinstance(env, str):
        return env
    view = f"{env.side}x{env.side} pixels" if env.view == "image" else env.view
    return f"Catch ({view}{', continuous' * env.continuous})"


if __name__ == "__main__":
    for name in network_jobs.chosen(RUNS, __doc__):
        settings = {"network": name, **RUNS[name]}
        (score,) = jaxrl.train(**settings, eval_episodes=1000, progress=False).eval_returns
        job = f"`{settings['agent']}` on {describe(settings['env'])}, {settings['steps']:,} steps"
        blind = playing.blind_return(jaxrl.make_env(settings["env"]))
        network_jobs.report(settings["network"], job, f"return {score:.3g}", f"{blind:.3g}")
