"""The signs of a search, what self-play learns, and what is refused."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from experiments.examples.opponents import looking_ahead, perfect_tic_tac_toe
from jaxrl.learner.instances import reset_envs, with_simulator
from jaxrl.learner.playing import play_in_jax
from jaxrl.parts import Searched
from jaxrl.runs.export import export_policy
from jaxrl.spaces import zero_timestep
from jaxrl.types import Step
from tests.planning import games

SMALL = {"gamma": 0.8, "hidden": (16,), "num_envs": 8, "batch_size": 32, "warmup_steps": 100}
SMALL |= {"simulations": 4, "n_step": 2, "learning_rate": 1e-2, "replay_capacity": 2000}
SOLVED = {"win": games.WIN_AT_ONCE, "loss": games.LOSS_LATER, "twice": games.MOVES_TWICE}


def searched(env, bias=0.0, simulations=200):
    """What a network that values everything as `bias` finds at the start."""
    env = jaxrl.make_env(env)
    agent = jaxrl.agents.alphazero(env.spec, gamma=0.8, hidden=(2,), simulations=simulations)

    @jax.jit
    def act(key):
        policy = agent.policy(agent.init(key, zero_timestep(env.spec, 8)))
        policy.weights["actor"].params["head"]["Dense_0"]["bias"] += bias
        states, row = reset_envs(env, jax.random.split(key, 8))
        row = with_simulator(agent, env, row, states)
        return agent.act(key, policy, None, row, Step.final(), explore=False), row.to_move

    (action, _, move), sides = act(jax.random.key(0))
    assert {*sides.tolist()} == {0, 1}
    return action, move.value


@pytest.mark.parametrize(("game", "value", "best"), SOLVED.values(), ids=SOLVED)
def test_a_search_finds_the_best_move_and_its_value(game, value, best):
    actions, values = searched(game)
    assert actions.tolist() == [best] * 8
    np.testing.assert_allclose(values, value, atol=0.03)  # The first visits count in its mean.


def test_a_search_bootstraps_at_a_time_limit_from_the_other_sides_value():
    values = searched(jaxrl.make_env(games.ENDLESS, max_episode_steps=1), 3.0, simulations=8)[1]
    np.testing.assert_allclose(values, -0.8 * 3.0, rtol=1e-5)


@pytest.mark.parametrize(
    ("agent", "name"),
    [
        pytest.param(agent, name, marks=[pytest.mark.extended] * (name != "twice"))
        for agent in ("alphazero", "muzero")
        for name in (*SOLVED, "limit")
    ],
)
def test_self_play_learns_the_value_of_a_game(agent, name):
    limited = jaxrl.make_env(games.ENDLESS, max_episode_steps=3), games.ENDLESS_VALUE, None
    game, value, best = SOLVED.get(name, limited)
    more = {"unroll_steps": 2} if agent == "muzero" else {}
    more |= {"simulations": 8, "steps": 8000, "eval_episodes": 0, "progress": False}
    policy = jaxrl.train(agent, game, **SMALL | more).policy()
    assert policy.values(0) == pytest.approx(value, abs=0.15)
    assert best is None or policy.act(0)[0] == best


class Scripted:
    """An agent that plays as an opponent does."""

    reads_simulator = True

    def __init__(self, choose):
        self.choose = choose

    def initial_memory(self, batch):
        return None

    def act(self, key, policy, memory, row, step, *, explore):
        return self.choose(key, row), None, None


def always(action):
    return lambda key, row: jnp.full(len(row.first), action)


def match(env, own, other, size=6, number=0):
    play = partial(play_in_jax, Scripted(own), env, size=size, max_steps=9, opponent=other)
    return jax.jit(play)(jax.random.key(0), None, number)


def test_a_score_is_the_agents_own_and_it_starts_every_other_game():
    # Whoever starts takes action 0 and earns 0.2. The other side then wins with action 1.
    game = games.LOSS_LATER[0]
    first_loses = lambda key, row: 1 * (row.obs == 1)  # noqa: E731
    played = match(game, first_loses, first_loses, size=3)
    np.testing.assert_allclose(played.returns, [-0.8, 0.8, -0.8], rtol=1e-6)
    assert played.info["wins"].tolist() == [0, 1, 0]
    assert played.info["losses"].tolist() == [1, 0, 1]
    assert match(game, first_loses, first_loses, 3, number=1).info["wins"].tolist() == [1, 0, 1]
    assert match(games.WIN_AT_ONCE[0], always(1), always(0)).info["draws"].tolist() == [0, 1] * 3


def test_the_scripted_opponents_play_as_they_claim():
    env, perfect = jaxrl.make_env("Pgx/tic_tac_toe"), perfect_tic_tac_toe()
    assert match(env, perfect, perfect, 100).info["draws"].all()
    shallow = match(env, perfect, looking_ahead(2), 100)
    assert shallow.lengths.min() >= 6  # It takes a fork to beat one that blocks.
    assert shallow.info["wins"].any()
    assert not shallow.info["losses"].any()


@pytest.mark.extended
def test_a_game_from_the_command_line(command, tmp_path):
    sizes = "--hidden 8 --num-envs 4 --batch-size 8 --simulations 2 --warmup-steps 0 --n-step 2"
    line = f"train alphazero pgx/tic_tac_toe --steps 320 --eval-episodes 7 --out a {sizes}"
    assert command(*line.split())[0] == 0
    result = jaxrl.load_result("a")
    (run,), metrics = result.summary["runs"], result.metrics
    assert run["eval_episodes"] == 8
    assert sum(run["eval_info"].values()) == 1
    assert run["eval_return"] == run["eval_info"]["wins"] - run["eval_info"]["losses"]
    assert "episode_return" not in metrics
    assert np.isfinite(metrics["eval_return"]).sum() == 10

    code, out, _ = command("eval", "a", "--episodes", 8)
    assert f"a random player: return {run['eval_return']:.6g} over 8" in out
    code, out, _ = command("eval", "a", "--opponent", "a", "--simulations", 0)
    assert code == 0
    assert sum(int(x.split("(")[1].split()[0]) for x in out.splitlines()[1:]) == 100
    assert command(*line.replace("--out a", "--out b --env.max-episode-steps 7").split())[0] == 0
    assert "(max_episode_steps=7), and not" in command("eval", "a", "--opponent", "b")[2]
    line = "sweep muzero pgx/tic_tac_toe --sampler pbt --random gamma=uniform:0.5:1 --samples 2"
    assert "pbt ranks" in command(*line.split())[2]
    assert "can hold only one" in command("collect", "a", "--steps", 9, "--out", "./d-v0")[2]

    policy, board, mask = jaxrl.load_policy("a"), np.zeros((3, 3, 2), bool), np.arange(9) > 5
    export_policy(policy, tmp_path / "policy.jax")
    exported = jax.export.deserialize(bytearray((tmp_path / "policy.jax").read_bytes()))
    action = policy.act(board, action_mask=mask)[0]
    assert action == exported.call(board, mask) == policy.distribution(board, None, mask).mode() > 5


@pytest.mark.extended
def test_a_search_of_ones_own_is_a_part():
    def worst(key, root, expand, explore):
        action = jnp.zeros_like(root.value, jnp.int32)
        reward, discount, node = expand(key, action, root.state)
        return Searched(action, jax.nn.one_hot(action, 2), reward + discount * node.value)

    settings = {k: x for k, x in SMALL.items() if k != "simulations"} | {"progress": False}
    result = jaxrl.train("alphazero", games.WIN_AT_ONCE[0], search=worst, steps=1000, **settings)
    assert result.summary["runs"][0]["eval_info"]["wins"] == 0
    assert result.policy().distribution(0).probs[0] > 0.9


TREE = games.WIN_AT_ONCE[0]
HIDING = games.Hands(), games.Pennies(), games.Parity()
REFUSALS = [
    ("ppo", "Pgx/tic_tac_toe", "cannot take turns"),
    ("dqn", TREE, "cannot take turns"),
    ("alphazero", "gymnasium:CartPole-v1", "stepped by Python"),
    ("muzero", "Pendulum-v1", "Discrete actions"),
    ("alphazero", "Pgx/2048", "random numbers"),
    ("alphazero", "MinAtar/Breakout-v1", "random numbers"),
    ("muzero", "Pgx/backgammon", "random numbers"),
    ("alphazero", "Pgx/kuhn_poker", "hidden cards"),
    ("muzero", "Pgx/leduc_holdem", "hidden cards"),
    ("muzero", "Pgx/sparrow_mahjong", "one or two players"),
    *(("muzero", games.Cards(x), "random numbers") for x in ("step", "kept")),
    *(("alphazero", games.Cards(x, False), "random numbers") for x in ("step", "kept")),
    *(("alphazero", games.Cards("dealt", turns), "hidden cards") for turns in (True, False)),
    *(("alphazero", game, "hidden cards") for game in HIDING),
    ("alphazero", jaxrl.make_env("CartPole-v1", hide=(1,)), "holds more than"),
    ("muzero", replace(TREE, nodes=((2, (games.END, 0), (games.END, 1)),)), "0 or 1"),
]


@pytest.mark.parametrize(("agent", "env", "reason"), REFUSALS)
def test_what_a_search_would_get_wrong_is_refused(agent, env, reason, tmp_path):
    with pytest.raises(jaxrl.UsageError, match=reason):
        jaxrl.train(agent, env, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_pure_learner_refuses_the_same_under_jit_and_training_needs_a_search():
    def run(key, env=TREE, **settings):
        agent = jaxrl.agents.alphazero(env.spec, **SMALL | settings)
        return jaxrl.make_learner(agent, env, steps=64).run(key)[1]

    assert "episode_return" not in jax.eval_shape(run, jax.random.key(0))
    with pytest.raises(jaxrl.UsageError, match="hidden cards"):
        jax.eval_shape(partial(run, env=games.Cards("dealt")), jax.random.key(0))
    with pytest.raises(jaxrl.UsageError, match="simulations must be above 0"):
        jax.eval_shape(partial(run, simulations=0), jax.random.key(0))


@pytest.mark.parametrize("env", [games.Parity(shown=True), "Acrobot-v1", "Pgx/connect_four"])
def test_a_task_that_shows_everything_is_let_in_however_it_starts(env):
    env = jaxrl.make_env(env)
    assert jaxrl.make_learner(jaxrl.agents.alphazero(env.spec), env, steps=64).env is env


def test_a_task_with_traced_settings_is_held_to_the_same():
    def build(env):
        jaxrl.make_learner(jaxrl.agents.alphazero(env.spec, **SMALL), env, steps=64)

    jax.eval_shape(lambda stake: build(games.Pennies(True, stake)), 1.0)
    with pytest.raises(jaxrl.UsageError, match="holds more than"):
        jax.eval_shape(lambda stake: build(games.Pennies(False, stake)), 1.0)
    with pytest.raises(jaxrl.UsageError, match="holds more than"):
        jax.eval_shape(lambda g: build(jaxrl.make_env("CartPole-v1", gravity=g, hide=(1,))), 9.8)


@pytest.mark.parametrize("field", ["reward", "discount"])
def test_a_hook_cannot_change_what_a_search_reads_from_the_task(field):
    def run(name, field):
        def on_batch(key, own, batch):
            changed = {field: 1 * getattr(batch.timestep, field)}
            return replace(batch, timestep=replace(batch.timestep, **changed))

        agent = getattr(jaxrl.agents, name)(TREE.spec, **SMALL)
        learner = jaxrl.make_learner(jaxrl.wrap(agent, "hook", on_batch=on_batch), TREE, steps=64)
        return jax.eval_shape(learner.run, jax.random.key(0))[1]

    assert "value_loss" in run("alphazero", "obs")
    assert "value_loss" in run("muzero", field)
    with pytest.raises(jaxrl.UsageError, match="on_batch must leave rewards"):
        run("alphazero", field)


@pytest.mark.extended
def test_a_meta_gradient_goes_through_an_update_on_a_task_with_traced_settings():
    def loss(gamma, gravity):
        env = jaxrl.make_env("CartPole-v1", gravity=gravity)
        agent = jaxrl.agents.alphazero(env.spec, **SMALL | {"gamma": gamma, "warmup_steps": 0})
        learner = jaxrl.make_learner(agent, env, steps=64)
        return learner.run(jax.random.key(0))[1]["value_loss"][-1]

    slopes = jax.jit(jax.vmap(jax.grad(loss), (None, 0)))(0.8, jnp.array([9.8, 20]))
    assert np.isfinite(slopes).all()
    assert slopes.all()
