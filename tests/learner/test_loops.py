"""The two loops and evaluation, seen by agents that only record."""

import os
import subprocess
import sys
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl import EnvSpec, TimeStep
from jaxrl.learner.evaluator import Evaluator
from jaxrl.learner.layout import Layout
from tests.agents.small import plan_of, trained
from tests.tiny import Corridor, LinearQ


@dataclass(frozen=True)
class Recorder(LinearQ):
    """Its state is its latest rollout's observations and mask."""

    num_envs: int = 1
    rollout_length: int = 8

    def init(self, key, timestep):
        shape = self.rollout_length + 1, *timestep.obs.shape
        return jnp.zeros(shape), jnp.zeros((self.rollout_length, self.num_envs), bool)

    def act(self, key, policy, memory, timestep, step, *, explore):
        return jnp.zeros(len(timestep.first), int), None, None

    def learn(self, key, state, rollout, step):
        return (rollout.timestep.obs, rollout.valid), {}


def recorded(env, iterations=1, **sizes):
    trainer = trained(plan_of(Recorder(1, **sizes), env), iterations)
    return *(x[0] for x in trainer.policies()), *trainer.drain()


@pytest.mark.parametrize("task", ["Probe/Counter-v0", Corridor])
def test_the_reset_step_is_not_a_transition(task):
    obs, valid, report = recorded(jaxrl.make_env(task))
    pairs = np.concatenate([obs[:-1], obs[1:]], -1)[valid]
    assert pairs.tolist() == [[0, 1], [1, 2], [2, 3]] * 2
    assert (report.metrics["episode_return"], report.metrics["episode_length"]) == (3, 3)
    assert (report.transitions, report.episodes) == (6, 2)


def test_episodes_are_counted_across_rollouts_and_none_is_not_zero():
    env = jaxrl.make_env("Probe/Counter-v0", length=5)
    assert recorded(env, 2, rollout_length=2)[2].metrics["episode_return"] is None
    assert recorded(env, 3, rollout_length=2)[2].metrics["episode_return"] == 5


def test_without_jit_an_agent_sees_plain_arrays_and_the_same_rows():
    seen = []

    class Peeking(Recorder):
        def learn(self, key, state, rollout, step):
            seen.append(step.iteration)
            return super().learn(key, state, rollout, step)

    env = jaxrl.make_env("Probe/Counter-v0")
    with jax.disable_jit():
        obs, _ = trained(plan_of(Peeking(1), env), 2).policies()
    assert (seen[-1].dtype, int(seen[-1])) == (jnp.int32, 1)
    np.testing.assert_array_equal(obs[0], recorded(env, 2)[0])


class Lottery:
    """Episodes of 1 or 10 steps from a random start. It keeps a key in its state."""

    spec = EnvSpec(observation_space=spaces.Box(0, 1, (1,)), action_space=spaces.Discrete(2))

    def reset(self, key):
        obs = jax.random.uniform(key, (1,))
        return (key, obs, jnp.where(jax.random.poisson(key, np.log(2)) > 0, 10, 1)), TimeStep.start(
            obs
        )

    def step(self, key, state, action):
        key, obs, left = state
        return (key, obs, left - 1), TimeStep.arrive(obs, 1.0, terminated=left == 1)


def test_every_episode_has_a_fresh_start():
    obs, _, report = recorded(Lottery(), num_envs=4, rollout_length=400)
    assert report.episodes > 100
    assert len(np.unique(obs)) >= report.episodes


def test_evaluation_does_not_favour_short_episodes_and_says_what_it_cut():
    plan, policies = plan_of(Recorder(1), Lottery()), np.zeros(1)
    (played,) = Evaluator(plan, episodes=1000)(policies)
    assert played.returns.mean() == pytest.approx(5.5, abs=0.5)
    (cut,) = Evaluator(plan, episodes=1000, max_steps=4)(policies)
    assert cut.cut == (played.returns == 10).sum()


def test_vmapped_lanes_equal_single_runs(monkeypatch):
    monkeypatch.setattr("jaxrl.learner.layout.count_cores", lambda: 2)
    plan = plan_of(LinearQ(4), jaxrl.make_env("CartPole-v1"), seeds=range(8))
    assert (Layout.of(plan, 8).lanes, Layout.of(plan, 8).width) == (2, 4)
    together, alone = (trained(one, 10).policies() for one in (plan, replace(plan, seeds=[5])))
    np.testing.assert_allclose(together[5], alone[0], rtol=1e-4)
    assert not np.allclose(together[4], alone[0], rtol=1e-4)


ON_DEVICES = """
import sys, jax, jaxrl, numpy as np, optax
from jaxrl.learner.trainer import Trainer
from tests.agents.small import plan_of
from tests.tiny import LinearQ

def trained(agent, iterations, **options):
    trainer = Trainer(plan_of(agent, env, **options))
    text = trainer.lower()[0].compile().as_text()
    assert ("all-reduce" in text) == (jax.device_count() > 1 and "data_parallel" in options)
    trainer.start()
    trainer.advance(iterations)
    policies = trainer.policies()
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(policies)])

env = jaxrl.make_env("CartPole-v1")
# After one plain step the parameters show the raw gradient, which Adam would rescale.
sizes = dict(num_envs=4, rollout_length=8, hidden=[4], epochs=1, minibatches=1)
sizes |= dict(optimizer=optax.sgd(1.0), tuned=False)
found = {
    name: trained(getattr(jaxrl.agents, name)(env.spec, **sizes), 1, data_parallel=True)
    for name in ("ppo", "pqn")
}
np.savez(sys.argv[1], seeds=trained(LinearQ(4), 5, seeds=range(7)), **found)
"""


@pytest.mark.extended
def test_the_number_of_devices_changes_neither_gradients_nor_seeds(tmp_path):
    for count in "1", "4":
        env = os.environ | {"JAX_NUM_CPU_DEVICES": count}
        subprocess.run([sys.executable, "-c", ON_DEVICES, tmp_path / count], env=env, check=True)
    one, four = (np.load(tmp_path / f"{count}.npz") for count in "14")
    for name in "ppo", "pqn", "seeds":
        np.testing.assert_allclose(one[name], four[name], rtol=1e-4, atol=1e-5)
