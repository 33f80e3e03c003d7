"""What can be known of an accelerator's programs without one."""

import re
from dataclasses import dataclass
from functools import cache, partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl.learner import resets
from jaxrl.learner.keys import without_keys
from jaxrl.names import SEARCH_AGENTS
from tests import tiny
from tests.agents.small import TASKS, for_agent, small
from tests.datasets.logs import random_play

pytestmark = pytest.mark.extended

_BRANCHES = "stablehlo.case", "stablehlo.if"
_OUTSIDE_GRAPHS = {"stablehlo.while", "stablehlo.convolution", "stablehlo.custom_call"}


def host_waits(function, *arguments):
    """What in a CUDA lowering makes the host read a predicate before it can go on.

    That is a loop which is no counter from a constant up to a constant, and a branch which holds
    what no CUDA graph can.
    """
    lowered = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",))
    waits, loops = [], r"stablehlo\.while\((.*?)\) :.*?cond \{\n(.*?)\} do \{"
    for starts, condition in re.findall(loops, lowered.as_text(), re.S):
        counter = re.fullmatch(
            r"\s*(%\w+) = stablehlo.constant dense<\d+>.*\n"
            r".*compare +LT, (%\w+), \1,.*\n.*return.*\s*",
            condition,
        )
        if not counter or not re.search(rf"{counter[2]} = %c(_\d+)?\b", starts):
            waits.append(condition)

    functions = {x.attributes["sym_name"].value: x.operation for x in lowered.compiler_ir().body}

    @cache
    def inside(operation):
        if operation.name == "func.call":
            return inside(functions[operation.attributes["callee"].value])
        parts = [x.operation for region in operation.regions for block in region for x in block]
        kinds = {operation.name}.union(*map(inside, parts))
        if operation.name in _BRANCHES and len(operation.regions) > 1:
            waits.extend(kinds & _OUTSIDE_GRAPHS)
        return kinds

    inside(functions["main"])
    return waits


def test_a_wait_is_seen():
    def count(start, stop, x):
        return jax.lax.fori_loop(start, stop, lambda _, total: total + 1.0, x)

    def branch(function):
        return lambda x: jax.lax.cond(x > 0, jax.jit(function), jnp.cos, x)

    assert not host_waits(partial(count, 0, 9), 0.0)
    assert host_waits(partial(count, 0), 9, 0.0)
    assert host_waits(lambda start, x: count(start, 9, x), 0, 0.0)
    assert not host_waits(branch(jnp.sin), 0.0)
    assert host_waits(branch(partial(count, 0, 9)), 0.0)


def waits_of_an_iteration(name, task, logged=False, share=None, **settings):
    env = jaxrl.make_env(task)
    budget = {"updates" if logged and not share else "steps": 100_000}
    if logged:
        budget |= {"dataset": jaxrl.load_dataset(random_play(env), env), "dataset_share": share}
    agent = getattr(jaxrl.agents, name)(env.spec, **settings)
    learner = jaxrl.make_learner(agent, env, **budget)
    return host_waits(learner.step, jax.eval_shape(learner.init, jax.random.key(0)), jnp.int32(0))


# A search walks its tree by loops of unknown length.
@pytest.mark.parametrize("name", [x for x in jaxrl.agents.__all__ if x not in SEARCH_AGENTS])
def test_no_agent_makes_the_host_wait_on_cuda(name, monkeypatch):
    monkeypatch.setattr(resets, "_LEAST_DEAR_OPERATIONS", np.inf)  # BlockArrange's reset branches.
    assert (
        waits_of_an_iteration(name, for_agent(name, jaxrl.make_env(TASKS.get(name, "CartPole-v1"))))
        == []
    )


