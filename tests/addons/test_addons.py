from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import UsageError
from jaxrl.names import AGENTS, SEARCH_AGENTS
from jaxrl.runs.store.folder import read_config, read_metrics
from tests.agents.small import RAW, small

pytestmark = pytest.mark.extended

KEY = jax.random.key(0)


def start_and_end(agent, env, steps):
    learner = jaxrl.make_learner(agent, env, steps=steps)
    start, (end, metrics) = jax.jit(lambda: (learner.init(KEY), learner.run(KEY)))()
    return start.agent, end.agent, metrics


@pytest.mark.sampled
@pytest.mark.parametrize(
    "name", [x for x in AGENTS if x not in ("bc", *SEARCH_AGENTS)]
)  # No bonus.
def test_every_agent_takes_the_add_ons(name):
    flags = {"rnd_scale": 1.0, "reset_period_steps": 16}
    flags |= {} if name == "deictic" else {"redo_period_steps": 16}
    agent, env = small(name, **flags)
    metrics = jax.eval_shape(jaxrl.make_learner(agent, env, steps=32).run, KEY)[1]
    assert ("rnd_bonus" in metrics, "dormant_share" in metrics) == (True, name != "deictic")
    assert agent.settings.items() >= flags.items()


def test_the_flags_train_resume_and_load(command):
    words = "train a2c DeepSea-v0 --env.size 4 --hidden 4 --no-anneal-learning-rate --log-every 64"
    words += " --rnd-scale 1 --redo-period-steps 128 --reset-period-steps 64 --eval-episodes 2"
    for steps in 300, 400:
        assert command(*words.split(), "--out", "whole", "--steps", steps)[0] == 0
    assert read_config("whole")["rnd_scale"] == 1
    assert read_metrics("whole")["rnd_bonus"].min() > 0
    assert "success: " in command("eval", "whole")[1]
    assert "rnd_scale: 1.0 -> 2.0" in command("train", "--out", "whole", "--rnd-scale", 2)[2]


def test_the_bonus_finds_the_treasure_and_a_scale_of_0_is_the_plain_agent():
    env = jaxrl.make_env("DeepSea-v0", size=10)
    options = {"steps": 40_000, "eval_episodes": 1, "progress": False, **RAW}
    result = jaxrl.sweep("dqn", env, grid={"rnd_scale": [0, 1]}, confirm_seeds=0, **options)
    without, found = (
        result.metrics["episode_success"][result.metrics["run"] == run] for run in (0, 1)
    )
    assert without.max() < 0.05 < 0.5 < found.max()
    assert result.metrics["episode_return"].max() <= 0.99 + 1e-6  # No bonus is logged as a return.
    plain, idle = (small("dqn", **more) for more in ({}, {"rnd_scale": 0.0}))
    chex.assert_trees_all_close(
        start_and_end(*plain, 64)[1], start_and_end(*idle, 64)[1].inner, rtol=1e-5
    )


@pytest.mark.parametrize("task", ["CartPole-v1", "MinAtar/Breakout-v1"])
def test_redo_redraws_silent_units_and_changes_no_output(task):
    base, env = small(
        "pqn", jaxrl.make_env(task), learning_rate=0.0, layer_norm=False, hidden=(5, 5), **RAW
    )
    first = "Conv_0" if "MinAtar" in task else "Dense_0"

    def silence(state):
        weights = agent.weights(state)["q"]
        params = jax.tree.map(lambda x: x, weights.params)
        params["torso"][first]["bias"] = params["torso"][first]["bias"].at[2].set(-99)
        return agent.with_weights(state, {"q": replace(weights, params=params)})

    agent = jaxrl.addons.redo(base, period_steps=8, threshold=0.0)
    learner = jaxrl.make_learner(agent, env, steps=99)

    @jax.jit
    def step():
        start = learner.init(KEY)
        before, rollout = learner.collect(replace(start, agent=silence(start.agent)), 0)
        after, metrics = learner.learn(before, rollout, 0)
        rows = jax.tree.map(lambda x: x[:-1].reshape(-1, *x.shape[2:]), rollout.timestep)
        states = before.agent, after.agent
        values = [agent.values(agent.policy(state), None, rows) for state in states]
        return values, [agent.weights(state)["q"].params["torso"] for state in states], metrics

    values, (old, new), metrics = step()
    np.testing.assert_allclose(*values, atol=1e-6)
    assert metrics["dormant_share"] > 0
    assert new[first]["bias"][2] == 0
    assert (new[first]["kernel"][..., 2] != old[first]["kernel"][..., 2]).all()
    assert (new[first]["kernel"] == old[first]["kernel"]).mean() > 0.3
    reader = new["MLP_0"]["Dense_0"] if "MinAtar" in task else new["Dense_1"]
    assert not reader["kernel"].reshape(-1, len(new[first]["bias"]), 5)[:, 2].any()


def test_redo_is_refused_where_nothing_can_be_recycled():
    with pytest.raises(UsageError, match="no hidden layer"):
        start_and_end(*small("dqn", hidden=(), redo_period_steps=8), 8)


def test_a_reset_shrinks_the_torso_redraws_the_head_and_keeps_replay():
    def run(shrink, period):
        settings = {"learning_rate": 0.0, "reset_period_steps": period, "reset_shrink": shrink}
        agent, env = small("dqn", **settings, **RAW, target_period_steps=999)
        return jax.tree.map(
            lambda state: state.inner,
            start_and_end(agent, env, 40)[:2],
            is_leaf=lambda x: hasattr(x, "inner"),
        )

    (start, drawn), (_, mixed), (_, too_late) = run(0.0, 24), run(0.75, 24), run(0.0, 32)
    old, fresh, new = (state.weights.params for state in (start, drawn, mixed))
    expected = jax.tree.map(lambda a, b: 0.75 * a + 0.25 * b, old["torso"], fresh["torso"])
    chex.assert_trees_all_close(new, fresh | {"torso": expected}, atol=1e-6)
    assert (new["head"]["Dense_0"]["kernel"] != old["head"]["Dense_0"]["kernel"]).all()
    chex.assert_trees_all_equal(mixed.target, mixed.weights)
    assert jnp.count_nonzero(mixed.replay.timestep.obs[:, 0]) == 40
    chex.assert_trees_all_equal(too_late.weights, start.weights)
