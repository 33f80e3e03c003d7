"""The path under which version 0.1 also exported `jaxrl.agents.deictic`."""

from jaxrl.agents.recipes.deictic import deictic

__all__ = ["deictic"]
