"""Each form of host task means the same by every route in."""

import sys
import time
from contextlib import closing
from functools import partial

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import EzPickle
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

import jaxrl
from jaxrl import UsageError
from jaxrl.envs.host.pool import in_workers
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|is text|precision lowered)")


class Walk(gymnasium.Env):
    """Observations 0 to 3. Its steps pay 5, 1 and 1, and the third terminates."""

    observation_space, action_space = spaces.Box(0, 3, (1,)), spaces.Discrete(2)

    def __init__(self):
        self.config, self._scale = {"length": 3}, 1.0

    def configure(self, length, scale):
        self.config["length"], self._scale = length, scale

    def show(self):
        return np.float32([min(self.place, 3)]), {}

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return self.show()

    def step(self, action):
        self.place += 1
        (obs, info), reward = self.show(), self._scale * (5 if self.place == 1 else 1)
        return obs, reward, self.place == self.config["length"], False, info


class Entries(Walk):
    observation_space = spaces.Dict(
        state=Walk.observation_space, privileged_state=spaces.Discrete(4), note=spaces.Text(3)
    )

    def show(self):
        return {"state": super().show()[0], "privileged_state": self.place, "note": "hi"}, {}


class MaskInInfo(Walk):
    def show(self):
        return super().show()[0], {"action_mask": np.array([True, self.place != 1])}


class MaskByMethod(Walk):
    def action_masks(self):
        return [True, self.place != 1]


class Successful(Walk):
    def show(self):
        return super().show()[0], {"is_success": self.place == 3}


class Rebuilt(Walk, EzPickle):
    def __init__(self):
        Walk.__init__(self)
        EzPickle.__init__(self)


class ClipRewardEnv(gymnasium.RewardWrapper):
    reward = staticmethod(np.sign)


class EpisodicLifeEnv(gymnasium.Wrapper):
    pass


def limited():
    return wrappers.TimeLimit(Walk(), 2)


WHOLE = {"reward": [0, 5, 1, 1, 0], "discount": [1, 1, 1, 0, 1], "last": [0, 0, 0, 1, 0]}
CUT = {"reward": [0, 5, 1, 0, 5], "discount": [1] * 5, "last": [0, 0, 1, 0, 0]}
MASKED = WHOLE | {"second_is_legal": [1, 0, 1]}
# What makes each form, and what must be read from it or said of it.
FORMS = {
    "plain": (Walk, WHOLE),
    "time limit": (limited, CUT | {"limit": 2}),
    "entries": (Entries, WHOLE | {"critic_only": ("privileged_state",), "entries": 2}),
    "mask in info": (MaskInInfo, MASKED),
    "mask by method": (MaskByMethod, MASKED),
    "success": (Successful, WHOLE | {"success": [0, 0, 0, 1, 0]}),
    "clipped": (lambda: wrappers.ClipReward(Walk(), -1, 1), "clips rewards"),
    "clipped by SB3": (lambda: ClipRewardEnv(Walk()), "clips rewards"),
    "lives": (lambda: EpisodicLifeEnv(Walk()), "lost life"),
    "normalised": (lambda: wrappers.NormalizeReward(Walk()), "running statistics"),
    "autoreset": (lambda: wrappers.Autoreset(Walk()), "Autoreset"),
}


def by_id(make, **settings):
    gymnasium.registry["Routed-v0"] = EnvSpec("Routed-v0", lambda: make())
    try:
        return jaxrl.make_env("Routed-v0", **settings)
    finally:
        del gymnasium.registry["Routed-v0"]


def by_function_name(make, **settings):
    sys.modules[__name__].named = lambda: make()
    return jaxrl.make_env(f"{__name__}:named", **settings)


def by_members(kind, make, **settings):
    with closing(kind([make] * 2)) as vector:
        return jaxrl.make_env(vector, **settings)


def by_workers(make, **settings):
    return in_workers(jaxrl.make_env(make, **settings), 2, instances=2, steps=1)[0]


ROUTES = {
    "id": by_id,
    "module:function": by_function_name,
    "function": jaxrl.make_env,
    "instance": lambda make, **settings: jaxrl.make_env(make(), **settings),
    "vector": partial(by_members, SyncVectorEnv),
    "async vector": partial(by_members, AsyncVectorEnv),
    "wrapped vector": lambda make: jaxrl.make_env(VectorWrapper(SyncVectorEnv([make] * 2))),
    "wrapped async": lambda make: jaxrl.make_env(lambda: VectorWrapper(AsyncVectorEnv([make]))),
    "workers": by_workers,
}


