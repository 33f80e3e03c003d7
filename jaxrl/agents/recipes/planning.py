"""AlphaZero and MuZero, which differ in what they search."""

from typing import Any

from jaxrl.agents.planning.agent import Planner
from jaxrl.agents.planning.models import LearnedModel, TaskModel
from jaxrl.agents.planning.search import GumbelSearch, Search
from jaxrl.agents.recipes import common, networks
from jaxrl.agents.recipes.blueprint import Node, own, part
from jaxrl.agents.recipes.recipe import recipe
from jaxrl.networks.cores import IdentityCore
from jaxrl.networks.planning import ModelHead, PolicyValueHead

_DEFAULTS: dict[str, Any] = common.NORMALIZING | {
    "example": "Pgx/tic_tac_toe",
    "gamma": 0.99,
    "hidden": (128, 128),
    "layer_norm": True,
    "num_envs": 64,
    "rollout_length": 4,
    "batch_size": 256,
    "updates_per_rollout": 4,
    "replay_capacity": 50_000,
    "learning_rate": 2e-3,
    "anneal_learning_rate": True,
    "max_grad_norm": 5.0,
    "epsilon_start": 0.3,
    "epsilon_end": 0.1,
    "epsilon_fraction": 0.5,
}
# A search would not see RND's bonus, and ReDo cannot follow a unit through a learned model.
_ADDONS = common.RESETS, common.SEPARATE
_OWN_SEARCH = own("search", Search, "A `jaxrl.parts.Search` of your own.")


def _planner(model: Node, kind: type, widths: tuple[int, ...]) -> Node:
    actions, encoder = part(common.num_actions), networks.ENCODER.but(frame_stack=1)
    head = networks.head(kind, widths, num_actions=actions)
    network = networks.network(head, networks.torso_for(encoder), encoder)
    reader = common.TRANSITIONS.but(frame_stack=1, n_step=1)
    return part(
        Planner,
        **common.WITH_REPLAY,
        network=network.but(core=IdentityCore()),
        model=model,
        search=_OWN_SEARCH.or_else(part(GumbelSearch)),
        loop=common.REPLAY_LOOP.but(reader=reader, hindsight=None),
        epsilon=common.EPSILON,
        persistence=common.PERSISTENCE,
        num_actions=actions,
    )


@recipe(_DEFAULTS, addons=_ADDONS)
def alphazero() -> Node:
    """Gumbel AlphaZero (Danihelka et al., 2022), which searches with the task's own `step`.

    The task must run in JAX, and hold no chance and nothing that its observation hides.
    """
    return _planner(TaskModel(), PolicyValueHead, ())


# Small differences between a model's values are noise, which the search must not magnify.
@recipe(
    _DEFAULTS,
    addons=_ADDONS,
    simulations=8,
    least_value_range=0.3,
    value_weight=10.0,
    td_lambda=0.9,
    unroll_steps=3,
    hidden=(64,),
    num_envs=32,
    batch_size=128,
    updates_per_rollout=8,
    learning_rate=3e-3,
    replay_capacity=10_000,  # Targets rest on stored searches, so old ones hold learning back.
    epsilon_start=0.6,
    epsilon_end=0.15,
    epsilon_repeat=8,
    epsilon_repeat_power=1.0,
)
def muzero() -> Node:
    """Gumbel MuZero (Danihelka et al., 2022), which searches a model that it learns."""
    return _planner(part(LearnedModel, turns=part(lambda spec: spec.turns)), ModelHead, (64,))
