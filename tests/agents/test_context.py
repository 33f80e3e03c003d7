"""What reaches a hook, a part or an auxiliary loss, and the state that they keep."""

from dataclasses import dataclass, replace
from functools import partial

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl import UsageError, parts
from jaxrl.networks import MLP
from jaxrl.runs.store.schema import named_arrays
from tests.agents.small import RAW, small
from tests.agents.test_algorithms import ONLINE, build, learn, other_target, the_target
from tests.tiny import assert_same_runs

pytestmark = pytest.mark.extended

KEY = jax.random.key(0)
QUIET = {"eval_episodes": 0, "progress": False}


@dataclass(frozen=True)
class Stairs:
    """It shows the time, 0 to 3, pays 1 a step, and reports ten times the time as its cost."""

    continuous: bool = False

    @property
    def spec(self):
        actions = spaces.Box(-1, 1) if self.continuous else spaces.Discrete(2)
        return jaxrl.EnvSpec(
            observation_space=spaces.Box(0, 3, (1,)), action_space=actions, max_episode_steps=3
        )

    def reset(self, key):
        return jnp.zeros(1), jaxrl.TimeStep.start(jnp.zeros(1))

    def step(self, key, time, action):
        info = {"cost": 10 * (time[0] + 1), "other": 7.0}
        return time + 1, jaxrl.TimeStep.arrive(time + 1, 1.0, truncated=time[0] == 2, info=info)


class HostStairs(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 3, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), 1.0, False, self.time == 3, {"cost": 10 * self.time}


def on_stairs(name, **settings):
    env = jaxrl.make_env(Stairs(name in ("sac", "td3")))
    return small(name, env, **RAW | settings)


def run(agent, env, steps=64):
    state, metrics = jax.jit(jaxrl.make_learner(agent, env, steps=steps).run)(KEY)
    return state, jax.tree.map(lambda x: x[metrics["updates"] > 0], metrics)


def notes_of(agent, env):
    state = jax.eval_shape(jaxrl.make_learner(agent, env, steps=8).init, KEY).agent
    return {name.partition("/kept/")[2] for name in named_arrays(state) if "/kept/" in name}


def charging(agent):
    """The hook leaves a reward of 1 only if each row has its own cost."""

    def on_batch(key, own, batch):
        rows = batch.timestep
        reward = rows.reward + jnp.abs(rows.info["cost"] - 10 * rows.obs[..., 0])
        return replace(batch, timestep=replace(rows, reward=reward + 4))

    return jaxrl.wrap(agent, "charged", on_batch=on_batch)


def test_only_what_is_read_is_stored():
    agent, env = on_stairs("r2d2")
    assert notes_of(agent, env) == notes_of(*on_stairs("dqn", rnd_scale=1.0)) == set()
    assert notes_of(*on_stairs("reinforce")) == set()
    assert notes_of(charging(agent), env) == {"info/cost"}


def vector_stairs():
    return gymnasium.vector.VectorWrapper(gymnasium.vector.SyncVectorEnv([HostStairs] * 2))


@pytest.mark.parametrize(
    ("task", "options"),
    [
        (Stairs(), {}),
        (HostStairs, {}),
        (vector_stairs, {}),
        (HostStairs, {"env_workers": 2}),
        (HostStairs, {"policy_lag": 1}),
    ],
    ids=["jax", "gymnasium", "vector", "workers", "lag"],
)
def test_each_steps_info_reaches_a_hook_through_replay(task, options):
    env = jaxrl.make_env(task)
    agent, _ = small("dqn", env, gamma=0.0, loss=the_target, batch_size=32, **RAW)
    result = jaxrl.train(charging(agent), env, steps=64, log_every=32, **QUIET, **options)
    np.testing.assert_allclose(result.metrics["loss"], 5, rtol=1e-6)


