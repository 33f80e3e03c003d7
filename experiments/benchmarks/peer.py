"""Times one peer library. It runs in the peer's environment, so it cannot import jaxrl.

`python peer.py PEER SETTINGS` takes a workload's settings as JSON, compiles, trains once, and
prints its reading as JSON.
"""

import importlib
import json
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

Settings = dict[str, Any]
Training = Callable[[], dict[str, int]]


def minatar_networks(settings: Settings, actions: int) -> dict[str, Any]:
    """rejax ships no convolutional network, so it is given MinAtar's."""
    from flax import linen as nn
    from rejax import networks

    class Torso(nn.Module):
        @nn.compact
        def __call__(self, x: Any) -> Any:
            for layer in nn.Conv(16, (3, 3), padding="VALID"), nn.Dense(128):
                x = nn.LayerNorm()(layer(x)) if settings.get("layer_norm") else layer(x)
                x = nn.relu(x).reshape(len(x), -1)
            return x

    class Values(networks.DiscreteQNetwork):
        @nn.compact
        def __call__(self, obs: Any) -> Any:
            return nn.Dense(actions)(Torso()(obs))

    class Policy(networks.DiscretePolicy):
        def setup(self) -> None:
            self.features, self.action_logits = Torso(), nn.Dense(actions)

    if settings["agent"] == "ppo":
        value = nn.Sequential([Torso(), nn.Dense(1), lambda x: x[:, 0]])
        return {"actor": Policy(actions, (), nn.relu), "critic": value}
    return {"agent": networks.EpsilonGreedyPolicy(Values)((), nn.relu, actions)}


def rejax_keywords(settings: Settings) -> Settings:
    """A workload's settings under rejax's names."""
    agent, steps = settings["agent"], settings["steps"]
    names = {
        "num_envs": "num_envs",
        "learning_rate": "learning_rate",
        "max_grad_norm": "max_grad_norm",
        "entropy_coefficient": "ent_coef",
        "epochs": "num_epochs",
        "minibatches": "num_minibatches",
        "batch_size": "batch_size",
        "warmup_steps": "fill_buffer",
        "replay_capacity": "buffer_size",
        "target_period_steps": "target_update_freq",
        "epsilon_end": "eps_end",
        "epsilon_fraction": "exploration_fraction",
        "trace_decay": "td_lambda",
        "num_quantiles": "num_tau_samples",
        "num_target_quantiles": "num_tau_prime_samples",
    }
    keywords = {theirs: settings[ours] for ours, theirs in names.items() if ours in settings}
    keywords |= {"total_timesteps": steps, "eval_freq": steps, "skip_initial_evaluation": True}
    keywords["env"] = settings["env"].replace("MinAtar/Breakout-v1", "Breakout-MinAtar")
    if "epochs" in settings:
        keywords["num_steps"] = settings["rollout_length"]
    if agent == "sac":
        keywords |= {
            "hidden_layer_sizes": settings["hidden"],
            "polyak": 1 - settings["polyak_rate"],
        }
    elif agent != "pqn":
        keywords["agent_kwargs"] = {"activation": settings.get("activation", "relu")}
    hard_targets = {"polyak": 0.0}
    return keywords | {"dqn": hard_targets | {"ddqn": False}, "iqn": hard_targets}.get(agent, {})


def rejax_algorithm(settings: Settings) -> Any:
    """rejax's algorithm for a workload, without evaluation."""
    import rejax

    algorithm = rejax.get_algo(settings["agent"]).create(**rejax_keywords(settings))
    if "MinAtar" in settings["env"] and "hidden" not in settings:
        algorithm = algorithm.replace(**minatar_networks(settings, algorithm.action_dim))
    return algorithm.replace(eval_callback=lambda *_: ())


def compile_rejax(settings: Settings) -> tuple[Training, float]:
    """The whole of training as one program, vmapped over seeds."""
    import jax

    algorithm = rejax_algorithm(settings)
    seeds, train, keys = settings["seeds"], algorithm.train, jax.random.PRNGKey(0)
    if seeds > 1:
        train, keys = jax.vmap(train), jax.random.split(keys, seeds)
    started = time.perf_counter()
    program = jax.jit(train).lower(keys).compile()

    def run() -> dict[str, int]:
        state, _ = jax.block_until_ready(program(keys))
        trained = [part for name, part in vars(state).items() if name.endswith("_ts")]
        sizes = [leaf.size for part in trained for leaf in jax.tree.leaves(part.params)]
        return {
            "parameters": sum(sizes) // seeds,
            "updates": int(trained[0].step.max()),
            "batch": getattr(algorithm, "batch_size", None) or algorithm.minibatch_size,
        }

    return run, time.perf_counter() - started


