"""What a user adds to an agent: auxiliary losses, wrappers, hooks, weights and parts."""

from dataclasses import dataclass, replace
from functools import partial

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl import UsageError, parts
from jaxrl.networks import MLP
from jaxrl.runs.store.schema import named_arrays
from tests.agents.small import RAW, small
from tests.agents.test_algorithms import (
    LEANING,
    ONLINE,
    actor_critic,
    build,
    learn,
    other_target,
    the_target,
    with_critics,
    with_value,
)
from tests.tiny import assert_same_runs, linear

pytestmark = pytest.mark.extended

KEY = jax.random.key(0)


def run(agent, env, steps=48):
    return jax.jit(jaxrl.make_learner(agent, env, steps=steps).run)(KEY)


def counter(name):
    actions = "continuous" if name in ("sac", "td3") else "discrete"
    return jaxrl.make_env("Probe/Counter-v0", actions=actions)


class Probe(nn.Module):
    """Losses that show what it was given, and one that pulls the features towards 0."""

    @nn.compact
    def __call__(self, seen):
        weight = self.param("weight", nn.initializers.ones, ())
        return {
            "advance": (seen.next_obs - seen.obs)[:, 0],
            "paid": seen.reward,
            "loss": 1e3 * (seen.features**2).mean(-1),
            "own": jnp.full(seen.reward.shape, (weight - 2) ** 2),
        }


@pytest.mark.parametrize("name", ["dqn", "r2d2", "pqn", "ppo", "td3"])
def test_an_auxiliary_loss_sees_only_real_transitions_and_trains_the_torso(name):
    settings = RAW | ({"n_step": 1} if name in ("dqn", "r2d2") else {})
    agent, env = small(name, counter(name), auxiliary=Probe(), learning_rate=0.03, **settings)
    state, metrics = run(agent, env, steps=400)
    learned = jax.tree.map(lambda x: x[metrics["updates"] > 0], metrics)
    # A reset goes from 3 to 0 and pays nothing. A batch of only resets gives 0.
    assert (
        set(np.round(learned["advance"], 5).tolist())
        == set(np.round(learned["paid"], 5).tolist())
        == {1}
    )
    assert learned["auxiliary_loss"][-1] < 0.05 * learned["auxiliary_loss"][0]
    weight = next(iter(agent.weights(state.agent).values())).params["auxiliary"]["weight"]
    assert weight > 1.1


def test_next_features_are_those_of_the_destination_n_steps_on():
    class Gap(nn.Module):
        def __call__(self, seen):
            return {"gap": (seen.next_features - seen.features)[:, 0], "paid": seen.reward}

    env = jaxrl.make_env("Probe/Counter-v0", length=99)
    agent = jaxrl.agents.dqn(
        env.spec, torso=MLP(()), auxiliary=Gap(), n_step=3, gamma=0.5, warmup_steps=0, **RAW
    )
    metrics = run(agent, env, steps=64)[1]
    assert (metrics["gap"][-1], metrics["paid"][-1]) == (3, 1.75)


@pytest.mark.parametrize(
    ("result", "message"), [({"mean": 0.0}, "one loss for each sample"), (0.0, "by name")]
)
def test_an_auxiliary_loss_that_cannot_be_masked_is_refused(result, message):
    class Wrong(nn.Module):
        def __call__(self, seen):
            return result

    with pytest.raises(UsageError, match=message):
        run(*small("a2c", auxiliary=Wrong()))


def counted(spec, step_size: float = 1.0, tuned=True, **settings):
    """Two wrappers. The inner one keeps a key, a count and a metric."""
    agent = linear(spec, **settings)

    def count(key, state, own, rollout, step):
        state, metrics = agent.learn(key, state, rollout, step)
        own = {"key": jax.random.split(own["key"])[0], "count": own["count"] + step_size}
        return (
            state,
            own,
            metrics | {"count": own["count"], "drawn": jax.random.poisson(own["key"], 9.0)},
        )

    def init(key, state, timestep):
        return state, {"key": key, "count": 0.0}

    return jaxrl.wrap(jaxrl.wrap(agent, "counter", init=init, learn=count), "idle")


def test_wrappers_nest_and_are_logged_saved_swept_and_checked(tmp_path):
    options = {"eval_episodes": 2, "log_every": 16, "progress": False}
    train = partial(jaxrl.train, counted, "CartPole-v1", **options)
    whole = train(steps=64, out=tmp_path / "whole")
    train(steps=32, out=tmp_path / "halves")
    train(steps=64, out=tmp_path / "halves")
    assert_same_runs(tmp_path / "halves", whole.folder)
    assert whole.metrics["count"].tolist() == [1, 2, 3, 4]
    bare = jaxrl.train(linear, "CartPole-v1", steps=64, **options)
    np.testing.assert_array_equal(bare.policy().parameters, whole.policy().parameters)

    grid = {"step_size": [2.0, 5.0]}
    swept = jaxrl.sweep(counted, "CartPole-v1", grid=grid, steps=16, confirm_seeds=0, **options)
    assert swept.metrics["count"].tolist() == [2, 5]
    assert jaxrl.check(counted)
    assert "policy" in jaxrl.check(counted, fault="policy", steps=8000).wrong


