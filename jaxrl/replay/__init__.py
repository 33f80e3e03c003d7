"""Replay on the device: a ring of rows, sampled uniformly or by priority, or a data set."""

from jaxrl.replay.dataset import Dataset
from jaxrl.replay.ring import Replay, ReplayState, Sample, Window
from jaxrl.replay.samplers import Prioritized, Sampler, Span, Uniform

__all__ = [
    "Dataset",
    "Prioritized",
    "Replay",
    "ReplayState",
    "Sample",
    "Sampler",
    "Span",
    "Uniform",
    "Window",
]
