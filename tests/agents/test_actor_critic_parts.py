"""A test for each line that defines the parts of SAC's relatives."""

import math
from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import jaxrl
from jaxrl import Rollout, Step, UsageError, parts
from jaxrl.agents.actor_critic.actions import RepeatedNoise
from jaxrl.agents.parts.rewards import Rewards
from jaxrl.distributions import Gaussian
from jaxrl.spaces import zero_timestep
from tests.agents.small import small
from tests.agents.test_algorithms import (
    CONTINUOUS,
    DISCRETE,
    KEY,
    Table,
    actor_critic,
    approx,
    build,
    learn,
    the_target,
    with_critics,
)

CHEETAH = replace(
    CONTINUOUS,
    observation_space=spaces.Box(-1, 1, (17,)),
    action_space=spaces.Box(-1, 1, (6,)),
)


def with_heads(edit_head):
    """Edits the critics' head, and their target network's if there is one."""

    def edit(state):
        own = state.critic.weights
        own = replace(own, params=own.params | {"head": edit_head(own.params["head"])})
        target = state.critic.target and own
        return replace(state, critic=replace(state.critic, weights=own, target=target))

    return edit


def with_outputs(*biases):
    """Each critic gives these outputs, whatever it is shown."""
    return with_heads(
        lambda head: (
            head
            | {
                f"output_{i}": {
                    "kernel": 0 * head[f"output_{i}"]["kernel"],
                    "bias": jnp.array(bias),
                }
                for i, bias in enumerate(biases)
            }
        )
    )


def reading_the_state(head):
    """One critic, whose one unit is the normalised flag of state 1."""
    layers = head["layers_0"] | {"Dense_0": {"kernel": jnp.array([[0.0], [1], [0]])}}
    return {"layers_0": layers, "output_0": {"kernel": jnp.ones((1, 1)), "bias": jnp.zeros(1)}}


NORMED = {"batch_norm": "before", "batch_norm_epsilon": 1e-12, "num_critics": 1, "temperature": 0.0}


@pytest.mark.parametrize("polyak_rate", [None, 0.5])
def test_a_joint_pass_normalises_sources_and_destinations_together(polyak_rate):
    def edit(state):
        state = with_heads(reading_the_state)(state)
        if polyak_rate is None:
            return state
        doubled = jax.tree.map(lambda x: 2 * x, state.critic.target.params["head"]["output_0"])
        head = state.critic.target.params["head"] | {"output_0": doubled}
        target = replace(state.critic.target, params=state.critic.target.params | {"head": head})
        return replace(state, critic=replace(state.critic, target=target))

    agent = actor_critic("sac", joint_pass=True, polyak_rate=polyak_rate, **NORMED)
    before, after, metrics = learn(agent, edit)
    # The flag is -1 at the sources and 1 at the destinations, which a ReLU makes 0 and 1.
    target = 1 + 0.5 * (1 if polyak_rate is None else 2)
    assert (metrics["q_value"], metrics["td_error"]) == approx((0, target))
    assert (before.critic.target is None) == (polyak_rate is None)
    statistics = after.critic.weights.head_stats["layers_0"]["BatchRenorm_0"]
    assert_allclose(statistics["mean"][:2], 0.01 * 0.5, rtol=1e-4)
    assert statistics["passes"] == 1, "the actor's step leaves them alone"
    # Only the bootstrap reads this kernel, and it passes no gradient.
    assert after.critic.weights.params["head"]["output_0"]["kernel"] == 1


def test_separate_passes_bootstrap_on_running_statistics():
    agent = actor_critic("sac", **NORMED)
    _, after, _ = learn(agent, with_heads(reading_the_state))
    mean = after.critic.weights.head_stats["layers_0"]["BatchRenorm_0"]["mean"]
    assert_allclose(mean[:2], [0.01, 0], atol=1e-6)


@pytest.mark.parametrize(("joint", "mean"), [(False, [0.01, 0]), (True, [0.005, 0.005])])
def test_the_actors_statistics_come_from_its_own_step(joint, mean):
    agent = build("sac", torso=None, hidden=(2,), batch_norm="after", joint_actor_pass=joint)
    statistics = learn(agent)[1].actor.weights.batch_stats["BatchRenorm_0"]
    assert_allclose(statistics["mean"], mean, atol=1e-6)


