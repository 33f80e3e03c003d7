"""Any agent on a task with several players, which are folded into its batch of environments."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.envs.players.lineup import OBSERVATION, STATE, Lineup, joint_task
from jaxrl.errors import UsageError
from jaxrl.learner.searchable import check_fit
from jaxrl.spaces import zero_timestep
from jaxrl.types import PRESENT, TEAM, EnvSpec, Metrics, PyTree, Rollout, Step, TimeStep, is_team


def paired(agent: Any, env: Any) -> tuple[Any, Any]:
    """An agent and a task that fit each other's rows. With one player they are as they were."""
    check_fit(agent, env)
    if is_team(agent) and env.spec.lineup is None:
        raise UsageError(f"{agent.name} needs a task with several players")
    return (Folded(agent, env.spec.lineup), joint_task(env)) if env.spec.players else (agent, env)


def first_state(agent: Any, spec: EnvSpec) -> PyTree:
    """An agent's state for one instance of a task, as an example of its shapes."""
    if spec.players:
        agent, spec = Folded(agent, spec.lineup), spec.lineup.joint_spec(spec)
    return agent.init(jax.random.key(0), zero_timestep(spec, 1))


def as_learned(agent: Any, rollout: Rollout) -> Rollout:
    """A rollout as the agent's own networks see it."""
    return agent.rollout(rollout) if isinstance(agent, Folded) else rollout


def _folded(tree: PyTree, axis: int = 0) -> PyTree:
    """`[B, P] -> [B * P]`, from an axis on."""
    return jax.tree.map(lambda x: jax.lax.collapse(x, axis, axis + 2), tree)


@dataclass(frozen=True)
class Folded:
    """An agent of joint rows. The `inner` one sees player p of environment b as `b * P + p`.

    For an independent learner, a player's episode runs from its own first row to its own last, and
    the rest are dead rows. For a team method, every player has the team's rewards and episodes, and
    its observation says under `TEAM` whether it is present.
    """

    inner: Any
    lineup: Lineup

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "inner":  # Copying asks for these of an empty object.
            raise AttributeError(name)
        return getattr(self.inner, name)

    def init(self, key: Array, timestep: TimeStep) -> PyTree:
        return self.inner.init(key, self.rows(timestep))

    def initial_memory(self, batch: int) -> PyTree:
        return self._unfolded(self.inner.initial_memory(batch * len(self.lineup.names)))

    def act(
        self, key: Array, policy: PyTree, memory: PyTree, row: TimeStep, step: Step, **how: bool
    ) -> Any:
        acted = self.inner.act(key, policy, _folded(memory), self.rows(row), step, **how)
        return self._unfolded(acted)

    def learn(
        self, key: Array, state: PyTree, rollout: Rollout, step: Step
    ) -> tuple[PyTree, Metrics]:
        return self.inner.learn(key, state, self.rollout(rollout), step)  # type: ignore[no-any-return]

    def ask(self, method: str, policy: PyTree, memory: PyTree, row: TimeStep, *more: Any) -> Any:
        """A method of the inner agent, such as `values`, on a joint row: `[B * P, ...]`."""
        return getattr(self.inner, method)(policy, _folded(memory), self.rows(row), *more)

    def rollout(self, joint: Rollout) -> Rollout:
        """The players' rollout, `[T, B * P]`. The action of one that did not act is 0."""
        acted = ~joint.timestep.obs["last"][:-1]
        action = jnp.where(jnp.expand_dims(acted, range(3, joint.action.ndim)), joint.action, 0)
        return Rollout(
            timestep=self.rows(joint.timestep),
            action=_folded(action, 1),
            extras=_folded(joint.extras, 1),
            memory=_folded(joint.memory),
        )

    def rows(self, joint: TimeStep) -> TimeStep:
        """The players' rows: `[..., B] -> [..., B * P]`."""
        own, count = joint.obs, len(self.lineup.names)

        def for_each(x: Array) -> Array:
            return jnp.repeat(jnp.expand_dims(x, joint.first.ndim), count, joint.first.ndim)

        obs, is_over = self.lineup.shown(own["obs"]), for_each(joint.last)
        flags: Any = {
            name: for_each(getattr(joint, name)) for name in ("reward", "discount", "first")
        }
        if is_team(self.inner):
            # At a time limit, those who were still playing count in the value of what follows.
            team = {PRESENT: ((own["discount"] > 0) & (~own["last"] | is_over))[..., None]}
            team |= {STATE: for_each(own[STATE])} if STATE in own else {}
            obs = (obs if isinstance(obs, dict) else {OBSERVATION: obs}) | {TEAM: team}
            flags["last"] = is_over
        else:
            flags |= {"reward": own["reward"], "discount": own["discount"]}
            flags |= {"first": own["first"] | flags["first"], "last": own["last"] | is_over}
        mask = jax.tree.map(lambda x: x.reshape(*is_over.shape, -1), joint.action_mask)
        rows = TimeStep(obs=obs, action_mask=mask, info=jax.tree.map(for_each, joint.info), **flags)
        return _folded(rows, joint.first.ndim - 1)  # type: ignore[no-any-return]

    def _unfolded(self, tree: PyTree) -> PyTree:
        count = len(self.lineup.names)
        return jax.tree.map(lambda x: x.reshape(len(x) // count, count, *x.shape[1:]), tree)
