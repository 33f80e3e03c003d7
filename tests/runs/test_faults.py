"""Finding a fault: the stored state, the first thing that was not finite, and diagnostics."""

import shutil
from dataclasses import replace
from functools import partial

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.learner.diagnostics import Recent, diagnose
from jaxrl.learner.keys import without_keys
from tests import fork
from tests.agents.small import RAW, small
from tests.fixtures.write import FIXTURES
from tests.tiny import Corridor, linear

pytestmark = pytest.mark.extended

KEY = jax.random.key(0)
train = partial(jaxrl.train, steps=64, eval_episodes=0, progress=False)


def test_a_loaded_state_is_that_of_the_pure_learner_for_the_run_that_is_named(tmp_path):
    options = {"steps": 64, "seeds": 2, "confirm_seeds": 0, "eval_episodes": 1, "out": tmp_path}
    jaxrl.sweep(linear, "CartPole-v1", grid={"gamma": [0.5, 0.9]}, **options)
    state, env = jaxrl.load_state(tmp_path, run=3, agent=linear), jaxrl.make_env("CartPole-v1")
    assert state.floats == {"gamma": np.float32(0.9)}
    learner = jaxrl.make_learner(linear(env.spec, gamma=0.9), env, steps=64)
    wanted = learner.run(jax.random.key(1))[0]
    chex.assert_trees_all_close(*without_keys((replace(state, floats={}), wanted)), rtol=1e-5)
    assert np.isfinite(learner.step(state, 4)[1]["loss"])
    with pytest.raises(jaxrl.UsageError, match="say which run"):
        jaxrl.load_state(tmp_path, agent=linear)


@pytest.mark.parametrize("name", ["format-1/sac", "format-2/gymnasium-dqn", "format-2/iql"])
def test_the_state_of_a_released_folder_holds_its_policy(name, tmp_path, monkeypatch):
    monkeypatch.chdir(FIXTURES)
    folder = shutil.copytree(FIXTURES / name, tmp_path / "run")
    policy = jaxrl.load_policy(folder)
    data = {"dataset": next(FIXTURES.glob("*.npz"))} if "iql" in name else {}
    chex.assert_trees_all_equal(
        policy.agent.policy(jaxrl.load_state(folder, **data).agent), policy.parameters
    )


class Breaks(nn.Module):
    """Its second loss, or only that one's gradient, is NaN from the fourth iteration on."""

    in_gradient: bool = False

    @nn.compact
    def __call__(self, seen):
        guess, is_late = nn.Dense(1, name="guess")(seen.features)[:, 0], seen.step.iteration >= 3
        if self.in_gradient:
            return {"a_loss": guess**2, "b": jnp.sqrt(guess - guess + jnp.where(is_late, 0, 1))}
        return {"a_loss": guess**2, "b": jnp.log(guess**2 + jnp.where(is_late, -1e9, 1)) * guess}


