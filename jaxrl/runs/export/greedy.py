"""A policy's greedy step as a function of plain arrays, which is what an export holds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrl.runs.policy import Policy
from jaxrl.spaces import to_env_action, zero_timestep
from jaxrl.types import PyTree, Step, TimeStep


@dataclass(frozen=True)
class GreedyStep:
    """Acts on one raw observation.

    Attributes:
        arguments: An example of each argument, in order. `obs` lacks any entries that only the
            critic reads. `action_mask` is there if the task has masks; `memory`, a tuple of
            arrays, and `first` if the agent has memory; and `reward` if the agent reads it.
        unseen: Stands in for the entries that only the critic reads.
    """

    policy: Policy
    arguments: dict[str, PyTree]
    unseen: dict[str, PyTree]

    @staticmethod
    def of(policy: Policy) -> "GreedyStep":
        """With the arguments that this policy needs."""
        row = jax.tree.map(lambda x: x[0], zero_timestep(policy.spec, 1))
        unseen = {name: row.obs[name] for name in policy.agent.settings.get("critic_only") or ()}
        obs = {k: x for k, x in row.obs.items() if k not in unseen} if unseen else row.obs
        arguments = {"obs": obs} | ({"action_mask": row.action_mask} if policy.spec.masked else {})
        if blank := jax.tree.leaves(policy.agent.initial_memory(1)):
            arguments |= {"memory": tuple(blank), "first": row.first}
        greedy = GreedyStep(policy, arguments, unseen)
        traced = jax.make_jaxpr(lambda x: greedy(arguments | {"reward": x}))(row.reward).jaxpr
        (reads_reward,) = dce_jaxpr(traced, [True] * len(traced.outvars))[1]
        return replace(
            greedy, arguments=arguments | {"reward": row.reward} if reads_reward else arguments
        )

    def __call__(self, given: Mapping[str, PyTree]) -> Array | tuple[Array, tuple[Array, ...]]:
        """The action as the task takes it, and the new memory if the agent has any."""
        agent, obs = self.policy.agent, given["obs"] | self.unseen if self.unseen else given["obs"]
        row = TimeStep.start(obs, action_mask=given.get("action_mask"))
        row = replace(row, **{name: given[name] for name in ("first", "reward") if name in given})
        blank, layout = jax.tree.flatten(agent.initial_memory(1))
        kept = zip(blank, given.get("memory", ()), strict=True)
        memory = jax.tree.unflatten(layout, [jnp.where(row.first, new, old) for new, old in kept])
        action, memory, _ = agent.act(
            jax.random.key(0),
            self.policy.parameters,
            memory,
            jax.tree.map(lambda x: x[np.newaxis], row),
            Step.final(),
            explore=False,
        )
        action = to_env_action(self.policy.spec.action_space, action[0])
        return (action, tuple(jax.tree.leaves(memory))) if blank else action
