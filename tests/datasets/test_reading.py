import json
import warnings
from dataclasses import replace

import chex
import gymnasium
import h5py
import jax
import minari
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl.datasets.sources import open_dataset
from tests.datasets.logs import LINE, counting
from tests.envs.simulators import Dice


@pytest.fixture(autouse=True)
def own_minari_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def rows(data):
    row = data.timestep
    return [x.ravel().tolist() for x in (row.obs, row.reward, row.discount, row.first, row.last)]


def test_without_next_observations_a_time_limit_loses_its_step_and_is_no_terminal():
    data = jaxrl.load_dataset(counting(), LINE)
    assert rows(data) == [
        [10, 11, 11, 0, 1, 2, 20, 21],
        [0, 40, 50, 0, 1, 2, 0, -6],
        [1, 1, 0, 1, 1, 1, 1, 1],
        [1, 0, 0, 1, 0, 0, 1, 0],
        [0, 0, 1, 0, 0, 1, 0, 1],
    ]
    np.testing.assert_allclose(data.action.ravel(), [0.1, 0.11, 0, 0, 0.01, 0, 0.2, 0])
    assert data.sources.tolist() == [0, 1, 3, 4, 6]
    assert (data.returns.tolist(), data.ends.tolist()) == ([90, 3, -6], [2, 4, 5])


@pytest.mark.parametrize("timeouts", [np.arange(7) == 2, None])
def test_next_observations_keep_every_step_and_show_an_end_that_no_flag_does(timeouts):
    arrays = counting(timeouts=timeouts)
    data = jaxrl.load_dataset(arrays | {"next_observations": arrays["observations"] + 1}, LINE)
    assert rows(data)[:3] == [
        [10, 11, 12, 0, 1, 2, 3, 20, 21, 22],
        [0, 40, 50, 0, 1, 2, 3, 0, -6, -7],
        [1, 1, 0, 1, 1, 1, 1, 1, 1, 1],
    ]


@pytest.mark.parametrize("name", ["observations", "next_observations"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_observations_in_two_precisions_are_the_same_episodes(name, dtype):
    arrays = counting(timeouts=None)
    readings = arrays["observations"].astype(np.float64)
    arrays |= {"observations": readings / 3, "next_observations": (readings + 1) / 3}
    data = jaxrl.load_dataset(arrays | {name: arrays[name].astype(dtype)}, LINE)
    assert (data.returns.tolist(), data.ends.tolist()) == ([90, 6, -13], [2, 5, 7])


@pytest.mark.parametrize(
    ("fraction", "seen"), [(0.01, {10, 11}), (2 / 3, {10, 11, 0, 1}), (1.0, {10, 11, 0, 1, 20})]
)
def test_samples_start_inside_the_best_episodes(fraction, seen):
    ring, sample = jaxrl.load_dataset(counting(), LINE).sample(jax.random.key(0), 200, fraction)
    assert set(ring.timestep.obs[sample.index, 0].tolist()) == seen


def test_files_read_as_the_dict_does_however_they_are_spelt(tmp_path):
    arrays, want = counting(), jaxrl.load_dataset(counting(), LINE)
    loose = {name.title(): x.astype(float).reshape(7, 1) for name, x in arrays.items()}
    np.savez_compressed(tmp_path / "a.npz", **loose, infos=np.array([{}], object))
    with h5py.File(tmp_path / "b.HDF5", "w") as file:
        file.update(arrays | {"metadata/algorithm": "SAC"})
    for name in "a.npz", "b.HDF5":
        chex.assert_trees_all_equal(jaxrl.load_dataset(tmp_path / name, LINE), want)


def test_a_dict_observation_is_a_group_or_names_with_a_slash(tmp_path):
    arrays, space = counting(), spaces.Dict(at=LINE.observation_space, on=spaces.Discrete(2))
    obs = {"observations/at": arrays.pop("observations"), "observations/on": np.ones(7, int)}
    np.savez(tmp_path / "a.npz", **arrays | obs)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(arrays | obs)
    for name in "a.npz", "a.h5":
        data = jaxrl.load_dataset(tmp_path / name, replace(LINE, observation_space=space))
        assert data.timestep.obs["at"][:2, 0].tolist() == [10, 11]
        assert data.timestep.obs["on"].all()


def with_value(name, place, value):
    array = counting()[name].astype(float)
    array[place] = value
    return {name: array}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (with_value("observations", 4, np.nan), "observations hold nan at step 1 of episode 1"),
        (with_value("rewards", 1, 1e40), "rewards hold 1e.40 at step 1 of episode 0"),
        (with_value("actions", 5, 2.5), "actions hold 2.5 at step 0 of episode 2, outside"),
        (with_value("terminals", 0, 0.5), "terminals must be true or false"),
        ({"observations": np.zeros((7, 3))}, r"shape \(3,\), but the task's have shape \(1,\)"),
        ({"rewards": np.zeros(5)}, "differ in length.*rewards has 5"),
        ({"rewards": None}, "has no rewards"),
        ({"rewards": np.array(list("abcdefg"))}, "array of numbers"),
        ({"timeouts": None}, "neither timeouts nor next_observations"),
        ({name: x[:0] for name, x in counting().items()}, "is empty"),
    ],
)
def test_bad_arrays_are_refused_with_their_cause(changes, words):
    with pytest.raises(jaxrl.UsageError, match=words):
        jaxrl.load_dataset(counting(**changes), LINE)


