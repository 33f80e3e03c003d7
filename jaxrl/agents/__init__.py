"""The agents. Each name is a function from a task's spec, settings and built parts to an agent."""

from jaxrl.agents.recipes.actor_critic import sac, td3, tqc
from jaxrl.agents.recipes.deictic import deictic
from jaxrl.agents.recipes.policy_gradient import a2c, ppo, reinforce
from jaxrl.agents.recipes.pqn import pqn
from jaxrl.agents.recipes.q_learning import c51, dqn, fqf, iqn, mdqn, miqn, qrdqn, r2d2, rainbow

__all__ = [
    "a2c",
    "c51",
    "deictic",
    "dqn",
    "fqf",
    "iqn",
    "mdqn",
    "miqn",
    "ppo",
    "pqn",
    "qrdqn",
    "r2d2",
    "rainbow",
    "reinforce",
    "sac",
    "td3",
    "tqc",
]
