"""Offline learning through `train`, `collect` and the command line."""

import json
from dataclasses import replace

import chex
import gymnasium
import jax
import minari
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl.report import plot_curves
from jaxrl.runs.spec.config import read_config_file
from jaxrl.runs.store.folder import read_config, read_metrics, read_summary
from jaxrl.runs.store.schema import named_arrays
from tests import tiny
from tests.agents.small import plan_of, small, trained
from tests.datasets.logs import random_play

pytestmark = pytest.mark.extended

SMALL = {"hidden": (4,), "batch_size": 8, "progress": False}
FLAGS = "--hidden=4", "--batch-size=8", "--no-progress"


@pytest.fixture(autouse=True)
def own_minari_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


@pytest.fixture
def pendulum(tmp_path):
    np.savez(tmp_path / "log.npz", **random_play(jaxrl.make_env("Pendulum-v1")))
    return tmp_path / "log.npz"


class Painter(gymnasium.Env):
    """Noisy images, which JPEG would change. Action 1 is legal only at first, and ends it."""

    observation_space = spaces.Dict(image=spaces.Box(0, 255, (32, 32, 3), np.uint8))
    action_space = spaces.Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe()

    def step(self, action):
        self.time += 1
        obs, info = self.observe()
        return obs, float(self.time), action == 6, self.time == 3, info

    def observe(self):
        image = np.random.default_rng(self.time).integers(256, size=(32, 32, 3), dtype=np.uint8)
        return {"image": image}, {"action_mask": np.array([True, self.time == 0])}


def test_minari_reads_what_collect_writes_and_images_lose_nothing(tmp_path):
    options = {"steps": 8, "num_envs": 1, "eval_episodes": 0, "progress": False}
    jaxrl.train("a2c", Painter, hidden=(2,), out=tmp_path / "run", **options)
    made = jaxrl.collect([tmp_path / "run"] * 2, "mine/paint-v0", steps=41, noise=1, env=Painter)
    data = minari.load_dataset("mine/paint-v0")
    assert data.total_steps == 41
    assert "mine/paint-v0" in minari.list_local_datasets()
    assert [episode.rewards.sum() for episode in data] == made.returns.tolist()
    assert {episode.actions[0] for episode in data} == {5, 6}
    for episode in data:
        assert episode.terminations[-1] == (episode.actions[-1] == 6) != episode.truncations[-1]
        assert (episode.actions[1:] == 5).all()
        want = np.random.default_rng(1).integers(256, size=(32, 32, 3), dtype=np.uint8)
        np.testing.assert_equal(episode.observations["image"][1], want)
    assert len(jaxrl.load_dataset(made.folder, Painter).sources) == 41
    with pytest.raises(jaxrl.UsageError, match="exists"):
        jaxrl.collect(tmp_path / "run", "mine/paint-v0", steps=5, env=Painter)


def test_from_a_policy_to_data_to_an_offline_run_and_on_online(command, tmp_path):
    task = "Pendulum-v1", "--env.max-episode-steps=5"
    assert not command("train", "td3", *task, "--steps=8", "--out=first", *FLAGS)[0]
    code, said, _ = command("collect", "first", "--steps=52", "--noise=0.5", "--out=data/swing")
    assert (code, "52 steps in 11 episodes" in said) == (0, True)
    offline = "train", "iql", "--dataset=data/swing", "--out=offline", *FLAGS
    assert not command(*offline, "--updates=20")[0]
    config, (run,) = read_config("offline"), read_summary("offline")["runs"]
    assert (config["env"], config["env_settings"]["max_episode_steps"]) == ("Pendulum-v1", 5)
    assert (run["steps"], run["updates"], run["transitions"]) == (20, 20, 0)
    assert f"return {run['eval_return']:.6g}" in command("eval", "offline")[1]
    assert np.isfinite(read_metrics("offline")["eval_return"]).sum() == 10
    assert plot_curves({"iql": "offline"}).axes[0].get_xlabel() == "Updates"
    assert "already finished" in command("train", "--out=offline")[2]

    (tmp_path / "data").rename(tmp_path / "moved")
    assert not command("train", "--out=offline", "--dataset=moved/swing", "--updates=30")[0]
    assert read_config("offline")["updates"] == read_summary("offline")["steps"] == 30
    online = "train", "iql", *task, "--init-from=offline", "--steps=4", "--learning-rate=0", *FLAGS
    assert not command(*online, "--dataset=moved/swing", "--dataset-share=0.5", "--out=online")[0]
    before, after = (jaxrl.load_policy(name).parameters for name in ("offline", "online"))
    chex.assert_trees_all_close(before, after, rtol=1e-6)
    assert before.reward_scale != 1
    assert read_summary("online")["runs"][0]["transitions"] == 4


