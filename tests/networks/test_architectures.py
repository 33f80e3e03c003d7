from itertools import pairwise

import jax
import numpy as np
import pytest

from jaxrl import UsageError
from jaxrl.networks import (
    NAMES,
    GaussianHead,
    ImplicitQuantileHead,
    PolicyHead,
    QHead,
    QuantileHead,
    ValueHead,
    architecture,
    board_cnn,
)
from tests.networks.helpers import array, count, shapes

B, A, N = 2, 6, 5
ATARI, VECTOR = array(B, 84, 84, 4, dtype=np.uint8), array(B, 7)


def dense(*widths):
    return sum((n + 1) * m for n, m in pairwise(widths))


def conv(side, channels, filters):
    return dense(side * side * channels, filters)


def gru(inputs, size):
    return 3 * (inputs + size + 1) * size + size


def lstm(inputs, size):
    return 4 * (inputs + size + 1) * size


NATURE = conv(8, 4, 32) + conv(4, 32, 64) + conv(3, 64, 64)
SMALL = conv(8, 4, 16) + conv(4, 16, 32)
FRAME_GRU = conv(8, 1, 8) + conv(4, 8, 16) + conv(3, 16, 16) + gru(784, 128) + gru(128, 128)
BOARD = conv(5, 1, 32) + conv(5, 32, 64) + dense(2 * 2 * 64, 1024, 64, 32)
WINDOW = lstm(7, 128) + 2 * lstm(128, 128) + 3 * 2 * 128
HEADS = {
    "value": (ValueHead(), (B,)),
    "q": (QHead(A), (B, A)),
    "logits": (PolicyHead(A), (B, A)),
    "quantiles": (QuantileHead(A, N), (B, A, N)),
    "implicit": (ImplicitQuantileHead(A), (B, A, N)),
    "gaussian": (GaussianHead((A,)), (B, A)),
}
CONFIGURATIONS = [
    ("cnn-critic", ATARI, "value", NATURE + dense(3136, 512, 1)),
    ("cnn-dqn", ATARI, "q", 1_687_206),
    ("cnn-qrdqn", ATARI, "quantiles", NATURE + dense(3136, 512, A * N)),
    ("cnn-iqn", ATARI, "implicit", NATURE + dense(3136, 128, 512, 256, A) + dense(64, 128)),
    ("mlp-iqn", VECTOR, "implicit", dense(7, 128, 512, 128, A) + dense(64, 128)),
    ("mlp-qrdqn", VECTOR, "quantiles", dense(7, 256, 256, A * N)),
    ("mlp-actor", VECTOR, "logits", dense(7, 256, 256, 256, A)),
    ("mlp-critic", VECTOR, "value", dense(7, 256, 256, 256, 1)),
    ("small-mlp-value", VECTOR, "value", dense(7, 128, 128, 128, 1)),
    ("frame-gru-actor", ATARI, "logits", FRAME_GRU + dense(128, A)),
    ("frame-gru-critic", ATARI, "value", FRAME_GRU + dense(128, 1)),
    ("cnn-policy-large", ATARI, "logits", NATURE + dense(3136, 512, A)),
    ("cnn-policy-small", ATARI, "logits", SMALL + dense(2592, 256, A)),
    ("board-policy", array(B, 8, 8, 1), "logits", BOARD + dense(32, A)),
    ("board-policy", array(B, 8, 8, 1), "gaussian", BOARD + dense(32, A) + A),
    ("board-lines", array(B, 6, 7, 2), "logits", conv(4, 2, 96) + dense(3 * 4 * 96, 96, A)),
    ("dropout-mlp", VECTOR, "logits", dense(7, 100, 100, A)),
    ("window-lstm-q", array(B, 3, 7), "q", WINDOW + dense(128, 100, A)),
    ("minatar", array(B, 10, 10, 4, dtype=bool), "q", conv(3, 4, 16) + dense(1024, 128, A)),
    ("nature", ATARI, "q", NATURE + dense(3136, 512, A)),
]
OTHERS = {
    "impala": (array(B, 16, 16, 3), (B, 256)),
    "set-encoder": (array(B, 3, 7), (B, 64)),
    "window-encoder": (ATARI, (B, 64)),
    "vgg11:0.125": (ATARI, (B, 2, 2, 64)),
    "vgg19": (ATARI, (B, 2, 2, 512)),
    "overfeat:0.25": (ATARI, (B, 1, 1, 256)),
    "inception-v3:0.125": (ATARI, (B, 1, 1, 256)),
}


@pytest.mark.parametrize(
    ("name", "obs", "kind", "parameters"), CONFIGURATIONS, ids=[row[0] for row in CONFIGURATIONS]
)
def test_shapes_and_parameter_counts(name, obs, kind, parameters):
    found, (head, shape) = architecture(name), HEADS[kind]
    features, torso_variables = shapes(found.torso, obs)
    taus = [array(B, N)] if kind == "implicit" else []
    output, head_variables = shapes(head.clone(hidden=found.head_hidden), features, *taus)
    assert jax.tree.leaves(output)[0].shape == shape
    assert count(torso_variables) + count(head_variables) == parameters


@pytest.mark.parametrize("name", OTHERS)
def test_general_networks_serve_as_torsos(name):
    obs, shape = OTHERS[name]
    assert shapes(architecture(name).torso, obs)[0].shape == shape


def test_every_name_is_pinned():
    pinned = {row[0] for row in CONFIGURATIONS} | {name.split(":")[0] for name in OTHERS}
    assert pinned == set(NAMES)


def test_details_that_counts_do_not_show():
    assert architecture("mlp-iqn").torso.activation == "selu"
    assert architecture("dropout-mlp").torso.dropout == 0.25
    assert architecture("cnn-policy-large").shared_torso
    assert architecture("cnn-policy-small").shared_torso
    assert board_cnn(n_layers=3).hidden == (1024, 64, 32, 16)
    assert architecture("Dropout_MLP") == architecture("dropout-mlp")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cnn-iqm", "did you mean 'cnn-iqn'"),
        ("nature:0.5", "takes no width multiplier"),
        ("vgg11:wide", "must be a number above 0"),
        ("vgg11:0", "must be a number above 0"),
    ],
)
def test_bad_names(name, message):
    with pytest.raises(UsageError, match=message):
        architecture(name)