def test_reading_info_from_a_data_set_is_refused():
    class Reads(nn.Module):
        def __call__(self, seen):
            return {"cost": seen.info["cost"]}

    agent = small("dqn", jaxrl.make_env(Stairs()), auxiliary=Reads())[0]
    log = {name: np.zeros((4, 1), np.float32) for name in ("observations", "next_observations")}
    log |= {"actions": np.zeros(4, int), "rewards": np.zeros(4), "terminals": np.ones(4, bool)}
    with pytest.raises(UsageError, match="holds no info"):
        jaxrl.train(agent, Stairs(), dataset=log, dataset_share=0.5, steps=8)


class Looks(nn.Module):
    """Its losses are 0 if what it sees is true of `Stairs`."""

    ends_early: bool
    horizon = 2

    @nn.compact
    def __call__(self, seen):
        calls = self.variable("memory", "calls", lambda: jnp.float32(-1))
        calls.value += 1
        window, time = seen.window, seen.obs[:, 0]
        later = time + jnp.array([[1], [2]])
        wrong = jnp.abs(seen.encode(window.timestep.obs[1:], target=True)[..., 0] - later)
        wrong += jnp.abs(window.timestep.info["cost"][1:] - 10 * later)
        wrong += jnp.abs(window.timestep.reward[1:] - 1)
        is_real = later <= 3
        differs = window.valid & ~is_real if self.ends_early else window.valid != is_real
        return {
            "info": seen.info["cost"] - 10 * (time + 1),
            "window": jnp.where(window.valid, wrong, 0).sum(0) + differs.sum(0),
            "second": 1.0 * window.valid[1],
            "iteration": seen.step.iteration + 0 * time,
            "calls": calls.value + 0 * time,
        }


@pytest.mark.parametrize("name", ["dqn", "r2d2", "td3", "pqn", "reinforce"])
def test_an_auxiliary_loss_sees_info_and_later_steps_of_its_own_episode_and_keeps_state(name):
    module = Looks(ends_early=name not in ("dqn", "td3"))
    sizes = {"batch_size": 32} if name in ("dqn", "td3") else {}
    _, metrics = run(*on_stairs(name, auxiliary=module, torso=MLP(()), **sizes))
    assert not metrics["info"].any()
    assert not metrics["window"].any()
    assert 0.3 < metrics["second"].mean() < 0.8
    assert metrics["iteration"][-1] == pytest.approx(7)
    assert (np.diff(metrics["calls"]) > 0).all()


def test_extras_come_back_from_replay_beside_their_action():
    class Chances(nn.Module):
        def __call__(self, seen):
            greedy = seen.action == 0
            return {"wrong": jnp.abs(seen.extras[1] - jnp.where(greedy, 0.8, 0.2))}

    class Leaning(nn.Module):
        def __call__(self, features):
            return jnp.zeros((len(features), 2)).at[:, 0].set(1)

    explores = {"epsilon_start": 0.4, "epsilon_end": 0.4, "epsilon_repeat": 1}
    agent, env = on_stairs("dqn", retrace=True, head=Leaning(), auxiliary=Chances(), **explores)
    assert notes_of(agent, env) == {"extras/1"}
    np.testing.assert_allclose(run(agent, env)[1]["wrong"], 0, atol=1e-6)


def test_the_target_encoder_lags_and_only_the_online_one_has_a_gradient():
    class Scales(nn.Module):
        @nn.compact
        def __call__(self, obs):
            return self.param("scale", nn.initializers.ones, ()) * obs

    class Both(nn.Module):
        def __call__(self, seen):
            return {
                name: seen.encode(seen.obs, target=name == "old").sum(-1) for name in ("new", "old")
            }

    def doubled(state):
        params = state.target.params | {"torso": {"scale": jnp.float32(2)}}
        return replace(state, target=replace(state.target, params=params))

    agent = build("dqn", torso=Scales(), auxiliary=Both(), loss=lambda q, targets: 0 * q)
    _, after, metrics = learn(agent, doubled)
    assert (metrics["new"], metrics["old"]) == (1, 2)
    assert after.weights.params["torso"]["scale"] == pytest.approx(1 - 0.1)


