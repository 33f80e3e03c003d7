"""Faults that convergence would hide."""

from dataclasses import replace
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl import EnvSpec, Rollout, Step, TimeStep
from jaxrl.agents.parts.batch import Batch
from jaxrl.agents.parts.optimizer import adam
from jaxrl.agents.policy_gradient.estimators import MonteCarlo
from jaxrl.agents.q_learning.targets import Greedy, Munchausen
from jaxrl.agents.q_learning.value_models import Atoms
from jaxrl.cpu.permutations import permutations
from jaxrl.learner.program import Program
from jaxrl.learner.trainer import Trainer
from jaxrl.networks.moments import Moments
from jaxrl.spaces import to_env_action, zero_timestep
from tests.agents.small import RAW, plan_of, small, trained

KEY = jax.random.key(0)


def one_transition(next_mask=None):
    ones = jnp.ones(1)
    parts = dict.fromkeys(["mask", "sources", "destinations", "both", "stacks", "steps"])
    return Batch(
        action=jnp.array([0]), reward=0 * ones, discount=ones, valid=ones, weight=ones,
        next_mask=next_mask, **parts,
    )  # fmt: skip


def test_the_whole_distribution_of_the_best_action_is_backed_up():
    after = Atoms(jnp.array([[[0.0, 10], [4, 7]]]))
    assert Greedy()(one_transition(), after, after.mean(), None).values.tolist() == [[4, 7]]


def test_targets_use_only_legal_actions():
    after, batch = (
        Atoms(jnp.array([[[1.0], [2], [9]]])),
        one_transition(jnp.array([[1, 1, 0]], bool)),
    )
    assert Greedy()(batch, after, after.mean(), None).values == 2
    soft = Munchausen(temperature=1.0, alpha=0.5)(
        batch, after, after.mean(), lambda: jnp.zeros((1, 2))
    )
    assert soft.values.item() == pytest.approx(np.log(np.e + np.e**2) + 0.5 * np.log(0.5))


@pytest.mark.parametrize("name", ["dqn", "sac"])
def test_the_loss_reads_the_target_network(name):
    agent, env = small(name, **RAW)
    row, step = (
        zero_timestep(env.spec, 2),
        Step(iteration=jnp.int32(0), iterations=jnp.int32(9), size=8),
    )

    @jax.jit
    def loss(shift):
        state = agent.init(KEY, row)
        action = agent.act(KEY, agent.policy(state), None, row, step, explore=False)[0]
        rollout = Rollout.blank(4, row, action, None, None)
        rows = replace(rollout.timestep, first=rollout.timestep.last, discount=jnp.ones((5, 2)))
        holder = state if name == "dqn" else state.critic
        holder = replace(holder, target=jax.tree.map(lambda x: x + shift, holder.target))
        state = holder if name == "dqn" else replace(state, critic=holder)
        return agent.learn(KEY, state, replace(rollout, timestep=rows), step)[1]["loss"]

    assert abs(loss(1.0) - loss(0.0)) > 1


class Counting(nn.Module):
    """The core h' = h + 1."""

    @nn.nowrap
    def initial_memory(self, batch):
        return jnp.zeros((batch, 1))

    def __call__(self, memory, features, first):
        return jax.lax.scan(lambda h, new: (jnp.where(new[:, None], 0, h) + 1,) * 2, memory, first)


def test_memory_resets_on_the_same_row_acting_and_learning():
    agent, env = small("pqn", core=Counting())
    network, mode = agent.network, jaxrl.networks.Mode.ACT
    weights, rows = (
        network.init(KEY),
        jax.tree.map(lambda x: x[:, None], zero_timestep(env.spec, 4)),
    )
    rows = replace(rows, first=jnp.array([[True], [False], [True], [False]]))
    memory, acted = network.initial_memory(1), []
    learned = network.features(weights, network.inputs(memory, rows), mode, KEY).rows
    for time in range(4):
        row = jax.tree.map(lambda x, time=time: x[time], rows)
        features, memory = network.step(weights, memory, row, mode, KEY)
        acted.append(features.item())
    assert acted == learned.ravel().tolist() == [1, 2, 1, 2]


class Restless(nn.Module):
    @nn.compact
    def __call__(self, obs, train):
        x = nn.BatchNorm(not train, momentum=0.5)(nn.Dense(4)(obs))
        return nn.Dropout(0.5, deterministic=not train)(x)


