import flax.linen as nn
import jax
import numpy as np
import pytest

from jaxrl import UsageError
from jaxrl.networks import GRUCore, IdentityCore, LSTMCore, TransformerCore
from tests.networks.helpers import random_variables

T, B, F, H = 9, 2, 5, 6
CORES = [GRUCore(H), LSTMCore(H), TransformerCore(H, window=3, layers=2, heads=3)]
FEATURES = np.random.default_rng(0).normal(size=(T, B, F)).astype(np.float32)
NEVER = np.zeros((T, B), bool)
FIRST = NEVER.copy()
FIRST[0, 0] = FIRST[6, 0] = FIRST[7, 1] = True


def build(core):
    memory = core.initial_memory(B)
    variables = random_variables(core, memory, FEATURES, FIRST)
    apply = jax.jit(core.apply)
    return lambda *args: apply(variables, *args), memory


@pytest.fixture(scope="module", params=CORES, ids=lambda core: type(core).__name__)
def built(request):
    return build(request.param)


def test_one_row_at_a_time_equals_all_rows_at_once(built):
    run, blank = built
    memory = start = run(blank, FEATURES[::-1], NEVER)[0]
    rows = []
    for t in range(T):
        memory, row = run(memory, FEATURES[t : t + 1], FIRST[t : t + 1])
        rows.append(row)
    final, outputs = run(start, FEATURES, FIRST)
    assert outputs.shape == (T, B, H)
    np.testing.assert_allclose(np.concatenate(rows), outputs, atol=1e-5)
    for stepped, whole, initial in zip(*map(jax.tree.leaves, (memory, final, blank)), strict=True):
        np.testing.assert_allclose(stepped, whole, atol=1e-5)
        assert (whole.shape, whole.dtype) == (initial.shape, initial.dtype)
        assert len(whole) == B


def test_a_first_row_is_read_with_blank_memory(built):
    run, blank = built
    used = run(blank, FEATURES[::-1], NEVER)[0]
    outputs = run(used, FEATURES, FIRST)[1]
    fresh = run(blank, np.roll(FEATURES, -6, axis=0), NEVER)[1]
    np.testing.assert_allclose(outputs[6:, 0], fresh[:3, 0], atol=1e-5)


def test_a_row_reaches_the_rest_of_its_episode_and_nothing_else(built):
    run, blank = built
    changed = FEATURES.copy()
    changed[2, 0] += 1
    moved = np.abs(run(blank, changed, FIRST)[1] - run(blank, FEATURES, FIRST)[1]).max(-1) > 1e-6
    assert np.argwhere(moved).tolist() == [[2, 0], [3, 0], [4, 0], [5, 0]]


def test_a_transformer_layer_looks_back_exactly_its_window():
    run, blank = build(TransformerCore(H, window=3, heads=2))
    changed = FEATURES.copy()
    changed[1] += 1
    moved = np.abs(run(blank, changed, NEVER)[1] - run(blank, FEATURES, NEVER)[1]).max((1, 2))
    assert np.flatnonzero(moved > 1e-6).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("core", "cell", "gates"),
    [(GRUCore(H), nn.GRUCell(H), "rzn"), (LSTMCore(H, forget_bias=0.0), nn.LSTMCell(H), "ifgo")],
    ids=["gru", "lstm"],
)
def test_recurrent_cores_equal_flax_cells(core, cell, gates):
    blank = core.initial_memory(B)
    variables = random_variables(core, blank, FEATURES, NEVER)
    ours, theirs = variables["params"], {}
    for index, gate in enumerate(gates):
        part = slice(index * H, (index + 1) * H)
        theirs[f"i{gate}"] = {"kernel": ours["input"]["kernel"][:, part]}
        theirs[f"h{gate}"] = {"kernel": ours["recurrent_kernel"][:, part]}
        theirs[("i" if gates == "rzn" else "h") + gate]["bias"] = ours["input"]["bias"][part]
    if gates == "rzn":
        theirs["hn"]["bias"] = ours["candidate_bias"]
    expected = jax.lax.scan(lambda *args: cell.apply({"params": theirs}, *args), blank, FEATURES)
    got = jax.jit(core.apply)(variables, blank, FEATURES, NEVER)
    np.testing.assert_allclose(got[1], expected[1], atol=1e-5)


def test_the_identity_core_has_no_memory():
    core = IdentityCore()
    memory, outputs = core.apply({}, core.initial_memory(B), FEATURES, FIRST)
    assert memory is None
    assert outputs is FEATURES


def test_a_transformer_refuses_sizes_that_do_not_fit():
    with pytest.raises(UsageError, match=r"width, 10.*4 heads"):
        TransformerCore(10)
    with pytest.raises(UsageError, match="window must be at least 1"):
        TransformerCore(8, window=0)
