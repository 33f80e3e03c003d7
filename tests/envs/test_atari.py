import numpy as np
import pytest

from jaxrl import UsageError, make_env

pytestmark = pytest.mark.extended

pytest.importorskip("ale_py")
FIRE = np.array([1])


def test_single_frames_and_a_limit_that_truncates():
    env = make_env("ale_py:ALE/Pong-v5", max_episode_steps=3)
    assert (env.spec.name, env.spec.action_space.n) == ("ALE/Pong-v5", 6)
    batch = env.open([2**32 - 1], render=True)
    rows = [batch.reset(), *(batch.step(FIRE) for _ in range(4))]
    assert all(row.obs[0] in env.spec.observation_space for row in rows)
    assert rows[0].obs.shape == (1, 84, 84, 1)
    assert [(row.first[0], row.last[0]) for row in rows] == [(1, 0), (0, 0), (0, 0), (0, 1), (1, 0)]
    assert all(row.discount[0] == 1 for row in rows)
    assert batch.render().shape == (1, 210, 160, 3)
    with pytest.raises(UsageError, match="did you mean 'ALE/Pong-v5'"):
        make_env("ale/pong-v5")


def play_one_game(env, seed):
    batch = env.open([seed])
    rows = [batch.reset()]
    while not rows[-1].last[0]:
        rows.append(batch.step(FIRE + len(rows) % 2 * 3))
    return rows


@pytest.mark.parametrize(("life_loss", "zero_discounts"), [(False, 1), (True, 3)])
def test_a_lost_life_does_not_restart_the_game_and_scores_are_whole(life_loss, zero_discounts):
    env = make_env("ALE/SpaceInvaders-v5", life_loss=life_loss)
    assert env.spec.max_episode_steps == 27_000
    rows = play_one_game(env, seed=0)
    assert sum(row.discount[0] == 0 for row in rows) == zero_discounts
    assert sum(row.first[0] for row in rows) == 1
    assert min(row.reward[0] for row in rows if row.reward[0]) >= 5


def test_sticky_actions_follow_the_seed():
    env = make_env("ALE/Breakout-v5")
    batch = env.open([1, 1, 2])
    batch.reset()
    frames = np.stack([batch.step(np.full(3, 2 + step % 2)).obs for step in range(30)], axis=1)
    assert (frames[0] == frames[1]).all()
    assert (frames[0] != frames[2]).any()
