import jax
import numpy as np
import pytest
from scipy import stats

from jaxrl import make_env


def solved(name, grid, hand, cue):
    if "Look" in name:
        return hand == cue - 2
    run = "11" if name == "Pair" else "111"
    return any(run in "".join(map(str, row)) for row in grid)


@pytest.mark.parametrize("name", ["Pair", "Row", "Look", "LookStrict"])
def test_follows_the_rules_written_plainly(name):
    size, episodes = 3, 1000
    env = make_env(f"BlockArrange/{name}-v0", size=size)
    assert env.spec.action_space.n == size**2 * (3 if "Look" in name else 2)
    actions = np.random.default_rng(0).integers(env.spec.action_space.n, size=(episodes, 12))

    def episode(key, actions):
        state, first = env.reset(key)
        return first, jax.lax.scan(lambda s, a: env.step(key, s, a), state, actions)[1]

    keys = jax.random.split(jax.random.key(0), episodes)
    first, rows = jax.device_get(jax.jit(jax.vmap(episode))(keys, actions))
    blocks = {"Pair": [[1, 1]], "Row": [[1, 1, 1]]}.get(name, [[1, 2, 3], [1, 2, 4]])
    successes = 0
    for index in range(episodes):
        grid, hand = first.obs["grid"][index].copy(), 0
        cue = grid.max()
        assert sorted(grid[grid > 0]) in blocks
        assert not solved(name, grid, hand, cue)
        for time, action in enumerate(actions[index]):
            kind, cell = action // size**2, divmod(action % size**2, size)
            if kind == 0 and not hand and grid[cell]:
                hand, grid[cell] = grid[cell], 0
            elif kind == 1 and hand and not grid[cell]:
                hand, grid[cell] = 0, hand
            success = solved(name, grid, hand, cue)
            terminal = success or (name == "LookStrict" and hand != 0)
            assert (rows.obs["grid"][index, time] == grid).all()
            assert rows.obs["hand"][index, time] == hand
            assert rows.reward[index, time] == 10 * success
            assert rows.discount[index, time] == (not terminal)
            assert rows.last[index, time] == (terminal or time == 11)
            if terminal:
                successes += success
                break
    assert successes > 10

    if name == "Look":
        grids = first.obs["grid"].reshape(episodes, -1)
        assert np.mean(grids.max(axis=1) == 3) == pytest.approx(0.5, abs=0.05)
        for block in (grids == 1, grids == 2, grids > 2):
            assert stats.chisquare(block.sum(axis=0)).pvalue > 1e-3
