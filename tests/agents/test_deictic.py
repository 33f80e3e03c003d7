import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import TimeStep, UsageError
from jaxrl.agents.deictic_learning.descriptors import LOOK, PICK, Descriptors
from jaxrl.agents.deictic_learning.values import learning_levels
from jaxrl.networks import extract_patches, score_patches

GRID = np.array([[0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 4]])
DESCRIPTORS = Descriptors(shape=(4, 4), types=3, ids=5, size=3, first_cue=3)


def row(hand=0, first=False):
    obs = {"grid": jnp.asarray(GRID[None]), "hand": jnp.array([hand])}
    return TimeStep(obs=obs, reward=0, discount=1, first=jnp.array([first]), last=False)


def test_patches_are_centred_and_padded():
    patches = extract_patches(jnp.asarray(GRID[None]), 3, fill=-1)
    assert patches[0, 0, 0].tolist() == [[-1, -1, -1], [-1, 0, 0], [-1, 0, 1]]
    with pytest.raises(UsageError, match=r"4x4 patch.*3 or 5"):
        extract_patches(jnp.asarray(GRID[None]), 4)


def test_scoring_blank_patches_once_equals_scoring_all():
    grids = np.random.default_rng(0).random((3, 9, 9)) < np.array([0, 0.03, 0.9])[:, None, None]
    patches, weights = extract_patches(jnp.asarray(grids, float), 3), jnp.arange(9.0).reshape(3, 3)
    fast = score_patches(lambda some, grid: (some * weights).sum((1, 2)) + grid, patches)
    np.testing.assert_allclose(fast, (patches * weights).sum((3, 4)) + np.arange(3)[:, None, None])


def test_memory_keeps_a_successful_pick_and_a_cue_until_the_episode_ends():
    scene = DESCRIPTORS.scene(None, row(first=True))
    pick, look = (DESCRIPTORS.describe(scene, jnp.array([a])) for a in (5, 2 * 16 + 10))
    assert DESCRIPTORS.scene(pick, row(hand=1)).memory[0, 1, 1, PICK] == 1
    assert not DESCRIPTORS.scene(pick, row(hand=0)).memory.any()
    assert (DESCRIPTORS.scene(look, row()).memory[..., LOOK] == 4).all()
    assert not DESCRIPTORS.scene(look, row(first=True)).memory.any()


def test_random_unique_exploration_weighs_each_descriptor_equally():
    sharing = DESCRIPTORS.sharing(DESCRIPTORS.scene(None, row(first=True)), None)
    assert sharing[0, 3] == 4  # Four cells see no block.
    assert (1 / sharing).sum() == pytest.approx(3 * 13)


def test_a_later_level_learns_only_from_targets_below_the_one_before():
    learns = learning_levels(jnp.array([[5.0, 3, 1]]), jnp.array([4.0]))
    assert learns.tolist() == [[True, True, False]]


def test_the_table_solves_pair_values_a_first_pick_at_9_and_transfers():
    env = jaxrl.make_env("BlockArrange/Pair-v0", size=5)
    agent = jaxrl.agents.deictic(env.spec, tuned=False, tabular=True, table_size=8192)
    result = jaxrl.train(agent, env, steps=12_000, progress=False)
    assert result.eval_returns[0] >= 9.5
    larger = jaxrl.make_env("BlockArrange/Pair-v0", size=9)
    obs = jax.device_get(larger.reset(jax.random.key(0))[1].obs)
    assert jaxrl.load_policy(result.folder, env=larger).values(obs).max() == pytest.approx(
        9, abs=0.3
    )


@pytest.mark.extended
def test_the_cascades_last_level_nears_the_worst_of_aliased_states():
    # Until the cue is seen, picking block 1 pays 10 or 0 from the same descriptor.
    env = jaxrl.make_env("BlockArrange/LookStrict-v0", size=5)
    agent = jaxrl.agents.deictic(env.spec, cascade=3, epsilon_end=1.0, filters=8, hidden=[16])
    policy = jaxrl.train(agent, env, steps=6000, eval_episodes=0, progress=False).policy()
    grid = np.zeros((5, 5), int)
    grid[0, 0], grid[0, 4], grid[4, 2] = 1, 2, 3
    first, _, last = agent.value_maps(policy.parameters, grid)[0, PICK, 0, 0]
    assert 2 < first < 8
    assert last < first - 2
