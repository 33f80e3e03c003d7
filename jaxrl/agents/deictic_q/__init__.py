"""Deictic Q-learning: an action is described by the patch of the grid that it aims at."""

from jaxrl.agents.deictic_q.named import deictic

__all__ = ["deictic"]