def test_a_wrapper_that_returns_the_wrong_thing_is_told_so():
    agent, env = small("a2c")
    for wrong, message in [
        ({"init": lambda key, state, row: state}, r"must return \(state, own\)"),
        ({"learn": lambda key, state, own, *data: agent.learn(key, state, *data)}, "own, metrics"),
        ({"on_batch": lambda key, own, batch: batch.timestep}, "must return a Rollout"),
    ]:
        with pytest.raises(UsageError, match=message):
            run(jaxrl.wrap(agent, "mine", **wrong), env)


def paying(rollout, bonus):
    rows = rollout.timestep
    return replace(rollout, timestep=replace(rows, reward=rows.reward.at[1:].add(bonus)))


def test_a_bonus_on_the_last_row_of_a_rollout_reaches_replay():
    agent, env = small(
        "dqn",
        counter("dqn"),
        rollout_length=1,
        gamma=0.0,
        loss=the_target,
        batch_size=32,
        n_step=1,
        **RAW,
    )

    def learn(key, state, own, rollout, step):
        state, metrics = agent.learn(key, state, paying(rollout, 10.0), step)
        return state, own, metrics

    metrics = run(jaxrl.wrap(agent, "bonus", learn=learn), env)[1]
    assert set(metrics["loss"][1:].tolist()) == {11}


@pytest.mark.parametrize(
    ("name", "settings", "metric"),
    [
        ("dqn", {"frame_stack": 2}, "loss"),
        ("r2d2", {"prioritized": False, "rescale_values": False}, "loss"),
        ("td3", {"num_critics": 1}, "loss"),
        ("deictic", {"cascade": 1}, "loss"),
        ("pqn", {"minibatches": 1}, "loss"),
        ("reinforce", {"baseline": False, "normalize_advantages": False}, "policy_loss"),
    ],
)
def test_a_hook_reaches_every_batch_through_other_wrappers_and_is_never_stale(
    name, settings, metric
):
    env = jaxrl.make_env("Probe/Constant-v0", grid=True) if name == "deictic" else counter(name)
    settings = settings if name == "deictic" else settings | RAW
    agent, env = small(name, env, gamma=0.0, loss=the_target, **settings)

    def around(inner):
        def learn(key, state, own, rollout, step):
            state, metrics = inner.learn(key, state, rollout, step)
            return state, own + 1, metrics

        return partial(jaxrl.wrap, inner, init=lambda key, state, row: (state, 0.0), learn=learn)

    hooked = around(around(agent)("inner"))(
        "outer", on_batch=lambda key, own, batch: paying(batch, own)
    )
    metrics = run(hooked, env, steps=64)[1]
    lag = name == "reinforce"  # It learns from the rollout before, as that was hooked.
    np.testing.assert_allclose(metrics[metric][4:], 1 + np.arange(4, 8) - lag, rtol=1e-5)


def test_a_hook_that_changes_nothing_changes_nothing():
    agent, env = small("dqn", n_step=3, frame_stack=2, prioritized=True)
    hooked = jaxrl.wrap(agent, "idle", on_batch=lambda key, own, batch: batch)
    chex.assert_trees_all_close(
        run(agent, env)[0].agent, run(hooked, env)[0].agent.inner, rtol=1e-5
    )


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("dqn", {"polyak_rate": 0.1}),
        ("dqn", {"polyak_rate": 0.1, "hidden": (150, 150)}),
        ("td3", {"optimizer": optax.chain(optax.clip(1.0), optax.adamw(1e-2))}),
        ("a2c", {}),
    ],
    ids=["packed", "wide", "own optimizer", "on-policy"],
)
def test_only_a_changed_weight_moves_its_target_and_loses_its_moments(name, settings):
    agent, env = small(name, activation="tanh", **settings)
    before = run(agent, env)[0].agent
    network, weights = next(iter(agent.weights(before).items()))
    params = jax.tree.map(lambda x: x, weights.params)
    params["torso"]["Dense_0"]["kernel"] = params["torso"]["Dense_0"]["kernel"].at[1, 2].set(7.0)
    after = agent.with_weights(before, {network: replace(weights, params=params)})
    old, new = (named_arrays(jax.device_get(state)) for state in (before, after))
    changed = {
        name: new[name][old[name] != new[name]].tolist()
        for name in old
        if (old[name] != new[name]).any()
    }
    assert all(name.endswith("torso/Dense_0/kernel") for name in changed)
    assert sorted(changed.values()) == [[0], [0], [7]] + [[7]] * (name != "a2c")


