"""Tree search, which improves on a network's policy by trying moves."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.distributions import Categorical
from jaxrl.errors import import_extra
from jaxrl.settings import About, count
from jaxrl.types import PyTree


@dataclass(frozen=True)
class Node:
    """What the network says of B positions.

    Attributes:
        prior: Its policy, over the legal actions where those are known.
        value: For the side to move, `[B]`.
        state: What `Expand` needs to go on from here, `[B, ...]`.
    """

    prior: Categorical
    value: Array
    state: PyTree


# From a key, actions `[B]` and the `state` of their nodes to a reward, a discount and the next
# node. An action is worth `reward + discount * node.value` to the side that takes it, so the
# discount is negative where the other side moves next.
Expand = Callable[[Array, Array, PyTree], tuple[Array, Array, Node]]


@register_dataclass
@dataclass(frozen=True)
class Searched:
    """What a search found.

    Attributes:
        action: Its choice, `[B]`.
        probs: The improved policy, which the network learns, `[B, A]`.
        value: That of the chosen action, `[B]`.
    """

    action: Array
    probs: Array
    value: Array


class Search(Protocol):
    """Chooses actions by trying them."""

    def __call__(self, key: Array, root: Node, expand: Expand, explore: bool) -> Searched:
        """Search from the roots. Unless it is to `explore`, it takes the best action it finds."""


@dataclass(frozen=True)
class GumbelSearch:
    """Sequential halving among actions drawn with Gumbel noise (Danihelka et al., 2022), by mctx.

    The improved policy is `softmax(logits + value_scale * (50 + most visits) * q)`, where the
    values q of a node's actions are divided by their range, or by `least_value_range` if more.
    """

    simulations: Annotated[
        int, About("How many moves are tried before each real one.", at_least=0, at_most=10**4)
    ] = 32
    considered_actions: Annotated[int, count("The most actions that are tried at the root.")] = 16
    value_scale: Annotated[
        float,
        About("How much the values that the search finds outweigh the network's policy.", above=0),
    ] = 0.1
    least_value_range: Annotated[
        float, About("The search divides values by their range, or by this if it is more.", above=0)
    ] = 1e-8

    def __call__(self, key: Array, root: Node, expand: Expand, explore: bool) -> Searched:
        if not self.simulations:
            action = root.prior.sample(key) if explore else root.prior.mode()
            return Searched(action, root.prior.probs, root.value)
        mctx = import_extra("mctx", purpose="a search", extra="search")

        def recurrent(_: None, key: Array, action: Array, state: PyTree) -> tuple[Any, PyTree]:
            reward, discount, node = expand(key, action, state)
            step = {"prior_logits": node.prior.log_probs, "value": node.value}
            return mctx.RecurrentFnOutput(reward=reward, discount=discount, **step), node.state

        found = mctx.gumbel_muzero_policy(
            None,
            key,
            mctx.RootFnOutput(
                prior_logits=root.prior.log_probs, value=root.value, embedding=root.state
            ),
            recurrent,
            self.simulations,
            invalid_actions=jax.tree.map(jnp.logical_not, root.prior.mask),
            qtransform=partial(
                mctx.qtransform_completed_by_mix_value,
                value_scale=self.value_scale,
                epsilon=self.least_value_range,
            ),
            max_num_considered_actions=self.considered_actions,
            gumbel_scale=float(explore),
        )
        # The root's own mean would count the poor moves that were tried and dropped.
        values = found.search_tree.summary().qvalues
        value = jnp.take_along_axis(values, found.action[:, None], 1)[:, 0]
        return Searched(found.action.astype(jnp.int32), found.action_weights, value)
