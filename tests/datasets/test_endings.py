"""Each format gives the same episodes for each way of ending one, and says what it knows."""

import warnings
from dataclasses import replace

import gymnasium
import h5py
import jax
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import jaxrl
from jaxrl.datasets.sources import open_dataset
from tests import fork
from tests.datasets.logs import LINE, counting
from tests.datasets.test_reading import logged_by_minari

TASK = replace(LINE, max_episode_steps=3)
# The steps of an episode and its last flags, then its final discount and whether it is whole.
ENDINGS = {
    "terminal": (2, True, False, 0, True),
    "time limit": (3, False, True, 1, True),
    "terminal at the limit": (3, True, True, 0, True),
    "unmarked at the limit": (3, False, False, 1, True),
    "unmarked before the limit": (2, False, False, 1, False),
    "timeout before the limit": (2, False, True, 1, False),
}


@pytest.fixture(autouse=True)
def own_minari_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def episode(start, steps, terminal, timeout, reward):
    is_last = np.arange(steps) == steps - 1
    return {
        "observations": (start + np.arange(steps + 1)[:, None]) / 3,
        "actions": np.zeros((steps, 1), np.float32),
        "rewards": np.full(steps, reward),
        "terminations": is_last & terminal,
        "truncations": is_last & timeout,
    }


def as_arrays(episodes, dtype=np.float64):
    rows = [one | {"next_observations": one["observations"][1:]} for one in episodes]
    rows = [one | {"observations": one["observations"][:-1].astype(dtype)} for one in rows]
    return jax.tree.map(lambda *x: np.concatenate(x), *rows)


def as_npz(episodes, folder):
    np.savez(folder / "log.npz", **as_arrays(episodes))
    return folder / "log.npz"


def as_hdf5(episodes, folder):
    with h5py.File(folder / "log.h5", "w") as file:
        file.update(as_arrays(episodes))
    return folder / "log.h5"


def as_minari(episodes, folder):
    buffers = [EpisodeBuffer(**one) for one in episodes]
    with warnings.catch_warnings(action="ignore"):
        return minari.create_dataset_from_buffers(
            "log-v0",
            buffers,
            observation_space=LINE.observation_space,
            action_space=LINE.action_space,
        ).id


def through_float32(episodes, folder):
    arrays = as_arrays(episodes, np.float32)
    return arrays | {"observations": arrays["observations"].astype(np.float64)}


FORMATS = {
    "arrays": lambda episodes, folder: as_arrays(episodes),
    "two precisions": lambda episodes, folder: as_arrays(episodes, np.float32),
    "float32 saved as float64": through_float32,
    "npz": as_npz,
    "hdf5": as_hdf5,
    "minari": as_minari,
}


@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("form", FORMATS)
def test_every_format_reads_every_ending(form, ending, is_last, tmp_path):
    steps, terminal, timeout, discount, is_whole = ENDINGS[ending]
    episodes = [episode(0, steps, terminal, timeout, 10.0), episode(30, 1, True, False, 1.0)]
    data = jaxrl.load_dataset(FORMATS[form](episodes[:: -1 if is_last else 1], tmp_path), TASK)
    order = 1 if is_whole else -1
    assert data.returns.tolist() == [10 * steps, 1][::order]
    assert data.whole_returns.tolist() == ([10 * steps, 1] if is_whole else [1])
    assert data.timestep.discount[data.timestep.last].tolist() == [discount, 0][::order]
    rows = np.concatenate([one["observations"] for one in episodes[::order]])
    np.testing.assert_allclose(data.timestep.obs, rows, 1e-6)


def test_a_log_with_a_shorter_limit_of_its_own_has_whole_episodes():
    episodes = [episode(10 * i, steps, False, True, -1.0) for i, steps in enumerate([2, 1, 2])]
    for task in TASK, LINE:
        assert jaxrl.load_dataset(as_arrays(episodes), task).whole_returns.tolist() == [-2, -2]


@pytest.mark.parametrize("limit", [{"max_episode_steps": 4}, {"max_episode_steps": None}])
def test_what_collect_cuts_short_is_no_whole_episode(limit, tmp_path):
    env = jaxrl.make_env("Probe/Counter-v0", length=4, **limit)
    run = jaxrl.train("a2c", env, steps=8, hidden=(2,), eval_episodes=0, progress=False)
    made = jaxrl.collect([run.folder] * 2, tmp_path / "data", steps=10)
    assert (made.returns.tolist(), made.whole.tolist()) == ([4, 1] * 2, [True, False] * 2)
    unlimited = replace(env.spec, max_episode_steps=None)
    assert jaxrl.load_dataset(made.folder, unlimited).whole_returns.tolist() == [4, 4]


