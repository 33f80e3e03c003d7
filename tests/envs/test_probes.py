import functools

import jax
import numpy as np
import pytest
from scipy import stats

from jaxrl import make_env

KEYS = jax.random.key_data(jax.random.split(jax.random.key(0), (11, 2000)))


@functools.cache
def compiled(name, **settings):
    env = make_env(f"Probe/{name}-v0", **settings)
    return jax.jit(jax.vmap(env.reset)), jax.jit(jax.vmap(env.step))


def play(name, choose=None, steps=1, **settings):
    """Rows `[episodes, steps + 1]` under a policy that sees the first row and the present one."""
    (reset, step), keys = compiled(name, **settings), np.asarray(KEYS)
    state, row = reset(keys[0])
    rows = [jax.device_get(row)]
    for key in keys[1 : steps + 1]:
        state, row = step(key, state, choose(rows[0], rows[-1]) if choose else always(0)())
        rows.append(jax.device_get(row))
    return jax.tree.map(lambda *leaves: np.stack(leaves, axis=1), *rows)


def always(action):
    return lambda *_: np.array([action] * KEYS.shape[1])


@pytest.mark.parametrize(
    ("name", "observations", "rewards", "final_discount"),
    [
        ("Constant", [1, 1], [0, 1], 0),
        ("Discount", [-1, 1, 1], [0, 0, 1], 0),
        ("TimeLimit", [1] * 6, [0] + [1] * 5, 1),
        ("Counter", [0, 1, 2, 3], [0, 1, 1, 1], 0),
    ],
)
def test_fixed_episodes(name, observations, rewards, final_discount):
    steps = len(rewards) - 1
    rows = play(name, steps=steps)
    assert rows.obs[0].ravel().tolist() == observations
    assert rows.reward[0].tolist() == rewards
    assert rows.last[0].tolist() == [False] * steps + [True]
    assert rows.discount[0].tolist() == [1] * steps + [final_discount]
    assert make_env(f"Probe/{name}-v0").spec.max_episode_steps == steps


def test_value_pays_its_observation():
    rows = play("Value")
    np.testing.assert_array_equal(rows.reward[:, 1], rows.obs[:, 0, 0])
    assert abs(rows.reward[:, 1].mean()) < 0.1


@pytest.mark.parametrize(
    ("actions", "action", "rewards"),
    [
        ("discrete", 1, (0, 1)),
        ("continuous", [0.5], (0, 1)),
        ("multidiscrete", [0, 1], (0.5, 0)),
        ("multibinary", [1, 0, 0], (1 / 3, 2 / 3)),
    ],
)
def test_bandit_rewards(actions, action, rewards):
    rows = play("Bandit", always(action), actions=actions)
    np.testing.assert_allclose(rows.reward[:, 1], np.where(rows.obs[:, 0, 0] > 0, *rewards[::-1]))


def test_a_grid_of_one_cell_shows_the_same_observation():
    plain, shown = play("Value"), play("Value", grid=True)
    np.testing.assert_array_equal(shown.obs["grid"][..., 0], np.where(plain.obs > 0, 2, 1))
    np.testing.assert_array_equal(shown.reward, plain.reward)


def test_reward_distributions():
    atoms = play("Distribution").reward[:, 1]
    shares = [np.mean(atoms == atom) for atom in (-1, 0, 1)]
    np.testing.assert_allclose(shares, [0.2, 0.3, 0.5], atol=0.03)
    for rewards, law in (("uniform", stats.uniform(-1, 2)), ("normal", stats.norm())):
        assert (
            stats.kstest(play("Distribution", rewards=rewards).reward[:, 1], law.cdf).pvalue > 1e-3
        )


def test_risk_arms():
    assert set(play("Risk").reward[:, 1]) == {0.5}
    risky = play("Risk", always(1)).reward[:, 1]
    assert set(risky) == {-1, 2}
    assert risky.mean() == pytest.approx(1.25, abs=0.1)


def test_recall_needs_the_first_row():
    rows = play("Recall", lambda first, _: 1 * (first.obs[:, 0] > 0), steps=10)
    assert (rows.reward == [0] * 10 + [1]).all()
    assert (rows.obs[:, 1:, 0] == 0).all()
    assert (rows.last.argmax(axis=1) == 10).all()
    assert play("Recall", steps=10).reward.sum(axis=1).mean() == pytest.approx(0.5, abs=0.05)


def test_masked_recall_needs_the_cue_and_the_mask():
    def returns(choose, **settings):
        rows = play("MaskedRecall", choose, steps=4, **settings)
        return (rows.reward * (rows.last.cumsum(axis=1) - rows.last == 0)).sum(axis=1).mean()

    assert returns(lambda first, row: 2 * (first.obs["cue"] - 1) + row.action_mask[:, 1]) == 1
    assert returns(lambda _, row: 1 * row.action_mask[:, 1]) == pytest.approx(0.5, abs=0.05)
    assert returns(lambda first, _: 2 * (first.obs["cue"] - 1)) == pytest.approx(-7 / 8, abs=0.05)

    def both(first, row):
        return np.stack([first.obs["cue"] - 1, row.action_mask[:, 3]], axis=1)

    assert returns(both, actions="multibinary") == 1
