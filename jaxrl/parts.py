"""The parts that agents are assembled from. Pass one of your own as a keyword of the agent.

| Keyword | Protocol | Agents | Built-in parts |
|---|---|---|---|
| `value_model` | `ValueModel` | Q agents, `pqn` | `Scalar` |
| `target_rule` | `TargetRule` | Q agents with replay | `Greedy`, `Munchausen`, `Retrace` |
| `estimator` | `AdvantageEstimator` | Policy gradients | `GAE`, `MonteCarlo`, `VTrace` |
| `actor` | `Actor` | Actor-critics | `SoftActor`, `DeterministicActor` |
| `critic` | `Critic` | Actor-critics | `Minimum`, `Truncated`, `CategoricalCritic` |
"""

from jaxrl.agents.actor_critic.actors import Actor, DeterministicActor, SoftActor
from jaxrl.agents.actor_critic.critics import CategoricalCritic, Critic, Minimum, Truncated
from jaxrl.agents.parts.auxiliary import Seen
from jaxrl.agents.parts.batch import Batch
from jaxrl.agents.parts.weights import Inspectable
from jaxrl.agents.policy_gradient.estimators import (
    GAE,
    AdvantageEstimator,
    Estimate,
    MonteCarlo,
    VTrace,
)
from jaxrl.agents.q_learning.targets import Greedy, Munchausen, Retrace, TargetRule
from jaxrl.agents.q_learning.value_models import Atoms, Fit, Scalar, ValueModel

__all__ = [
    "GAE",
    "Actor",
    "AdvantageEstimator",
    "Atoms",
    "Batch",
    "CategoricalCritic",
    "Critic",
    "DeterministicActor",
    "Estimate",
    "Fit",
    "Greedy",
    "Inspectable",
    "Minimum",
    "MonteCarlo",
    "Munchausen",
    "Retrace",
    "Scalar",
    "Seen",
    "SoftActor",
    "TargetRule",
    "Truncated",
    "VTrace",
    "ValueModel",
]
