"""Tasks by name, each against its real package."""

import sys
from contextlib import closing

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import UsageError
from jaxrl.envs.catalog import SUITES
from jaxrl.envs.make import is_named, with_settings
from jaxrl.names import SUITE_EXAMPLES
from tests.envs.test_adapters import KEY, unroll

pytestmark = pytest.mark.extended


def test_craftax_truncates_at_its_limit_ends_at_death_and_reports_achievements():
    env = jaxrl.make_env("craftax/classic-symbolic-v1", max_episode_steps=2)
    assert (env.spec.name, env.spec.max_episode_steps) == ("Craftax/Classic-Symbolic-v1", 2)
    assert sum(name.startswith("Achievements/") for name in env.spec.info) == 22
    (start, time), step = jax.jit(env.reset)(KEY)[0], jax.jit(env.step)
    state = start.replace(achievements=start.achievements.at[0].set(True)), time
    state, first = step(KEY, state, 0)
    _, second = step(KEY, state, 0)
    assert [(row.last, row.discount) for row in (first, second)] == [(False, 1), (True, 1)]
    assert second.info["Achievements/collect_wood"] == 100
    _, dead = step(KEY, (start.replace(player_health=start.player_health * 0), time), 0)
    assert (dead.last, dead.discount) == (True, 0)


def test_jumanji_tells_its_time_limit_from_an_end_and_gives_masks():
    env = jaxrl.make_env("Jumanji/Snake-v1", time_limit=2, num_rows=3, num_cols=3)
    reset, step = jax.jit(env.reset), jax.jit(env.step)
    start, first = reset(KEY)
    state, row = step(KEY, start, first.action_mask.argmax())
    _, final = step(KEY, state, row.action_mask.argmax())
    assert (row.last, final.last, final.discount, final.obs["step_count"]) == (False, True, 1, 2)
    state, row = (start, first) if not first.action_mask.all() else (state, row)
    _, illegal = step(KEY, state, row.action_mask.argmin())
    assert (illegal.last, illegal.discount) == (True, 0)


def test_a_jumanji_mask_of_combinations_makes_each_an_action():
    env = jaxrl.make_env("Jumanji/Minesweeper-v0")
    _, rows = unroll(env, jnp.array([37]))
    assert env.spec.action_space.n == 100
    assert np.flatnonzero(~rows.action_mask[0]).tolist() == [37]
    assert rows.obs["board"][0, 3, 7] >= 0


def test_jumanji_masks_each_component_and_reports_its_extras():
    env = jaxrl.make_env("Jumanji/Cleaner-v0")
    assert env.spec.action_space.nvec.tolist() == [4, 4, 4]
    assert "ratio_dirty_tiles" in env.spec.info
    assert jax.eval_shape(env.reset, KEY)[1].action_mask.shape == (12,)


def test_playground_sums_its_metrics():
    env = jaxrl.make_env("Playground/CartpoleBalance", max_episode_steps=3)
    _, rows = unroll(env, jnp.zeros((3, 1)))
    assert (rows.last.tolist(), rows.discount.tolist()) == ([0, 0, 1], [1, 1, 1])
    np.testing.assert_allclose(rows.info["reward/upright"], [1, 2, 3], atol=0.05)


def test_gymnax_takes_parameters_and_constructor_arguments():
    env = jaxrl.make_env("Gymnax/Catch-bsuite", rows=4, max_episode_steps=2000)
    assert (env.spec.observation_space.shape, env.spec.max_episode_steps) == ((4, 5), 2000)
    _, rows = unroll(env, jnp.ones(3, int))
    assert (rows.last.tolist(), rows.discount.tolist()) == ([0, 0, 1], [1, 1, 0])
    assert is_named(env)
    assert with_settings(env, {"columns": 3}).spec.observation_space.shape == (4, 3)


def test_a_suites_run_records_its_task_and_evaluates_again(command):
    words = "--steps 64 --hidden 4 --eval-episodes 2 --env.max-episode-steps 5 --out run"
    code, trained, _ = command("train", "a2c", "Pgx/2048", *words.split())
    assert code == 0
    score = trained.split("return ")[1].split()[0].rstrip(";")
    assert score in command("eval", "run", "--episodes", 2)[1]