def test_a_categorical_target_is_the_whole_distribution_of_the_lower_critic_shifted():
    def chance_of_top(logits, probs):
        return probs[:, -1] + 100 * (probs @ jnp.array([0.0, 2, 4]))

    support = {"num_atoms": 3, "support_min": 0.0, "support_max": 4.0, "temperature": 0.1}
    agent = actor_critic("sac", loss=chance_of_top, **support)
    metrics = learn(agent, with_outputs([-99.0, 0, 0], [0.0, -99, 0]), reward=1.5)[-1]
    shift = 1.5 + 0.5 * 0.1 * metrics["entropy"]
    assert metrics["loss"] / 2 == approx(
        (shift + 2 - 2) / 2 / 2 + 100 * (shift + 0.5 * 2), rel=1e-5
    )
    assert metrics["q_value"] == approx((3 + 2) / 2)


def test_droqs_actor_climbs_the_mean_and_its_target_takes_the_lowest():
    critic, outputs = jaxrl.agents.droq(CONTINUOUS).critic, jnp.array([[[3.0], [2.0]]])
    assert (critic.value(outputs), critic.atoms(outputs).mean()) == (2.5, 2)


@pytest.mark.parametrize("name", ["xqc", "flashsac"])
def test_unit_weights_hold_from_the_start_and_after_each_step(name):
    agent = build(name, torso=None, hidden=(3,), critic_hidden=(3,), num_atoms=5, polyak_rate=0.5)
    before, after, _ = learn(agent)
    for state in before, after:
        params = state.actor.weights.params, state.critic.weights.params
        for path, leaf in jax.tree.leaves_with_path(params):
            if path[-1].key == "kernel":
                assert_allclose(np.linalg.norm(leaf, axis=0), 1, rtol=1e-5)
    norm = {"scale": jnp.array([4.0, 0]), "bias": jnp.array([0.0, 4])}
    projected = agent.optimizer.project({"torso": {"norm": norm}, "head": {}})["torso"]["norm"]
    assert (projected["scale"][0], projected["bias"][1]) == approx(
        (1, 1) if name == "flashsac" else (4, 4)
    )
    heads = [x.params["head"] for x in (before.critic.weights, after.critic.weights)]
    halfway = jax.tree.map(lambda a, b: (a + b) / 2, *heads)
    chex.assert_trees_all_close(after.critic.target.params["head"], halfway, atol=1e-6)


@pytest.mark.parametrize(("bound", "scale"), [(None, np.std([8, 4, 2])), (2.0, 8 / 2)])
def test_rewards_are_scaled_by_the_deviation_of_returns_or_to_a_bound(bound, scale):
    rows = jax.tree.map(lambda x: x[:, None], zero_timestep(DISCRETE, 4))
    rows = replace(
        rows, reward=jnp.array([[0.0], [8], [0], [0]]), first=rows.first.at[1:].set(False)
    )
    rewards = Rewards(0.5, normalize_rewards=True, return_size="std", return_bound=bound)
    state = rewards.observe(rewards.init(1), Rollout(timestep=rows, action=jnp.zeros((3, 1))))
    assert rewards.of(state, rows)[0][0] == approx(8 / scale)


def test_the_scale_of_rewards_skips_the_step_across_an_episodes_end():
    rows = jax.tree.map(lambda x: x[:, None], zero_timestep(DISCRETE, 4))
    first = jnp.array([[True], [False], [True], [False]])
    rows = replace(rows, reward=jnp.array([[0.0], [8], [0], [2]]), first=first, last=~first)
    rewards = Rewards(0.5, normalize_rewards=True, return_size="std")
    state = rewards.observe(rewards.init(1), Rollout(timestep=rows, action=jnp.zeros((3, 1))))
    assert rewards.scale(state) == approx(np.std([8, 2]))


def test_replay_holds_raw_rewards_which_are_scaled_as_they_are_sampled():
    scaling = {"normalize_rewards": True, "return_size": "std", "temperature": 0.0}
    scaling["return_bound"] = None
    agent = actor_critic("sac", loss=the_target, **scaling)
    _, after, metrics = learn(agent, with_critics(0.0, 0.0), reward=8.0)
    assert after.replay.timestep.reward[1] == 8
    assert metrics["loss"] / 2 == approx(8 / np.std([8, 12]))


def test_noise_is_held_for_a_power_law_of_steps_that_all_environments_share():
    repeated, choice = RepeatedNoise(4), Gaussian(jnp.ones((2, 1)), jnp.full((2, 1), math.log(3)))

    def step(held, key):
        action, held = repeated(key, held, choice)
        return held, action[:, 0]

    actions = jax.lax.scan(step, repeated.init(choice.mean), jax.random.split(KEY, 20_000))[1]
    changes = np.diff(actions, axis=0) != 0
    np.testing.assert_equal(changes[:, 0], changes[:, 1])
    lengths = np.diff(np.flatnonzero(changes[:, 0]))
    weights = 1 / np.arange(1, 5) ** 2
    assert_allclose(np.bincount(lengths)[1:] / len(lengths), weights / weights.sum(), atol=0.015)
    assert (actions.mean(), actions.std()) == approx((1, 3), abs=0.1)