@pytest.mark.parametrize(
    ("name", "task", "settings"),
    [
        ("dqn", "MinAtar/Breakout-v1", {"prioritized": True}),
        ("dqn", "CartPole-v1", {"redo_period_steps": 1000, "rnd_scale": 1.0}),
        ("sac", "Pendulum-v1", {"reset_period_steps": 1000, "logged": True, "share": 0.5}),
        ("td3bc", "Pendulum-v1", {"logged": True}),
    ],
)
def test_nor_do_pictures_add_ons_or_data_sets(name, task, settings):
    assert waits_of_an_iteration(name, task, **settings) == []


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("dqn", {"prioritized": True, "warmup_steps": 20}),
        ("td3", {"warmup_steps": 20}),
        ("ppo", {}),
        ("sac", {"num_critics": 3, "layer_norm": True, "memory": "gru"}),
        ("pqn", {"memory": "lstm"}),
    ],
)
def test_the_forms_for_an_accelerator_train_as_those_for_a_cpu_do(name, settings, monkeypatch):
    def run():
        learner = jaxrl.make_learner(*small(name, **settings), steps=48)
        return without_keys(jax.jit(learner.run)(jax.random.key(0)))

    on_cpu = run()
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *x, cpu, default: default(*x))
    chex.assert_trees_all_close(run(), on_cpu, rtol=1e-3, atol=1e-5)


@dataclass(frozen=True)
class Settles:
    """Its reset is dear, and tells `seen` of each start that is really computed."""

    seen: list
    scale: float = 1.0
    spec = jaxrl.EnvSpec(observation_space=spaces.Box(-9, 9, (1,)), action_space=spaces.Discrete(2))

    def reset(self, key):
        x = jax.random.normal(key, (32, 32))
        x = self.scale * jax.lax.fori_loop(0, 8, lambda _, x: jnp.sin(x + x @ x / 32), x)[0, :1]
        jax.debug.callback(lambda x: self.seen.append(float(x[0])), x)
        return (x, 0), jaxrl.TimeStep.start(x)

    def step(self, key, state, action):
        x, time = state
        return (x, time + 1), jaxrl.TimeStep.arrive(x, reward=x[0], terminated=time == 18)


def observations(seen):
    def run(key, scale):
        env = Settles(seen, scale)
        learner = jaxrl.make_learner(tiny.linear(env.spec), env, steps=400)

        def collect(state, iteration):
            state, rollout = learner.collect(state, iteration)
            return state, rollout.timestep.obs

        return jax.lax.scan(collect, learner.init(key), jnp.arange(25))[1]

    keys = jax.random.split(jax.random.key(0), 2)
    return np.asarray(jax.jit(jax.vmap(run))(keys, jnp.array([1.0, 3.0])))


def test_a_dear_reset_runs_only_as_episodes_end_and_changes_nothing(monkeypatch):
    lazy, eager = [], []
    seen = observations(lazy)
    monkeypatch.setattr(resets, "_LEAST_DEAR_OPERATIONS", np.inf)
    np.testing.assert_allclose(seen, observations(eager), atol=1e-4)
    jax.effects_barrier()
    starts = 2 * 4 * (1 + 100 // 20)
    assert len(np.unique(seen)) == starts
    assert len(lazy) <= 2 * starts < len(eager) / 8


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_the_actor_does_not_see_what_is_for_the_critic_only(name, tmp_path):
    box = spaces.Box(-1, 1, (1,))

    class Privileged:
        spec = jaxrl.EnvSpec(
            observation_space=spaces.Dict(state=box, secret=box),
            action_space=box,
            critic_only=("secret",),
        )

        def reset(self, key):
            obs = dict(zip(("secret", "state"), jax.random.uniform(key, (2, 1)), strict=True))
            return obs, jaxrl.TimeStep.start(obs)

        def step(self, key, obs, action):
            return obs, jaxrl.TimeStep.arrive(obs, reward=obs["secret"][0], terminated=True)

    jaxrl.train(name, Privileged(), steps=8, hidden=(4,), eval_episodes=0, out=tmp_path)
    policy = jaxrl.load_policy(tmp_path)
    low, high = ({"state": np.float32([0.5]), "secret": np.float32([x])} for x in (0.1, 0.9))
    assert policy.act(low)[0] == policy.act(high)[0] == policy.act({"state": low["state"]})[0]
    assert policy.values(low) != policy.values(high)


@pytest.mark.parametrize("name", ["ppo", "pqn", "sac"])
def test_the_preset_gives_large_sizes_and_yields_to_what_is_given(name):
    spec = jaxrl.make_env(TASKS.get(name, "CartPole-v1")).spec
    build = getattr(jaxrl.agents, name)
    assert build(spec, preset="accelerator").num_envs >= 1024
    assert build(spec, preset="accelerator", num_envs=64).num_envs == 64
