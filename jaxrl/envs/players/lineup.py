"""The players of a task, and how their rows are joined into one row of the task.

Everything that steps, stores or scores a task sees *joint* rows, as if it had one player. Their
reward is the mean of the players', and their observation holds each player's own row.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces

from jaxrl.envs.wrappers import privileged_entries
from jaxrl.errors import UsageError
from jaxrl.spaces import (
    action_choices,
    array_dtype,
    centre_and_radius,
    mask_size,
    space_tree,
    to_env_action,
)
from jaxrl.types import EnvSpec, PyTree, TimeStep

PLAYER, OBSERVATION, STATE = "player", "observation", "state"
RETURN_OF = "return_"  # Begins the name in the info of each player's return so far.


def numbers(*shape: int) -> spaces.Box:
    """The space of any floats."""
    return spaces.Box(-np.inf, np.inf, shape)


def flags(*shape: int) -> spaces.Box:
    """The space of any bools."""
    return spaces.Box(0, 1, shape, bool)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Lineup:
    """Each player's name and own spaces, in order.

    Attributes:
        gives_masks: The task gives action masks.
        state_size: The length of its global state, or 0 if it has none.
    """

    names: tuple[str, ...]
    observation_spaces: tuple[Space[Any], ...]
    action_spaces: tuple[Space[Any], ...]
    gives_masks: bool = False
    state_size: int = 0

    def __post_init__(self) -> None:
        if not self.names or len({*self.names}) < len(self.names):
            raise UsageError(f"a task's players each need a name of their own, not {self.names}")
        if not all(isinstance(name, str) for name in self.names):
            raise UsageError(f"a task's players must be named by text, not {self.names}")
        if self.is_vector and any(map(privileged_entries, self.observation_spaces)):
            raise UsageError("privileged_state needs the same observation space for every player")

    @cached_property
    def is_vector(self) -> bool:
        """Whether observations are flattened and padded. Like images and dicts stay as they are."""
        first, *others = self.observation_spaces
        is_plain = first.shape is not None and len(first.shape) < 2
        return is_plain or any(space != first for space in others)

    @cached_property
    def _seen(self) -> Space[Any]:
        """What a joint row holds of each player's observation."""
        if not self.is_vector:
            return self.observation_spaces[0]
        leaves = (jax.tree.leaves(space_tree(space)) for space in self.observation_spaces)
        return numbers(max(sum(map(spaces.flatdim, own)) for own in leaves))

    @cached_property
    def observation_space(self) -> Space[Any]:
        """What an agent sees: a player's observation, and which player it is."""
        seen, count = self._seen, len(self.names)
        if self.is_vector:
            return numbers(spaces.flatdim(seen) + count)
        entries = dict(seen.spaces) if isinstance(seen, spaces.Dict) else {OBSERVATION: seen}
        if PLAYER in entries:
            raise UsageError(f"jaxrl adds the entry {PLAYER!r} to observations; rename yours")
        return spaces.Dict(entries | {PLAYER: spaces.Discrete(count)})

    @cached_property
    def action_space(self) -> Space[Any]:
        """What an agent chooses from. Players with fewer actions have the others masked or cut."""
        first, *_ = own = self.action_spaces
        if all(isinstance(space, spaces.Discrete) for space in own):
            return spaces.Discrete(max(map(spaces.flatdim, own)))
        if all(space == first for space in own):
            is_counted = isinstance(first, spaces.MultiDiscrete)
            return spaces.MultiDiscrete(first.nvec) if is_counted else first  # type: ignore[attr-defined]
        if all(isinstance(space, spaces.Box) for space in own):
            return spaces.Box(-1.0, 1.0, (max(map(spaces.flatdim, own)),))
        raise UsageError(
            "the players' actions must be all Discrete, all Box or all of one space, "
            f"not {', '.join(dict.fromkeys(map(str, own)))}"
        )

    @cached_property
    def masked(self) -> bool:
        """Whether an agent gets masks, from the task or for the padding."""
        if isinstance(self.action_space, spaces.Box):
            return False
        return self.gives_masks or len({*map(mask_size, self.action_spaces)}) > 1

    def player_spec(self, spec: EnvSpec) -> EnvSpec:
        """The task's spec as an agent is built from it."""
        own: dict[str, Any] = {"players": self.names, "lineup": self, "masked": self.masked}
        own["critic_only"] = privileged_entries(self._seen)
        return replace(
            spec, observation_space=self.observation_space, action_space=self.action_space, **own
        )

    def joint_spec(self, spec: EnvSpec) -> EnvSpec:
        """The spec of its joint rows."""
        count, one = len(self.names), self.action_space
        seen = {
            "obs": _stacked(self._seen, count),
            **dict.fromkeys(("reward", "discount"), numbers(count)),
            **dict.fromkeys(("first", "last"), flags(count)),
            **({STATE: numbers(self.state_size)} if self.state_size else {}),
        }
        actions: Space[Any]
        shape = count, *(one.shape or ())
        if isinstance(one, spaces.Box):
            low, high = (np.broadcast_to(end, shape) for end in (one.low, one.high))
            actions = spaces.Box(low, high, dtype=one.dtype.type)
        elif isinstance(one, spaces.MultiBinary):
            actions = spaces.MultiBinary(shape)
        else:
            actions = spaces.MultiDiscrete(np.reshape(action_choices(one) * count, shape))
        own: dict[str, Any] = {"players": (), "lineup": self, "masked": self.masked}
        return replace(spec, observation_space=spaces.Dict(seen), action_space=actions, **own)

    def own_actions(self, joint: Any) -> dict[str, Any]:
        """Each player's action in its own space, from a joint one, `[P, ...]`."""
        actions = {}
        for name, space, action in zip(self.names, self.action_spaces, joint, strict=True):
            if isinstance(space, spaces.Box) and space != self.action_space:
                centre, radius = centre_and_radius(space)
                action = centre + radius * action[: centre.size].reshape(centre.shape)
            actions[name] = to_env_action(space, action)
        return actions

    def joint_row(
        self, rows: Mapping[str, TimeStep], playing: Any, state: Any = None, xp: Any = jnp
    ) -> TimeStep:
        """One row of the task. It is the last when no player plays on.

        Args:
            rows: The players' rows, by name. A player takes part from its `first` row to its
                `last`. Of any other row only the reward is read, and it may be missing.
            playing: Who acted on the row before, `[P]`.
            state: The global state, if the task has one.
            xp: `jax.numpy`, or `numpy` on the host.
        """
        own = [self._padded(index, rows.get(name), xp) for index, name in enumerate(self.names)]
        obs, mask, reward, discount, first, last = jax.tree.map(lambda *x: xp.stack(x), *own)
        is_there = playing | first
        obs = jax.tree.map(lambda x, blank: xp.where(is_there, x.T, blank.T).T, obs, self._absent)
        discount, last = xp.where(is_there, discount, xp.float32(0)), last | ~is_there
        seen = {"obs": obs, "reward": reward, "discount": discount, "first": first, "last": last}
        if self.state_size:
            seen[STATE] = xp.asarray(state, xp.float32).reshape(self.state_size)
        return TimeStep(
            obs=seen,
            reward=reward.mean(),
            discount=discount.max(),
            first=~playing.any(),
            last=last.all(),
            action_mask=None if mask is None else self._or_any(mask, discount == 0, xp).ravel(),
        )

    @cached_property
    def _absent(self) -> PyTree:
        """What is seen of players who are not there: zeros, which an exported policy is given."""
        own = [self._padded(index, None, np)[0] for index in range(len(self.names))]
        return jax.tree.map(lambda *x: np.stack(x), *own)

    def _or_any(self, mask: Any, is_gone: Any, xp: Any) -> Any:
        """A player that is gone may have no legal action, and a network needs some."""
        legal = [self._all_legal(index) for index in range(len(self.names))]
        return xp.where(is_gone[:, None], np.stack(legal), mask)

    def _all_legal(self, index: int) -> np.ndarray:
        return np.arange(mask_size(self.action_space)) < mask_size(self.action_spaces[index])

    def _padded(self, index: int, row: TimeStep | None, xp: Any) -> tuple[Any, ...]:
        """A player's row in the shapes that all have."""
        leaves, mask = space_tree(self._seen), self._all_legal(index) if self.masked else None
        if row is None:
            own = space_tree(self.observation_spaces[index])
            zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, array_dtype(leaf)), own)
            gone: dict[str, Any] = {"reward": 0, "discount": 0, "first": False, "last": True}
            row = TimeStep(obs=zeros, **gone)
        obs = row.obs
        if self.is_vector:
            obs = _flat(self.observation_spaces[index], obs, xp)
            obs = xp.pad(obs, (0, leaves.shape[0] - len(obs))) if obs.shape != leaves.shape else obs
        obs = jax.tree.map(lambda leaf, x: xp.asarray(x).astype(array_dtype(leaf)), leaves, obs)
        if mask is not None and row.action_mask is not None:
            given, padding = xp.asarray(row.action_mask, bool), mask[~mask]
            mask = xp.concatenate([given, padding]) if len(padding) else given
        reward, discount = (
            xp.asarray(x, xp.float32).reshape(()) for x in (row.reward, row.discount)
        )
        return obs, mask, reward, discount, row.first, row.last

    def shown(self, obs: PyTree) -> PyTree:
        """A joint row's observations, `[..., P, ...]`, as the `observation_space` has them."""
        leaf, space = (jax.tree.leaves(x)[0] for x in (obs, space_tree(self._seen)))
        count, batch = len(self.names), leaf.shape[: leaf.ndim - len(space.shape)]
        if self.is_vector:
            return jnp.concatenate([obs, np.broadcast_to(np.eye(count), (*batch, count))], -1)
        entries = obs if isinstance(self._seen, spaces.Dict) else {OBSERVATION: obs}
        return entries | {PLAYER: jnp.broadcast_to(jnp.arange(count), batch)}

    def returns_as_info(self, returns: Sequence[Any]) -> dict[str, Any]:
        """Each player's return so far, under its name in the task's info."""
        return {RETURN_OF + name: x for name, x in zip(self.names, returns, strict=True)}


