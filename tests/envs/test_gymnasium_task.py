import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

from jaxrl import UsageError, make_env
from jaxrl.envs import EnvFailure
from jaxrl.envs.host.outputs import convert_observation


class Counter(gymnasium.Env):
    """Observations 0 to 3 in one reused buffer; `fault` may replace what a step returns."""

    observation_space, action_space = spaces.Box(0, 3, (1,)), spaces.Discrete(2)

    def __init__(self, fault=None, mask=None):
        self.fault, self.info = fault, {} if mask is None else {"action_mask": mask}
        self.count = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.count[:] = 0
        return self.count, self.info

    def step(self, action):
        self.count += 1
        fields = {"obs": self.count, "reward": 1, "terminated": self.count[0] == 3}
        fields |= {"truncated": False, "info": self.info}
        return tuple((fields | (self.fault() if self.fault else {})).values())


class Sampler(gymnasium.Env):
    def __init__(self, observation_space, action_space=Counter.action_space, mask=None):
        self.observation_space, self.action_space = observation_space, action_space
        self.info = {} if mask is None else {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(0)
        return self.observation_space.sample(), self.info


def rows(env, steps, instances=3):
    batch = env.open(range(instances))
    return [batch.reset(), *(batch.step(np.zeros(instances, int)) for _ in range(steps))]


def vector(mode, **settings):
    return SyncVectorEnv([lambda: Counter(**settings)] * 2, autoreset_mode=mode)


@pytest.mark.parametrize(
    "task",
    [
        Counter,
        Counter(),
        *(vector(mode) for mode in AutoresetMode),
        VectorWrapper(vector(AutoresetMode.NEXT_STEP)),
        lambda: VectorWrapper(vector(AutoresetMode.NEXT_STEP)),
    ],
)
def test_the_final_observation_has_its_own_row(task):
    seen = rows(make_env(task), 5)
    for instance in range(3):
        assert [row.obs[instance, 0] for row in seen] == [0, 1, 2, 3, 0, 1]
        assert [row.reward[instance] for row in seen] == [0, 1, 1, 1, 0, 1]
        assert [row.discount[instance] for row in seen] == [1, 1, 1, 0, 1, 1]
        assert [row.first[instance] for row in seen] == [1, 0, 0, 0, 1, 0]
        assert [row.last[instance] for row in seen] == [0, 0, 0, 1, 0, 0]
    assert [leaf.dtype for leaf in (seen[1].reward, seen[1].last)] == [np.float32, bool]


def test_a_time_limit_is_not_terminal():
    env = make_env(Counter, max_episode_steps=2)
    seen = rows(env, 3)
    assert [(row.last[0], row.discount[0]) for row in seen] == [(0, 1), (0, 1), (1, 1), (0, 1)]
    assert env.spec.max_episode_steps == 2


@pytest.mark.parametrize("name", ["CartPole-v1", "Taxi-v4", "Blackjack-v1", "Pendulum-v1"])
def test_agrees_with_gymnasiums_vector_env(name):
    batch = make_env(f"gymnasium:{name}").open([7, 8])
    original = gymnasium.make_vec(name, 2, vectorization_mode="sync")
    original.action_space.seed(0)
    np.testing.assert_array_equal(batch.reset().obs, original.reset(seed=7)[0])
    for _ in range(210):
        actions = original.action_space.sample()
        row, (obs, reward, terminated, truncated, info) = (
            batch.step(actions),
            original.step(actions),
        )
        assert np.array_equal(row.obs, obs)
        assert np.array_equal(row.reward, np.float32(reward))
        assert np.array_equal([row.discount, row.last], [~terminated, terminated | truncated])
        assert np.array_equal(row.action_mask, info.get("action_mask"))


@pytest.mark.parametrize("task", ["gymnasium:CartPole-v1", gymnasium.make_vec("CartPole-v1", 2)])
def test_seeds_repeat_a_run_but_not_an_episode(task):
    env = make_env(task)
    batch = env.open([1, 2, 3])
    starts = np.concatenate([batch.reset().obs for _ in range(34)])
    assert len(np.unique(starts, axis=0)) == 102
    np.testing.assert_array_equal(env.open([1, 2, 3]).reset().obs, starts[:3])


@pytest.mark.parametrize(
    ("space", "dtype"),
    [
        (spaces.Box(-1, 1, (2, 3), np.float64), np.float32),
        (spaces.Box(-1, 1, (), np.float16), np.float32),
        (spaces.Box(0, 255, (4, 4, 3), np.uint8), np.uint8),
        (spaces.Box(2**40, 2**41, (2,), np.int64), np.float32),
        (spaces.Box(0, 1, (2,), bool), bool),
        (spaces.Discrete(3, start=-5), np.int32),
        (spaces.MultiDiscrete([[2, 3], [4, 5]]), np.int32),
        (spaces.MultiBinary([2, 2]), np.int8),
    ],
)
def test_observations_of_any_space(space, dtype):
    nested = spaces.Dict(part=spaces.Tuple([space, spaces.Discrete(2)]))
    raw = Sampler(nested).reset()[0]
    leaf = make_env(Sampler(nested)).open([0, 1]).reset().obs["part"][0]
    assert (leaf.shape, leaf.dtype) == ((2, *space.shape), dtype)
    np.testing.assert_allclose(leaf[1].astype(float), np.asarray(raw["part"][0], float), rtol=1e-6)
    single = convert_observation(nested, raw)["part"][0]
    np.testing.assert_array_equal(single, leaf[1, ...], strict=True)


def test_one_wrong_observation_is_a_usage_error():
    with pytest.raises(UsageError, match=r"shape \(1, 4\) instead of \(4,\)"):
        convert_observation(spaces.Box(0, 1, (4,)), np.zeros((1, 4)))


@pytest.mark.parametrize(
    ("space", "mask", "flat"),
    [
        (spaces.Discrete(3), np.int8([1, 0, 1]), [1, 0, 1]),
        (spaces.MultiDiscrete([2, 3]), (np.int8([0, 1]), np.int8([1, 1, 0])), [0, 1, 1, 1, 0]),
        (spaces.MultiDiscrete([2, 3]), [np.int8([0, 1]), np.int8([1, 1, 0])], [0, 1, 1, 1, 0]),
        (spaces.MultiDiscrete([2, 3]), [0, 1, 1, 1, 0], [0, 1, 1, 1, 0]),
        (spaces.MultiBinary(3), np.int8([0, 1, 2]), [1, 0, 0, 1, 1, 1]),
    ],
)
def test_masks_become_flat(space, mask, flat):
    env = make_env(Sampler(spaces.Discrete(2), space, mask))
    assert env.spec.masked
    np.testing.assert_array_equal(env.open([0]).reset().action_mask, np.bool_([flat]), strict=True)


class MaskedByMethod(Counter):
    def action_masks(self):
        assert self.count[0] < 3, "no action follows the end"
        return [self.count[0] != 1, True]


class MaskedByObservation(gymnasium.ObservationWrapper):
    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(2))

    def observation(self, count):
        return {"action_mask": np.int8([count[0] != 1, 1])}