def test_without_a_simulator_it_trains_resumes_exactly_and_notices_other_data(pendulum, tmp_path):
    def train(out, **more):
        return jaxrl.train(
            "td3bc", dataset=pendulum, updates=12, out=tmp_path / out, **SMALL | more
        )

    def stop(line):
        if line["step"] == 6:
            raise KeyboardInterrupt

    with pytest.warns(UserWarning, match="names no task.*nothing is evaluated"):
        whole = train("whole")
    with pytest.warns(UserWarning, match="nothing is evaluated"), pytest.raises(KeyboardInterrupt):
        train("broken", callback=stop)
    train("broken")
    tiny.assert_same_runs(tmp_path / "whole", tmp_path / "broken")
    assert "episode_return" not in whole.metrics
    with pytest.warns(UserWarning, match="nothing is evaluated|num_envs") as warned:
        again = train(
            "again",
            **{
                k: x
                for k, x in read_config_file(whole.folder).items()
                if k not in ("agent", "dataset", "updates")
            }
            | {"num_envs": 3},
        )
    assert [str(x.message) for x in warned][1:] == ["num_envs has no effect offline"]
    chex.assert_trees_all_equal(again.policy().parameters, whole.policy().parameters)
    assert whole.policy().act(np.zeros(3))[0].shape == (1,)
    np.savez(pendulum, **random_play(jaxrl.make_env("Pendulum-v1"), seed=1))
    with pytest.raises(jaxrl.UsageError, match=r"other settings \(dataset"):
        train("whole")


def test_a_sweep_and_a_benchmark_take_a_data_set_and_a_gymnasium_task(pendulum, tmp_path):
    options = {"dataset": str(pendulum), "updates": 4, "eval_episodes": 2, **SMALL}
    env = jaxrl.make_env("gymnasium:Pendulum-v1", max_episode_steps=3)
    swept = jaxrl.sweep("bc", env, grid={"best_fraction": [0.1, 1]}, confirm_seeds=0, **options)
    assert len(set(swept.eval_returns)) == 2
    assert len(swept.summary["batches"]) == 1
    task = {"env": "Pendulum-v1", "max_episode_steps": 3, "dataset": options.pop("dataset")}
    study = jaxrl.benchmark("bc", {"swing": task}, out=tmp_path / "study", **options)
    assert study.results["bc", "swing"].summary["updates"] == 4


def test_seeds_and_cores_share_the_one_copy_and_no_state_holds_it():
    agent, env = small("td3bc")
    data = jaxrl.load_dataset(random_play(env, 6000), env)
    trainer = trained(replace(plan_of(agent, env, seeds=range(16), dataset=data), num_envs=1))
    lanes = trainer.lanes
    places = {trainer.stepper.dataset_for(x).timestep.obs.unsafe_buffer_pointer() for x in lanes}
    assert places == {data.timestep.obs.ctypes.data}
    assert not [name for name in named_arrays(trainer.snapshot()) if "replay" in name]
    assert 'dense<"0x' not in trainer.lower()[0].as_text(), "it is no constant of the program"


@pytest.mark.parametrize("task", ["CartPole-v1", "gymnasium:CartPole-v1"])
def test_the_share_of_each_batch_comes_from_the_data_set(task):
    agent, env = small("dqn", jaxrl.make_env(task), batch_size=8)
    data = jaxrl.load_dataset(random_play(env) | {"rewards": np.full(60, 7.0)}, env)
    seen = []

    def note(key, own, batch):
        if batch.action.shape[1] == 8:
            jax.debug.callback(lambda x: seen.append(int(x)), (batch.timestep.reward[1] == 7).sum())
        return batch

    plan = plan_of(
        jaxrl.wrap(agent, "noting", on_batch=note), env, dataset=replace(data, share=0.25)
    )
    trained(plan, 3).close()
    assert seen == [2] * 6


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("iql Pendulum-v1", "iql learns from a data set; give --dataset"),
        ("bc Pendulum-v1 --dataset log.npz --dataset-share 0.5", "bc only imitates"),
        ("iql Pendulum-v1 --dataset log.npz --steps 9", "offline learning takes no steps"),
        ("sac Pendulum-v1 --updates 9", "updates needs a data set"),
        ("ppo Pendulum-v1 --dataset log.npz", "ppo cannot learn from a data set"),
        ("sac Pendulum-v1 --dataset log.npz --prioritized", "sampled uniformly"),
        ("sac Pendulum-v1 --dataset log.npz --rnd-scale 1", "rnd_scale needs the agent's own"),
        ("sac Pendulum-v1 --dataset log.npz --dataset-share 1e-4", "leaves none of a batch"),
        ("cql CartPole-v1 --dataset log.npz", "observations have shape (3,)"),
        ("iql --dataset log.npz --eval-episodes 5", "no simulator"),
        ("iql --dataset lost.npz", "no such file"),
    ],
)
def test_what_cannot_work_is_refused_and_leaves_nothing(words, message, pendulum, command):
    code, _, errors = command("train", *words.split())
    assert (code, message in errors) == (2, True), errors
    assert not (pendulum.parent / "runs").exists()


def counting_agent(spec, updates=1, dataset="none"):
    return tiny.linear(spec, learning_rate=updates / 100)


def test_an_agents_own_keywords_of_these_names_stay_its_own(tmp_path):
    options = {"steps": 16, "eval_episodes": 0, "progress": False, "out": tmp_path}
    jaxrl.train(counting_agent, "CartPole-v1", updates=3, dataset="mine", **options)
    config = json.loads((tmp_path / "config.json").read_text())
    assert (config["updates"], config["dataset"], config["learning_rate"]) == (3, "mine", 0.03)
    assert (
        jaxrl.train(counting_agent, "CartPole-v1", **options).policy().agent.learning_rate == 0.03
    )