def routes(*without):
    """Those that start processes are slow."""
    slow = "workers", "async vector", "wrapped async"
    names = [name for name in ROUTES if name not in without]
    return [pytest.param(x, marks=[pytest.mark.extended] * (x in slow)) for x in names]


def reading(env):
    with closing(env.open([0, 1])) as batch:
        rows = [batch.reset(), *(batch.step(np.zeros(2, int)) for _ in range(4))]
    rows, spec = jax.tree.map(lambda *x: np.stack(x)[:, 1].tolist(), *rows), env.spec
    return {name: getattr(rows, name) for name in WHOLE} | {
        "limit": spec.max_episode_steps,
        "critic_only": spec.critic_only,
        "entries": len(rows.obs) if isinstance(rows.obs, dict) else None,
        "second_is_legal": rows.action_mask and [mask[1] for mask in rows.action_mask[:3]],
        "success": rows.info["is_success"],
    }


NOTHING = {"limit": None, "critic_only": (), "entries": None, "second_is_legal": None}
NOTHING["success"] = [0] * 5


@pytest.mark.parametrize("route", routes())
@pytest.mark.parametrize("form", FORMS)
def test_a_task_is_read_alike_by_every_route(form, route):
    make, known = FORMS[form]
    if isinstance(known, str):
        with pytest.raises(UsageError, match=known):
            ROUTES[route](make)
    else:
        assert reading(ROUTES[route](make)) == NOTHING | known


@pytest.mark.parametrize("route", routes("wrapped vector", "wrapped async"))
@pytest.mark.parametrize(("make", "limit", "known"), [(limited, 9, WHOLE), (Walk, 2, CUT)])
def test_the_users_limit_wins_by_every_route(make, limit, known, route):
    env = ROUTES[route](make, max_episode_steps=limit)
    assert reading(env) == NOTHING | known | {"limit": limit}


@pytest.mark.parametrize("make", [Walk, Rebuilt])
@pytest.mark.parametrize("route", ["instance", "sent instance", "sync", "async", "wrapped"])
def test_changes_to_a_ready_task_hold(make, route):
    if "instance" in route:
        (task := make()).configure(2, 10.0)
    else:
        task = (AsyncVectorEnv if route == "async" else SyncVectorEnv)([make] * 2)
        task.call("configure", 2, 10.0)
    with closing(task):
        env = jaxrl.make_env(VectorWrapper(task) if route == "wrapped" else task)
    if route == "sent instance":
        env = in_workers(env, 1, instances=2, steps=1)[0]
    assert reading(env)["reward"] == [0, 50, 10, 0, 50]


@pytest.mark.parametrize("as_member", [False, True])
def test_a_changed_physics_model_holds(as_member):
    vector = SyncVectorEnv([partial(gymnasium.make, "Hopper-v5")])
    original = vector.envs[0]
    original.unwrapped.model.opt.gravity[2] = -1
    batch = jaxrl.make_env(vector if as_member else original).open([3])
    batch.reset(), original.reset(seed=3)
    for _ in range(3):
        row, obs = batch.step(np.zeros((1, 3))), original.step(np.zeros(3))[0]
    np.testing.assert_array_equal(row.obs[0], np.float32(obs))


class Natively(VectorEnv):
    """Two walks, which state no autoreset mode."""

    num_envs = 2
    single_observation_space, single_action_space = Walk.observation_space, Walk.action_space
    observation_space = batch_space(single_observation_space, 2)
    action_space = batch_space(single_action_space, 2)

    def __init__(self, resets, first_reward=5.0):
        self.resets, self.first_reward = resets, first_reward

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return np.zeros((2, 1), np.float32), {}

    def step(self, actions):
        self.place = 0 if self.place == 3 and self.resets == "next" else self.place + 1
        reward, ended = [0, self.first_reward, 1][min(self.place, 2)], self.place >= 3
        self.place *= not (ended and self.resets == "same")
        obs = np.full((2, 1), min(self.place, 3), np.float32)
        return obs, np.full(2, reward), np.full(2, ended), np.zeros(2, bool), {}


