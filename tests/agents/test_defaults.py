"""What the defaults promise on a task whose units they do not know."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from experiments.results.units import Rescaled, quantile_error
from jaxrl import names
from jaxrl.agents.parts.exploration import Persistence
from jaxrl.agents.parts.rewards import Rewards
from jaxrl.agents.q_learning.value_models import Atoms, spread_quantiles
from jaxrl.distributions import EpsilonGreedy
from jaxrl.types import Rollout, TimeStep
from tests.agents.small import TASKS, for_agent, small
from tests.fixtures.write import FIXTURES

ONLINE = [name for name in names.AGENTS if name not in (*names.OFFLINE_AGENTS, "deictic")]
ONE_OF_EACH_KIND = ["c51", "miqn", "r2d2", "pqn", "a2c", "sac", "td3", "xqc", "mpo"]
TINY = {"hidden": (8,), "progress": False, "tuned": False}


def spec_for(name):
    return for_agent(name, jaxrl.make_env(TASKS.get(name, "CartPole-v1"))).spec


@pytest.mark.parametrize("name", ONLINE)
def test_every_online_agent_normalises(name):
    settings = getattr(jaxrl.agents, name)(spec_for(name), tuned=False).settings
    assert settings["normalize_rewards"]
    assert settings["normalize_observations"] or settings["batch_norm"]


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[pytest.mark.extended] * (x != "miqn")) for x in ONE_OF_EACH_KIND],
)
def test_the_unit_of_reward_changes_no_weight_and_values_stay_in_it(name):
    def trained(scale):
        env = Rescaled(TASKS.get(name, "CartPole-v1"), scale)
        agent, _ = small(name, env)
        learner = jaxrl.make_learner(agent, env, steps=80)
        policy = agent.policy(learner.run(jax.random.key(0))[0].agent)
        row = jax.tree.map(lambda x: x[None], env.reset(jax.random.key(1))[1])
        return policy.weights, agent.values(policy, agent.initial_memory(1), row) / scale

    # Powers of 2 round nothing.
    for both in jax.tree.leaves(jax.jit(jax.vmap(trained))(jnp.array([2.0**-7, 2.0**7]))):
        np.testing.assert_allclose(*both, rtol=1e-4, atol=1e-6)


def rows(reward, last=(), discount=1.0):
    reward = jnp.array([0.0, *reward])[:, None]
    ends = jnp.isin(jnp.arange(len(reward)), jnp.array(last, int))[:, None]
    first = jnp.roll(ends, 1).at[0].set(True)
    steps = TimeStep(
        obs=reward, reward=reward, discount=jnp.where(ends, discount, 1.0), first=first, last=ends
    )
    return Rollout(timestep=steps, action=reward[1:], extras=None, memory=None)


def test_the_first_reward_of_a_sparse_task_is_bounded():
    rollout = rows([0] * 9999 + [1])
    for bound, expected in (None, 100), (5.0, 5):
        rewards = Rewards(normalize_rewards=True, return_bound=bound)
        state = rewards.observe(rewards.init(1), rollout)
        assert rewards.of(state, rollout.timestep)[0].max() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("goes_on", "discount", "largest"), [(True, 1.0, 4), (True, 0.0, 2), (False, 1.0, 2)]
)
def test_returns_are_measured_across_a_time_limit_but_not_an_end(goes_on, discount, largest):
    rewards = Rewards(1.0, normalize_rewards=True, return_bound=5.0, continue_returns=goes_on)
    assert rewards.observe(rewards.init(1), rows([1, 1, 0, 1, 1], [2], discount)).largest == largest


def test_a_value_in_the_unit_of_reward_is_in_the_tasks_own():
    def settings(**given):
        return jaxrl.agents.c51(spec_for("c51"), tuned=False, **given).settings

    assert settings()["support_max"] == 10
    assert not settings(support_max=500)["normalize_rewards"]
    assert settings(support_max=20, normalize_rewards=True)["support_min"] == -10
    assert settings(normalize_rewards=False)["support_max"] == 100


_SOFT_AGENTS = "sac", "droq", "crossq", "rlpd"
IN_UNITS = [
    *((name, {"support_max": 500.0}) for name in ("c51", "rainbow", "bbf")),
    *((name, {"support_min": -500.0, "num_atoms": 51}) for name in _SOFT_AGENTS),
    *((name, {"temperature": 0.2}) for name in (*_SOFT_AGENTS, "tqc")),
    *((name, {"munchausen": True, "munchausen_clip": -1.0}) for name in ("dqn", "iqn", "bbf")),
]


@pytest.mark.parametrize(("name", "given"), IN_UNITS)
def test_every_such_value_turns_off_the_normalising_of_rewards(name, given):
    build = partial(getattr(jaxrl.agents, name), spec_for(name), tuned=False)
    assert build().settings["normalize_rewards"]
    assert not build(**given).settings["normalize_rewards"]
    assert build(**given, normalize_rewards=True).settings["normalize_rewards"]


def test_a_support_that_saturates_says_so():
    narrow = {"support_min": 0.0, "support_max": 2.0, "warmup_steps": 64, "target_period_steps": 32}
    with pytest.warns(UserWarning, match="ends of its support"):
        result = jaxrl.train("c51", "CartPole-v1", steps=640, eval_episodes=0, **narrow, **TINY)
    assert np.nanmax(result.metrics["beyond_support"]) > 0.5


def test_a_supports_quantiles_lie_between_its_atoms():
    atoms = Atoms(jnp.array([[0.0, 2, 4]]), jnp.array([[0.0, 0.5, 0.5]]))
    assert spread_quantiles(atoms, jnp.array([0.25, 0.5, 0.9]))[0].tolist() == pytest.approx(
        [2, 3, 4.6]
    )


def explore(persistence, epsilon, steps, first=False, mask=None):
    """The actions of 64 environments whose greedy action is 0, of 50, and their probabilities."""
    choice = EpsilonGreedy(jnp.zeros((64, 50)).at[:, 0].set(1), epsilon)

    def step(held, at):
        now = replace(choice, mask=None if mask is None else jnp.tile(mask(at), (64, 1)))
        key = jax.random.key(at)
        action, probs, held = persistence(key, now, held, jnp.full(64, first))
        return held, (action, jnp.take_along_axis(probs, action[:, None], 1)[:, 0])

    return jax.lax.scan(step, persistence.init(64), jnp.arange(steps))[1]


def test_repeats_keep_the_share_of_random_steps_and_follow_their_law():
    actions, chances = explore(Persistence(100, 2.0), 0.1, 4000)
    assert (actions > 0).mean() == pytest.approx(0.1 * 49 / 50, abs=0.01)
    # The mean length is 3.173, and all but the first step are certain.
    assert (chances[actions > 0] == 1).mean() == pytest.approx(1 - 1 / 3.173, abs=0.03)


def test_a_repeat_ends_with_its_episode_and_when_it_is_illegal():
    assert (explore(Persistence(100, 0.0), 1.0, 50, first=True)[1] < 1).all()
    actions, _ = explore(
        Persistence(100, 0.0), 1.0, 50, mask=lambda at: jnp.arange(50) % 2 == at % 2
    )
    assert (actions % 2 == jnp.arange(50)[:, None] % 2).all()


@pytest.mark.parametrize("name", ["dqn", "pqn", "rainbow", "btr"])
def test_q_agents_repeat_random_actions_even_with_noise(name):
    agent = getattr(jaxrl.agents, name)(spec_for(name), tuned=False)
    assert agent.persistence.repeat > 1
    assert agent.epsilon.end > 0
    assert not agent.has_memory


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[pytest.mark.extended] * (x != "qrdqn")) for x in ("qrdqn", "iqn")],
)
def test_quantiles_are_calibrated_with_no_flag(name):
    assert quantile_error(name, 0.01, seeds=1, steps=40_000, hidden=(32,)) < 0.1


@pytest.mark.parametrize(
    "name", [name for name in names.AGENTS if name not in ("deictic", *names.SEARCH_AGENTS)]
)
def test_every_agent_has_its_papers_settings(name):
    build = getattr(jaxrl.agents, name)
    settings = build(spec_for(name), preset="paper").settings
    assert settings == build(spec_for(name), preset="paper", tuned=False).settings
    assert settings.get("normalize_rewards", False) == (name in ("xqc", "flashsac", "mappo"))
    assert settings.get("epsilon_repeat", 1) == 1


def test_the_papers_networks():
    image = jaxrl.make_env("MinAtar/Breakout-v1").spec
    for name in "rainbow", "iqn":
        settings = getattr(jaxrl.agents, name)(image, preset="paper").settings
        assert (tuple(settings["hidden"]), tuple(settings["head_hidden"])) == ((), (512,))
    assert not settings["choose_by_target_samples"]
    assert jaxrl.agents.tqc(spec_for("tqc"), preset="paper").settings["num_critics"] == 5


@pytest.mark.parametrize("task", ["Probe/Bandit-v0", "jaxrl.gym:Probe/Bandit-v0"])
def test_the_sampled_score_stands_beside_the_greedy_one(task, command):
    words = "--steps 4000 --entropy-coefficient 1 --no-normalize-advantages --learning-rate 0.02"
    words += " --eval-episodes 200 --num-envs 8 --rollout-length 8"
    assert "sampled return" in command("train", "a2c", task, *words.split(), "--out", "run")[1]
    (run,) = jaxrl.load_result("run").summary["runs"]
    assert run["eval_return"] == 1
    assert 0.55 < run["sampled_return"] < 0.97
    printed = command("eval", "run", "--sample", "--episodes", 200)[1]
    assert f"sampled return {run['sampled_return']:.6g} " in printed
    if task.startswith("Probe"):
        assert command("report", "run", "--metric", "sampled_return", "--out", "r.html")[0] == 0
        with open("r_files/table.csv") as table:
            assert f"{run['sampled_return']:.3g}" in table.read()


def test_an_agent_without_a_distribution_has_no_sampled_score(command):
    code, _, error = command("eval", FIXTURES / "format-1" / "dqn-long", "--sample")
    assert code != 0
    assert "no distribution" in error


@pytest.mark.extended
def test_crossq_learns_from_normalised_rewards():
    sizes = {"hidden": (64, 64), "critic_hidden": (64, 64), "steps": 14_000, "eval_episodes": 20}
    result = jaxrl.train("crossq", "Pendulum-v1", tuned=False, progress=False, **sizes)
    assert result.eval_returns[0] > -500  # With no critic_scale it scores about -1,500.
