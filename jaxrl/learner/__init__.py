"""Training: the pure learner, and the loops that run it on JAX and Gymnasium tasks.

`make_learner` and `fit` are for users. The other names serve `jaxrl.runs` and `jaxrl.checks`.
"""

from jaxrl.learner.evaluator import Evaluation, Evaluator
from jaxrl.learner.making import make_learner
from jaxrl.learner.plan import Plan
from jaxrl.learner.pure import LearnerState, PureLearner
from jaxrl.learner.released import Learner, Trainee
from jaxrl.learner.supervised import fit
from jaxrl.learner.tally import Divergence, Report

__all__ = [
    "Divergence",
    "Evaluation",
    "Evaluator",
    "Learner",
    "LearnerState",
    "Plan",
    "PureLearner",
    "Report",
    "Trainee",
    "fit",
    "make_learner",
]