def test_sequences_never_reach_an_episode_that_is_left_out():
    ring, sample = jaxrl.load_dataset(counting(), LINE).sample(jax.random.key(0), 50, 0.1)
    rows, _ = jaxrl.replay.Replay().read(ring, sample.index, range(-2, 9))
    assert set(rows.obs.ravel().tolist()) == {10, 11}


@pytest.mark.parametrize(
    ("actions", "space"),
    [
        ([[0, 10.0], [0.5, 3000]], spaces.Box(np.float32([0, 10]), np.float32([0.5, 3000]))),
        ([[-0.9], [0.8]], spaces.Box(-1, 1, (1,))),
        ([[1, -2], [5, 2]], spaces.Box(np.array([1, -2]), np.array([5, 2]), dtype=int)),
        ([-1, 1], spaces.Discrete(3, start=-1)),
        ([0, 4], spaces.Discrete(5)),
    ],
)
def test_without_a_task_each_action_column_has_its_own_range(actions, space):
    actions = np.array(actions)[np.arange(7) % 2]
    assert open_dataset(counting(actions=actions)).spec.action_space == space


@pytest.mark.parametrize("name", ["action_mask", "Action_Masks", "infos/action_mask"])
def test_masks_are_read_under_their_usual_names(name):
    arrays = fork.random_play(masks=True, entries=False)
    arrays[name] = arrays.pop("action_masks")
    assert open_dataset(arrays).spec.action_space == spaces.Discrete(3)
    data = jaxrl.load_dataset(arrays, fork.InJax(masks=True))
    assert (data.timestep.action_mask == fork.MASK).all()


def test_masks_may_be_an_entry_of_the_observation_or_be_missing_or_be_overruled():
    arrays = fork.random_play(masks=True, entries=True)
    masks, task = arrays.pop("action_masks"), fork.InJax(masks=True, entries=True)
    with pytest.warns(UserWarning, match="the data set has none"):
        assert jaxrl.load_dataset(arrays, task).timestep.action_mask.all()
    for name in "observations", "next_observations":
        arrays[name] |= {"action_mask": masks}
    assert (jaxrl.load_dataset(arrays, task).timestep.action_mask == fork.MASK).all()
    arrays["actions"][0] = 2
    with pytest.warns(UserWarning, match="1 of the data set's 200 actions"):
        assert jaxrl.load_dataset(arrays, task).timestep.action_mask[:, 2].sum() == 1


def test_a_time_limit_whose_next_mask_is_unknown_loses_its_step():
    arrays = counting(actions=np.zeros(7, int), action_masks=np.ones((7, 2), bool))
    arrays["next_observations"] = arrays["observations"] + 1
    task = replace(LINE, action_space=spaces.Discrete(2), masked=True)
    assert len(jaxrl.load_dataset(arrays, task).sources) == 5
    arrays["next_action_masks"] = arrays["action_masks"]
    assert len(jaxrl.load_dataset(arrays, task).sources) == 7


def test_observations_in_other_units_are_refused_and_nearer_ones_named():
    def within(reach):
        return replace(LINE, observation_space=spaces.Box(-reach, reach, (1,)))

    with pytest.raises(jaxrl.UsageError, match=r"hold 20 at step 0 of episode 2, far outside"):
        jaxrl.load_dataset(counting(), within(0.9))
    with pytest.warns(UserWarning, match="up to 11 beyond"):
        jaxrl.load_dataset(counting(), within(10))


def test_a_named_task_takes_the_settings_that_its_data_records():
    made = logged_by_minari(gymnasium.make("Pendulum-v1", g=5.0, max_episode_steps=4))
    given = {"agent": "bc", "dataset": made.id, "env": "gymnasium:Pendulum-v1"}
    resolve = jaxrl.runs.spec.resolve.resolve
    assert resolve(given).env.spec.settings == {"g": 5.0, "max_episode_steps": 4}
    assert resolve(given | {"env_settings": {"g": 9.0}}).env.spec.settings["g"] == 9

    wrapped = gymnasium.wrappers.ClipReward(
        gymnasium.make("Pendulum-v1", max_episode_steps=4), 0, 1
    )
    with pytest.raises(jaxrl.UsageError, match="inside the wrapper ClipReward"):
        resolve(given | {"dataset": logged_by_minari(wrapped, "wrapped-v0").id})
