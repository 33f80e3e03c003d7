"""A trained policy that acts on raw Gymnasium observations."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from jaxrl.envs.host.masks import flat_mask
from jaxrl.envs.host.outputs import convert_observation
from jaxrl.errors import UsageError
from jaxrl.spaces import array_dtype, mask_size, space_tree, to_env_action, zero_timestep
from jaxrl.types import Agent, EnvSpec, PyTree, Step, TimeStep, searches


def _one(batched: PyTree) -> PyTree:
    return jax.tree.map(lambda x: x[0] if np.ndim(x) else x, batched)


def checked_taus(taus: Any) -> np.ndarray:
    """Fractions of a distribution, `[K]`."""
    taus = np.atleast_1d(np.asarray(taus, np.float32))
    if taus.ndim != 1 or not ((taus >= 0) & (taus <= 1)).all():
        raise UsageError(f"taus must be a list of fractions from 0 to 1, not {taus.tolist()}")
    return taus  # type: ignore[no-any-return]


@dataclasses.dataclass(frozen=True, eq=False)
class Policy:
    """A trained agent. Its methods take observations as the task gives them.

    All but `act_batch` take one observation, and a memory of None starts an episode. An agent that
    searches acts here by its network alone.

    Attributes:
        agent: The agent that was trained.
        parameters: The part of its state that acting needs, normalisers included.
        spec: The task's spaces.
    """

    agent: Agent = dataclasses.field(repr=False)
    parameters: PyTree = dataclasses.field(repr=False)
    spec: EnvSpec

    def act(
        self,
        obs: Any,
        memory: Any = None,
        reward: float = 0.0,
        action_mask: Any = None,
        key: Array | None = None,
    ) -> tuple[Any, Any]:
        """An action that the task accepts, and the memory to pass with the next observation.

        It is greedy, or given a JAX `key` sampled as at the end of training.
        """
        if self.spec.masked and action_mask is None:
            raise UsageError("this task has masks; pass action_mask=info['action_mask']")
        action, after = self._act(
            self.parameters, *self._inputs(self._completed(obs), memory, reward, action_mask), key
        )
        return to_env_action(self.spec.action_space, np.array(action)[0, ...])[()], (after,)

    def act_batch(
        self,
        obs: PyTree,
        memory: Any = None,
        *,
        first: Array | None = None,
        reward: Array | None = None,
        action_mask: Array | None = None,
        key: Array | None = None,
    ) -> tuple[Array, Any]:
        """`act` for B observations at once. It is pure, so it works under `jit` and `vmap`.

        Args:
            obs: Arrays `[B, ...]`, shaped as the task's observations.
            memory: What the last call returned. None, or `initial_memory(B)`, starts every episode.
            first: True where an episode starts on this observation, `[B]`.
            reward: Earned on arriving at it, `[B]`, for an agent that reads rewards.
            action_mask: The legal actions, `[B, choices]`, on a task with masks.
            key: If given, actions are sampled as at the end of training; else they are greedy.

        Returns:
            Actions that the task accepts, `[B, ...]`, and the memory for the next call.
        """
        if self.spec.masked and action_mask is None:
            raise UsageError("this task has masks; pass action_mask, [B, choices]")
        obs = self._batch_of(self._completed(obs, batched=True))
        size = len(jax.tree.leaves(obs)[0])
        memory, fresh = self.initial_memory(size) if memory is None else memory

        def column(values: Any, dtype: Any) -> Array:
            return jnp.broadcast_to(jnp.asarray(0 if values is None else values, dtype), (size,))

        rows = TimeStep(
            obs=obs,
            reward=column(reward, jnp.float32),
            discount=column(1, jnp.float32),
            first=fresh | column(first, bool),
            last=column(False, bool),
            action_mask=None if action_mask is None else jnp.asarray(action_mask, bool),
        )
        actions, memory = self._act(self.parameters, memory, rows, key)
        return to_env_action(self.spec.action_space, actions), (memory, column(False, bool))

    def initial_memory(self, batch: int) -> Any:
        """The memory of `act_batch` before any episode, as the first state of a scan needs it."""
        return self.agent.initial_memory(batch), jnp.ones(batch, bool)

    def distribution(self, obs: Any, memory: Any = None, action_mask: Any = None) -> Any:
        """The distribution over actions, of which discrete ones count from 0."""
        return _one(self._ask("distribution", self._completed(obs), memory, action_mask))

    def values(self, obs: Any, memory: Any = None, action: Any = None) -> np.ndarray:
        """In the task's units: `[actions]` from a Q agent, else a scalar; or that of `action`."""
        space = self.spec.action_space
        if action is None or not isinstance(space, spaces.Box):
            values = np.asarray(self._ask("values", obs, memory, None))[0]
            if action is None or not values.ndim:
                return values
            if action not in space:
                raise UsageError(f"the action {action!r} is not in {space}")
            return values[int(action) - space.start]  # type: ignore[attr-defined]
        if np.size(action) != np.prod(space.shape):
            raise UsageError(f"the action has shape {np.shape(action)}, not {space.shape}")
        action = np.asarray(action, np.float32).reshape(1, *space.shape)
        return np.asarray(self._ask("values", obs, memory, None, action))[0]

    def quantiles(self, obs: Any, taus: Any, memory: Any = None) -> np.ndarray:
        """The return's quantiles at the fractions `taus`: `[actions, len(taus)]`."""
        return np.asarray(self._ask("quantiles", obs, memory, None, checked_taus(taus)))[0]

    @property
    def observation_spaces(self) -> PyTree:
        """The space of each array in an observation."""
        return space_tree(self.spec.observation_space)

    def example_row(self) -> TimeStep:
        """A row with the shapes of one instance's arguments to `act_batch`."""
        row = jax.tree.map(lambda x: x[0], zero_timestep(self.spec, 1))
        if unseen := self.agent.settings.get("critic_only"):
            return dataclasses.replace(
                row, obs={k: x for k, x in row.obs.items() if k not in unseen}
            )
        return row  # type: ignore[no-any-return]

    def with_parameters(self, parameters: PyTree) -> "Policy":
        """This policy with other parameters. The two share what they compile."""
        other = dataclasses.replace(self, parameters=parameters)
        vars(other).update(_act=self._act, _call=self._call)
        return other

    def _completed(self, obs: Any, *, batched: bool = False) -> Any:
        """The observation, with zeros for any entry that it lacks and only the critic reads."""
        if not (names := self.agent.settings.get("critic_only")) or not isinstance(obs, Mapping):
            return obs
        batch = np.shape(jax.tree.leaves(obs)[0])[:1] if batched else ()
        spaces = space_tree(self.spec.observation_space)
        blank = jax.tree.map(
            lambda space: np.zeros((*batch, *space.shape), array_dtype(space)), spaces
        )
        return {name: blank[name] for name in names} | dict(obs)

    def _batch_of(self, obs: PyTree) -> PyTree:
        def checked(space: Any, given: Any) -> Array:
            array = jnp.asarray(given).astype(array_dtype(space))
            if array.ndim == 0 or array.shape[1:] != space.shape:
                raise UsageError(
                    f"act_batch got observations of shape {array.shape}; give B of them, each of "
                    f"shape {space.shape}"
                )
            return array

        return jax.tree.map(checked, space_tree(self.spec.observation_space), obs)

    def _inputs(self, obs: Any, memory: Any, reward: float, mask: Any) -> tuple[PyTree, TimeStep]:
        space = self.spec.action_space
        if mask is not None:
            mask = flat_mask(space, mask)
            if mask.size != mask_size(space) or not mask.any():
                raise UsageError(f"action_mask needs {mask_size(space)} entries, and a legal one")
        elif self.spec.masked:
            mask = np.ones(mask_size(space), bool)
        fields: dict[str, Any] = {
            "obs": convert_observation(self.spec.observation_space, obs),
            "reward": np.float32(reward),
            "discount": np.float32(1),
            "first": np.bool_(memory is None),
            "last": np.False_,
            "action_mask": mask,
        }
        row = jax.tree.map(lambda x: np.asarray(x)[None], TimeStep(**fields))
        return self._no_memory if memory is None else memory[0], row

    @cached_property
    def _no_memory(self) -> PyTree:
        return self.agent.initial_memory(1)

    @cached_property
    def _act(self) -> Callable[..., Any]:
        def act(parameters: PyTree, memory: PyTree, row: TimeStep, key: Array | None) -> Any:
            explore, key = key is not None, jax.random.key(0) if key is None else key
            how = {"explore": explore} | ({"search": False} if searches(self.agent) else {})
            chosen = self.agent.act(key, parameters, memory, row, Step.final(), **how)
            return chosen[:2]

        return jax.jit(act)

    @cached_property
    def _call(self) -> Callable[..., Any]:
        return jax.jit(lambda method, *args: getattr(self.agent, method)(*args), static_argnums=0)

    def _ask(self, method: str, obs: Any, memory: Any, mask: Any, *arguments: Any) -> Any:
        if not hasattr(self.agent, method):
            raise UsageError(f"this {self.agent.name} agent has no {method}")
        return self._call(
            method, self.parameters, *self._inputs(obs, memory, 0.0, mask), *arguments
        )