@dataclass(frozen=True)
class Centred:
    """A target rule that takes a moving mean from the reward."""

    def init_state(self, context):
        return jnp.float32(0)

    def __call__(self, batch, after, scores, source_scores, context):
        target = parts.Greedy()(batch, after, scores, source_scores).map(
            lambda x: x - context.state
        )
        mean = (context.state + batch.mean(batch.reward)) / 2
        return parts.WithState(target, mean, {"at": context.step.iteration, "centre": mean})


def test_a_target_rule_gets_its_context_and_keeps_its_state():
    agent = build(
        "dqn", head=ONLINE, loss=the_target, target_rule=Centred(), target_period_steps=99
    )
    _, first, second, metrics = learn(agent, other_target, reward=4.0, times=2)
    assert (first.parts["target_rule"], second.parts["target_rule"]) == (2, 3)
    assert (metrics["loss"], metrics["centre"], metrics["at"]) == (4 + 0.5 * 6 - 2, 3, 1)


@dataclass(frozen=True)
class Rising(parts.Scalar):
    """Its values gain 1 with each update, by state that is changed inside the loss."""

    def init_state(self, context):
        return jnp.float32(0)

    def atoms(self, read, key=None, context=None):
        return parts.Atoms(0 * read()[..., None] + context.state)

    def fit(self, read, key, action, target, context):
        seen = (
            context.encode(context.window.timestep.obs[1]).sum() + context.batch.info["cost"].sum()
        )
        return parts.WithState(
            super().fit(read, key, action, target), context.state + 1, {"seen": seen}
        )


def rising(spec, **settings):
    sizes = {"num_envs": 2, "warmup_steps": 0, "updates_per_rollout": 1, "hidden": (3,)}
    model = Rising(jaxrl.losses.value_loss)
    return jaxrl.agents.dqn(spec, value_model=model, **sizes | RAW | settings)


def test_a_parts_state_is_in_the_policy_and_survives_a_resume_and_init_from(tmp_path):
    train = partial(jaxrl.train, rising, Stairs(), log_every=8, **QUIET)
    whole = train(steps=32, anneal_learning_rate=False, epsilon_start=0.05)
    assert whole.policy().values([0]).tolist() == [4, 4]
    for steps in 16, 32:
        train(steps=steps, out=tmp_path, anneal_learning_rate=False, epsilon_start=0.05)
    assert_same_runs(tmp_path, whole.folder)
    assert train(steps=8, init_from=tmp_path).policy().values([0]).tolist() == [5, 5]


def test_an_actor_a_critic_and_an_estimator_get_their_contexts():
    @dataclass(frozen=True)
    class Critic(parts.Minimum):
        def fit(self, outputs, targets, context):
            cost = context.batch.mean(context.batch.info["other"])
            return parts.WithState(super().fit(outputs, targets), metrics={"other": cost})

    @dataclass(frozen=True)
    class Actor(parts.DeterministicActor):
        def init_state(self, context):
            return jnp.int32(0)

        def target(self, output, key):
            return super().improve(output, key)

        def improve(self, output, key, context):
            return parts.WithState(super().improve(output, key), context.state + 1, {"two": 2.0})

    state, metrics = run(*on_stairs("td3", critic=Critic(the_target), actor=Actor(), batch_size=32))
    assert (set(metrics["other"].tolist()), set(metrics["actor_two"].tolist())) == ({7}, {2})
    assert state.agent.parts["actor"] == metrics["updates"].sum() / 2

    @dataclass(frozen=True)
    class Estimator(parts.MonteCarlo):
        def __call__(self, previous, *others, context):
            costs = previous.timestep.info["cost"].max(), context.batch.timestep.info["other"].max()
            return parts.WithState(
                super().__call__(previous, *others), metrics={"most": sum(costs)}
            )

    assert set(run(*on_stairs("a2c", estimator=Estimator()))[1]["most"].tolist()) == {37}


def test_a_state_of_another_shape_is_refused():
    def rule(batch, after, scores, source_scores):
        return parts.WithState(parts.Greedy()(batch, after, scores, source_scores), jnp.zeros(2))

    with pytest.raises(UsageError, match="init_state"):
        learn(build("dqn", target_rule=rule))
