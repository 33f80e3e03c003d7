from functools import partial

import jax
import numpy as np
import pytest
from scipy.special import softmax

from jaxrl import UsageError
from jaxrl.networks import MultiHeadAttention, TransformerEncoder
from tests.networks.helpers import KEY, array, count, normal, random_variables, shapes

SMALL = TransformerEncoder(num_blocks=2, width=6, num_heads=2)


def test_default_sizes():
    x = array(2, 5, 512)
    assert count(shapes(MultiHeadAttention(), x)[1]) == 4 * 512**2
    assert count(shapes(MultiHeadAttention(use_bias=True), x)[1]) == 4 * 512 * 513
    block = 4 * 512**2 + 513 * 2048 + 2049 * 512 + 2 * 1024
    outputs, variables = shapes(TransformerEncoder(), x)
    assert (outputs.shape, count(variables)) == ((2, 5, 512), 6 * block + 1024)
    assert count(shapes(TransformerEncoder(pre_norm=False), x)[1]) == 6 * block


def test_masked_cross_attention_follows_the_formula():
    attention = MultiHeadAttention(num_units=8, output_dim=3, num_heads=2)
    queries, memory = normal(2, 5, 6), normal(2, 7, 9, seed=1)
    variables = random_variables(attention, queries, memory)
    (params,) = variables["params"].values()
    q, k, v = (
        np.einsum("tf,fhd->thd", x, params[name]["kernel"])
        for name, x in [("query", queries[0]), ("key", memory[0, :4]), ("value", memory[0, :4])]
    )
    weights = softmax(np.einsum("thd,shd->hts", q, k) / 2, axis=-1)
    expected = np.einsum("hts,shd,hdo->to", weights, v, params["out"]["kernel"])
    mask = np.arange(7) < np.array([[4], [0]])
    memory[~mask] = np.nan
    got = np.asarray(jax.jit(attention.apply)(variables, queries, memory, mask=mask))
    np.testing.assert_allclose(got[0], expected, atol=1e-5)
    assert not got[1].any()


def test_causal_attention_does_not_see_ahead():
    attention, x = MultiHeadAttention(8, 3, 2), normal(2, 5, 6)
    run = jax.jit(partial(attention.apply, random_variables(attention, x), causal=True))
    changed = x.copy()
    changed[:, 3] += 1
    assert np.flatnonzero(np.abs(run(changed) - run(x)).max((0, 2)) > 1e-6).tolist() == [3, 4]


@pytest.mark.parametrize("pre_norm", [True, False])
def test_padding_changes_nothing(pre_norm):
    encoder, x = SMALL.clone(pre_norm=pre_norm), normal(3, 5, 6)
    variables = random_variables(encoder, x)
    x[0, 3:] = x[2] = np.nan
    run = jax.jit(encoder.apply)
    padded = np.asarray(run(variables, x, np.array([3, 5, 0])))
    np.testing.assert_allclose(padded[:1, :3], run(variables, x[:1, :3]), atol=1e-5)
    assert not padded[0, 3:].any()
    assert not padded[2].any()


@pytest.mark.parametrize(
    "module",
    [
        MultiHeadAttention(8, 3, 2),
        SMALL.clone(num_blocks=1, attention=MultiHeadAttention(8, 6, 2, dropout=0.0)),
    ],
    ids=["attention weights", "residual branches"],
)
def test_dropout_runs_only_in_training(module):
    x = normal(2, 5, 6)
    variables = random_variables(module, x)
    run = partial(module.apply, variables, x)
    plain, given_key, training = jax.jit(
        lambda: (run(), run(rngs={"dropout": KEY}), run(train=True, rngs={"dropout": KEY}))
    )()
    np.testing.assert_array_equal(plain, given_key)
    assert np.abs(training - plain).max() > 1e-2


def test_each_block_gets_its_own_copy_of_a_given_attention():
    encoder = SMALL.clone(attention=MultiHeadAttention(10, 6, 5))
    default = count(shapes(SMALL, array(2, 5, 6))[1])
    assert count(shapes(encoder, array(2, 5, 6))[1]) == default + 2 * 4 * 6 * (10 - 6)


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({"attention": MultiHeadAttention(8, 4, 2)}, (), "attention output width, 4.*width, 6"),
        ({"feed_forward": (24, 5)}, (), "feed-forward output width, 5.*width, 6"),
        ({"width": 8}, (), "input width, 6.*width, 8"),
        ({"num_heads": 4}, (), "width, 6.*4 heads"),
        ({}, (array(3, dtype=np.int32),), r"lengths has shape \(3,\)"),
    ],
)
def test_mismatched_sizes_are_named(changes, arguments, message):
    with pytest.raises(UsageError, match=message):
        shapes(SMALL.clone(**changes), array(2, 5, 6), *arguments)
