"""The parts that agents are assembled from. Pass one of your own as a keyword of the agent.

| Keyword | Protocol | Agents | Built-in parts |
|---|---|---|---|
| `value_model` | `ValueModel` | Q agents, `pqn` | `Scalar` |
| `target_rule` | `TargetRule` | Q agents with replay | `Greedy`, `Munchausen`, `Retrace` |
| `estimator` | `AdvantageEstimator` | Policy gradients | `GAE`, `MonteCarlo`, `VTrace` |
| `actor` | `Actor` | Actor-critics | `SoftActor`, `DeterministicActor` |
| `critic` | `Critic` | Actor-critics | `Minimum`, `Truncated`, `CategoricalCritic` |
| `objective` | `Objective` | Actor-critics | `GaussianMPO`, `CategoricalMPO` |
| `search` | `Search` | `alphazero`, `muzero` | `GumbelSearch` |

A part's method that has a parameter named `context` is given a `Context`. A part keeps state of its
own by having `init_state(context)`, and by returning `WithState` in place of a result.
"""

from jaxrl.agents.actor_critic.actors import Actor, DeterministicActor, GaussianActor, SoftActor
from jaxrl.agents.actor_critic.critics import CategoricalCritic, Critic, Minimum, Truncated
from jaxrl.agents.actor_critic.mpo import CategoricalMPO, GaussianMPO
from jaxrl.agents.actor_critic.objectives import ActorPass, Objective
from jaxrl.agents.parts.auxiliary import Seen
from jaxrl.agents.parts.batch import Batch
from jaxrl.agents.parts.context import Context, WithState
from jaxrl.agents.parts.weights import Inspectable
from jaxrl.agents.planning.search import GumbelSearch, Node, Search, Searched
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
    "ActorPass",
    "AdvantageEstimator",
    "Atoms",
    "Batch",
    "CategoricalCritic",
    "CategoricalMPO",
    "Context",
    "Critic",
    "DeterministicActor",
    "Estimate",
    "Fit",
    "GaussianActor",
    "GaussianMPO",
    "Greedy",
    "GumbelSearch",
    "Inspectable",
    "Minimum",
    "MonteCarlo",
    "Munchausen",
    "Node",
    "Objective",
    "Retrace",
    "Scalar",
    "Search",
    "Searched",
    "Seen",
    "SoftActor",
    "TargetRule",
    "Truncated",
    "VTrace",
    "ValueModel",
    "WithState",
]
