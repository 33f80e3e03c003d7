"""Statistics for comparing agents over few seeds (Agarwal et al., 2021), in NumPy.

Scores are `[runs, tasks]`, or `[runs]` for one task; any axes before those are kept. They may
also be a pandas table, with a column for each task or with the columns `name`, `task`, `seed` and
`score`; or a dict of scores by name, as in rliable. Scores by name give a dict of answers.

Figures are in `jaxrl.analysis.plots`, which is imported apart because it loads Matplotlib.
"""

from jaxrl.analysis.bootstrap import Interval, bootstrap_interval
from jaxrl.analysis.statistics import (
    iqm,
    mean,
    median,
    optimality_gap,
    performance_profile,
    probability_of_improvement,
)

__all__ = [
    "Interval",
    "bootstrap_interval",
    "iqm",
    "mean",
    "median",
    "optimality_gap",
    "performance_profile",
    "probability_of_improvement",
]
