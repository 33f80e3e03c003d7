"""Reading and writing data sets: Minari's, and arrays under D4RL's names."""

from jaxrl.datasets.sources import load_dataset

__all__ = ["load_dataset"]
