"""The training loops: one compiled scan for JAX tasks, a host loop for the rest.

Only `fit` is public. The other names serve `jaxrl.runs` and `jaxrl.checks`.
"""

from jaxrl.learner.evaluation import Evaluation, Evaluator
from jaxrl.learner.learner import Learner
from jaxrl.learner.plan import Plan
from jaxrl.learner.run import Trainee
from jaxrl.learner.supervised import fit
from jaxrl.learner.tally import Divergence, Report

__all__ = ["Divergence", "Evaluation", "Evaluator", "Learner", "Plan", "Report", "Trainee", "fit"]
