"""The agents. Each name is a function from a task's spec, settings and built parts to an agent."""

from jaxrl.agents.recipes.actor_critic import crossq, droq, flashsac, sac, td3, tqc, xqc
from jaxrl.agents.recipes.deictic import deictic
from jaxrl.agents.recipes.offline import bc, cql, iql, td3bc
from jaxrl.agents.recipes.policy_gradient import a2c, impala, ppo, reinforce
from jaxrl.agents.recipes.pqn import pqn
from jaxrl.agents.recipes.q_learning import (
    btr,
    c51,
    dqn,
    fqf,
    iqn,
    mdqn,
    miqn,
    qrdqn,
    r2d2,
    rainbow,
)

__all__ = [
    "a2c",
    "bc",
    "btr",
    "c51",
    "cql",
    "crossq",
    "deictic",
    "dqn",
    "droq",
    "flashsac",
    "fqf",
    "impala",
    "iql",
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
    "td3bc",
    "tqc",
    "xqc",
]
