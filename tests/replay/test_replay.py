from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import Rollout, Step, TimeStep, UsageError
from jaxrl.agents.parts.batch import TransitionReader
from jaxrl.replay import Prioritized, Replay, Uniform, Window, sum_tree
from jaxrl.replay.samplers import Priorities


def rows(obs, reward=None, first=(), last=(), terminal=()):
    """One environment's rows; the flags are lists of row numbers."""
    obs = jnp.asarray(obs, jnp.float32)
    index = jnp.arange(len(obs))[:, None]

    def flag(numbers):
        return jnp.isin(index, jnp.array(numbers, int))

    return TimeStep(
        obs=obs[:, None],
        reward=jnp.asarray(obs * 0 if reward is None else reward, jnp.float32)[:, None],
        discount=1.0 - flag(terminal),
        first=flag(first),
        last=flag(last),
    )


def at(iteration, size=1):
    return Step(iteration=jnp.int32(iteration), iterations=jnp.int32(100), size=size)


@pytest.mark.parametrize("sampler", [Uniform(), Prioritized()])
def test_windows_hold_only_written_rows_and_never_span_the_write_position(sampler):
    replay, envs, length = Replay(37, sampler, Window(before=1, after=3)), 2, 3
    example = jax.tree.map(lambda x: jnp.zeros(envs, x.dtype), rows([0]))
    state = replay.init(example, jnp.zeros(envs, int), length)

    @jax.jit
    def advance(state, iteration):
        times = 1 + iteration * length + jnp.arange(length + 1)
        both = jax.tree.map(lambda *x: jnp.concatenate(x, 1), rows(times), rows(times + 1000))
        step = at(iteration)
        state = replay.add(
            state, Rollout(timestep=both, action=jnp.zeros((length, envs), int)), step
        )
        draws = replay.draw(jax.random.key(iteration), state, step, (500,))
        sample = replay.sample(state, draws, step)
        seen = replay.read(state, sample.index, range(-1, 4))[0].obs
        return replay.update(state, sample, 1 + draws % 1), seen

    for iteration in range(20):
        state, seen = advance(state, iteration)
        if iteration:
            newest = (iteration + 1) * length
            assert (np.diff(seen, axis=0) == 1).all()
            assert set(np.ravel(seen % 1000)) == set(range(max(newest - 20, 1), newest + 1))


def transition_from(row, timestep, n_step=1, frame_stack=1):
    """The reward, discount, source and destination that learning reads at a row."""
    reader, length = TransitionReader(n_step, frame_stack), len(timestep.first) - 1
    replay = Replay(20, window=reader.window)
    state = replay.init(jax.tree.map(lambda x: x[0], timestep), jnp.zeros(1, int), length)
    state = replay.add(state, Rollout(timestep=timestep, action=jnp.zeros((length, 1), int)), at(0))
    sample = replay.sample(state, jnp.array([row]), at(0))
    batch = reader(replay, state, sample, lambda r: (r.reward[1:], 0.5 * r.discount[1:]))

    class Stacks:
        def features(self, weights, inputs, *_):
            self.rows = inputs.stacks.ravel().tolist()
            return self

    seen = batch.sources(Stacks(), None, None, None).rows, batch.destinations(Stacks(), None, None)
    return (float(batch.reward[0]), float(batch.discount[0]), *seen) if batch.valid[0] else None


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, (3, 0.125, [0], [3])),
        ({"last": [2], "first": [3]}, (2, 0.25, [0], [2])),
        ({"last": [2], "first": [3], "terminal": [2]}, (2, 0, [0], [2])),
    ],
)
def test_n_step_stops_at_an_episodes_end(flags, expected):
    assert transition_from(0, rows(range(5), [0, 1, 2, 4, 8], **flags), n_step=3) == expected


def test_stacks_and_final_observations_stay_in_their_episode():
    timestep = rows([10, 11, 12, 20, 21, 22, 23], first=[0, 3], last=[2])
    read = partial(transition_from, timestep=timestep, frame_stack=3)
    assert read(1) == (0, 0.5, [10, 10, 11], [10, 11, 12])
    assert read(2) is None
    assert read(4)[2] == [20, 20, 21]


def test_the_sum_tree_does_not_drift():
    @jax.jit
    def churned(key):
        def update(tree, key):
            slots = jax.random.randint(key, (8,), 0, 1000)
            weights = 10 ** jax.random.uniform(key, (8,), minval=-6, maxval=6)
            return sum_tree.set_weights(tree, slots, weights), None

        tree = jax.lax.scan(update, sum_tree.empty(1024), jax.random.split(key, 10_000))[0]
        twice = jnp.tile(jnp.arange(1000), 2)
        return sum_tree.set_weights(tree, twice, jnp.ones(2000))

    tree = churned(jax.random.key(0))
    assert sum_tree.total(tree) == 1000
    found = sum_tree.find(tree, jnp.linspace(0, 1, 4001))
    assert set(found.tolist()) == set(range(1000))


def test_importance_weights_and_the_priority_of_a_new_item():
    sampler, priorities = Prioritized(1.0, 1.0), jnp.arange(1.0, 5.0)
    state = Priorities(sum_tree.set_weights(sum_tree.empty(8), jnp.arange(4), priorities), 4.0)
    slots, weights = sampler.choose(state, jnp.array([0.05, 0.2, 0.5, 0.9]), 0.0)
    assert slots.tolist() == [0, 1, 2, 3]
    np.testing.assert_allclose(weights, [1, 1 / 2, 1 / 3, 1 / 4], rtol=1e-6)
    assert (weights * priorities).mean() == pytest.approx(1.0)
    state = sampler.update(state, jnp.array([0]), jnp.array([4.5]))
    state = sampler.reset(state, jnp.array([5]), jnp.array([True]))
    assert sum_tree.get(state.tree, 5) == pytest.approx(4.5)


def test_a_ring_too_small_for_one_window_is_refused():
    example = jax.tree.map(lambda x: x[0], rows([0]))
    with pytest.raises(UsageError, match="replay_capacity 2 is too small"):
        Replay(2, window=Window(after=5)).init(example, jnp.zeros(1, int), 1)