def baselines_env(settings: Settings) -> Any:
    """The task as RL Baselines3 Zoo makes it. Slow tasks get a process for each copy."""
    from stable_baselines3.common import env_util, vec_env

    task, count = settings["env"].removeprefix("gymnasium:"), settings["num_envs"]
    if task.startswith("ALE/"):
        importlib.import_module("ale_py")
        games = env_util.make_atari_env(task, count, seed=0, env_kwargs={"frameskip": 1})
        return vec_env.VecFrameStack(games, settings["frame_stack"])
    if "slow_tasks:" not in task:
        return env_util.make_vec_env(task, count, seed=0)
    make = getattr(importlib.import_module("slow_tasks"), task.partition(":")[2])
    forked = {"vec_env_cls": vec_env.SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    return env_util.make_vec_env(make, count, seed=0, **forked)


def compile_baselines(peer: str, settings: Settings) -> tuple[Training, float]:
    """Stable-Baselines3 or SBX on Gymnasium. A short first run warms either up."""
    library = importlib.import_module("sbx" if peer == "sbx" else "stable_baselines3")
    is_ppo, has_pixels = settings["agent"] == "ppo", "frame_stack" in settings
    rollout = settings["num_envs"] * settings["rollout_length"]
    if is_ppo:
        keywords = {
            "n_steps": settings["rollout_length"],
            "n_epochs": settings["epochs"],
            "batch_size": rollout // settings["minibatches"],
            "ent_coef": settings["entropy_coefficient"],
            "clip_range": settings.get("clip", 0.2),
        }
    else:
        keywords = {
            "train_freq": settings["rollout_length"],
            "batch_size": settings["batch_size"],
            "buffer_size": settings["replay_capacity"],
            "learning_starts": settings["warmup_steps"],
            "target_update_interval": settings["target_period_steps"],
            "exploration_final_eps": settings["epsilon_end"],
            "exploration_fraction": settings["epsilon_fraction"],
        }
    model = getattr(library, settings["agent"].upper())(
        "CnnPolicy" if has_pixels else "MlpPolicy",
        baselines_env(settings),
        learning_rate=settings["learning_rate"],
        policy_kwargs={} if has_pixels else {"net_arch": settings["hidden"]},
        seed=0,
        **keywords,
    )
    started = time.perf_counter()
    warm_up = max((2 if peer == "sbx" else 1) * rollout, 2 * settings.get("warmup_steps", 0))
    model.learn(warm_up, log_interval=None)
    if peer == "sbx":
        import jax

        states = ["actor_state", "vf_state"] if is_ppo else ["qf_state"]
        arrays = jax.tree.leaves([getattr(model.policy, name).params for name in states])
        parameters = sum(array.size for array in arrays)
    else:
        parameters = sum(x.numel() for x in (model.policy if is_ppo else model.q_net).parameters())

    def run() -> dict[str, int]:
        before = model._n_updates  # For PPO it counts epochs.
        model.learn(settings["steps"], log_interval=None)
        updates = (model._n_updates - before) * settings.get("minibatches", 1)
        return {"parameters": parameters, "updates": updates, "batch": model.batch_size}

    return run, time.perf_counter() - started


def compile_rltools(settings: Settings) -> tuple[Training, float]:
    """RLtools' SAC on a Gymnasium task, without evaluation. It compiles C++, linked with MKL."""
    import gymnasium
    import rltools
    from gymnasium.wrappers import RescaleAction

    def make() -> Any:
        env = RescaleAction(gymnasium.make(settings["env"].removeprefix("gymnasium:")), -1, 1)
        env.reset(seed=0)
        return env

    started, batch = time.perf_counter(), settings["batch_size"]
    state = rltools.SAC(
        make,
        enable_evaluation=False,
        ACTOR_BATCH_SIZE=batch,
        CRITIC_BATCH_SIZE=batch,
        ACTOR_HIDDEN_DIM=settings["hidden"][0],
        CRITIC_HIDDEN_DIM=settings["hidden"][0],
        N_WARMUP_STEPS=settings["warmup_steps"],
        STEP_LIMIT=settings["steps"],
        EPISODE_STEP_LIMIT=200,
    ).State(0)

    def run() -> dict[str, int]:
        while not state.step():
            pass
        return {"batch": batch}

    return run, time.perf_counter() - started


def compile_d3rlpy(settings: Settings) -> tuple[Training, float]:
    """d3rlpy's IQL through its `fit`, without evaluation, logs or saves."""
    import d3rlpy
    import numpy as np

    started, encoder = time.perf_counter(), d3rlpy.models.VectorEncoderFactory(settings["hidden"])
    dataset = d3rlpy.dataset.MDPDataset(**np.load(settings["dataset"]))
    iql = d3rlpy.algos.IQLConfig(
        actor_encoder_factory=encoder,
        critic_encoder_factory=encoder,
        value_encoder_factory=encoder,
        batch_size=settings["batch_size"],
    ).create()
    iql.build_with_dataset(dataset)
    trained = iql.impl.modules.policy, iql.impl.modules.q_funcs, iql.impl.modules.value_func
    parameters = sum(x.numel() for module in trained for x in module.parameters())

    def run() -> dict[str, int]:
        updates, silent = settings["updates"], d3rlpy.logging.NoopAdapterFactory()
        iql.fit(dataset, updates, updates, logger_adapter=silent, show_progress=False)
        return {"parameters": parameters, "updates": iql.grad_step, "batch": iql.batch_size}

    return run, time.perf_counter() - started


def main() -> None:
    peer, settings = sys.argv[1], json.loads(sys.argv[2])
    warnings.simplefilter("ignore")
    if peer.startswith("rejax"):
        run, compile_seconds = compile_rejax(settings)
    elif peer == "d3rlpy":
        run, compile_seconds = compile_d3rlpy(settings)
    elif peer == "rltools":
        run, compile_seconds = compile_rltools(settings)
    else:
        run, compile_seconds = compile_baselines(peer, settings)
    started = time.perf_counter()
    reading = run() | {"train_seconds": time.perf_counter() - started}
    print(json.dumps(reading | {"compile_seconds": compile_seconds}))


if __name__ == "__main__":
    main()
