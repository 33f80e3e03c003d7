"""Training: the pure learner, and the trainer that compiles it for a group of runs."""

from jaxrl.learner.factory import make_learner
from jaxrl.learner.pure import LearnerState, PureLearner
from jaxrl.learner.supervised import fit

__all__ = ["LearnerState", "PureLearner", "fit", "make_learner"]
