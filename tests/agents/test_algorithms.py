"""A test for each line that defines an algorithm, on networks whose outputs are set by hand.

`python -m experiments.results.plant_faults` breaks such lines in turn, and sees a test here fail.
"""

from dataclasses import dataclass, replace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl import EnvSpec, Rollout, Step, TimeStep, losses
from jaxrl.distributions import Gaussian
from jaxrl.networks import MLP
from jaxrl.replay import Replay, Uniform, sum_tree
from jaxrl.spaces import zero_timestep
from tests.agents.small import CONTINUOUS_AGENTS, RAW
from tests.agents.test_wiring import Counting

KEY = jax.random.key(0)
STATES = spaces.Box(0, 1, (2,))
DISCRETE = EnvSpec(observation_space=STATES, action_space=spaces.Discrete(2), max_episode_steps=2)
CONTINUOUS = replace(DISCRETE, action_space=spaces.Box(-1, 1, (1,)))
# With two rows in replay, every sample is the one transition from the first to the second.
REPLAY = {"updates_per_rollout": 1, "batch_size": 4, "warmup_steps": 0}
approx = pytest.approx


class Table(nn.Module):
    """Gives row i of its table in state i."""

    rows: tuple

    @nn.compact
    def __call__(self, state):
        table = self.param("table", lambda _: jnp.array(self.rows, jnp.float32))
        return jnp.tensordot(state, table, 1)


class Noise(nn.Module):
    """A Gaussian about 0 in every state."""

    log_std: float

    @nn.compact
    def __call__(self, state):
        log_std = self.param("log_std", lambda _: jnp.float32(self.log_std))
        return Gaussian(jnp.zeros((len(state), 1)), jnp.full((len(state), 1), log_std))


def the_target(*arguments):
    """A loss under which the metric `loss` shows the target."""
    return arguments[-1].reshape(len(arguments[-1]), -1).mean(-1)


def build(name, **settings):
    spec = settings.pop("spec", CONTINUOUS if name in CONTINUOUS_AGENTS else DISCRETE)
    fixed = {"torso": MLP(()), "optimizer": optax.sgd(0.1), "gamma": 0.5} | RAW
    sizes = {"num_envs": 1, "rollout_length": 2}
    if name == "impala":
        sizes |= {"minibatches": 1, "normalize_advantages": False, "trace_decay": 1.0}
    if name == "a2c":
        sizes["normalize_advantages"] = False
    if name in ("dqn", "mdqn", "c51", "qrdqn", "iqn") and not settings.get("retrace"):
        sizes["n_step"] = 1
    if name not in ("pqn", "reinforce", "a2c", "ppo", "impala"):
        sizes |= REPLAY if "replay" in settings else REPLAY | {"replay_capacity": 16}
    return getattr(jaxrl.agents, name)(spec, **fixed | sizes | settings)


def learn(agent, edit=lambda state: state, reward=1.0, times=1, taken=0, **rows):
    """The states before and after learning, and the metrics. State 0 leads to 1, which stays."""
    length, spec = agent.rollout_length, agent.origin.spec
    time = jnp.arange(length + 1)[:, None]
    fields = {
        "obs": jax.nn.one_hot(time.clip(max=1), 2),
        "reward": jnp.where(time > 0, reward, 0.0),
        "discount": jnp.ones(time.shape),
        "first": time == 0,
        "last": time < 0,
    }
    timestep = TimeStep(**fields | {name: jnp.array(x)[:, None] for name, x in rows.items()})

    @jax.jit
    def run():
        states, memory = [edit(agent.init(KEY, zero_timestep(spec, 1)))], agent.initial_memory(1)

        def act(row):
            return agent.act(KEY, agent.policy(states[0]), memory, row, Step.final(), explore=False)

        action, _, extras = jax.vmap(act)(jax.tree.map(lambda x: x[:-1], timestep))
        rollout = Rollout(
            timestep=timestep, action=0 * action + taken, extras=extras, memory=memory
        )
        for number in range(times):
            step = Step(iteration=jnp.int32(number), iterations=jnp.int32(99), size=length)
            state, metrics = agent.learn(KEY, states[-1], rollout, step)
            states.append(state)
        return *states, metrics

    return jax.device_get(run())


def with_table(weights, rows):
    return replace(weights, params=weights.params | {"head": {"table": jnp.array(rows)}})


