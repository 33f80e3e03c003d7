"""Distributions over actions, and distortions of a distribution over returns.

Each distribution is a frozen dataclass and a pytree, with `sample(key)`, `mode()`,
`log_prob(action)` and `entropy()`. Those over several numbers work element by element; the caller
sums over the action's axes. With a `sample_shape`, `sample` gives that many draws along new leading
axes, which `log_prob` takes too.
"""

from jaxrl.distributions.continuous import Beta, Gaussian, TanhGaussian
from jaxrl.distributions.discrete import Categorical, EpsilonGreedy, MultiCategorical, greedy
from jaxrl.distributions.risk import parse_risk

__all__ = [
    "Beta",
    "Categorical",
    "EpsilonGreedy",
    "Gaussian",
    "MultiCategorical",
    "TanhGaussian",
    "greedy",
    "parse_risk",
]
