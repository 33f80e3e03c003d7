"""The run folders of earlier releases open whole."""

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
from tests.sample import others_extended

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("name", others_extended(write.FOLDERS))
def test_a_released_folder_answers_scores_and_trains_on_as_it_did(name, command, monkeypatch):
    folder = shutil.copytree(FIXTURES / "format-1" / name, Path("run"))
    expected = json.loads((FIXTURES / "format-1" / f"{name}.json").read_text())
    before, lines = read_summary(folder), read_metrics(folder)
    np.testing.assert_allclose(write.answers_of(folder), expected["answers"], 1e-4, 1e-5)

    printed = command("eval", folder, "--episodes", 4)[1]
    score = float(printed.partition("return ")[2].split()[0])
    assert score == pytest.approx(before["runs"][0]["eval_return"], rel=1e-4)

    # The weights agree only if the optimizer, the replay and the environments all came through.
    # The release's ReLU had no slope at 0, which shows in a dead unit of these tiny networks.
    monkeypatch.setitem(ACTIVATIONS, "relu", jax.nn.relu)
    tolerance = 0.2 if name == "fqf" else 1e-3  # It now teaches its head at more fractions.
    assert write.train_on(folder) == pytest.approx(expected["trained_on"], rel=tolerance)
    after = read_metrics(folder)
    assert after["step"].max() == 2 * write.STEPS
    for column, values in lines.items():
        np.testing.assert_array_equal(after[column][after["step"] <= write.STEPS], values)


def test_the_released_folders_make_a_report(tmp_path):
    write_report([FIXTURES / "format-1"], tmp_path / "report.html")
    table = (tmp_path / "report_files" / "table.csv").read_text()
    assert [name for name in write.FOLDERS if name not in table] == []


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
    with pytest.warns(UserWarning, match="keeps normalize_[a-z]+=False"):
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
