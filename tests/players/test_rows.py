"""Each kind of task with several players gives the same rows, and they are the true ones."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.utils import conversions

import jaxrl
from jaxrl import UsageError
from jaxrl.envs.players.lineup import Lineup, joint_task
from jaxrl.errors import EnvFailure
from jaxrl.learner.folding import Folded
from jaxrl.runs.playback import one_instance
from tests.players.games import Relay, RelayInPettingZoo

SPACES = "observation_space", "action_space"
ROUTES = {
    "jax": Relay,
    "instance": RelayInPettingZoo,
    "function": lambda is_cut: partial(RelayInPettingZoo, is_cut),
    "name": lambda is_cut: jaxrl.make_env("tests.players.games:RelayInPettingZoo", is_cut=is_cut),
}


def played(env, action, steps):
    """The joint rows of one instance, `[steps + 1, 1]`."""
    with closing(one_instance(joint_task(env), 0)) as instance:
        rows = [instance.reset(), *(instance.step(np.array([action])) for _ in range(steps))]
    return jax.tree.map(lambda *x: np.stack(x), *rows)


@pytest.mark.parametrize("is_cut", [False, True])
@pytest.mark.parametrize("route", ROUTES)
def test_players_die_and_join_and_a_time_limit_bootstraps(route, is_cut):
    env = jaxrl.make_env(ROUTES[route](is_cut))
    assert env.spec.players == ("early", "late", "steady")
    assert (env.spec.observation_space.shape, env.spec.action_space.n) == ((4 + 3,), 3)
    joint = played(env, [1, 1, 0], 4)
    assert joint.reward.ravel().tolist() == pytest.approx([0, 1, -1 / 3, 8 / 3, 0])
    assert joint.discount.ravel().tolist() == [1, 1, 1, is_cut, 1]
    assert [joint.info[f"return_{name}"][3, 0] for name in env.spec.players] == [3, 4, 3]

    alone = Folded(None, env.spec.lineup).rows(joint)
    valid = jaxrl.Rollout(timestep=alone, action=None).valid
    assert valid.T.tolist() == [[1, 0, 0, 0], [0, 1, 1, 0], [1, 1, 1, 0]]
    assert (alone.discount[1, 0], *alone.discount[3, 1:]) == (0, is_cut, is_cut)
    assert alone.obs[0].tolist() == [[1, 0, 0, 0, 1, 0, 0], [0] * 5 + [1, 0], [0] * 6 + [1]]
    assert alone.obs[2, :, :2].tolist() == [[0, 0], [2, 0], [2, 2]]
    assert alone.action_mask[2].tolist() == [[1, 1, 0], [0, 1, 1], [1, 1, 0]]

    team = Folded(SimpleNamespace(is_team=True), env.spec.lineup).rows(joint)
    present = team.obs["team"]["present"][:4, :, 0].T
    assert present.tolist() == [[1, 0, 0, 0], [0, 1, 1, is_cut], [1, 1, 1, is_cut]]
    assert team.obs["team"]["state"][2].tolist() == [[0, 0, 1, 0]] * 3
    np.testing.assert_array_equal(team.reward, np.tile(joint.reward, 3))


def test_a_limit_from_outside_cuts_every_player():
    for route in "jax", "function":
        env = jaxrl.make_env(ROUTES[route](False), max_episode_steps=2)
        rows = Folded(None, env.spec.lineup).rows(played(env, [0, 2, 0], 2))
        assert (rows.last[2].all(), rows.discount[2].tolist()) == (True, [0, 1, 1])


def test_boxes_of_other_sizes_and_bounds_are_scaled_and_cut():
    own = spaces.Box(0, 10, (1,)), spaces.Box(-2, 2, (2,))
    lineup = Lineup(("a", "b"), own, own)
    actions = lineup.own_actions(np.float32([[0.5, 1], [-1, 0.25]]))
    assert jax.tree.map(np.ndarray.tolist, actions) == {"a": [7.5], "b": [-2, 0.5]}
    with pytest.raises(UsageError, match="all Discrete, all Box"):
        _ = replace(lineup, action_spaces=(own[0], spaces.Discrete(2))).action_space


def test_players_that_take_turns_are_refused():
    from mpe2 import simple_v3
    from pettingzoo.classic.tictactoe import tictactoe

    with pytest.raises(UsageError, match="use its parallel_env"):
        jaxrl.make_env(simple_v3.env)
    for task in tictactoe.env, lambda: conversions.turn_based_aec_to_parallel(tictactoe.env()):
        with pytest.raises(UsageError, match="take turns"):
            jaxrl.make_env(task)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: jaxrl.train("qmix", "CartPole-v1"), "several players"),
        (lambda: jaxrl.train("ppo", "CartPole-v1", separate_weights=True), "one player"),
        (lambda: jaxrl.make_env(Relay(), hide=(0,)), "one player"),
        (lambda: jaxrl.load_dataset("tests/fixtures/log.npz", Relay()), "can hold only one"),
    ],
)
def test_what_does_not_fit_is_refused(call, words):
    with pytest.raises(UsageError, match=words):
        call()


@pytest.mark.extended
def test_every_end_of_mpe_is_a_truncation_that_keeps_its_observation():
    env = jaxrl.make_env("jaxmarl/mpe_simple_spread_v3")
    rows = played(env, [1, 1, 1], 27)
    assert (env.spec.max_episode_steps, rows.last[:, 0].argmax()) == (26, 26)
    assert rows.discount.all()
    assert (rows.obs["obs"][26, 0, :, 0] < -0.5).all()  # A reset would have stopped them.
    assert jaxrl.check(env=env)


@pytest.mark.extended
def test_smax_ends_when_a_side_is_dead_and_is_cut_when_neither_is():
    env = jaxrl.make_env("JaxMARL/SMAX_3m")
    rows = played(env, [1, 1, 1], 60)
    end = rows.last[:, 0].argmax()
    assert (env.spec.lineup.state_size, rows.discount[end], rows.info["won"][end]) == (72, 0, 0)
    assert 0 < rows.obs["last"][end - 1].sum() < 3
    rows = played(jaxrl.make_env("JaxMARL/SMAX_3m", max_steps=1), [4, 4, 4], 2)
    assert (rows.last[2], rows.discount[2]) == (True, 1)
    with pytest.raises(UsageError, match="take turns"):
        jaxrl.make_env("JaxMARL/hanabi")


class Altered(RelayInPettingZoo):
    """The relay, whose five results go through a function that is also given the time."""

    def __init__(self, change=lambda time, *results: results, **attributes):
        super().__init__()
        vars(self).update(attributes, change=change)

    def _results(self, actions):
        return self.change(self.time, *super()._results(actions))


def with_infos(info_of):
    return lambda time, obs, *rest: (obs, *rest[:3], {x: info_of(time, x) for x in obs})


@pytest.mark.parametrize("length", [2, 3])
def test_the_last_info_counts_those_who_left_but_not_their_cost_again(length):
    def info_of(time, name):
        return {"kills": 4, "success": True, "cost": 3} if name == "early" else {"kills": 1}

    task = partial(Altered, with_infos(info_of))
    env = jaxrl.make_env(task, log_info=("kills",), max_episode_steps=length)
    info = played(env, [1, 1, 0], length).info
    assert (info["kills"][-1], info["success"][-1]) == (2, pytest.approx(1 / 3))
    assert info["cost"][1:3, 0].tolist() == [1, 0]


def test_a_mask_that_only_a_late_players_space_declares_is_read():
    class Declared(Altered):
        def observation_space(self, agent):
            masks = spaces.Dict(action_mask=spaces.MultiBinary(3))
            return masks if agent == "late" else super().observation_space(agent)

    def change(time, obs, *rest):
        late = {"late": {"action_mask": np.int8([0, 0, 1])}} if "late" in obs else {}
        return obs | late, *rest[:3], {}

    rows = played(jaxrl.make_env(partial(Declared, change)), [1, 2, 0], 2)
    assert rows.action_mask[1].reshape(3, 3)[1].tolist() == [0, 0, 1]


def renamed(place):
    def change(time, *results):
        other = {name.upper(): x for name, x in results[place].items()}
        return *results[:place], other, *results[place + 1 :]

    return change


class Shrinking(Altered):
    def state(self):
        return np.zeros(3 if self.time else 4)


@pytest.mark.parametrize(
    ("task", "words"),
    [
        *((partial(Altered, renamed(place)), "not in possible_agents") for place in (1, 2, 3)),
        (partial(Altered, with_infos(lambda t, x: {"action_mask": [1, 1]} if t else {})), "reset"),
        (Shrinking, r"state\(\) of 3 numbers"),
    ],
)
def test_what_would_be_lost_without_a_word_stops_the_run(task, words):
    with pytest.raises(EnvFailure, match=words):
        played(jaxrl.make_env(task), [1, 1, 0], 3)


@pytest.mark.parametrize("state", [{"early": 1}, lambda: (np.zeros(2), 1), lambda: None])
def test_a_state_that_is_no_vector_and_a_flag_for_all_are_left_alone(state):
    def change(time, obs, rewards, ends, *rest):
        return obs, rewards, ends | {"__all__": time == 3}, *rest

    env = jaxrl.make_env(partial(Altered, change, state=state))
    assert env.spec.lineup.state_size == 0
    assert played(env, [1, 1, 0], 3).last.ravel().tolist() == [0, 0, 0, 1]


def test_the_fault_of_a_jax_task_is_the_one_that_is_reported():
    class Forgetful(Relay):
        def step(self, key, time, actions):
            return time, {"early": self._rows(time, actions)["early"]}

    class Numbered(Relay):
        spec = replace(Relay.spec, players=(0, 1), **dict.fromkeys(SPACES, spaces.Discrete(2)))

    for task, words in (Forgetful, "a TimeStep for each"), (Numbered, "named by text"):
        with pytest.raises(UsageError, match=words):
            jaxrl.train("ppo", task(), steps=10)


def test_an_absent_player_looks_as_one_whose_observation_is_zeros():
    lineup = Lineup(("a", "b"), (spaces.Discrete(2),) * 2, (spaces.Discrete(2),) * 2)
    row, nobody = jaxrl.TimeStep.start(0), np.zeros(2, bool)
    absent = replace(jaxrl.TimeStep.start(1), first=False)
    for rows in {"a": row}, {"a": row, "b": absent}:
        assert lineup.joint_row(rows, nobody).obs["obs"].tolist() == [[1, 0], [1, 0]]
