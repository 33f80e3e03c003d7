import flax.linen as nn
import jax
import numpy as np
import pytest

from jaxrl import UsageError
from jaxrl.networks import (
    CNN,
    MLP,
    ImpalaCNN,
    MinAtarCNN,
    MultiInput,
    NatureCNN,
    Stage,
    default_torso,
)
from tests.networks.helpers import KEY, array, count, normal, random_variables, shapes


def batched(example):
    return jax.tree.map(lambda leaf: array(2, *leaf.shape, dtype=leaf.dtype), example)


@pytest.mark.parametrize(
    ("example", "kind", "width"),
    [
        (array(), MLP, 64),
        (array(4), MLP, 64),
        (array(16, 12), MLP, 64),
        (array(4, 128, dtype=np.uint8), MLP, 64),
        (array(3, 3, 2, dtype=bool), MLP, 64),
        (array(10, 10, 4, dtype=bool), MinAtarCNN, 128),
        (array(10, 10, 40, dtype=bool), MinAtarCNN, 128),
        (array(35, 84, 1), MinAtarCNN, 128),
        (array(36, 36, 3), NatureCNN, 512),
        (array(84, 84, dtype=np.uint8), NatureCNN, 512),
        (array(3, 210, 160, dtype=np.uint8), NatureCNN, 512),
        (array(4, 96, 96, 3, dtype=np.uint8), NatureCNN, 512),
        ((array(32), array(11), array(2)), MLP, 64),
        ({"view": array(7, 7, 3), "more": (array(), array(40, 40, 1))}, MultiInput, 64),
    ],
)
def test_the_default_torso_follows_the_observation(example, kind, width):
    torso = default_torso(example)
    assert type(torso) is kind
    assert shapes(torso, batched(example))[0].shape == (2, width)


def test_default_torso_passes_its_options_to_every_layer():
    example = {"view": array(5, 5, 3), "state": array(2)}
    init = nn.initializers.constant(0.5)
    torso = default_torso(example, hidden=(7,), layer_norm=True, kernel_init=init)
    variables = jax.jit(
        lambda: torso.init(KEY, {"view": normal(1, 5, 5, 3), "state": normal(1, 2)})
    )()
    leaves = [(path[-1].key, leaf) for path, leaf in jax.tree.leaves_with_path(variables)]
    assert [leaf.shape for name, leaf in leaves if name == "scale"] == [(7,), (16,), (128,)]
    assert all(np.all(leaf == np.float32(0.5)) for name, leaf in leaves if name == "kernel")


def test_every_image_layout_and_uint8_read_alike():
    pixels = np.random.default_rng(0).integers(0, 256, (2, 9, 9, 4), np.uint8)
    torso = MinAtarCNN(hidden=(5,))
    variables = random_variables(torso, pixels)
    layouts = [
        pixels.astype(np.float32) / 255,
        pixels,
        pixels.transpose(0, 3, 1, 2),
        np.stack([pixels[..., :2], pixels[..., 2:]], axis=1),
    ]
    expected, *others = jax.jit(lambda xs: [torso.apply(variables, x) for x in xs])(layouts)
    assert expected.any()
    for other in others:
        np.testing.assert_allclose(other, expected, atol=1e-5)


def test_the_layout_can_be_stated():
    torso = MinAtarCNN(channels_first=False)
    assert shapes(torso, array(2, 4, 6, 6))[1]["params"]["Conv_0"]["kernel"].shape == (3, 3, 6, 16)


def test_published_sizes():
    atari = array(2, 84, 84, 4, dtype=np.uint8)
    assert shapes(NatureCNN(hidden=()), atari)[0].shape == (2, 3136)
    assert shapes(ImpalaCNN(hidden=()), atari)[0].shape == (2, 11 * 11 * 32)
    assert count(shapes(ImpalaCNN(), atari)[1]) == 1_089_232
    assert count(shapes(MinAtarCNN(), array(2, 10, 10, 4))[1]) == 592 + 1024 * 128 + 128


def test_a_residual_block_adds_to_an_unactivated_stream():
    torso, x = CNN((Stage(3, 1, residual_blocks=1),)), normal(2, 4, 4, 2)
    variables = random_variables(torso, x)

    def conv(index, x):
        params = variables["params"][f"Conv_{index}"]
        return nn.Conv(3, params["kernel"].shape[:2]).apply({"params": params}, x)

    @jax.jit
    def both(x):
        stream = conv(0, x)
        expected = nn.relu(stream + conv(2, nn.relu(conv(1, nn.relu(stream)))))
        return torso.apply(variables, x), expected.reshape(2, -1)

    np.testing.assert_allclose(*both(x), atol=1e-5)


def test_dropout_runs_only_in_training_also_inside_multi_input():
    torso = MultiInput({"a": MLP((400,), "tanh", dropout=0.25)}, hidden=())
    obs = {"a": normal(5, 3), "b": normal(5, 2, seed=1)}
    variables = random_variables(torso, obs)
    train, evaluate = jax.jit(
        lambda: [torso.apply(variables, obs, mode, rngs={"dropout": KEY}) for mode in (True, False)]
    )()
    assert np.mean(np.asarray(train)[:, :400] == 0) == pytest.approx(0.25, abs=0.04)
    assert np.all(np.asarray(evaluate) != 0)
    np.testing.assert_array_equal(np.asarray(train)[:, 400:], obs["b"])


def test_multi_input_takes_torsos_by_position():
    torso = MultiInput({1: MLP((7,))}, hidden=())
    assert shapes(torso, (array(2, 3), array(2, 4)))[0].shape == (2, 10)


@pytest.mark.parametrize(
    ("torso", "obs", "message"),
    [
        (NatureCNN(), array(2, 35, 84, 4), "NatureCNN needs images of at least 36x36, not 35x84"),
        (NatureCNN(), array(2, 4), r"needs a batch of images.*\(4,\)"),
        (MinAtarCNN(), {"a": array(2, 9, 9, 1)}, "a dict"),
        (MLP(activation="rleu"), array(2, 4), "did you mean 'relu'"),
        (MultiInput({"veiw": MLP()}), {"view": array(2, 4)}, "did you mean 'view'"),
        (MultiInput(), array(2, 4), "needs a dict or tuple"),
    ],
)
def test_bad_input_is_named(torso, obs, message):
    with pytest.raises(UsageError, match=message):
        shapes(torso, obs)