def test_envpool_matches_its_own_pool_and_keeps_final_observations():
    import envpool

    env = jaxrl.make_env("EnvPool/CartPole-v1", max_episode_steps=12)
    pool = envpool.make_gymnasium("CartPole-v1", num_envs=2, env_seed=[5, 6], max_episode_steps=12)
    with closing(env.open([5, 6])) as batch:
        rows = [batch.reset()]
        np.testing.assert_equal(rows[0].obs, pool.reset()[0])
        for time in range(13):
            actions = np.array([1, time % 2])
            rows.append(batch.step(actions))
            np.testing.assert_equal(rows[-1].obs, pool.step(actions)[0])
    rows = jax.tree.map(lambda *x: np.stack(x), *rows)
    fall, limit = rows.last.argmax(0)
    assert (rows.discount[fall, 0], limit, rows.discount[limit, 1]) == (0, 12, 1)
    assert abs(rows.obs[fall, 0, 2]) > 0.209
    assert (rows.first[fall + 1, 0], rows.reward[fall + 1, 0]) == (True, 0)
    assert "x_position" in jaxrl.make_env("EnvPool/HalfCheetah-v4").spec.info
    assert jaxrl.make_env("EnvPool/Game2048-v1").spec.masked


def test_minigrid_runs_as_it_comes_and_its_policy_takes_raw_observations():
    with pytest.warns(UserWarning, match="'mission' is text"):
        env = jaxrl.make_env("MiniGrid-Empty-5x5-v0")
    assert env.spec.observation_space["image"].nvec[0, 0].tolist() == [11, 6, 4]
    assert env.spec.max_episode_steps == 100
    result = jaxrl.train("a2c", env, steps=64, hidden=(4,), eval_episodes=0)
    obs, _ = gymnasium.make("MiniGrid-Empty-5x5-v0").reset(seed=0)
    assert result.policy().act(obs)[0] in env.spec.action_space


def test_any_text_entry_is_left_out():
    from tests.envs.simulators import Dice

    class Talking(Dice):
        observation_space = gymnasium.spaces.Dict(
            {**Dice.observation_space, "note": gymnasium.spaces.Text(5)}
        )

    with pytest.warns(UserWarning, match="'note' is text"):
        assert jaxrl.make_env(Talking).spec.observation_space == Dice.observation_space


@pytest.mark.parametrize("suite", SUITES)
def test_a_missing_package_gives_the_line_that_installs_it(suite, monkeypatch):
    monkeypatch.setitem(sys.modules, SUITES[suite].module, None)
    name = next(name for name in SUITE_EXAMPLES if name.startswith(f"{suite}/"))
    with pytest.raises(UsageError, match=rf"pip install '\.\[{suite.lower()}\]'"):
        jaxrl.make_env(name)


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("Jumanji/Snak-v1", {}, "did you mean 'Jumanji/Snake-v1'"),
        ("Jumanji/Snake-v1", {"colour": 3}, "cannot be made with.*colour"),
        ("Jumanji/Snake-v1", {"max_episode_steps": 10**6}, "raise its own limit"),
        ("Jumanji/LevelBasedForaging-v0", {}, "several agents"),
        ("Pgx/sparrow_mahjong", {}, "one or two players"),
        ("EnvPool/CartPole-v1", {"num_envs": 3}, "sets EnvPool's num_envs itself"),
    ],
)
def test_what_cannot_run_is_refused(name, settings, words):
    with pytest.raises(UsageError, match=words):
        jaxrl.make_env(name, **settings)


@pytest.mark.parametrize("name", ["EnvPool/CartPole-v1", "ALE/Breakout-v5"])
def test_instances_that_are_seeded_again_play_as_new_ones_do(name):
    def play(batch):
        rows = [batch.reset(), *(batch.step(np.full(2, time % 2)) for time in range(40))]
        return jax.tree.leaves(rows)

    env = jaxrl.make_env(name)
    with closing(env.open([1, 2])) as used, closing(env.open([3, 4])) as new:
        before = play(used)
        used.reseed([3, 4])
        after = play(used)
        np.testing.assert_equal(after, play(new))
    assert not all(map(np.array_equal, before, after))


def test_envpool_hides_indices_and_draws():
    full = jaxrl.make_env("EnvPool/CartPole-v1")
    hidden = jaxrl.make_env("EnvPool/CartPole-v1", hide=(1, 3))
    with closing(full.open([1])) as whole, closing(hidden.open([1], render=True)) as part:
        np.testing.assert_equal(part.reset().obs, whole.reset().obs[:, [0, 2]])
        assert part.render().shape[::3] == (1, 3)
