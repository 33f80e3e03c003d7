"""Every agent at its smallest, with a task that suits it."""

import jaxrl
from jaxrl.envs.players.joint import SideBySide
from jaxrl.learner.plan import Plan
from jaxrl.learner.trainer import Trainer
from jaxrl.names import TEAM_AGENTS

_SMALL = {
    "num_envs": 2,
    "rollout_length": 4,
    "hidden": (5,),
    "batch_size": 6,
    "updates_per_rollout": 2,
    "warmup_steps": 0,
    "replay_capacity": 96,
    "target_period_steps": 20,
    "num_quantiles": 3,
    "epochs": 2,
    "minibatches": 2,
    "memory_size": 4,
    "sequence_length": 6,
    "burn_in": 1,
    "filters": 2,
    "num_bins": 7,
    "simulations": 2,
    "unroll_steps": 2,
}
# These replace only a size that an agent has set.
_NARROW = {"critic_hidden": (5,), "head_hidden": (5,), "num_atoms": 7}
# For tests that work a number out by hand.
RAW = {"normalize_observations": False, "normalize_rewards": False}
CONTINUOUS_AGENTS = "sac", "crossq", "droq", "xqc", "flashsac", "tqc", "td3", "td3bc", "iql"
CONTINUOUS_AGENTS += "mpo", "rlpd"
TASKS = dict.fromkeys(CONTINUOUS_AGENTS, "Pendulum-v1") | {"deictic": "BlockArrange/Pair-v0"}


def for_agent(name, env):
    """The task, with a second player if the agent needs a team."""
    needs_team = name in TEAM_AGENTS and not env.spec.players
    return jaxrl.make_env(SideBySide(env, ("a", "b"))) if needs_team else env


def small(name, env=None, **settings):
    sizes = {"size": 3} if name == "deictic" else {}
    env = env or jaxrl.make_env(TASKS.get(name, "CartPole-v1"), max_episode_steps=3, **sizes)
    env = for_agent(name, env)
    build = getattr(jaxrl.agents, name)
    taken = build(env.spec, tuned=False, **settings).settings
    sizes = {key: value for key, value in _SMALL.items() if key in taken}
    sizes |= {key: value for key, value in _NARROW.items() if taken.get(key)}
    return build(env.spec, tuned=False, **sizes | settings), env


def plan_of(agent, env, seeds=(0,), steps=240, **more):
    return Plan(
        build=lambda _: (agent, env), seeds=seeds, steps=steps, num_envs=agent.num_envs, **more
    )


def trained(plan, *stops):
    """A trainer that has started, and run up to each of some iterations."""
    trainer = Trainer(plan)
    trainer.start()
    for stop in stops:
        trainer.advance(stop)
    return trainer