def joint_task(env: Any) -> Any:
    """A task under the spec that its rows fit. Only one with several players changes."""
    return replace(env, spec=env.spec.lineup.joint_spec(env.spec)) if env.spec.players else env


def _flat(space: Space[Any], obs: PyTree, xp: Any) -> Any:
    """As `gymnasium.spaces.flatten`, which takes no JAX arrays."""

    def of_leaf(leaf: Any, value: Any) -> Any:
        if np.shape(value) != leaf.shape:
            raise UsageError(f"a player's observation has shape {np.shape(value)}, unlike {leaf}")
        if not isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            return xp.ravel(value)
        counts = np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec)
        codes = xp.ravel(value) - np.ravel(leaf.start)
        return xp.concatenate([x == np.arange(n) for x, n in zip(codes, counts, strict=True)])

    parts = jax.tree.leaves(jax.tree.map(of_leaf, space_tree(space), obs))
    return xp.concatenate([part.astype(xp.float32) for part in parts])


def _stacked(space: Any, count: int) -> Space[Any]:
    """The space of `count` observations, of which any may be zeros."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict({name: _stacked(part, count) for name, part in space.items()})
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([_stacked(part, count) for part in space])
    dtype, shape = array_dtype(space), (count, *space.shape)
    if dtype.kind == "f":
        return numbers(*shape)
    low, high = getattr(space, "low", np.iinfo(np.int8).min), getattr(space, "high", 1)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return spaces.Box(min(np.min(low).item(), 0), int(np.max(high)), shape, dtype.type)
