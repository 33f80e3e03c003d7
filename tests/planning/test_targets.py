"""The targets of a search's network, worked by hand at a discount of 0.5."""

import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import Rollout, TimeStep
from jaxrl.agents.parts.rewards import Rewards
from jaxrl.agents.parts.windows import windows_of
from jaxrl.agents.planning.targets import Move, targets_of

LAST_VALUE, FILLER, STEPS = 8.0, 7, 6


def targets(sides, rewards, end=None, unroll=0, strayed=(), td_lambda=1.0):
    """For an episode whose searches gave 10, 20 and so on. Another episode follows its `end`."""
    length = len(rewards)

    def column(values, after, size=STEPS + 1):
        return jnp.array([*values, *[after] * size][:size])[:, None]

    time = jnp.arange(STEPS + 1)[:, None]
    rows = TimeStep(
        obs=time,
        reward=column([0.0, *rewards], 99.0),
        discount=jnp.where((time == length) & (end in ("terminal", "life")), 0.0, 1.0),
        first=(time == length + 1) & (end != "life"),
        last=(time == length) & (end != "life"),
        to_move=sides and column(sides, 0),
    )
    strays = column([float(i in strayed) for i in range(length)], 1.0, STEPS)
    moves = Move(jnp.full((STEPS, 1, 2), 0.5), 10.0 * time[1:], strays)
    rollout = Rollout(timestep=rows, action=time[1:], extras=moves)
    window = windows_of(rollout, time, lambda x: Rewards().of(None, x), jnp.array([0]), STEPS)
    filler = jnp.full((unroll, 1), FILLER)
    found = targets_of(window, jnp.array([LAST_VALUE]), filler, gamma=0.5, td_lambda=td_lambda)
    return {name: np.asarray(x)[:, 0].tolist() for name, x in vars(found).items()}


@pytest.mark.parametrize(
    ("sides", "rewards", "end", "value"),
    [
        ((0, 1), [1], "terminal", 1),
        ((1, 0), [1], "terminal", 1),
        ((0, 1, 0), [0, 1], "terminal", -0.5),
        ((0, 1, 0, 1), [0, 0, 1], "terminal", 0.25),
        ((0, 0, 1), [0, 1], "terminal", 0.5),
        ((0, 1, 1, 0), [0, 0, 1], "terminal", -0.25),
        ((0, 1), [1], "limit", 1 - 0.5 * LAST_VALUE),
        ((0, 1, 0), [0, 0], "limit", 0.25 * LAST_VALUE),
        ((0, 1, 1), [0, 0], "limit", -0.25 * LAST_VALUE),
        (None, [1, 1], "limit", 1.5 + 0.25 * LAST_VALUE),
    ],
)
def test_a_value_has_a_sign_for_each_change_of_side(sides, rewards, end, value):
    assert targets(sides, rewards, end)["value"] == [value]


def test_a_value_mixes_in_the_next_search_and_never_follows_a_random_move():
    game = (0, 1, 0), [0, 1], "terminal"
    assert targets(*game, td_lambda=0.25)["value"] == [-0.5 * (0.75 * 20 + 0.25 * 1)]
    assert targets(*game, strayed=[1])["value"] == [-0.5 * 20]
    assert targets(*game, strayed=[0])["value"] == [10]


def test_unrolled_targets_are_absorbing_after_a_termination():
    assert targets((0, 0, 1), [2, 4], "terminal", unroll=4) | {"probs": 0, "moves_again": 0} == {
        "action": [1, 2, FILLER, FILLER],
        "probs": 0,
        "has_probs": [True, True, False, False, False],
        "value": [4, 4, 0, 0, 0],
        "has_value": [True] * 5,
        "reward": [2, 4, 0, 0],
        "has_reward": [True] * 4,
        "moves_again": 0,
        "has_next_move": [True, False, False, False],
        "has_next_row": [True, True, False, False],
    }


def test_after_a_lost_life_the_model_is_absorbing_and_no_longer_follows_the_game():
    found = targets(None, [2, 4], "life", unroll=4)
    assert (found["value"], found["reward"]) == ([4, 4, 0, 0, 0], [2, 4, 0, 0])
    assert found["has_next_row"] == [True, False, False, False]


def test_unrolled_targets_are_masked_after_a_time_limit():
    found = targets((0, 0, 1), [2, 4], "limit", unroll=4)
    assert found["value"][:3] == [
        2 + 0.5 * (4 - 0.5 * LAST_VALUE),
        4 - 0.5 * LAST_VALUE,
        LAST_VALUE,
    ]
    assert found["has_value"] == [True, True, True, False, False]
    assert found["has_probs"] == [True, True, False, False, False]
    assert found["has_reward"] == found["has_next_move"] == [True, True, False, False]
    assert found["moves_again"][:2] == [True, False]