@pytest.mark.parametrize(("value", "words"), [(3, "hold 3 .* outside"), (0.5, "0.5 .* no int")])
def test_a_choice_must_be_one_of_the_tasks(value, words):
    spec = replace(LINE, action_space=spaces.Discrete(2, start=1))
    assert jaxrl.load_dataset(counting(actions=np.full(7, 2.0)), spec).action.max() == 1
    with pytest.raises(jaxrl.UsageError, match=words):
        jaxrl.load_dataset(counting(actions=np.full(7, value)), spec)


def test_time_limits_that_are_marked_terminal_earn_a_warning():
    arrays = counting(terminals=np.isin(range(7), [2, 4, 6]))
    with pytest.warns(UserWarning, match="mark them as timeouts"):
        jaxrl.load_dataset(arrays, replace(LINE, max_episode_steps=2))


def logged_by_minari(env, name="test/logged-v0"):
    with warnings.catch_warnings(action="ignore"):
        collector = minari.DataCollector(env, record_infos=True)
        for seed in range(3):
            (_, info), ended = collector.reset(seed=seed), False
            collector.action_space.seed(seed)
            while not ended:
                mask = {"mask": np.int8(info["action_mask"])} if "action_mask" in info else {}
                *_, terminated, truncated, info = collector.step(
                    collector.action_space.sample(**mask)
                )
                ended = terminated or truncated
        return collector.create_dataset(name)


def test_minaris_own_collector_is_read_by_id_by_folder_or_filtered():
    made = logged_by_minari(gymnasium.make("Pendulum-v1", g=5.0, max_episode_steps=4))
    best = max(made, key=lambda episode: episode.rewards.sum())
    for name in made.id, made.storage.data_path, made.storage.data_path.parent:
        data = jaxrl.load_dataset(name, "Pendulum-v1")
        np.testing.assert_equal(data.timestep.obs[:5], best.observations)
        assert data.timestep.discount.all()
        assert data.timestep.last.sum() == 3
    task = "gymnasium:Pendulum-v1", {"g": 5.0, "max_episode_steps": 4}
    assert open_dataset(made.id).task() == task
    assert (
        len(jaxrl.load_dataset(made.filter_episodes(lambda x: x.id > 0), "Pendulum-v1").returns)
        == 2
    )
    with pytest.raises(jaxrl.UsageError, match=r"its actions are Box.*are Discrete"):
        jaxrl.load_dataset(made.id, "CartPole-v1")
    with pytest.raises(jaxrl.UsageError, match=r"its actions are Box\(-2.*Box\(-1"):
        jaxrl.load_dataset(made.id, "MountainCarContinuous-v0")


class Successful(Dice):
    def reset(self, **options):
        obs, info = super().reset(**options)
        return obs, info | {"is_success": False}


def test_dict_observations_and_masks_come_from_minari():
    made = logged_by_minari(Successful())
    data = jaxrl.load_dataset(made.id, Dice)
    assert data.timestep.obs["noise"].shape == (made.total_steps + 3, 2)
    assert (data.timestep.action_mask.sum(-1) == 2).all()
    assert data.timestep.action_mask[data.sources, data.action[data.sources]].all()


@pytest.mark.parametrize("name", ["a.npz", "a.hdf5", "minari/test/logged-v0/data/main_data.hdf5"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_an_empty_or_cut_off_file_is_named(name, share, tmp_path):
    np.savez(tmp_path / "a.npz", **counting())
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file.update(counting())
    logged_by_minari(gymnasium.make("Pendulum-v1", max_episode_steps=4))
    whole = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(jaxrl.UsageError, match=r"is empty|cut off or damaged"):
        jaxrl.load_dataset(tmp_path / name, "Pendulum-v1")


def test_data_too_large_for_memory_is_refused_before_it_is_read(tmp_path):
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        for name in counting():
            file.create_dataset(name, (10**12,), "f4", chunks=(1000,))
    with pytest.raises(jaxrl.UsageError, match="too large for memory"):
        jaxrl.load_dataset(tmp_path / "a.hdf5", LINE)


def test_nothing_is_downloaded_and_no_code_that_a_file_names_is_run():
    with pytest.raises(jaxrl.UsageError, match="minari download D4RL/pen/human-v2"):
        jaxrl.load_dataset("D4RL/pen/human-v2", LINE)
    made = logged_by_minari(gymnasium.make("Pendulum-v1", max_episode_steps=4))
    path = made.storage.data_path / "metadata.json"
    metadata = json.loads(path.read_text().replace("gymnasium.envs.classic_control", "elsewhere"))
    del metadata["observation_space"]
    path.write_text(json.dumps(metadata))
    with pytest.raises(jaxrl.UsageError, match="would run code that it names"):
        jaxrl.load_dataset(made.id, "Pendulum-v1")
