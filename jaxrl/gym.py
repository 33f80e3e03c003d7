"""Importing this module registers the built-in tasks with Gymnasium.

`BlockArrange/...` and `Probe/...` keep their ids. Ports of other tasks are `jaxrl/CartPole-v1`,
`jaxrl/MinAtar-Breakout-v1` and so on.
"""

from jaxrl.envs.host.as_gymnasium import AsGymnasium, register_tasks

__all__ = ["AsGymnasium"]

register_tasks()
