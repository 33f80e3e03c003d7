"""A greedy policy as a `jax.export` artifact, which runs without jaxrl."""

from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.runs.policy import Policy
from jaxrl.runs.store.files import replacing
from jaxrl.spaces import to_env_action, zero_timestep
from jaxrl.types import PyTree, Step, TimeStep

_PLATFORMS = ("cpu", "cuda", "tpu")


def export_policy(policy: Policy, path: Path) -> str:
    """Write the function from one raw observation to an action, and return its signature.

    It takes `action_mask` next if the task has masks. If the agent has memory it then takes
    `memory`, a tuple of arrays that starts as zeros, and `first`, and returns the new memory too.
    The observation lacks any entries that only the critic reads.
    """
    agent, spec = policy.agent, policy.spec
    example = jax.tree.map(lambda x: x[0], zero_timestep(spec, 1))
    blank, layout = jax.tree.flatten(agent.initial_memory(1))
    unseen = {name: example.obs[name] for name in agent.settings.get("critic_only") or ()}
    obs = {k: x for k, x in example.obs.items() if k not in unseen} if unseen else example.obs
    arguments = {"obs": obs} | ({"action_mask": example.action_mask} if spec.masked else {})
    if blank:
        arguments |= {"memory": tuple(blank), "first": example.first}

    def act(*values: PyTree) -> Array | tuple[Array, PyTree]:
        given = dict(zip(arguments, values, strict=True))
        row = TimeStep.start(
            given["obs"] | unseen if unseen else given["obs"], action_mask=given.get("action_mask")
        )
        row = jax.tree.map(lambda x: x[None], replace(row, first=given.get("first", row.first)))
        kept = zip(blank, given.get("memory", ()), strict=True)
        memory = jax.tree.unflatten(
            layout, [jnp.where(row.first[0], new, old) for new, old in kept]
        )
        action, memory, _ = agent.act(
            jax.random.key(0), policy.parameters, memory, row, Step.final(), explore=False
        )
        action = to_env_action(spec.action_space, action[0])
        return (action, tuple(jax.tree.leaves(memory))) if blank else action

    exported = jax.export.export(jax.jit(act), platforms=_PLATFORMS)(*arguments.values())
    with replacing(path, "wb") as file:
        file.write(exported.serialize())
    return f"({', '.join(arguments)}) -> {'action, memory' if blank else 'action'}"