def test_weights_that_do_not_fit_are_refused_with_both_shapes():
    (agent, env), (wider, _) = small("dqn"), small("dqn", hidden=(9,))
    state, other = (jaxrl.make_learner(one, env, steps=9).init(KEY).agent for one in (agent, wider))
    with pytest.raises(UsageError, match=r"kernel has shape \(9, 2\).*shape \(5, 2\)"):
        agent.with_weights(state, wider.weights(other))
    with pytest.raises(UsageError, match="unknown network 'actor'"):
        agent.with_weights(state, {"actor": state.weights})


class Branching(nn.Module):
    @nn.compact
    def __call__(self, x):
        plain = nn.relu(nn.LayerNorm()(nn.Dense(3, name="plain")(x)))
        stream = nn.Dense(3, name="stream")(plain)
        stream += nn.Dense(3, name="added")(nn.relu(nn.Dense(6, name="inner")(stream)))
        joined = jnp.concatenate([nn.Dense(2, name="joined")(stream), x], -1)
        return nn.relu(nn.Dense(4, name="last")(joined))


def layers_of(agent, env):
    learner = jaxrl.make_learner(agent, env, steps=9)

    def look():
        state, rollout = learner.collect(learner.init(KEY), 0)
        return agent.activations(state.agent, rollout), agent.weights(state.agent), rollout

    return jax.jit(look)()


def test_activations_follow_their_nonlinearity_and_name_their_readers():
    layers, weights, rollout = layers_of(*small("dqn", torso=Branching(), dueling=True))
    assert {path: layer.readers for path, layer in layers["q"].items() if layer.readers} == {
        "torso/plain": ("torso/stream",),
        "torso/inner": ("torso/added",),
        "torso/last": ("head/Dense_0", "head/Dense_1"),
    }
    plain = weights["q"].params["torso"]["plain"]
    expected = nn.relu(
        jax.nn.standardize(rollout.timestep.obs[:-1] @ plain["kernel"], epsilon=1e-6)
    )
    np.testing.assert_allclose(layers["q"]["torso/plain"].values, expected, atol=1e-4)
    np.testing.assert_array_equal(layers["q"]["features"].values, layers["q"]["torso/last"].values)


def test_a_flattened_map_and_a_critic_have_layers_too():
    layers = layers_of(*small("iqn", jaxrl.make_env("MinAtar/Breakout-v1")))[0]["q"]
    assert layers["torso/Conv_0"].values.shape == (4, 2, 64, 16)
    assert layers["torso/Conv_0"].readers == ("torso/MLP_0/Dense_0",)
    assert layers["torso/MLP_0/Dense_0"].readers == ("head/Dense_1",)
    critic = layers_of(*small("sac"))[0]["critic"]
    assert critic["head/layers_1/Dense_0"].readers == ("head/output_1",)


def test_each_family_takes_parts_of_the_users():
    def worst_next(batch, after, scores, source_scores):
        return parts.Atoms(batch.reward[:, None] + batch.discount[:, None] * after.values.min(1))

    model = parts.Scalar(the_target)
    agent = build("dqn", head=ONLINE, target_rule=worst_next, value_model=model)
    assert learn(agent, other_target)[-1]["loss"] == 1 + 0.5 * 2

    @dataclass(frozen=True)
    class Mean(parts.Minimum):
        def atoms(self, outputs):
            return parts.Atoms(outputs.mean(1))

    actor = parts.DeterministicActor(0.1, 1e6, 0.0)
    agent = actor_critic("td3", critic=Mean(the_target), actor=actor)
    assert learn(agent, with_critics(2.0, 6.0, slope=1.0))[-1]["loss"] == 2 * (1 + 0.5 * 4)

    agent = build("a2c", head=LEANING, loss=the_target, estimator=parts.GAE(0.0))
    assert learn(agent, with_value(4.0))[-1]["policy_loss"] == 1 + 0.5 * 4 - 4


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        (
            "dqn",
            {"value_model": parts.Scalar(the_target), "loss": the_target},
            "loss has no effect",
        ),
        ("dqn", {"target_rule": parts.Greedy(), "munchausen": True}, "munchausen has no effect"),
        ("a2c", {"estimator": parts.GAE(0.0), "gae_lambda": 0.5}, "gae_lambda has no effect"),
        ("td3", {"actor": parts.SoftActor(), "target_noise": 0.5}, "target_noise has no effect"),
        ("dqn", {"reset_shrink": 0.1}, "reset_shrink has no effect"),
    ],
)
def test_a_setting_that_a_part_replaces_is_refused(name, settings, message):
    with pytest.raises(UsageError, match=message):
        build(name, **settings)


def test_a_users_module_gets_keys_that_all_of_jax_accepts():
    class Counts(nn.Module):
        @nn.compact
        def __call__(self, x):
            x *= self.param("scale", lambda key: 1.0 + jax.random.poisson(key, 1.0))
            return (
                x * jax.random.poisson(self.make_rng("noise"), 1.0) if self.has_rng("noise") else x
            )

    assert np.isfinite(run(*small("dqn", torso=Counts()))[1]["loss"]).all()
