from functools import partial

import jax
import numpy as np
import pytest

from jaxrl import UsageError
from jaxrl.networks import VGG11, VGG19, InceptionV3, Mode, OverFeat, apply
from tests.networks.helpers import KEY, array, count, normal, random_variables, shapes


def images(batch, side):
    return array(batch, side, side, 3)


@pytest.mark.parametrize(
    ("network", "train_side", "evaluation_side", "parameters"),
    [
        (VGG11, 224, 256, 132_863_336),
        (VGG19, 224, 256, 143_667_240),
        (OverFeat, 231, 281, 145_704_424),
    ],
)
def test_one_set_of_weights_serves_both_sizes(network, train_side, evaluation_side, parameters):
    logits, variables = shapes(network(), images(2, train_side), train=True)
    assert logits.shape == (2, 1000)
    assert count(variables) == parameters
    dense = jax.eval_shape(network(squeeze=False).apply, variables, images(1, evaluation_side))
    assert dense.shape == (1, 2, 2, 1000)


def test_inception_sizes_and_endpoints():
    network = InceptionV3(aux_logits=True, endpoints=True)
    (logits, small), variables = shapes(network, images(5, 150), train=True)
    assert logits.shape == small["AuxLogits"].shape == (5, 1000)
    assert count(variables) == 27_161_264
    assert jax.eval_shape(network.apply, variables, images(2, 150))[0].shape == (2, 1000)
    logits, large = jax.eval_shape(partial(network.apply, squeeze=False), variables, images(1, 299))
    assert logits.shape == large["AuxLogits"].shape == (1, 1, 1, 1000)
    channels = {"5b": 256, "5d": 288, "6a": 768, "6e": 768, "7a": 1280, "7c": 2048}
    for maps, sides in [(small, (16, 7, 3)), (large, (35, 17, 8))]:
        for block, depth in channels.items():
            side = sides[int(block[0]) - 5]
            assert maps[f"Mixed_{block}"].shape[1:] == (side, side, depth)


def test_a_cut_network_has_only_the_layers_it_runs():
    features, variables = shapes(InceptionV3(final_endpoint="Mixed_5d"), images(2, 150))
    assert features.shape == (2, 16, 16, 288)
    assert len(variables["params"]) == 5 + 3 * 7


def test_squeezing_averages_positions_and_dropout_follows_the_mode():
    network, x = OverFeat(num_classes=3, width=1 / 128), normal(1, 231, 281, 1)
    variables = random_variables(network, x)

    @jax.jit
    def run(variables, x):
        squeezed, maps = network.apply(variables, x, endpoints=True)
        dense = network.apply(variables, x, squeeze=False)
        return (
            squeezed,
            maps["fc8"],
            dense,
            network.apply(variables, x, True, rngs={"dropout": KEY}),
        )

    squeezed, endpoint, dense, dropped = map(np.asarray, run(variables, x))
    np.testing.assert_allclose(squeezed, dense.mean(axis=(1, 2)), atol=1e-6)
    np.testing.assert_array_equal(squeezed, endpoint)
    assert np.abs(dropped - squeezed).max() > 1e-2


def test_inception_batch_norm_follows_the_mode():
    network = InceptionV3(width=0.125, final_endpoint="Conv2d_1a_3x3")
    x = normal(3, 9, 9, 1)
    variables = random_variables(network, x)
    others_changed = np.concatenate([x[:1], 3 + x[1:]])
    for mode in (Mode.LEARN, Mode.EVALUATE):
        run = jax.jit(partial(apply, network, mode=mode, key=KEY))
        (before, _), (after, statistics) = run(variables, x), run(variables, others_changed)
        kept = jax.tree.all(jax.tree.map(np.array_equal, statistics, variables["batch_stats"]))
        assert np.allclose(np.asarray(before)[0], np.asarray(after)[0]) == (mode is Mode.EVALUATE)
        assert kept == (mode is Mode.EVALUATE)


@pytest.mark.parametrize(
    ("network", "x", "message"),
    [
        (VGG11(), images(1, 223), "VGG11 needs images of at least 224x224, not 223x223"),
        (VGG19(final_endpoint="pool5"), images(1, 10), "at least 32x32, not 10x10"),
        (OverFeat(), array(1, 231, 100, 3), "at least 231x231, not 231x100"),
        (InceptionV3(), images(1, 74), "at least 75x75, not 74x74"),
        (InceptionV3(aux_logits=True, final_endpoint="Mixed_6e"), images(1, 106), "107x107"),
        (InceptionV3(final_endpoint="mixed5d"), images(1, 99), "did you mean 'Mixed_5d'"),
        (VGG11(), array(224, 224, 3), r"images has shape \(224, 224, 3\).*rank 4"),
        (VGG11(width=0), images(1, 224), "above 0"),
    ],
)
def test_bad_input_is_named(network, x, message):
    with pytest.raises(UsageError, match=message):
        shapes(network, x)
