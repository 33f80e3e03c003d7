import tomllib
from importlib import resources

import jax
import numpy as np
import optax
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl import EnvSpec, Step, UsageError, agents
from jaxrl.agents.recipes.tuned import tuned_settings
from jaxrl.envs.players.lineup import Lineup
from jaxrl.names import AGENTS, TEAM_AGENTS
from jaxrl.spaces import zero_timestep
from tests.agents.small import CONTINUOUS_AGENTS

BOX = spaces.Box(-1, 1, (2,))
DISCRETE = EnvSpec(observation_space=BOX, action_space=spaces.Discrete(3))
CONTINUOUS = EnvSpec(observation_space=BOX, action_space=BOX)


@pytest.mark.parametrize(
    ("name", "spec", "settings", "message"),
    [
        ("dqn", CONTINUOUS, {}, "needs Discrete actions.*use sac"),
        ("tqc", DISCRETE, {}, "needs a Box.*use sac"),
        ("deictic", DISCRETE, {}, "needs observations Dict"),
        ("reinforce", DISCRETE, {}, "--env.max-episode-steps"),
        ("dqn", DISCRETE, {"gama": 0.9}, "did you mean 'gamma'"),
        ("dqn", DISCRETE, {"gamma": 1.5}, "gamma must be at most 1"),
        ("dqn", DISCRETE, {"risk": "cvar:0.25"}, "unknown dqn setting 'risk'"),
        ("dqn", DISCRETE, {"burn_in": 9}, "burn_in has no effect without memory"),
        ("dqn", DISCRETE, {"double_q": True, "target_period_steps": 0}, "double_q has no effect"),
        ("ppo", DISCRETE, {"network": "set-encoder", "layer_norm": True}, "layer_norm has no eff"),
        ("r2d2", DISCRETE, {"n_step": 20}, "exceeds sequence_length"),
        ("c51", DISCRETE, {"support_min": 200}, "must be below support_max"),
        ("tqc", CONTINUOUS, {"dropped_quantiles": 25}, "must be below num_quantiles"),
        ("ppo", DISCRETE, {"optimizer": optax.sgd(1), "learning_rate": 0.5}, "your own optimizer"),
    ],
)
def test_what_is_undefined_is_refused_by_name(name, spec, settings, message):
    with pytest.raises(UsageError, match=message):
        getattr(agents, name)(spec, **settings)


def test_given_settings_win_over_tuned_ones_and_those_over_defaults():
    spec = jaxrl.make_env("CartPole-v1").spec
    assert (
        agents.dqn(spec).settings["n_step"]
        == tuned_settings("dqn", "gymnasium:CartPole-v1")["n_step"]
        > 1
    )
    assert agents.dqn(spec, n_step=2).settings["n_step"] == 2
    assert agents.dqn(spec, tuned=False).settings["n_step"] == 3


@pytest.mark.parametrize("name", ["dqn", "c51", "qrdqn", "a2c", "ppo", "sac", "tqc", "deictic"])
def test_a_loss_that_averages_its_rows_is_refused(name):
    task = {"sac": "Pendulum-v1", "tqc": "Pendulum-v1", "deictic": "BlockArrange/Pair-v0"}
    with pytest.raises(UsageError, match=r"loss gave shape \(\) .* one loss for each sample"):
        jaxrl.train(name, task.get(name, "CartPole-v1"), loss=lambda first, *_: first.mean())


def test_a_named_network_keeps_the_layer_norm_that_pqn_needs():
    assert agents.pqn(DISCRETE, network="mlp-qrdqn").network.torso.layer_norm
    assert not agents.pqn(DISCRETE, network="mlp-qrdqn", layer_norm=False).network.torso.layer_norm


@pytest.mark.parametrize("name", AGENTS)
def test_every_tuned_table_builds(name):
    assert name in agents.__all__
    tables, like = [], name
    while like:
        path = resources.files(agents) / "tuned" / f"{like}.toml"
        file = tomllib.loads(path.read_text()) if like != "bc" else {}
        like = file.pop("like", None)
        tables += file
    like = jaxrl.make_env({"deictic": "BlockArrange/Pair-v0"}.get(name, "CartPole-v1")).spec
    action_space = BOX if name in CONTINUOUS_AGENTS else like.action_space
    for task in {table.split("|")[0] for table in tables}:
        spec = EnvSpec(
            observation_space=like.observation_space,
            action_space=action_space,
            name=task,
            max_episode_steps=9,
        )
        if name in TEAM_AGENTS:
            spec = Lineup(("a",), (like.observation_space,), (action_space,)).player_spec(spec)
        assert getattr(agents, name)(spec).settings.keys() >= tuned_settings(name, task).keys()


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (spaces.Discrete(4, start=-2), spaces.Discrete(3, start=5)),
        (spaces.Box(0, 9, (), np.int64), spaces.Box(-np.inf, 3, (2, 3), np.float64)),
        (spaces.Tuple([BOX, spaces.MultiBinary([2, 2])]), spaces.MultiDiscrete([[2, 3]])),
        (spaces.Dict(a=spaces.Box(0, 255, (9, 9, 3), np.uint8), b=BOX), spaces.MultiBinary(3)),
    ],
)
def test_odd_spaces_give_actions_of_the_right_shape(observations, actions):
    spec = EnvSpec(observation_space=observations, action_space=actions)
    agent, key, row = agents.ppo(spec, memory="lstm"), jax.random.key(0), zero_timestep(spec, 5)

    def act():
        policy, memory = agent.policy(agent.init(key, row)), agent.initial_memory(5)
        return agent.act(key, policy, memory, row, Step.final(), explore=True)[0]

    assert jax.eval_shape(act).shape == (5, *actions.shape)
