"""Replay on the device: a ring of rows, sampled uniformly or by priority."""

from jaxrl.replay.ring import Replay, ReplayState, Sample, Window
from jaxrl.replay.samplers import Prioritized, Uniform

__all__ = ["Prioritized", "Replay", "ReplayState", "Sample", "Uniform", "Window"]
