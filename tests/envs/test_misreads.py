"""What a Gymnasium task returns is understood as it was meant, or refused with the fix."""

from contextlib import closing

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

import jaxrl
from jaxrl import UsageError
from jaxrl.envs import EnvFailure
from jaxrl.envs.host.masks import flat_mask
from jaxrl.envs.host.outputs import observation_stacker
from jaxrl.networks.observations import Encoder
from jaxrl.runs import playback
from jaxrl.spaces import to_env_action
from tests import tiny


def showing(space, obs):
    return type(
        "Shows", (tiny.Corridor,), {"observation_space": space, "reset": lambda *_, **__: (obs, {})}
    )


@pytest.mark.parametrize(
    ("space", "obs", "words"),
    [
        (spaces.Box(0, 1, (1,), np.uint8), [0.9], "0.9.*uint8"),
        (spaces.Box(0, 255, (1,), np.uint8), [300], "300.*uint8"),
        (spaces.Box(0, 255, (8, 8), np.uint8), np.full((8, 8), 0.5), "0.5.*uint8"),
        (spaces.Discrete(3), 3, "3, outside"),
        (spaces.Discrete(3), 1.5, "1.5"),
        (spaces.MultiDiscrete([2, 2], start=[1, 1]), [0, 1], "0, outside"),
    ],
)
def test_a_value_that_its_space_cannot_hold_is_named_before_training(space, obs, words):
    with pytest.raises(EnvFailure, match=words):
        jaxrl.make_env(showing(space, obs))
    assert not jaxrl.check(env=showing(space, obs))


def test_pixels_may_come_as_floats():
    stack = observation_stacker(spaces.Box(0, 255, (2, 2), np.uint8))
    assert stack([np.full((2, 2), 127.5)]).max() == 127


@pytest.mark.parametrize(
    ("space", "obs", "words"),
    [
        (spaces.Box(0, 1, (1,)), [4.0], "4, outside"),
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), np.full((7, 7, 3), 5, np.uint8), "small codes"),
    ],
)
def test_a_doubtful_observation_is_warned_of(space, obs, words):
    task = showing(space, obs)
    for route in task, lambda: VectorWrapper(SyncVectorEnv([task])):
        with pytest.warns(UserWarning, match=words):
            jaxrl.make_env(route)


@pytest.mark.parametrize(
    ("method", "words"),
    [
        ({"reset": lambda self: (np.zeros(1), {})}, "seed=None"),
        ({"reset": lambda self, seed: np.zeros(1)}, r"\(observation, info\)"),
        ({"reset": lambda self, seed: (np.zeros(1), None)}, "info is a dict"),
        ({"step": lambda self, action: (np.zeros(1), 0, False, {})}, "truncated"),
        ({"__init__": lambda self: 1 / 0}, r"test_misreads.py:\d+"),
    ],
)
def test_a_broken_task_is_told_the_fix_or_the_place(method, words):
    def play():
        with closing(jaxrl.make_env(type("Old", (tiny.Corridor,), method)).open([0])) as envs:
            envs.reset()
            envs.step(np.zeros(1, int))

    with pytest.raises(EnvFailure, match=words):
        play()


@pytest.mark.parametrize(
    ("make", "fix"),
    [
        (lambda: wrappers.NormalizeObservation(tiny.Corridor()), "normalize_observations"),
        (
            lambda: wrappers.TimeLimit(wrappers.NormalizeReward(tiny.Corridor()), 5),
            "normalize_rewards",
        ),
        (
            lambda: wrappers.vector.NormalizeReward(SyncVectorEnv([tiny.Corridor])),
            "normalize_rewards",
        ),
    ],
)
def test_running_normalisers_are_refused(make, fix):
    with pytest.raises(UsageError, match=fix):
        jaxrl.make_env(make)


class Masked(tiny.Corridor):
    def action_masks(self):
        return np.array([True, False])


class MaskInInfo(tiny.Corridor):
    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": np.array([True, False])}


@pytest.mark.parametrize("member", [Masked, MaskInInfo])
@pytest.mark.parametrize("wrapper", ["RecordEpisodeStatistics", "DictInfoToList"])
def test_masks_pass_through_vector_wrappers(member, wrapper):
    env = jaxrl.make_env(getattr(wrappers.vector, wrapper)(SyncVectorEnv([member] * 2)))
    assert env.open([0, 1, 2]).reset().action_mask.tolist() == [[True, False]] * 3


def test_bools_say_which_switches_may_be_on():
    assert flat_mask(spaces.MultiBinary(2), [True, False]).tolist() == [True, True, True, False]
    assert flat_mask(spaces.MultiBinary(2), [1, 2]).tolist() == [False, True, True, True]


class Bonus(tiny.Corridor):
    bonus = 0.0

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward + self.bonus, *rest


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_what_was_set_on_members_holds(kind):
    with closing(kind([Bonus] * 2)) as vector:
        vector.set_attr("bonus", [1.0, 2.0])
        envs = jaxrl.make_env(vector).open([0, 1])
    envs.reset()
    assert envs.step(np.zeros(2, int)).reward.tolist() == [2, 3]


def test_stacked_frames_are_the_same_with_channels_first_or_last():
    frames = np.random.default_rng(0).integers(256, size=(1, 4, 16, 16, 3), dtype=np.uint8)

    def encoded(stacks):
        space = spaces.Box(0, 255, stacks.shape[2:], np.uint8)
        return Encoder(space, stacks.shape[1], detect_channels=True)(None, jax.numpy.array(stacks))

    first = np.moveaxis(frames, -1, 2)
    np.testing.assert_array_equal(encoded(first), encoded(frames))
    np.testing.assert_array_equal(encoded(first[:, None]), encoded(frames))


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_integer_actions_are_rounded(name):
    space = spaces.Box(-3, 3, (3,), np.int64)
    spec = jaxrl.EnvSpec(observation_space=spaces.Box(0, 1, (1,)), action_space=space)
    assert getattr(jaxrl.agents, name)(spec).name == name
    for array in np.array, jax.numpy.array:
        assert to_env_action(space, array([0.9, -1.6, 7.0])).tolist() == [1, -2, 3]


def test_a_simulator_for_one_client_trains_and_scores_as_many_would():
    clients = []

    class Exclusive(gymnasium.Wrapper):
        def __init__(self):
            assert not clients, "the simulator is busy"
            clients.append(None)
            super().__init__(gymnasium.make("CartPole-v1"))

        def close(self):
            clients.clear()

    result = jaxrl.train(tiny.linear, Exclusive, steps=64, num_envs=1, eval_episodes=23)
    many = jaxrl.make_env("gymnasium:CartPole-v1")
    played = playback.evaluate(result.policy(), many, episodes=23, seed=0, num_envs=5)
    assert played.returns.mean() == result.eval_returns[0]