def other_target(state):
    """Where the online network prefers action 0 in state 1, the target network prefers 1."""
    return replace(state, target=with_table(state.target, [[0.0, 0], [2, 6]]))


ONLINE = Table(((0, 0), (9, 1)))


@pytest.mark.parametrize(
    ("settings", "rows", "target"),
    [
        ({}, {}, 5 + 0.5 * 6),
        ({"double_q": True}, {}, 5 + 0.5 * 2),
        ({"clip_rewards": True}, {}, 1 + 0.5 * 6),
        ({}, {"discount": [1.0, 0, 1], "last": [False, True, False]}, 5),
        ({}, {"last": [False, True, False]}, 5 + 0.5 * 6),
        ({"n_step": 2, "rollout_length": 3}, {}, 5 + 0.5 * 5 + 0.25 * 6),
        ({"rescale_values": True}, {}, losses.rescale_value(5 + 0.5 * losses.unscale_value(6.0))),
        ({"normalize_rewards": True}, {}, 5 / np.sqrt((5**2 + 7.5**2) / 2) + 0.5 * 6),
        (
            {"munchausen": True, "munchausen_temperature": 1.0, "munchausen_alpha": 0.5},
            {},
            5 + 0.5 * np.log(0.5) + 0.5 * np.logaddexp(2, 6),
        ),
    ],
    ids=[
        "plain",
        "double",
        "clipped",
        "terminal",
        "truncated",
        "n-step",
        "rescaled",
        "normalised",
        "munchausen",
    ],
)
def test_the_target_of_q_learning(settings, rows, target):
    agent = build("dqn", head=ONLINE, loss=the_target, **settings)
    assert learn(agent, other_target, reward=5.0, **rows)[-1]["loss"] == approx(
        float(target), rel=1e-5
    )


def test_q_learning_moves_only_the_value_of_the_action_taken_towards_its_target():
    _, after, _ = learn(build("dqn", head=ONLINE), other_target)
    np.testing.assert_allclose(after.weights.params["head"]["table"], [[0.1 * 4, 0], [9, 1]])


def test_the_target_network_is_copied_each_period_or_moved_each_update():
    *states, _ = learn(build("dqn", head=ONLINE, target_period_steps=4), other_target, times=2)
    tables = [
        (one.weights.params["head"]["table"], one.target.params["head"]["table"]) for one in states
    ]
    assert [np.array_equal(*pair) for pair in tables] == [False, False, True]
    _, after, _ = learn(build("dqn", head=ONLINE, polyak_rate=0.25), other_target)
    assert after.target.params["head"]["table"][1].tolist() == [0.25 * 9 + 1.5, 0.25 + 4.5]


@dataclass(frozen=True)
class Quartered(Uniform):
    """Weighs each sample by a quarter, and keeps the errors that it is told of."""

    def init(self, size):
        return jnp.zeros(4)

    def reset(self, state, slots, usable):
        return state

    def choose(self, state, draws, fraction):
        return draws, jnp.full(draws.shape, 0.25)

    def update(self, state, slots, errors):
        return errors


def with_critics(*values, slope=0.0):
    """Each critic, and its target network, says `value + slope * action` in every state."""

    def edit(state):
        head = jax.tree.map(jnp.zeros_like, state.critic.weights.params["head"])
        for index, value in enumerate(values):
            hidden = head[f"layers_{index}"]["Dense_0"]
            hidden |= {"kernel": hidden["kernel"].at[-1].set(1), "bias": jnp.full(1, 2.0)}
            output = head[f"output_{index}"]
            output |= {
                "kernel": output["kernel"] + slope,
                "bias": output["bias"] + jnp.array(value) - 2 * slope,
            }
        weights = replace(state.critic.weights, params=state.critic.weights.params | {"head": head})
        return replace(state, critic=replace(state.critic, weights=weights, target=weights))

    return edit


def actor_critic(name, **settings):
    head = Table(((0,), (0,))) if name == "td3" else Noise(-3.0)
    return build(
        name, **{"head": head, "critic_hidden": (1,), "critic_layer_norm": False} | settings
    )