class Overflows(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Dense(3, name="sound")(x)
        return nn.Dense(3, name="after")(
            nn.Dense(3, name="huge", bias_init=nn.initializers.constant(np.nan))(x)
        )


@pytest.mark.parametrize(
    ("name", "settings", "diagnostics", "quantity"),
    [
        ("dqn", {"auxiliary": Breaks()}, False, "b"),
        ("ppo", {"auxiliary": Breaks()}, False, "b"),
        ("sac", {"auxiliary": Breaks(True)}, False, "actor_gradient_norm"),
        ("td3", {"objective": lambda actor: jnp.log(-1 - actor.value**2)}, False, "actor_loss"),
        ("dqn", {"auxiliary": Breaks(True)}, True, "the gradient of q/auxiliary/guess"),
        ("a2c", {"torso": Overflows()}, True, "the layer actor/torso/huge"),
    ],
)
def test_a_diverged_run_names_what_went_first(name, settings, diagnostics, quantity, tmp_path):
    agent, env = small(name, **settings)
    with pytest.warns(UserWarning, match=f"{quantity} is not finite"):
        result = train(agent, env, diagnostics=diagnostics, out=tmp_path)
    divergence = result.summary["runs"][0]["divergence"]
    assert divergence == {"step": 32 if "auxiliary" in settings else 8, "quantity": quantity}
    assert jaxrl.load_state(tmp_path, agent=agent, env=env).agent is not None


def test_diagnostics_have_known_values():
    class Dead(nn.Module):
        """Of four units, two are silent, and the others are equal."""

        @nn.compact
        def __call__(self, x):
            bias = nn.initializers.constant(np.float32([3, 3, -1, -1]))
            return nn.relu(nn.Dense(4, kernel_init=nn.initializers.zeros, bias_init=bias)(x))

    agent, env = small("dqn", torso=Dead(), **RAW)
    learner = jaxrl.make_learner(agent, env, steps=8)
    state, rollout = learner.collect(learner.init(KEY), 0)
    found = diagnose(agent, state.agent, Recent.empty(rollout).after(rollout, 0))
    head = state.agent.weights.params["head"]["Dense_0"]["kernel"]
    norm = pytest.approx(np.sqrt(20 + (head**2).sum()))
    assert found == {"q_weight_norm": norm, "q_dormant_share": 0.5, "q_feature_rank": 1}


def test_diagnostics_change_no_result_and_can_begin_on_a_resume(tmp_path):
    def build(spec):
        return small("td3", policy_delay=3)[0]

    go = partial(train, build, small("td3")[1], log_every=16)
    whole = go(out=tmp_path / "whole")
    go(steps=32, out=tmp_path / "halves")
    metrics = go(out=tmp_path / "halves", diagnostics=True).metrics
    for name, values in whole.metrics.items():
        np.testing.assert_allclose(metrics[name], values, rtol=1e-5)
    for network in "actor", "critic":
        for name in "weight_norm", "gradient_norm", "feature_rank":
            assert (metrics[f"{network}_{name}"][2:] > 0).all()
        assert (metrics[f"{network}_dormant_share"][2:] < 1).all()
    assert not [name for name in metrics if ":" in name or name == "actor_updates"]


@pytest.mark.parametrize(
    ("agent", "task", "options"),
    [
        ("r2d2", Corridor, {"warmup_steps": 0}),
        ("ppo", "CartPole-v1", {"seeds": 2}),
        (
            "iql",
            fork.InJax(),
            {"dataset": fork.random_play(False, False), "updates": 4, "steps": None},
        ),
    ],
)
def test_diagnostics_work_on_every_source(agent, task, options):
    metrics = train(agent, task, diagnostics=True, hidden=(8,), **{"steps": 512} | options).metrics
    ranks = [values[-1] for name, values in metrics.items() if name.endswith("feature_rank")]
    assert 1 <= min(ranks) <= max(ranks) <= 64


def test_the_actors_loss_is_a_mean_over_the_updates_in_which_it_moved():
    def constant(actor):
        return 0 * actor.value + 7

    agent, env = small("td3", objective=constant, policy_delay=3, updates_per_rollout=1)
    assert train(agent, env, log_every=32).metrics["actor_loss"].tolist() == [7, 7]


@pytest.mark.parametrize(
    ("name", "task"),
    [("rainbow", "CartPole-v1"), ("ppo", Corridor)],
)
def test_a_healthy_run_holds_no_nan(name, task):
    agent, env = small(name, jaxrl.make_env(task))
    jax.config.update("jax_debug_nans", True)
    try:
        assert train(agent, env, eval_episodes=1).summary["runs"][0]["status"] == "finished"
        if isinstance(task, str):
            metrics = jax.jit(jaxrl.make_learner(agent, env, steps=8).run)(KEY)[1]
            assert (metrics["episodes"], metrics["episode_return"]) == (0, np.inf)
    finally:
        jax.config.update("jax_debug_nans", False)
