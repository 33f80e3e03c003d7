import jax
import numpy as np
import pytest

from jaxrl import UsageError
from jaxrl.networks import LSTMTagger, tagging_accuracy, tagging_loss
from tests.networks.helpers import array, count, normal, random_variables, shapes


def test_shapes_and_parameter_count():
    (logits, state), variables = shapes(LSTMTagger(3, (6, 7)), array(2, 5, 4))
    assert logits.shape == (2, 5, 3)
    assert [leaf.shape for leaf in jax.tree.leaves(state)] == [(2, 6), (2, 6), (2, 7), (2, 7)]
    assert count(variables) == 4 * 11 * 6 + 4 * 14 * 7 + 8 * 3


def test_padding_changes_nothing_and_the_final_state_continues_a_sequence():
    tagger, x = LSTMTagger(3, (6, 7)), normal(3, 5, 4)
    variables, run = random_variables(tagger, x), jax.jit(tagger.apply)
    blank = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes(tagger, x)[0][1])
    whole, final = jax.tree.map(np.asarray, run(variables, x, np.full(3, 5), blank))

    cuts = np.array([2, 0, 5])
    before, after = np.full_like(x, np.nan), np.full_like(x, np.nan)
    for row, cut in enumerate(cuts):
        before[row, :cut], after[row, : 5 - cut] = x[row, :cut], x[row, cut:]
    head, state = jax.tree.map(np.asarray, run(variables, before, cuts, blank))
    tail, state = jax.tree.map(np.asarray, run(variables, after, 5 - cuts, state))
    for row, cut in enumerate(cuts):
        joined = np.concatenate([head[row, :cut], tail[row, : 5 - cut]])
        np.testing.assert_allclose(joined, whole[row], atol=1e-5)
    for got, expected in zip(jax.tree.leaves(state), jax.tree.leaves(final), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-5)


def test_loss_and_accuracy_count_only_real_tokens():
    logits = np.log(np.tile(np.float32([0.75, 0.25]), (2, 3, 1)))
    logits[1, 1:] = np.nan
    tags, lengths = np.array([[0, 1, 0], [0, 99, -1]]), np.array([3, 1])
    loss, gradient = jax.jit(jax.value_and_grad(tagging_loss))(logits, tags, lengths)
    assert loss == pytest.approx(-(3 * np.log(0.75) + np.log(0.25)) / 2)
    assert not np.asarray(gradient)[1, 1:].any()
    assert jax.jit(tagging_accuracy)(logits, tags, lengths) == 0.75
    with pytest.raises(UsageError, match=r"tags has shape \(2, 1\)"):
        tagging_loss(logits, tags[:, :1])
