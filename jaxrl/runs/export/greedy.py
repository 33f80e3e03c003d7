"""A policy's greedy step as a function of plain arrays, which is what an export holds."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrl.runs.policy import Policy
from jaxrl.types import PyTree, has_memory


def arguments_of(policy: Policy) -> dict[str, PyTree]:
    """An example of each argument that `greedy_step` needs for this policy, in order.

    `obs` lacks any entries that only the critic reads. `action_mask` is there if the task has
    masks; `memory`, a tuple of arrays, and `first` if the agent has memory; and `reward` if the
    agent reads it. With several players, all but `memory` are dicts by name.
    """
    row = policy.example_row()
    arguments: dict[str, PyTree] = {"obs": row.obs}
    if row.action_mask is not None:
        arguments["action_mask"] = row.action_mask
    if has_memory(policy.agent):
        arguments |= {
            "memory": tuple(jax.tree.leaves(policy.initial_memory(1)[0])),
            "first": row.first,
        }
    traced = jax.make_jaxpr(lambda x: greedy_step(policy, **arguments, reward=x))(row.reward).jaxpr
    reads_reward = any(dce_jaxpr(traced, [True] * len(traced.outvars))[1])
    return arguments | {"reward": row.reward} if reads_reward else arguments


def greedy_step(
    policy: Policy, memory: Sequence[Array] = (), **row: PyTree
) -> Array | tuple[Array, tuple[Array, ...]]:
    """The action for one raw observation as the task takes it, and any new memory."""
    blank, layout = jax.tree.flatten(policy.initial_memory(1)[0])
    starts = jnp.array(jax.tree.leaves(row.get("first", True))).all()
    kept = [jnp.where(starts, new, old) for new, old in zip(blank, memory, strict=False)]
    before = (jax.tree.unflatten(layout, kept), False) if memory else None
    actions, (after, _) = policy.act_batch(memory=before, **jax.tree.map(lambda x: x[None], row))
    action = jax.tree.map(lambda x: x[0], actions)
    return (action, tuple(jax.tree.leaves(after))) if memory else action
