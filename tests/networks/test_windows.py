from functools import partial

import jax
import numpy as np
import pytest

from jaxrl import UsageError
from jaxrl.networks import (
    MLP,
    FrameGRU,
    Mode,
    SetEncoder,
    Stage,
    TransformerEncoder,
    WindowEncoder,
    WindowLSTM,
    apply,
)
from tests.networks.helpers import KEY, array, normal, random_variables, shapes

ENCODER = TransformerEncoder(num_blocks=1, width=6, num_heads=2)


def runner(torso, x):
    return jax.jit(partial(torso.apply, random_variables(torso, x)))


@pytest.mark.parametrize(
    "torso",
    [
        FrameGRU((5,), (Stage(3, 2),), frame_channels=2),
        WindowEncoder(ENCODER, MLP((4,)), frame_channels=2),
    ],
    ids=["gru", "encoder"],
)
def test_stacked_images_are_read_frame_by_frame_in_order(torso):
    frames = normal(2, 3, 7, 8, 2)
    run = runner(torso, frames)
    joined = np.concatenate(np.unstack(frames, axis=1), axis=-1)
    np.testing.assert_allclose(run(joined), run(frames), atol=1e-5)
    assert np.abs(run(frames[:, [1, 0, 2]]) - run(frames)).max() > 1e-3


def test_a_set_has_no_order_and_zero_rows_can_be_padding():
    x = normal(2, 4, 3)
    run = runner(SetEncoder(ENCODER, skip_zero_rows=True), x)
    padded = np.concatenate([np.zeros((2, 2, 3), np.float32), x[:, ::-1]], axis=1)
    np.testing.assert_allclose(run(padded), run(x), atol=1e-5)
    assert not np.asarray(run(0 * x)).any()
    assert np.abs(runner(SetEncoder(ENCODER), x)(padded) - run(x)).max() > 1e-3


def test_window_lstm_dropout_and_batch_norm_follow_the_mode():
    torso, x = WindowLSTM((5,), (40,)), normal(6, 3, 2)
    variables = random_variables(torso, x)
    for mode in (Mode.LEARN, Mode.ACT):
        run = jax.jit(partial(apply, torso, variables, x, mode=mode))
        (one, statistics), (other, _) = run(key=KEY), run(key=jax.random.key(1))
        kept = jax.tree.all(jax.tree.map(np.array_equal, statistics, variables["batch_stats"]))
        assert np.array_equal(one, other) == kept == (mode is Mode.ACT)


@pytest.mark.parametrize(
    ("torso", "obs", "message"),
    [
        (WindowLSTM(), array(2, 4), "set frame_stack above 1"),
        (WindowEncoder(), array(2, 4), "set frame_stack above 1"),
        (SetEncoder(), {"a": array(2, 4, 3)}, "not a dict"),
        (FrameGRU(frame_channels=3), array(2, 84, 84, 4), "4 channels.*frames of 3"),
    ],
)
def test_bad_input_is_named(torso, obs, message):
    with pytest.raises(UsageError, match=message):
        shapes(torso, obs)
