"""Replay on the device: a ring of rows, sampled uniformly or by priority."""

from jaxrl.replay.ring import Replay, ReplayState, Sample, Window
from jaxrl.replay.samplers import Prioritized, Sampler, Span, Uniform

__all__ = ["Prioritized", "Replay", "ReplayState", "Sample", "Sampler", "Span", "Uniform", "Window"]