def test_importance_weights_scale_the_loss_and_errors_become_priorities():
    replay = Replay(16, Quartered())
    _, after, metrics = learn(build("dqn", head=ONLINE, replay=replay), other_target)
    assert (metrics["loss"], after.replay.sampler.tolist()) == (0.25 * 4**2 / 2, [4] * 4)
    _, after, metrics = learn(actor_critic("td3", replay=replay), with_critics(4.0, 4.0))
    assert (metrics["loss"], after.replay.sampler.tolist()) == (0.25 * 2 / 2, [1] * 4)
    agent = build("dqn", head=ONLINE, prioritized=True, priority_exponent=0.5)
    tree = learn(agent, other_target)[1].replay.sampler.tree
    assert sum_tree.total(tree) == approx(4**0.5)


class Doubled(nn.Module):
    """Values both actions at the one feature."""

    def __call__(self, features):
        return jnp.concatenate([features, features], -1)


def test_a_sequence_is_burnt_in_and_its_priority_leans_to_its_worst_error():
    # The core counts its steps, so the two rows after a burn-in of 3 are valued 4 and 5.
    sizes = {
        "sequence_length": 2,
        "burn_in": 3,
        "rollout_length": 6,
        "replay": Replay(18, Quartered()),
    }
    agent = build("dqn", core=Counting(), head=Doubled(), **sizes)
    _, after, metrics = learn(agent, reward=0.0)
    assert metrics["q_value"] == 4.5
    errors = 4 - 0.5 * 5, 5 - 0.5 * 6
    assert after.replay.sampler[0] == approx(0.9 * max(errors) + 0.1 * np.mean(errors))


def test_c51_projects_its_target_and_qrdqn_regresses_at_the_midpoints():
    def mean_of_target(logits, probs):
        return probs @ jnp.array([0.0, 1, 2])

    certain_of_2 = Table((((0, 0, 0),) * 2, ((-99, -99, 0),) * 2))
    support = {"num_atoms": 3, "support_min": 0.0, "support_max": 2.0}
    agent = build("c51", head=certain_of_2, loss=mean_of_target, **support)
    assert learn(agent, reward=0.25)[-1]["loss"] == approx(0.25 + 0.5 * 2)
    _, after, _ = learn(build("qrdqn", head=Table(np.zeros((2, 2, 2))), num_quantiles=2, kappa=0.0))
    np.testing.assert_allclose(after.weights.params["head"]["table"][0, 0], [0.025, 0.075], 1e-5)


def test_pqn_regresses_on_q_lambda_returns():
    agent = build("pqn", head=ONLINE, loss=the_target, trace_decay=0.25, epochs=1, minibatches=1)
    second = 1 + 0.5 * 9
    first = 1 + 0.5 * (0.75 * 9 + 0.25 * second)
    assert learn(agent)[-1]["loss"] == approx((first + second) / 2)


def test_soft_targets_take_the_lower_critic_and_pay_for_entropy():
    metrics = learn(actor_critic("sac", loss=the_target, temperature=0.5), with_critics(3.0, 2.0))[
        -1
    ]
    assert abs(metrics["entropy"]) > 0.5
    assert metrics["loss"] / 2 == approx(1 + 0.5 * (2 + 0.5 * metrics["entropy"]), rel=1e-5)


def test_sacs_actor_follows_the_lower_critic_and_td3s_the_first():
    outputs = jnp.array([[[3.0], [2.0]]])
    assert actor_critic("sac").critic.value(outputs) == 2
    assert actor_critic("td3").critic.value(outputs) == 3
    _, after, _ = learn(actor_critic("td3", loss=the_target), with_critics(0.0, 0.0, slope=2.0))
    assert after.actor.weights.params["head"]["table"][0, 0] == approx(0.1 * 2)


def test_tqc_drops_the_highest_of_its_pooled_quantiles():
    settings = {"num_quantiles": 2, "dropped_quantiles": 1, "temperature": 0.0}
    agent = actor_critic("tqc", loss=the_target, **settings)
    metrics = learn(agent, with_critics([2.0, 4], [6.0, 8]))[-1]
    assert 2 * metrics["loss"] == approx(1 + 0.5 * (2 + 4) / 2)


@pytest.mark.parametrize(("target_entropy", "direction"), [(0.0, 1), (-9.0, -1)])
def test_the_temperature_rises_while_entropy_is_short_of_its_target(target_entropy, direction):
    agent = actor_critic("sac", target_entropy=target_entropy)
    _, after, _ = learn(agent, with_critics(0.0, 0.0))
    assert np.sign(after.log_gain) == direction
    assert after.actor.weights.params["head"]["log_std"] > -3  # The actor is paid for entropy.