def test_the_first_ratio_of_ppo_is_1_with_dropout_batch_norm_memory_and_clipped_actions():
    env = jaxrl.make_env("Pendulum-v1", max_episode_steps=3)
    agent = jaxrl.agents.ppo(
        env.spec,
        tuned=False,
        torso=Restless(),
        optimizer=optax.sgd(0.1),
        memory="gru",
        memory_size=4,
        num_envs=3,
        rollout_length=5,
        epochs=1,
        minibatches=1,
        initial_log_std=1.0,
        normalize_observations=True,
        loss=lambda new, old, advantages: (
            jnp.abs(jnp.expm1(new - old)) + new - jax.lax.stop_gradient(new)
        ),
    )
    (report,) = trained(plan_of(agent, env), 6).drain()
    assert report.metrics["gradient_norm"] > 0.01
    assert abs(report.metrics["policy_loss"]) < 1e-5
    assert to_env_action(spaces.Box(-1, 1, (1,)), np.array([3.0])) == 1


def test_reinforce_learns_from_long_episodes_as_well_as_short_ones():
    # The episodes take 1, 3 and 1 steps; the second crosses from one rollout into the next.
    first, last = np.isin(range(9), [0, 2, 6, 8]), np.isin(range(9), [1, 5, 7])
    ones = jnp.ones((9, 1))
    rows = TimeStep(obs=ones, reward=ones, discount=ones, first=first[:, None], last=last[:, None])
    previous, latest = (
        Rollout(
            timestep=jax.tree.map(lambda x, at=at: jnp.asarray(x[at : at + 5]), rows),
            action=ones[:4],
        )
        for at in (0, 4)
    )
    estimate = MonteCarlo()(
        previous, latest, lambda r: (r.reward[1:], r.discount[1:]), lambda _: ones, None
    )
    assert estimate.returns.ravel().tolist() == [1, 0, 3, 2]
    assert estimate.valid.ravel().tolist() == [True, False, True, True]


def test_adam_on_one_vector_is_adam_after_clipping_by_the_global_norm():
    params = {"kernel": jnp.ones((2, 3)), "bias": jnp.zeros(3)}
    grads = {"kernel": jnp.arange(6.0).reshape(2, 3) * 100, "bias": jnp.array([-1.0, 2, 3])}
    packed = adam(learning_rate=1e3, epsilon=1e3, max_grad_norm=0.5)
    plain = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(1e3, eps=1e3))
    ours, theirs = (one.update(grads, one.init(params), params)[0] for one in (packed, plain))
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-5), ours, theirs)
    np.testing.assert_allclose(ours["bias"] / ours["kernel"][0, 1], [-0.01, 0.02, 0.03], rtol=1e-3)


def test_shuffles_are_permutations_that_favour_no_place():
    orders = np.asarray(permutations(KEY, 6000, 6))
    assert (np.sort(orders) == np.arange(6)).all()
    np.testing.assert_allclose([(orders == i).mean(0) for i in range(6)], 1 / 6, atol=0.02)


def test_moments_are_exact_far_from_zero():
    samples = jnp.array([10000.0, 10001, 10002, -5])
    moments = Moments.empty().update(samples, jnp.array([True, True, True, False]))
    assert np.sqrt(moments.variance) == pytest.approx(0.8165, abs=1e-4)
    assert Moments(jnp.ones(()), jnp.array(100.0), jnp.array(4.0)).normalize(jnp.array(102.0)) == 1


def test_a_million_atari_steps_take_under_7_5_gb():
    class Pong:
        spec = EnvSpec(
            observation_space=spaces.Box(0, 255, (84, 84, 1), np.uint8),
            action_space=spaces.Discrete(6),
            name="ALE/Pong-v5",
        )

        def open(self, seeds):
            raise NotImplementedError

    agent = jaxrl.agents.rainbow(Pong.spec)
    assert (agent.settings["replay_capacity"], agent.settings["frame_stack"]) == (10**6, 4)
    assert 7.05e9 < Program(plan_of(agent, Pong())).footprint.state < 7.5e9


@pytest.mark.parametrize(
    ("task", "seeds", "settings"),
    [
        ("CartPole-v1", 1, {}),
        ("CartPole-v1", 8, {"prioritized": True}),
        ("gymnasium:CartPole-v1", 1, {}),
    ],
)
def test_replay_is_never_copied(task, seeds, settings):
    sizes = {"replay_capacity": 10**6, "num_envs": 1, "rollout_length": 1, "updates_per_rollout": 1}
    agent, env = small("dqn", jaxrl.make_env(task), **sizes, **settings)
    program = Trainer(plan_of(agent, env, seeds=range(seeds))).lower()[-1].compile()
    assert program.memory_analysis().temp_size_in_bytes < 10**6  # Its smallest array, the flags.
