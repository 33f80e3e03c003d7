"""What independent learners and teams learn, and what their policies then do."""

from dataclasses import replace
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from experiments.examples import two_step_game
from jaxrl import UsageError, names
from jaxrl.envs.players.joint import SideBySide
from jaxrl.networks import QMixer, SumMixer
from tests.agents.small import TASKS, small
from tests.players.games import LIVES, Relay, RelayInPettingZoo, seen

pytestmark = pytest.mark.extended

KEY = jax.random.key(0)
QUICK = {"gamma": 0.5, "hidden": (32,), "learning_rate": 5e-3, "progress": False}


def obs_at(time):
    return {x: seen(x, time, np) for x, (start, end) in LIVES.items() if start <= time < end}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("mappo", {}),
        ("qmix", {"spr_scale": 1.0}),
        ("ppo", {}),
        ("vdn", {"memory": "gru"}),
        ("sac", {"separate_weights": True}),
    ],
)
def test_the_action_of_a_player_that_is_absent_changes_no_gradient(name, settings):
    agent, env = small(name, jaxrl.make_env(Relay()), rollout_length=12, **settings)
    learner = jaxrl.make_learner(agent, env, steps=99)

    def learned(change):
        state, rollout = learner.collect(learner.init(KEY), 0)
        is_absent = rollout.timestep.obs["last"][:-1]
        changed = (change == 1) & is_absent | (change == 2) & ~is_absent
        action = jnp.where(
            changed, jnp.where(rollout.action == 1, jnp.array([[[0, 2, 0]]]), 1), rollout.action
        )
        for iteration in range(2):  # Replay is not ready after the first.
            state, _ = learner.learn(state, replace(rollout, action=action), iteration)
        return agent.parameters(state.agent)

    arrays = jax.tree.leaves(jax.jit(jax.vmap(learned))(jnp.arange(3)))
    chex.assert_trees_all_equal(*([x[i] for x in arrays] for i in (0, 1)))
    assert any((x[0] != x[2]).any() for x in arrays)


@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("vdn", Relay()),
        ("mappo", RelayInPettingZoo),
        ("qmix", Relay()),
    ],
)
def test_a_reward_after_a_players_death_reaches_the_teams_value(name, task):
    result = jaxrl.train(name, task, steps=12_000, num_envs=8, rollout_length=8, **QUICK)
    (run,), policy = result.summary["runs"], result.policy()
    assert run["eval_return"] == pytest.approx((3 + 6 + 3) / 3)
    assert [run["eval_info"][f"return_{x}"] for x in LIVES] == [3, 6, 3]
    actions, _ = policy.act(obs_at(0), action_mask=dict.fromkeys(obs_at(0), (1, 1)))
    value = policy.values(obs_at(0), action=actions, state=[1, 0, 0, 0])
    assert (value["early"] if name == "mappo" else value) == pytest.approx(1 + 3 / 4, abs=0.1)
    with pytest.raises(UsageError, match="state="):
        policy.values(obs_at(0), action=actions)


@pytest.mark.parametrize("is_apart", [False, True])
def test_independent_learners_each_learn_their_own_return(is_apart, command):
    settings = QUICK | {"separate_weights": is_apart, "n_step": 1, "out": "run"}
    jaxrl.train("dqn", RelayInPettingZoo, steps=6000, **settings)
    policy = jaxrl.load_policy("run")
    first, second = policy.values(obs_at(0)), policy.values(obs_at(1))
    np.testing.assert_allclose([first["early"], first["steady"]], [[3, 3], [0.75] * 2], atol=0.15)
    np.testing.assert_allclose(second["late"][1:], [2, 3], atol=0.2)
    assert np.shape(policy.parameters.reward_scale) == (3,) * is_apart

    env, memory = RelayInPettingZoo(), None
    (obs, infos), total = env.reset(), 0
    while env.agents:
        masks = {name: infos[name]["action_mask"] for name in env.agents}
        actions, memory = policy.act({x: obs[x] for x in env.agents}, memory, action_mask=masks)
        obs, rewards, _, _, infos = env.step(actions)
        total += sum(rewards.values())
    assert total == 12
    for wrong, words in ({"erly": 1}, "early"), (obs_at(0), "has masks"), ([1], "dict by name"):
        with pytest.raises(UsageError, match=words):
            policy.act(wrong)

    assert "(obs, action_mask) -> action" in command("export", "run", "--out", "p.jax")[1]
    exported = jax.export.deserialize(bytearray(Path("p.jax").read_bytes()))
    obs = {name: seen(name, jnp.int32(1), jnp) for name in LIVES}
    masks = {"early": [0, 1], "late": [0, 1, 1], "steady": [1, 0]}
    actions = exported.call(obs, {name: np.array(x, bool) for name, x in masks.items()})
    assert actions == {"early": 6, "late": 2, "steady": 0}


@pytest.mark.parametrize(("name", "score", "last"), [("vdn", 7, 6.5), ("qmix", 8, 8)])
def test_only_qmix_represents_the_two_step_game(name, score, last):
    result = two_step_game.train(name, progress=False)
    assert result.eval_returns == [score]
    both = dict.fromkeys(two_step_game.PLAYERS, 2), dict.fromkeys(two_step_game.PLAYERS, 1)
    assert result.policy().values(both[0], action=both[1]) == pytest.approx(last, abs=0.3)


@pytest.mark.parametrize("name", ["mappo", "qmix"])
def test_a_team_passes_the_probes_and_so_bootstraps_at_a_time_limit(name):
    findings = jaxrl.check(name)
    assert [one.status for one in findings.findings[:4]] == ["ok"] * 4, findings


def test_a_team_with_memory_is_exported_to_onnx(command):
    sizes = {"memory": "gru", "memory_size": 4, "steps": 16, "eval_episodes": 0}
    jaxrl.train("mappo", Relay(), out="run", **QUICK | sizes)
    out = command("export", "run", "--out", "p.onnx")[1]
    assert "action_early, action_late, action_steady, next_memory_0" in out


ONLINE = names.AGENTS.keys() - {*names.OFFLINE_AGENTS, *names.TEAM_AGENTS, "deictic", "alphazero"}


@pytest.mark.sampled
@pytest.mark.parametrize("name", sorted(ONLINE))
def test_every_online_agent_takes_several_players(name):
    task = jaxrl.make_env(TASKS.get(name, "CartPole-v1"), max_episode_steps=3)
    env = jaxrl.make_env(SideBySide(task, ("a", "b", "c")))
    for is_apart in False, True:
        agent, _ = small(name, env, separate_weights=is_apart)
        state, metrics = jax.eval_shape(jaxrl.make_learner(agent, env, steps=16).run, KEY)
        assert "episode_return_b" in metrics
        if replay := getattr(state.agent, "replay", None):
            assert replay.timestep.reward.size == 3 * 96  # Its capacity counts steps of the task.


def test_the_mixers():
    values, state = jax.random.normal(KEY, (2, 50, 3))
    np.testing.assert_allclose(SumMixer().apply({}, values, state), values.sum(-1))
    variables = QMixer(4, 5).init(KEY, values, state)
    slopes = jax.grad(lambda x: QMixer(4, 5).apply(variables, x, state).sum())(values)
    assert slopes.min() >= 0
    assert slopes.std() > 0

    # With no kernels, the biases are the mixer's own weights. Only two lose their sign.
    params = jax.tree.map(lambda x: -1.0 * (x.ndim == 1) + 0 * x, variables)
    mixed = QMixer(4, 5).apply(params, jnp.array([1.0, 2, 3]), state[0])
    assert mixed == pytest.approx(4 * (6 - 1) - 1)
