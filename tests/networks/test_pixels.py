import jax
import numpy as np
import pytest

from jaxrl import UsageError
from jaxrl.networks import ImageSoftmaxHead, VideoSoftmaxHead, pixel_cross_entropy, pixel_preview
from tests.networks.helpers import array, count, normal, random_variables, shapes


def test_shapes_and_parameter_counts():
    logits, variables = shapes(ImageSoftmaxHead(), array(2, 5, 6, 7))
    assert (logits.shape, count(variables)) == ((2, 5, 6, 3, 256), 8 * 3 * 256)
    logits, variables = shapes(VideoSoftmaxHead(4), array(2, 5, 6, 7))
    assert (logits.shape, count(variables)) == ((2, 4, 5, 6, 3, 256), 8 * 4 * 3 * 256)
    with pytest.raises(UsageError, match=r"features has shape \(2, 7\)"):
        shapes(VideoSoftmaxHead(4), array(2, 7))


def test_every_frame_reads_a_pixel_from_its_own_position():
    head, x = VideoSoftmaxHead(2, channels=3, values=4), normal(1, 5, 6, 7)
    run, variables, changed = jax.jit(head.apply), random_variables(head, x), x.copy()
    changed[0, 3, 1] += 1
    moved = np.abs(run(variables, changed) - run(variables, x)).max(axis=(0, 4, 5)) > 1e-6
    assert np.argwhere(moved).tolist() == [[0, 3, 1], [1, 3, 1]]


def test_preview_and_cross_entropy():
    logits = np.zeros((2, 256), np.float32)
    logits[:, 255] = np.log(255)
    preview = pixel_preview(logits)
    assert (preview.dtype, preview.tolist()) == (np.uint8, [255, 255])
    assert pixel_preview(np.arange(300.0)) == 299
    losses = jax.jit(pixel_cross_entropy)(logits, np.uint8([255, 3]))
    np.testing.assert_allclose(losses, np.log([2, 510]), rtol=1e-5)
    with pytest.raises(UsageError, match="whole numbers from 0 to 255"):
        pixel_cross_entropy(logits, np.float32([1, 0.5]))
    with pytest.raises(UsageError, match=r"pixels has shape \(1,\)"):
        pixel_cross_entropy(logits, np.uint8([1]))
