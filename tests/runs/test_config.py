# ruff: noqa: E501
import pytest

import jaxrl
from jaxrl import UsageError
from jaxrl.runs.spec.config import read_config_file
from jaxrl.runs.spec.resolve import resolve
from jaxrl.runs.store.files import write_json

EXPECTED = {
    "agent": "dqn",
    "env": "CartPole-v1",
    "steps": 10**6,
    "learning_rate": 3e-4,
    "noisy": True,
}


def config_of(folder, name, text, encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return resolve(read_config_file(folder / name)).config


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.toml", '# café\nagent="DQN"\nenv="cartpole-v1"\nsteps=1M\nLearning-Rate=3e-4\nnoisy=True\n[env_settings]\ngravity=5'),
        ("a.YML", "Agent: dqn\r\nenv: CartPole-v1\r\nsteps: 1e6\r\nlearning_rate: 3e-4\r\nnoisy: yes\r\nenv.gravity: 5\r\n"),
        ("a.json", '{"agent": "dqn", "env": "CartPole-v1", "steps": 1_000_000, "learning-rate": "3e-4", "noisy": true, "env_settings": {"Gravity": 5}}'),
    ],
)  # fmt: skip
def test_configs_as_people_write_them(tmp_path, name, text, encoding):
    config = config_of(tmp_path, name, text, encoding)
    assert config.items() >= EXPECTED.items()
    assert config["env_settings"]["gravity"] == 5


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", "agent: dqn\nenv: CartPole-v1\nstep: 5", "did you mean 'steps'"),
        ("a.yaml", "gamma: 1\nGamma: 1", "given twice"),
        ("a.json", '{"gamma": 1, "gamma": 1}', "given twice"),
        ("a.toml", "gamma = 1\ngamma = 1", "given twice"),
        ("a.toml", "agent = dqn", "needs quotes"),
        ("a.json", "[" * 50_000, "nests deeper"),
        ("a.yaml", "#" * 300_000, "larger than 256 KB"),
        ("a.yaml", "a: &a [1]\n" + "".join(f"{b}: &{b} [{f'*{a},' * 40}]\n" for a, b in ("ab", "bc", "cd")), "more than 10000"),
        ("a.json", '{"format_version": 4}', "upgrade jaxrl"),
        ("a.ini", "", "must end in"),
    ],
    ids=range(10),
)  # fmt: skip
def test_bad_configs_are_refused(tmp_path, name, text, message):
    with pytest.raises(UsageError, match=message):
        config_of(tmp_path, name, text)


@pytest.mark.parametrize(
    "search", [{}, {"grid": {"hidden": "[8,8],4"}, "random": {"kappa": "log:1:2"}}]
)
def test_the_resolved_settings_are_a_config_for_the_same_run(tmp_path, search):
    config = resolve({"agent": "iqn", "env": "CartPole-v1", "gamma": 0.5, **search}).config
    write_json(tmp_path / "config.json", config)
    assert resolve(read_config_file(tmp_path)).config == config


def test_a_function_that_wraps_an_agent_gets_its_budget():
    def mine(spec, **settings):
        return jaxrl.agents.ppo(spec, **settings)

    ours, theirs = (resolve({"agent": one, "env": "Acrobot-v1"}) for one in (mine, "ppo"))
    assert ours.options.steps == theirs.options.steps == 10**6


def test_fingerprints_of_any_form_are_ignored(tmp_path):
    (tmp_path / "run.json").write_text('{"steps": 5, "fingerprints": null}')
    assert read_config_file(tmp_path / "run.json") == {"steps": 5}
