"""Ideas that can be added to any agent, each written on public names alone."""

from jaxrl.addons.redo import redo
from jaxrl.addons.resets import resets
from jaxrl.addons.rnd import rnd
from jaxrl.addons.separate import separate_weights
from jaxrl.addons.spr import spr
from jaxrl.addons.wrapper import wrap

__all__ = ["redo", "resets", "rnd", "separate_weights", "spr", "wrap"]
