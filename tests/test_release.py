"""The run folders of earlier releases open whole, and training ends where it did in the last."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.networks.layers import ACTIVATIONS
from jaxrl.report import write_report
from jaxrl.runs.store.folder import read_metrics, read_summary
from tests.fixtures import write
from tests.fixtures.write import FIXTURES, FOLDERS

QUICK = {
    "format-1": {"r2d2", "a2c", "sac"},
    "format-2": {"interrupted", "gymnasium-ppo", "iql", "script"},
}
FROM_A_SEED = "dqn", "ppo", "sac", "gymnasium-dqn"
WITHOUT_A_CONFIG = "interrupted", "script", "benchmark"


def cases(version, quick):
    return [
        pytest.param(version, name, marks=[pytest.mark.extended] * (name not in quick))
        for name in FOLDERS[version]
    ]


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """An empty folder to work in, with the data set and the user's module that some runs name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(FIXTURES)
    shutil.copy(FIXTURES / write.LOG, tmp_path)


def assert_same_weights(found, expected):
    assert found.keys() == expected.keys()
    assert expected
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], 1e-4, 1e-5, err_msg=name)


@pytest.mark.usefixtures("workplace")
@pytest.mark.parametrize(
    ("version", "name"), [case for version in FOLDERS for case in cases(version, QUICK[version])]
)
def test_a_released_folder_answers_scores_and_trains_on_as_it_did(version, name, monkeypatch):
    case, folder = FOLDERS[version][name], shutil.copytree(FIXTURES / version / name, Path("run"))
    with np.load(FIXTURES / version / f"{name}.npz") as file:
        expected = dict(file)
    answers, score = expected.pop("answers"), expected.pop("score")
    np.testing.assert_allclose(write.answers_of(case, folder), answers, 1e-4, 1e-5)
    assert write.score_of(case, folder) == pytest.approx(score, rel=1e-4)

    if write.answered_by(version, name) == "format-1":
        # That release's ReLU had no slope at 0, which shows in a dead unit.
        monkeypatch.setitem(ACTIVATIONS, "relu", jax.nn.relu)
    lines = {one: read_metrics(one) for one in write.run_folders(folder)}
    case.train_on(folder)
    # The weights agree only if the optimizer, the replay and the environments all came through.
    assert_same_weights(write.weights_of(folder), expected)
    for one, before in lines.items():
        after = read_metrics(one)
        assert {run["status"] for run in read_summary(one)["runs"]} == {"finished"}
        assert after["step"].max() > before["step"].max()
        for column, values in before.items():
            kept = after[column][after["step"] <= before["step"].max()]
            np.testing.assert_array_equal(kept, values)


@pytest.mark.usefixtures("workplace")
@pytest.mark.parametrize(
    ("version", "name"),
    [case for case in cases("format-2", FROM_A_SEED) if case.values[1] not in WITHOUT_A_CONFIG],
)
def test_training_from_a_seed_ends_on_the_weights_of_the_release(version, name):
    """Where the tuned settings are as they were, so is the run. Elsewhere it takes the config."""
    case = FOLDERS[version][name]
    if name in FROM_A_SEED:
        case.train(Path("run"))
    else:
        more = f"{case.flags} --dataset {write.LOG}" if write.LOG in case.words else case.flags
        command, config = case.words.split()[0], FIXTURES / version / name
        write.run_command(f"{command} --config {config} {more} --out run --no-progress")
    assert_same_weights(write.weights_of(Path("run")), write.weights_of(FIXTURES / version / name))


@pytest.mark.usefixtures("workplace")
@pytest.mark.parametrize(
    ("version", "name"),
    [case for case in cases("format-2", {"own-builder"}) if "interrupted" not in case.values],
)
def test_the_command_of_a_released_folder_finds_it_finished(version, name):
    folder = shutil.copytree(FIXTURES / version / name, Path("run"))
    FOLDERS[version][name].train(folder)
    for ours, released in zip(
        write.run_folders(folder), write.run_folders(FIXTURES / version / name), strict=True
    ):  # Training again would have taken another time.
        assert read_summary(ours)["train_seconds"] == read_summary(released)["train_seconds"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "version", [pytest.param("format-1", marks=pytest.mark.extended), "format-2"]
)
def test_the_released_folders_make_a_report(version, tmp_path):
    labels = {f"<{name}>": [FIXTURES / version / name] for name in FOLDERS[version]}
    write_report([], tmp_path / "report.html", labels=labels)
    table = (tmp_path / "report_files" / "table.csv").read_text()
    assert [label for label in labels if label not in table] == []


def released_agent(spec, **more):
    """The agent of the folder `a2c`, as a script built it before normalising was the default."""
    sizes = {"num_envs": 2, "rollout_length": 4, "hidden": (3,), "memory_size": 4}
    return jaxrl.agents.a2c(
        spec, tuned=False, memory="transformer", shared_torso=True, **sizes, **more
    )


def takes_no_settings(spec):
    return released_agent(spec)


@pytest.mark.parametrize("is_built", [True, False])
def test_a_released_script_gets_the_defaults_that_its_run_had(is_built, tmp_path):
    folder = shutil.copytree(FIXTURES / "format-1" / "a2c", tmp_path / "run")
    by_name = shutil.copytree(folder, tmp_path / "by_name")
    env = jaxrl.make_env("CartPole-v1", max_episode_steps=12)
    agent = released_agent(env.spec) if is_built else takes_no_settings
    assert released_agent(env.spec).settings["normalize_observations"]
    if not is_built:
        config = json.loads((folder / "config.json").read_text())
        config["agent"] = f"{__name__}:takes_no_settings"
        (folder / "config.json").write_text(json.dumps(config))

    obs = np.float32([0.3, -1, 0.1, 2])
    assert jaxrl.load_policy(folder, agent=agent).values(obs) == jaxrl.load_policy(by_name).values(
        obs
    )
    more = {"steps": 2 * write.STEPS, "progress": False}
    with pytest.warns(UserWarning, match="keeps .*normalize_rewards=False"):
        jaxrl.train(agent, env, out=folder, **more)
    ours = jaxrl.load_result(folder, agent=agent)  # Although this version has now written to it.
    assert ours.policy().values(obs) == jaxrl.train(
        "a2c", env, out=by_name, **more
    ).policy().values(obs)


def test_a_keyword_that_differs_from_a_released_run_is_still_refused(tmp_path):
    folder = shutil.copytree(FIXTURES / "format-1" / "a2c", tmp_path / "run")
    env = jaxrl.make_env("CartPole-v1", max_episode_steps=12)
    with pytest.raises(jaxrl.UsageError, match=r"\(normalize_rewards: False -> True\)"):
        jaxrl.train(released_agent(env.spec, normalize_rewards=True), env, out=folder)
