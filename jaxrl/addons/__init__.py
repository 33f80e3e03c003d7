"""Ideas that can be added to any agent, each written on `wrap` and public names alone."""

from jaxrl.addons.distillation import rnd
from jaxrl.addons.recycling import redo
from jaxrl.addons.shrinking import resets
from jaxrl.addons.wrapping import wrap

__all__ = ["redo", "resets", "rnd", "wrap"]