def test_an_undeclared_autoreset_mode_is_seen_from_the_steps():
    assert reading(jaxrl.make_env(Natively("next"))) == NOTHING | WHOLE
    for wrong in Natively("same"), Natively("same", first_reward=0), Natively("never"):
        with pytest.raises(UsageError, match="states no autoreset mode"):
            jaxrl.make_env(wrong)


def test_a_limit_that_cannot_be_lifted_is_named():
    with pytest.raises(UsageError, match="after 10 steps, so max_episode_steps=20"):
        jaxrl.make_env("DeepSea-v0", max_episode_steps=20)

    class Impatient(Walk):
        def step(self, action):
            obs, reward, ended, _, info = super().step(action)
            return obs, reward, False, ended, info

    with pytest.warns(UserWarning, match="after 3 steps, before its max_episode_steps of 9"):
        reading(jaxrl.make_env(Impatient, max_episode_steps=9))


@pytest.mark.parametrize("kind", [lambda make: make(), lambda make: SyncVectorEnv([make])])
def test_a_callback_cannot_change_a_ready_task_in_silence(kind):
    task = kind(Walk)
    walk = getattr(task, "envs", [task])[0]
    train = partial(jaxrl.train, tiny.linear, task, steps=64, eval_episodes=0, progress=False)
    train(callback=lambda line: (walk.reset(), walk.step(0)))
    with pytest.raises(UsageError, match="trains on copies"):
        train(callback=lambda line: walk.configure(2, 1.0))


class Slow(Walk):
    def __init__(self, shared, does):
        super().__init__()
        self.shared, self.does = shared, does

    def step(self, action):
        time.sleep(0.002)
        self.shared["steps"] += self.does == "counts"
        _ = self.does == "draws" and np.random.random()
        return super().step(action)


@pytest.mark.parametrize(
    ("does", "reason"), [("counts", "share"), ("draws", "global"), ("nothing", "callback")]
)
def test_workers_are_not_chosen_where_they_could_change_a_result(does, reason):
    env = jaxrl.make_env(partial(Slow, {"steps": 0}, does))
    choose = partial(in_workers, env, instances=2, steps=10**6, has_callback=does == "nothing")
    with pytest.warns(UserWarning, match=f"without workers, since .*{reason}"):
        assert choose(None)[1] == 0
    assert choose(None, has_callback=False)[1] == 2 * (does == "nothing")


@pytest.mark.extended
@pytest.mark.parametrize("name", ["MiniGrid-Empty-5x5-v0", "EnvPool/MiniGrid-Empty-5x5-v0"])
def test_minigrid_has_codes_and_takes_a_longer_limit(name):
    env = jaxrl.make_env(name, max_episode_steps=120)
    assert list(env.spec.observation_space) == ["direction", "image"]
    assert env.spec.observation_space["image"].nvec[0, 0].tolist() == [11, 6, 4]
    with closing(env.open([0])) as batch:
        batch.reset()
        assert [batch.step(np.zeros(1, int)).last[0] for _ in range(120)].index(True) == 119


@pytest.mark.extended
def test_other_libraries_pass_the_same_gate():
    for name in "BabyAI-GoToSeqS5R2-v0", "EnvPool/BabyAI-GoToSeqS5R2-v0":
        assert jaxrl.make_env(name).spec.max_episode_steps is None
    assert jaxrl.make_env("EnvPool/Go1Getup-v1").spec.critic_only == ("privileged_state",)
    for setting, words in {"reward_clip": "clips", "episodic_life": "lost life"}.items():
        with pytest.raises(UsageError, match=words):
            jaxrl.make_env("EnvPool/Pong-v5", **{setting: True})
    atari = partial(gymnasium.make_vec, "ale_py:ALE/Pong-v5", 1)
    assert jaxrl.make_env(partial(atari, reward_clipping=False)).spec.action_space.n == 6
    for make in atari, partial(atari, reward_clipping=False, episodic_life=True):
        with pytest.raises(UsageError, match="the score"):
            jaxrl.make_env(make)


def test_members_that_differ_are_all_read():
    makers = [limited, lambda: wrappers.TimeLimit(Walk(), 7)]
    for route in (lambda x: x), VectorWrapper:
        assert jaxrl.make_env(route(SyncVectorEnv(makers))).spec.max_episode_steps == 7
        with pytest.raises(UsageError, match="clips rewards"):
            jaxrl.make_env(route(SyncVectorEnv([Walk, lambda: ClipRewardEnv(Walk())])))
