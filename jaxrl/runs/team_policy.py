"""A trained policy for a task with several players."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from jaxrl.envs.host.masks import find_mask, flat_mask
from jaxrl.envs.host.outputs import convert_observation
from jaxrl.errors import UsageError, unknown
from jaxrl.learner.folding import Folded
from jaxrl.runs.policy import Policy, checked_taus
from jaxrl.spaces import array_dtype, centre_and_radius, mask_size, space_tree, to_env_action
from jaxrl.types import PyTree, TimeStep, is_team

ByName = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class TeamPolicy(Policy):
    """A `Policy` whose observations, rewards, masks and results are dicts by the players' names.

    Only the players that have an observation are present. One that had none before starts afresh.
    """

    @cached_property
    def joint(self) -> Policy:
        """The same policy on the task's joint rows."""
        lineup = self.spec.lineup
        agent: Any = Folded(self.agent, lineup)
        return Policy(agent, self.parameters, lineup.joint_spec(self.spec))

    def act(  # type: ignore[override]
        self,
        obs: ByName,
        memory: Any = None,
        reward: ByName | None = None,
        action_mask: ByName | None = None,
        key: Array | None = None,
    ) -> tuple[dict[str, Any], Any]:
        """An action for each player in `obs`, and the memory to pass with the next observations."""
        before, row = self._read(obs, memory, reward, action_mask, needs_masks=True)
        action, after = self.joint._act(self.parameters, before, row, key)
        joint = to_env_action(self.joint.spec.action_space, np.array(action)[0])
        actions = self.spec.lineup.own_actions(joint)
        return {name: actions[str(name)][()] for name in obs}, (after, {*map(str, obs)})

    def act_batch(  # type: ignore[override]
        self,
        obs: ByName,
        memory: Any = None,
        *,
        first: Any = None,
        reward: ByName | None = None,
        action_mask: ByName | None = None,
        key: Array | None = None,
    ) -> tuple[dict[str, Array], Any]:
        """`act` for B instances at once, as a pure function.

        `first` is `[B]`, or that by name. It must stay true for a player until it has joined.
        """
        lineup, size = self.spec.lineup, len(jax.tree.leaves(obs)[0])
        self._check_names(obs)
        memory, fresh = self.initial_memory(size) if memory is None else memory
        by_name = first if isinstance(first, Mapping) else dict.fromkeys(obs, first)
        rows = {}
        for name, own in obs.items():
            mask = find_mask(own, {}) if action_mask is None else action_mask[name]
            if mask is None and lineup.gives_masks and lineup.masked:
                raise UsageError("this task has masks; pass action_mask, [B, choices] by name")
            starts = fresh | jnp.asarray(False if by_name[name] is None else by_name[name])
            earned = jnp.broadcast_to((reward or {}).get(name, 0.0), size)
            rows[name] = _row(own, earned, starts, mask, jnp)
        playing = jnp.stack(
            [~rows[x].first if x in rows else jnp.zeros(size, bool) for x in lineup.names], 1
        )
        state = jnp.zeros((size, lineup.state_size))
        row = jax.vmap(lineup.joint_row)(rows, playing, state)
        action, memory = self.joint._act(self.parameters, memory, row, key)
        actions = jax.vmap(lineup.own_actions)(to_env_action(self.joint.spec.action_space, action))
        return {name: actions[name] for name in obs}, (memory, jnp.zeros(size, bool))

    def initial_memory(self, batch: int) -> Any:
        return self.joint.initial_memory(batch)

    def distribution(self, obs: ByName, memory: Any = None, action_mask: Any = None) -> Any:
        """Each player's distribution over the actions of the policy's `spec`."""
        return self._each("distribution", obs, self._read(obs, memory, None, action_mask))

    def values(  # type: ignore[override]
        self, obs: ByName, memory: Any = None, action: ByName | None = None, state: Any = None
    ) -> Any:
        """Each player's values, by name and in the task's units. `mappo` gives each the team's.

        With each player's `action`, `vdn` and `qmix` give one number, which is the team's value.
        A central critic or a mixer needs the task's global `state`, if it has one.
        """
        has_mixer, lineup = hasattr(self.agent, "has_mixer"), self.spec.lineup
        size = lineup.state_size if is_team(self.agent) and (action or not has_mixer) else 0
        if size and (state is None or np.size(state) != size):
            raise UsageError(f"pass the task's global state as state=, which is {size} numbers")
        inputs = self._read(obs, memory, None, None, state)
        joint = None if action is None else self._joint_action(action)
        found = self._each("values", obs, inputs, joint)
        if has_mixer and action is not None:
            return np.asarray(next(iter(found.values())))
        for name, values in found.items():
            index = lineup.names.index(str(name))
            if np.ndim(values):
                values = values[: mask_size(lineup.action_spaces[index])]
                values = values if joint is None else values[joint[index]]
            found[name] = np.asarray(values)
        return found

    def quantiles(self, obs: ByName, taus: Any, memory: Any = None) -> Any:
        """Each player's quantiles of the return, `[actions, len(taus)]`."""
        found = self._each(
            "quantiles", obs, self._read(obs, memory, None, None), checked_taus(taus)
        )
        return jax.tree.map(np.asarray, found)

    def with_parameters(self, parameters: PyTree) -> "TeamPolicy":
        other = replace(self, parameters=parameters)
        vars(other).update(joint=self.joint.with_parameters(parameters), _call=self._call)
        return other

    @property
    def observation_spaces(self) -> PyTree:
        lineup = self.spec.lineup
        return dict(zip(lineup.names, map(space_tree, lineup.observation_spaces), strict=True))

    def example_row(self) -> TimeStep:
        lineup, names = self.spec.lineup, self.spec.players
        obs = jax.tree.map(lambda x: jnp.zeros(x.shape, array_dtype(x)), self.observation_spaces)
        masks = None
        if lineup.gives_masks and lineup.masked:
            masks = {
                x: jnp.ones(mask_size(one), bool)
                for x, one in zip(names, lineup.action_spaces, strict=True)
            }
        flags: dict[str, Any] = {"reward": jnp.zeros(()), "first": jnp.array(True)}
        by_name: dict[str, Any] = {key: dict.fromkeys(names, x) for key, x in flags.items()}
        return replace(TimeStep.start(obs), action_mask=masks, **by_name)  # type: ignore[arg-type]

    @cached_property
    def _call(self) -> Callable[..., Any]:
        return jax.jit(self.joint.agent.ask, static_argnums=0)  # type: ignore[attr-defined]

    def _each(self, method: str, obs: ByName, inputs: Any, *arguments: Any) -> dict[str, Any]:
        if not hasattr(self.agent, method):
            raise UsageError(f"this {self.agent.name} agent has no {method}")
        found, names = self._call(method, self.parameters, *inputs, *arguments), self.spec.players

        def of_player(index: int) -> Any:
            return jax.tree.map(lambda x: x[index] if np.ndim(x) else x, found)

        return {name: of_player(names.index(str(name))) for name in obs}

    def _joint_action(self, action: ByName) -> np.ndarray:
        """The players' own actions as the agent gives them, `[P, ...]`."""
        lineup, common = self.spec.lineup, self.spec.action_space
        joint = np.zeros((len(lineup.names), *(common.shape or ())), array_dtype(common))
        self._check_names(action)
        for name, own in action.items():
            space = lineup.action_spaces[index := lineup.names.index(str(name))]
            if not isinstance(space, spaces.Box):
                if own not in space:
                    raise UsageError(f"the action {own!r} of {name} is not in {space}")
                joint[index] = own - getattr(space, "start", 0)
            elif space == common:
                joint[index] = own
            else:
                centre, radius = centre_and_radius(space)
                joint[index, : centre.size] = np.ravel((own - centre) / radius)
        return joint

    def _check_names(self, by_name: Any) -> None:
        if not isinstance(by_name, Mapping) or not by_name:
            raise UsageError(
                f"this task has players; pass a dict by name: {list(self.spec.players)}"
            )
        for name in by_name:
            if str(name) not in self.spec.players:
                raise unknown("player", str(name), self.spec.players)

    def _read(
        self,
        obs: ByName,
        memory: Any,
        reward: ByName | None,
        masks: ByName | None,
        state: Any = None,
        needs_masks: bool = False,
    ) -> tuple[PyTree, TimeStep]:
        """The agent's memory and a joint row, `[1]`."""
        self._check_names(obs)
        lineup, rows = self.spec.lineup, {}
        before, seen = (self.joint._no_memory, set()) if memory is None else memory
        for name, own in obs.items():
            index, mask = lineup.names.index(str(name)), None
            if lineup.gives_masks and lineup.masked:
                mask, space = (
                    (masks or {}).get(name, find_mask(own, {})),
                    lineup.action_spaces[index],
                )
                if mask is None and needs_masks:
                    raise UsageError(f"this task has masks; pass action_mask={{{name!r}: mask}}")
                if mask is not None and (mask := flat_mask(space, mask)).size != mask_size(space):
                    raise UsageError(f"the action_mask of {name} needs {mask_size(space)} entries")
            own = convert_observation(lineup.observation_spaces[index], own)
            earned = np.float32((reward or {}).get(name, 0.0))
            rows[str(name)] = _row(own, earned, np.bool_(str(name) not in seen), mask, np)
        playing = np.array([name in seen for name in lineup.names])
        state = np.zeros(lineup.state_size) if state is None else state
        row = lineup.joint_row(rows, playing, state, np)
        return before, jax.tree.map(lambda x: np.asarray(x)[None], row)


def _row(obs: PyTree, reward: Any, first: Any, mask: Any, xp: Any) -> TimeStep:
    flags = {"discount": xp.ones_like(reward), "first": first, "last": xp.zeros_like(first)}
    return TimeStep(obs=obs, reward=reward, action_mask=mask, **flags)