def test_flashsac_explores_with_held_noise():
    agent, env = small("flashsac")
    row = zero_timestep(env.spec, 2)

    @jax.jit
    def actions():
        policy, memory = agent.policy(agent.init(KEY, row)), agent.initial_memory(2)
        memory = replace(memory, noise=(jnp.ones((2, 1)), jnp.array([3, 0])))
        keys = jax.random.split(KEY)
        return [agent.act(key, policy, memory, row, Step.final(), explore=True)[0] for key in keys]

    assert np.equal(*actions()).ravel().tolist() == [True, False]


def test_the_log_deviation_is_clipped_or_squashed():
    output = Gaussian(jnp.zeros(3), jnp.array([-50.0, 0, 50]))
    assert parts.SoftActor(-10.0).distribution(output).log_std.tolist() == [-10, 0, 2]
    assert parts.SoftActor(-10.0, True).distribution(output).log_std.tolist() == [-10, -4, 2]


def test_targets_can_move_at_every_update_and_the_actor_can_go_first():
    def moves(**settings):
        agent = actor_critic("td3", polyak_rate=0.25, **settings)
        *states, _ = learn(agent, with_critics(0.0, 0.0, slope=1.0), times=2)
        biases = [state.critic.target.params["head"]["output_0"]["bias"] for state in states]
        return (np.diff(np.ravel(biases)) != 0).tolist(), states[1].actor.weights.params["head"]

    targets, later = moves(delay_targets=False)
    assert targets == [True, True]
    # It climbs the critic's slope as that was before the update.
    assert moves(actor_first=True)[1]["table"][0, 0] == approx(0.1) != later["table"][0, 0]