@pytest.mark.parametrize(
    "task",
    [
        MaskedByMethod,
        gymnasium.wrappers.TimeLimit(MaskedByMethod(), 9),
        MaskedByObservation(Counter()),
        lambda: VectorWrapper(SyncVectorEnv([lambda: MaskedByObservation(Counter())] * 2)),
    ],
)
def test_masks_are_found_where_other_libraries_keep_them(task):
    masks = [row.action_mask[0].tolist() for row in rows(make_env(task), 5)]
    assert masks == [[legal, True] for legal in (True, False, True, True, True, False)]


def test_a_wrapped_vector_env_keeps_its_masks():
    env = make_env(VectorWrapper(vector(AutoresetMode.NEXT_STEP, mask=np.int8([1, 0]))))
    assert rows(env, 1)[1].action_mask.tolist() == [[True, False]] * 3


SHARED = Counter()


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (Sampler(spaces.Dict(words=spaces.Text(5))), "Text observations"),
        (Sampler(spaces.Discrete(2), spaces.Tuple([spaces.Discrete(2)])), "Tuple actions"),
        (lambda: VectorWrapper(vector(AutoresetMode.SAME_STEP)), "SAME_STEP; .*NEXT_STEP"),
        (lambda: VectorWrapper(vector(AutoresetMode.DISABLED)), "DISABLED; .*NEXT_STEP"),
        (gymnasium.wrappers.Autoreset(Counter()), "remove the Autoreset wrapper"),
        (lambda: SHARED, "one environment twice"),
    ],
)
def test_what_cannot_work_is_refused(task, message):
    with pytest.raises(UsageError, match=message):
        make_env(task).open([0, 1])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda: 1 / 0, "raised ZeroDivisionError in step: division by zero"),
        (lambda: {"obs": np.array([np.nan])}, "observation with NaN"),
        (lambda: {"obs": np.zeros(2)}, r"shape \(2,\) instead of \(1,\)"),
        (lambda: {"obs": 1.0}, r"shape \(\) instead of \(1,\)"),
        (lambda: {"obs": [None]}, "not numeric"),
        (lambda: {"reward": float("nan")}, "reward that is NaN"),
        (lambda: {"reward": None}, "reward that is NaN"),
        (lambda: {"reward": np.ones(2)}, "not a single number"),
        (lambda: {"info": {}}, "without the action_mask"),
        (lambda: {"info": {"action_mask": [1]}}, "length 1 instead of 2"),
        (lambda: {"info": {"action_mask": [0, 0]}}, "no legal action"),
    ],
)
def test_a_failure_names_the_task_and_the_fault(fault, message, monkeypatch):
    entry = gymnasium.envs.registration.EnvSpec("Faulty-v0", lambda: Counter(fault, mask=[1, 1]))
    monkeypatch.setitem(gymnasium.registry, entry.id, entry)
    with pytest.raises(EnvFailure, match=f"Faulty-v0 .*{message}"):
        rows(make_env("Faulty-v0"), 1)


