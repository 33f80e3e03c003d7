import importlib
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from jaxrl import make_env

pytestmark = pytest.mark.extended

pytest.importorskip("pgx")
minatar = pytest.importorskip("minatar")

GAMES = {
    "Asterix": "asterix",
    "Breakout": "breakout",
    "Freeway": "freeway",
    "Seaquest": "seaquest",
    "SpaceInvaders": "space_invaders",
}


def script(game, *draws):
    """Make the original's next random numbers these."""
    draws = list(draws)
    game.random = SimpleNamespace(
        rand=lambda *_: draws.pop(0), randint=lambda *_, **__: draws.pop(0)
    )


def share_draws(name, game, drawn):
    """Have the original use the random choices that pgx made for this step."""
    original = type(game)
    if name == "Freeway":
        script(game, np.array(drawn["speeds"]), drawn["directions"] > 0)
    if name == "Asterix":

        def spawn():
            free = [slot for slot, entity in enumerate(game.entities) if entity is None]
            script(game, ~drawn["lr"], ~drawn["is_gold"], free and free.index(drawn["slot"]))
            original._spawn_entity(game)

        game._spawn_entity = spawn
    if name == "Seaquest":

        def spawn_enemy():
            script(game, ~drawn[0], ~drawn[1], int(drawn[2]))
            original._spawn_enemy(game)

        def spawn_diver():
            script(game, ~drawn[3], int(drawn[4]))
            original._spawn_diver(game)

        game._spawn_enemy, game._spawn_diver = spawn_enemy, spawn_diver


@pytest.mark.parametrize("name", GAMES)
def test_plays_as_the_original_does(name, monkeypatch):
    env = make_env(f"MinAtar/{name}-v1", sticky_actions=0)
    game = minatar.Environment(GAMES[name]).env
    moves = game.minimal_action_set()
    assert env.spec.action_space.n == len(moves)
    assert list(env.spec.observation_space.shape) == game.state_shape()

    module = importlib.import_module(f"pgx.minatar.{GAMES[name]}")
    step_det, seen = module._step_det, []

    def spy(state, action, *draws, **named_draws):
        seen.append(named_draws or draws)
        return step_det(state, action, *draws, **named_draws)

    def step(time, state, action):
        key = jax.random.key(time)
        # pgx steps inside a `cond`, so its draws are read from a call outside one.
        env.env._game()._step(state[0], action, key)
        return seen[-1], *env.step(key, state, action)

    monkeypatch.setattr(module, "_step_det", spy)
    step, reset = jax.jit(step), jax.jit(lambda time: env.reset(jax.random.key(time)))
    rng, ends, score, over = np.random.default_rng(0), 0, 0, True
    for time in range(2600):
        if over:
            state, row = reset(time)
            script(game, *{"Freeway": [np.ones(8, int)] * 2}.get(name, [0]))
            if name == "Breakout":
                script(game, int(state[0]._ball_x == 9))
            game.reset()
            if name == "Freeway":
                game.cars = state[0]._cars.tolist()
            np.testing.assert_array_equal(row.obs, game.state())
            if name == "Seaquest":  # Random play would neither rescue divers nor run out of air.
                start = [{"diver_count": 5}, {"diver_count": 6}, {"oxygen": 9, "sub_y": 7}][
                    ends % 3
                ]
                vars(game).update(start)
                state = (
                    state[0].replace(**{f"_{k}": np.int32(v) for k, v in start.items()}),
                    state[1],
                )
        action = 1 if name == "Freeway" and time % 7 else int(rng.integers(len(moves)))
        drawn, state, row = step(time, state, action)
        share_draws(name, game, jax.tree.map(np.asarray, drawn))
        reward, over = game.act(moves[action])
        assert np.array_equal(row.obs, game.state()), time
        assert (float(row.reward), bool(row.last), float(row.discount)) == (reward, over, not over)
        ends, score = ends + over, score + reward
    assert ends > 0
    assert score > 0


def test_pgx_may_first_be_imported_inside_a_trace(monkeypatch):
    def play(sticky):
        env, key = make_env("MinAtar/Breakout-v1", sticky_actions=sticky), jax.random.key(0)
        return env.step(key, env.reset(key)[0], 1)[1].obs

    monkeypatch.delitem(sys.modules, "pgx.minatar.breakout", raising=False)
    jax.eval_shape(play, 0.5)
    assert jax.eval_shape(lambda: play(0.1)).shape == (10, 10, 4)


def test_breakout_looks_the_same_on_an_accelerator(monkeypatch):
    env, key = make_env("MinAtar/Breakout-v1"), jax.random.key(0)

    def frames():
        def step(state, action):
            state, row = env.step(key, state, action)
            return state, row.obs

        return jax.lax.scan(step, env.reset(key)[0], np.arange(20) % 3)[1]

    on_cpu = frames()
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *x, cpu, default: default(*x))
    np.testing.assert_array_equal(frames(), on_cpu)
