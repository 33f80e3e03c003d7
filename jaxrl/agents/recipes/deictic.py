"""The deictic agent, as a choice of parts."""

import flax.linen as nn

from jaxrl.agents.deictic_learning.agent import DeicticQ
from jaxrl.agents.deictic_learning.descriptors import Descriptors
from jaxrl.agents.deictic_learning.table import TableValues
from jaxrl.agents.deictic_learning.values import DescriptorCNN, DescriptorTorso, NetworkValues
from jaxrl.agents.recipes import common
from jaxrl.agents.recipes.blueprint import Node, Unless, given, keyword, own, part
from jaxrl.agents.recipes.networks import ACTIVATION
from jaxrl.agents.recipes.recipe import recipe
from jaxrl.settings import About, count

_TABULAR = given("tabular", About("Keep the values in a table instead of networks."))
_OWN_TORSO = own("torso", nn.Module, "A Flax module over descriptors, `[R, size, size, C]`.")
_CASCADE = count("How many levels of values there are, each nearer the worst case than the last.")


@recipe(
    gamma=0.9,
    learning_rate=3e-4,
    max_grad_norm=1.0,
    replay_capacity=1000,
    batch_size=10,
    warmup_steps=100,
    epsilon_end=0.1,
    epsilon_fraction=0.3,
    addons=(Unless(common.RESETS, _TABULAR), common.RND),
    example="BlockArrange/Pair-v0",
)
def deictic() -> Node:
    """Deictic Q-learning (Platt, Kohler and Gualtieri, 2019), for actions that are grid cells.

    An action is described by the patch about its target, so one small network scores every
    position, and a policy that was trained on one grid acts on a grid of any size.
    `loss(estimates [R], targets [R])` gives `[R]`, in place of Huber's.
    """
    descriptors = part(Descriptors.of)
    levels = keyword("cascade", 1, _CASCADE)
    sizes = {"types": part(lambda layout: layout.types, layout=descriptors), "levels": levels}
    networks = part(
        NetworkValues,
        descriptors=descriptors,
        module=_OWN_TORSO.choose(
            part(DescriptorTorso, **sizes), part(DescriptorCNN, **sizes, activation=ACTIVATION)
        ),
        optimizer=common.COMMON["optimizer"],
        loss=common.loss(common.huber_error, delta=1.0),
    )
    table = part(TableValues, "table_", descriptors=descriptors, levels=levels)
    return part(
        DeicticQ,
        descriptors=descriptors,
        value_function=_TABULAR.choose(table, networks),
        rewards=common.RAW_REWARDS.but(normalize_rewards=False),
        loop=common.REPLAY_LOOP.but(reader=common.TRANSITIONS.but(frame_stack=1), hindsight=None),
        epsilon=common.EPSILON,
    )