@pytest.mark.parametrize("is_vector", [False, True])
def test_a_mask_that_reset_does_not_give_is_not_ignored(is_vector):
    def make():
        return Counter(lambda: {"info": {"action_mask": np.array([1, 0])}})

    with pytest.raises(EnvFailure, match="which reset must then give too"):
        rows(make_env(lambda: gymnasium.vector.SyncVectorEnv([make]) if is_vector else make()), 1)


def test_pictures():
    pytest.importorskip("pygame")
    env = make_env("gymnasium:CartPole-v1", hide=1)
    batch = env.open([0, 1], render=True)
    batch.reset()
    frames = batch.render()
    batch.close()
    assert (frames.shape, frames.dtype) == ((2, 400, 600, 3), np.uint8)
    assert (frames[0] != frames[1]).any()


@pytest.mark.parametrize(("name", "needs"), [("LunarLander-v3", "Box2D"), ("Hopper-v5", "mujoco")])
def test_physics_engines_step_as_gymnasium_does(name, needs):
    pytest.importorskip(needs)
    batch, original = make_env(name).open([3]), gymnasium.make(name)
    batch.reset(), original.reset(seed=3)
    action = original.action_space.sample()
    expected = np.float32(original.step(action)[0])
    np.testing.assert_array_equal(batch.step(np.array([action])).obs[0], expected, strict=True)


def test_mujoco_warns_without_leaving_a_file(tmp_path, monkeypatch, capsys):
    pytest.importorskip("mujoco")
    monkeypatch.chdir(tmp_path)
    batch = make_env("InvertedPendulum-v5").open([0])
    batch.reset()
    batch.step(np.float32([[np.nan]]))
    assert "MuJoCo: " in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
