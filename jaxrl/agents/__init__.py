"""The agents. Each name is a function from a task's spec, settings and built parts to an agent."""

from jaxrl.agents.actor_critic.recipes import sac, td3, tqc
from jaxrl.agents.deictic_q import deictic
from jaxrl.agents.policy_gradient.recipes import a2c, ppo, reinforce
from jaxrl.agents.q_learning.parallel import pqn
from jaxrl.agents.q_learning.recipes import c51, dqn, fqf, iqn, mdqn, miqn, qrdqn, r2d2, rainbow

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
