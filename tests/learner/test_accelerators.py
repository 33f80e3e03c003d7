"""What can be known of an accelerator's programs without one."""

import re
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl.learner import resets
from tests import tiny
from tests.agents.small import TASKS


def hidden_loops(function, *arguments):
    """The loops in a CUDA lowering that are not counters from a constant up to a constant."""
    text = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    hidden = []
    for found in re.finditer(r"stablehlo\.while\((.*?)\) :.*?cond \{\n(.*?)\} do \{", text, re.S):
        starts, condition = found.groups()
        counter = re.fullmatch(
            r"\s*(%\w+) = stablehlo.constant dense<\d+>.*\n"
            r".*compare +LT, (%\w+), \1,.*\n.*return.*\s*",
            condition,
        )
        if not counter or not re.search(rf"{counter[2]} = %c(_\d+)?\b", starts):
            hidden.append(condition)
    return hidden


def test_a_hidden_trip_count_is_seen():
    def add(_, total):
        return total + 1.0

    assert not hidden_loops(lambda x: jax.lax.fori_loop(0, 9, add, x), 0.0)
    assert hidden_loops(lambda x, count: jax.lax.fori_loop(0, count, add, x), 0.0, 9)
    assert hidden_loops(lambda x, start: jax.lax.fori_loop(start, 9, add, x), 0.0, 0)


@pytest.mark.parametrize(
    ("name", "task"),
    [(name, TASKS.get(name, "CartPole-v1")) for name in jaxrl.agents.__all__]
    + [("pqn", "MinAtar/Breakout-v1")],
)
def test_every_loop_of_an_iteration_has_a_known_trip_count_on_cuda(name, task):
    env = jaxrl.make_env(task)
    learner = jaxrl.make_learner(getattr(jaxrl.agents, name)(env.spec), env, steps=100_000)
    state = jax.eval_shape(learner.init, jax.random.key(0))
    assert hidden_loops(learner.step, state, jnp.int32(0)) == []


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
