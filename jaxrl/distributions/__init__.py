"""Distributions over actions, and distortions of a distribution over returns.

Each distribution is a frozen dataclass and a pytree, with `sample(key)`, `mode()`,
`log_prob(action)` and `entropy()`. Those over several numbers work element by element; the caller
sums over the action's axes.
"""

from jaxrl.distributions.continuous import Gaussian, TanhGaussian
from jaxrl.distributions.discrete import Categorical, EpsilonGreedy, MultiCategorical, greedy
from jaxrl.distributions.risk import parse_risk

__all__ = [
    "Categorical",
    "EpsilonGreedy",
    "Gaussian",
    "MultiCategorical",
    "TanhGaussian",
    "greedy",
    "parse_risk",
]