@pytest.mark.parametrize(
    ("name", "updates", "rate"),
    [("xqc", 2_000_000 // 3, 2.1e-4), ("xqc", 10**7, 3e-5), ("flashsac", 250_000, 2.78e-4)],
)
def test_the_rate_decays_by_each_optimizers_own_count(name, updates, rate):
    optimizer, step = getattr(jaxrl.agents, name)(CONTINUOUS).temperature_optimizer, Step.final()
    ones = jax.tree.map(jnp.ones_like, optimizer.init(jnp.zeros(())))
    after = optimizer.descend(
        lambda x: (x, None), jnp.zeros(()), replace(ones, count=updates), step
    )
    assert -after.params == approx(rate, rel=1e-3)


def test_crossq_lowers_the_momentum_of_its_networks_alone():
    agent, params = jaxrl.agents.crossq(CONTINUOUS), jnp.zeros(())
    means = [
        one.descend(lambda x: (x, None), params, one.init(params), Step.final()).state.mean.vector
        for one in (agent.optimizer, agent.temperature_optimizer)
    ]
    assert np.ravel(means) == approx([0.5, 0.1])


@pytest.mark.parametrize(
    ("name", "actor", "critic"),
    [
        ("crossq", 17 * 256 + 256 * 256 + 256 * 12, 23 * 2048 + 2048 * 2048 + 2048),
        ("droq", 17 * 256 + 256 * 256 + 256 * 12, 23 * 256 + 256 * 256 + 256),
        ("xqc", 17 * 256 + 3 * 256**2 + 256 * 12, 23 * 512 + 3 * 512**2 + 512 * 101),
        ("flashsac", 17 * 128 + 16 * 128**2 + 128 * 12, 23 * 256 + 16 * 256**2 + 256 * 101),
    ],
)
def test_the_defaults_are_the_papers_sizes_and_the_cpu_preset_is_smaller(name, actor, critic):
    def kernels(**settings):
        agent = getattr(jaxrl.agents, name)(CHEETAH, **settings)
        params = agent.parameters(jax.eval_shape(agent.init, KEY, zero_timestep(CHEETAH, 1)))
        return [sum(x.size for x in jax.tree.leaves(part) if x.ndim == 2) for part in params[:2]]

    assert kernels() == [actor, 2 * critic]
    assert sum(kernels(preset="cpu")) < (actor + 2 * critic) / 3


def discrete(**settings):
    """Its policy is (1/4, 3/4) in both states."""
    head = Table(((0, math.log(3)),) * 2)
    fixed = {"spec": DISCRETE, "head": head, "critic_hidden": (1,), "temperature": 0.5}
    return build("sac", **fixed | settings)


TWINS = with_outputs([4.0, 1], [2.0, 3])
ENTROPY = -(0.25 * math.log(0.25) + 0.75 * math.log(0.75))


def test_a_discrete_target_averages_the_lower_critic_action_by_action():
    metrics = learn(discrete(loss=the_target), TWINS)[-1]
    assert metrics["loss"] / 2 == approx(1 + 0.5 * (0.25 * 2 + 0.75 * 1 + 0.5 * ENTROPY))
    assert (metrics["q_value"], metrics["entropy"]) == approx((3, ENTROPY))


def test_a_discrete_actor_descends_its_exact_regret():
    def regret(logits):
        return jax.nn.softmax(logits) @ (0.5 * jax.nn.log_softmax(logits) - jnp.array([2.0, 1]))

    before, after, _ = learn(discrete(loss=the_target), TWINS)
    start = before.actor.weights.params["head"]["table"][0]
    moved = after.actor.weights.params["head"]["table"][0]
    assert_allclose(moved, start - 0.1 * jax.grad(regret)(start), rtol=1e-5)


@pytest.mark.parametrize(("share", "direction"), [(0.9, 1), (0.7, -1)])
def test_a_discrete_temperature_aims_at_a_share_of_the_most_entropy(share, direction):
    assert np.sign(learn(discrete(target_entropy_share=share), TWINS)[1].log_gain) == direction


def test_a_mask_holds_in_a_discrete_target_and_in_the_entropy_that_is_aimed_at():
    agent = discrete(loss=the_target, spec=replace(DISCRETE, masked=True))
    _, after, metrics = learn(agent, TWINS, action_mask=[[True, False]] * 3)
    assert (metrics["loss"] / 2, after.log_gain) == (1 + 0.5 * 2, 0)
    assert np.isfinite(after.actor.weights.params["head"]["table"]).all()


def test_replay_runs_both_cores_as_acting_did():
    agent, env = small("sac", memory="gru", learning_rate=0.0, burn_in=1, sequence_length=4)
    agent = replace(agent, rollout_length=12)
    learner = jaxrl.make_learner(agent, env, steps=100)

    @jax.jit
    def both():
        state, rollout = learner.collect(learner.init(KEY), 0)
        step = Step(iteration=jnp.int32(0), iterations=jnp.int32(9), size=24)
        replay, policy = agent.loop.replay, agent.policy(state.agent)
        ring = replay.add(state.agent.replay, rollout, step, rollout.extras)
        # The window of the first environment that starts at row 2.
        sample = replay.sample(ring, jnp.array([2]), step)
        batch = agent.loop.reader(replay, ring, sample, lambda rows: agent.rewards.of(None, rows))
        networks = {"actor": agent.actor_network, "critic": agent.critic_network}
        replayed = {
            name: batch.sources(network, policy.weights[name], jaxrl.networks.Mode.ACT, KEY).rows
            for name, network in networks.items()
        }
        acted = agent.activations(state.agent, rollout)
        return replayed, {name: own["features"].values[3:7, 0] for name, own in acted.items()}

    chex.assert_trees_all_close(*both(), atol=1e-5)


def test_a_core_reads_the_previous_action_except_at_the_start_of_an_episode():
    agent, env = small("td3", memory="lstm")
    row = replace(zero_timestep(env.spec, 2), first=jnp.array([True, False]))

    @jax.jit
    def values(action):
        memory = replace(agent.initial_memory(2), action=jnp.full((2, 1), action))
        return agent.values(agent.policy(agent.init(KEY, row)), memory, row, jnp.zeros((2, 1)))

    assert (values(1.0) == values(-1.0)).tolist() == [True, False]


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("flashsac", {"hidden": (8, 16)}, "residual blocks need one width"),
        ("sac", {"renorm_after": 5}, "no effect without batch_norm"),
        ("sac", {"unit_norms": True}, "no effect without unit_weights"),
        (
            "sac",
            {"return_bound": 2.0, "normalize_rewards": False},
            "no effect without normalize_rewards",
        ),
        ("sac", {"support_max": 9.0}, "no effect without num_atoms"),
        ("xqc", {"support_max": -9.0}, "must be below"),
        ("sac", {"preset": "cpu"}, "has no preset cpu"),
        ("sac", {"burn_in": 9}, "no effect without memory"),
    ],
)
def test_a_combination_that_cannot_work_is_refused(name, settings, words):
    with pytest.raises(UsageError, match=words):
        getattr(jaxrl.agents, name)(CONTINUOUS, **settings)