def test_td3_delays_its_actor_and_its_target_networks():
    agent = actor_critic("td3", polyak_rate=0.25)
    *states, _ = learn(agent, with_critics(0.0, 0.0, slope=1.0), times=3)

    def moves(of_state):
        arrays = [
            np.concatenate([x.ravel() for x in jax.tree.leaves(of_state(one))]) for one in states
        ]
        return np.diff(arrays, axis=0).any(1).tolist()

    assert moves(lambda state: state.critic.weights) == [True, True, True]
    assert moves(lambda state: state.actor.weights) == [True, False, True]
    assert moves(lambda state: state.critic.target) == [True, False, True]
    actor = states[1].actor
    np.testing.assert_allclose(
        actor.target.params["head"]["table"], 0.25 * actor.weights.params["head"]["table"]
    )


def test_td3_smooths_its_targets_with_clipped_noise():
    def squared(q, targets):
        return (targets - 1) ** 2

    agent = actor_critic("td3", loss=squared, target_noise=1e6, target_noise_clip=0.4)
    assert learn(agent, with_critics(0.0, 0.0, slope=1.0))[-1]["loss"] / 2 == approx(
        (0.5 * 0.4) ** 2, rel=1e-4
    )


def with_value(value):
    def edit(state):
        head = jax.tree.map(
            lambda x: jnp.full_like(x, value * (x.ndim == 1)), state.weights[1].params["head"]
        )
        critic = replace(state.weights[1], params=state.weights[1].params | {"head": head})
        return replace(state, weights=(state.weights[0], critic))

    return edit


LEANING = Table(((1, 0), (1, 0)))


def test_advantages_are_generalised_and_the_critic_regresses_on_their_returns():
    agent = build(
        "a2c",
        head=LEANING,
        loss=the_target,
        gae_lambda=0.5,
        clip_rewards=True,
        value_coefficient=0.3,
    )
    _, after, metrics = learn(agent, with_value(4.0), reward=5.0)
    error = 1 + 0.5 * 4 - 4
    advantages = np.array([error + 0.25 * error, error])
    assert metrics["policy_loss"] == approx(advantages.mean())
    assert metrics["value_loss"] == approx((advantages**2).mean() / 2)
    bias = after.weights[1].params["head"]["value"]["Dense_0"]["bias"]
    assert bias.item() == approx(4 + 0.1 * 0.3 * advantages.mean())


@pytest.mark.parametrize(("reward", "entropy", "direction"), [(1.0, 0.0, 1), (0.0, 1.0, -1)])
def test_a_policy_moves_towards_a_good_action_and_towards_entropy(reward, entropy, direction):
    agent = build("a2c", head=LEANING, entropy_coefficient=entropy)
    _, after, _ = learn(agent, with_value(0.0), reward=reward)
    assert np.sign(after.weights[0].params["head"]["policy"]["table"][0, 0] - 1) == direction


def test_ppo_stops_at_its_clip_and_standardises_its_advantages():
    def chance_after(**settings):
        agent = build(
            "ppo", head=LEANING, epochs=200, minibatches=1, entropy_coefficient=0.0, **settings
        )
        table = learn(agent, with_value(0.0))[1].weights[0].params["head"]["policy"]["table"]
        return jax.nn.softmax(table)[:, 0] / jax.nn.softmax(jnp.array([1.0, 0]))[0]

    np.testing.assert_allclose(chance_after(clip=0.1, normalize_advantages=False), 1.1, atol=0.01)
    # Standardised, the smaller of the two positive advantages turns negative.
    np.testing.assert_allclose(chance_after(clip=0.1), [1.1, 0.9], atol=0.01)


def test_the_learning_rate_anneals_and_weight_decay_spares_biases():
    agent = jaxrl.agents.dqn(DISCRETE, learning_rate=0.5, weight_decay=1.0)
    params = {"kernel": jnp.ones((1, 1)), "bias": jnp.ones(1)}
    step = Step(iteration=jnp.int32(3), iterations=jnp.int32(4), size=1)
    after = agent.optimizer.descend(
        lambda _: (0.0, None), params, agent.optimizer.init(params), step
    )
    assert after.params["kernel"].item() == approx(1 - 0.5 / 4, rel=1e-4)
    assert after.params["bias"].item() == 1
