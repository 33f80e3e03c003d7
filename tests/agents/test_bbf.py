"""A test for each line that defines SPR and BBF."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl import Rollout, Step, TimeStep, parts
from jaxrl.agents.parts.optimizer import adam
from jaxrl.networks import LatentCNN, Mode, apply
from jaxrl.networks.latent import augmented
from tests.agents.small import RAW, small
from tests.agents.test_algorithms import DISCRETE, KEY, build, learn, the_target

pytestmark = pytest.mark.extended

approx = pytest.approx


def spr_loss(latent, predictor, target, valid, weight=1.0):
    """With a projection that is the identity, and these targets and constant predictions."""
    first = jnp.array([True, *(not one for one in valid)])[:, None]
    ones = jnp.ones(first.shape)
    rows = TimeStep(obs=ones, reward=ones, discount=ones, first=first, last=ones < 0)
    seen = parts.Seen(
        **dict.fromkeys(["obs", "next_obs", "next_features", "action", "reward", "valid"]),
        latent=latent,
        weight=jnp.full(1, weight),
        window=Rollout(timestep=rows, action=jnp.zeros((5, 1), int)),
        encode=lambda obs, target, wanted=target: jnp.broadcast_to(wanted * target, (5, 1, 2)),
        project=lambda features, target=False: features[..., :2],
    )
    module = jaxrl.addons.spr(DISCRETE, scale=5.0)
    params = module.init(KEY, seen)["params"]
    params["predictor"] = {
        "kernel": 0 * params["predictor"]["kernel"],
        "bias": jnp.array(predictor),
    }
    return jax.value_and_grad(lambda x: module.apply({"params": x}, seen)["spr_loss"][0])(params)


def test_spr_sums_squared_distances_of_directions_over_valid_steps_and_divides_by_all_five():
    latent, target, valid = jnp.ones((1, 2)), jnp.array([0.0, 7]), [True] * 2 + [False] * 3
    assert spr_loss(latent, [3.0, 0], target, valid)[0] == approx(4)
    assert spr_loss(latent, [3.0, 0], target, valid, weight=0.5)[0] == approx(2)
    assert spr_loss(latent, [0.0, 0.1], target, valid)[0] == approx(0, abs=1e-6)
    _, grads = spr_loss(0 * latent, [0.0, 0], 0 * target, valid)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(grads))


def test_the_transition_convolves_a_map_with_planes_of_the_action():
    _, grads = spr_loss(jnp.ones((1, 4, 4, 3)), [1.0, 0], jnp.ones(2), [True] * 5)
    shapes = {name: layer["kernel"].shape for name, layer in grads["transition"].items()}
    assert shapes == {"Conv_0": (3, 3, 3 + 2, 3), "Conv_1": (3, 3, 3, 3)}


def test_the_projection_is_the_first_hidden_layer_of_both_streams_before_its_relu():
    network = jaxrl.agents.bbf(DISCRETE, head_hidden=(3, 4), hidden=(2,)).network
    weights, features = network.init(KEY), jnp.array([[1.0, -2]])
    layers = [weights.params["head"][name]["kernel"] for name in ("Dense_1", "Dense_4")]
    np.testing.assert_allclose(
        network.project(weights, features, KEY), features @ jnp.hstack(layers), 1e-5
    )


def test_each_image_gets_its_own_shift_and_intensity_in_learning_and_targets_only():
    ramp = jnp.broadcast_to(jnp.arange(1.0, 21)[None, :, None, None], (400, 20, 20, 2))
    shifted = augmented(KEY, ramp, 4, 0.0)
    assert set((shifted[:, 10, 0, 0] - 11).tolist()) == set(range(-4, 5))
    assert (shifted.min(), shifted.max()) == (1, 20)
    factors = augmented(KEY, ramp, 0, 0.05)[:, 0, 0, 0]
    assert (factors.min(), factors.max(), factors.std()) == approx((0.9, 1.1, 0.048), abs=0.004)

    torso, images = LatentCNN((), shift=4, intensity=0.05), ramp[:8]
    seen = {mode: apply(torso, {}, images, mode=mode, key=KEY)[0] for mode in Mode}
    assert [mode for mode in Mode if seen[mode].std(0).any()] == [Mode.LEARN, Mode.TARGET]
    assert (seen[Mode.ACT].min(), seen[Mode.ACT].max()) == approx((0, 1), abs=1e-5)


def test_only_a_large_image_is_augmented():
    def torso(side):
        spec = replace(DISCRETE, observation_space=spaces.Box(0, 255, (side, side, 1), np.uint8))
        return jaxrl.agents.bbf(spec).network.torso

    assert (torso(84).shift, torso(84).stages[0].residual_blocks, torso(10).intensity) == (
        4,
        2,
        None,
    )


def test_the_decoupled_decay_is_adamw_on_kernels():
    params = {"kernel": jnp.full((2, 2), 3.0), "bias": jnp.ones(2)}
    grads = jax.tree.map(lambda x: 0.01 * x, params)
    theirs = optax.adamw(0.1, weight_decay=0.2, mask=jaxrl.networks.weight_decay_mask)
    updates = (
        x.update(grads, x.init(params), params)[0]
        for x in (adam(0.1, decoupled_weight_decay=0.2), theirs)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-5), *updates)


def at(agent, steps):
    step = Step(iteration=jnp.int32(steps), iterations=jnp.int32(110_000), size=1)
    return agent.build(step, {}), step


@pytest.mark.parametrize(
    ("steps", "n", "gamma"),
    [
        (2000, 10, 0.97),
        (4500, 5, 0.99051),
        (19_999, 3, 0.997),
        (20_000, 10, 0.97),
        (82_500, 5, 0.99051),
        (100_000, 3, 0.997),  # Less than a period is left, so there was no reset.
    ],
)
def test_gamma_and_n_start_again_at_each_reset(steps, n, gamma):
    agent, _ = at(jaxrl.agents.bbf(DISCRETE), steps)
    assert (agent.loop.reader.n_step_limit, agent.rewards.gamma) == (n, approx(gamma, abs=1e-5))


def test_epsilon_falls_to_zero_in_2001_steps_after_the_warm_up():
    agents = (at(jaxrl.agents.bbf(DISCRETE), steps) for steps in (2000, 3000, 4001))
    assert [agent.epsilon.at(step) for agent, step in agents] == approx([1, 0.5, 0], abs=1e-3)


def test_a_target_sums_as_many_rewards_as_the_limit_allows():
    agent = build("dqn", n_step=3, rollout_length=4, loss=the_target, gamma=1.0, head_hidden=())
    reader = replace(agent.loop.reader, n_step_limit=2.0)

    def blank(state):
        return replace(state, target=jax.tree.map(jnp.zeros_like, state.target))

    assert learn(replace(agent, loop=replace(agent.loop, reader=reader)), blank)[-1]["loss"] == 2


def test_a_reset_halves_the_encoder_and_model_redraws_the_rest_and_treats_the_target_apart():
    sizes = {"reset_period_steps": 16, "first_n_step": 3, "spr_horizon": 2, "warmup_steps": 99}
    agent, env = small("bbf", **sizes | RAW)
    learner = jaxrl.make_learner(agent, env, steps=40)

    @jax.jit
    def after(iteration):
        state = learner.init(KEY)
        far = {"q": jax.tree.map(lambda x: jnp.full_like(x, 100), agent.weights(state.agent)["q"])}
        state = learner.step(replace(state, agent=agent.with_weights(state.agent, far)), iteration)[
            0
        ]
        return (
            agent.weights(state.agent)["q"],
            agent.targets(state.agent)["q"],
            agent.policy(state.agent),
        )

    online, target, policy = after(1)
    for params in online.params, target.params:
        shrunk, drawn = (
            (params["torso"], params["spr"]["transition"]),
            (params["head"], params["spr"]["predictor"]),
        )
        assert all(np.allclose(x, 50, atol=2) for x in jax.tree.leaves(shrunk))
        assert all(np.allclose(x, 0, atol=3) for x in jax.tree.leaves(drawn))
    kernels = [x.params["head"]["Dense_0"]["kernel"] for x in (online, target, policy.weights)]
    assert (kernels[0] != kernels[1]).all()
    assert (kernels[1] == kernels[2]).all(), "the target network acts"
    assert (after(3)[0].params["head"]["Dense_0"]["kernel"] == 100).all(), "too little is left"


def test_a_flat_latent_has_a_tame_gradient():
    assert jnp.abs(jax.jacobian(jaxrl.networks.unit_range)(jnp.zeros((1, 3)))).max() <= 1
