"""A PettingZoo parallel task as a Gymnasium environment of joint rows."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import compress
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from jaxrl.envs.host.masks import MASK, find_mask, refuse_late_mask, stack_masks
from jaxrl.envs.host.outputs import USUAL_INFO, BadOutput, observation_stacker, stack_rewards
from jaxrl.envs.players.lineup import Lineup
from jaxrl.errors import UsageError
from jaxrl.spaces import space_tree
from jaxrl.types import COST, EnvSpec, TimeStep

_TURNS = "its players take turns, and the agents need players that move at once"


def is_pettingzoo(env: Any) -> bool:
    """Whether an object is a task of either of PettingZoo's two kinds."""
    library = sys.modules.get("pettingzoo")
    return library is not None and isinstance(env, library.ParallelEnv | library.AECEnv)


def _layers(env: Any) -> Iterator[Any]:
    while is_pettingzoo(env):
        yield env
        env = vars(env).get("aec_env", vars(env).get("env"))


def _check_parallel(env: Any) -> None:
    name = type(env.unwrapped).__name__
    name = getattr(env, "metadata", {}).get("name", name)
    if isinstance(env, sys.modules["pettingzoo"].AECEnv):
        if getattr(env, "metadata", {}).get("is_parallelizable"):
            raise UsageError(f"{name} was made to take turns; use its parallel_env instead")
        raise UsageError(f"{name} cannot be trained on: {_TURNS}")
    if any(type(layer).__name__.startswith("turn_based") for layer in _layers(env)):
        raise UsageError(f"{name} cannot be trained on: {_TURNS}")
    if not getattr(env, "possible_agents", None):
        raise UsageError(f"{name} needs possible_agents, the names of all who may ever play")


def _state_size(env: Any) -> int:
    """That of a global state which is a vector. An image would be too dear to draw at each step."""
    try:
        state: Any = env.state() if callable(env.unwrapped.state) else None
    except NotImplementedError:
        return 0
    is_listed = isinstance(state, list | tuple) and all(map(np.isscalar, state))
    return len(state) if is_listed or getattr(state, "ndim", None) == 1 else 0


def _declares_mask(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Dict) and MASK in space.spaces


class ParallelAsGymnasium(gymnasium.Env[Any, Any]):
    """Its info has each player's return so far, and the players' mean of any other number."""

    def __init__(self, env: Any) -> None:
        _check_parallel(env)
        self._env, self._ids = env, {str(one): one for one in env.possible_agents}
        obs, infos = env.reset(seed=0)
        masks = [find_mask(obs[one], infos.get(one, {})) for one in env.agents]
        seen = tuple(map(env.observation_space, env.possible_agents))
        self._lineup = lineup = Lineup(
            tuple(map(str, env.possible_agents)),
            seen,
            tuple(map(env.action_space, env.possible_agents)),
            gives_masks=any(mask is not None for mask in masks) or any(map(_declares_mask, seen)),
            state_size=_state_size(env),
        )
        spec = lineup.joint_spec(
            EnvSpec(observation_space=spaces.Space(), action_space=spaces.Space())
        )
        self.observation_space, self.action_space = spec.observation_space, spec.action_space
        self.render_mode = getattr(env, "render_mode", None)
        self._stackers = [
            observation_stacker(space, f"observation of {name}")
            for name, space in zip(lineup.names, lineup.observation_spaces, strict=True)
        ]

    @property
    def lineup(self) -> Lineup:
        """Its players."""
        return self._lineup

    @property
    def beneath(self) -> list[Any]:
        """PettingZoo's wrappers from the outermost, and then the task itself."""
        return list(_layers(self._env))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        obs, infos = self._env.reset(seed=seed)
        self._playing, self._returns = np.zeros(len(self._ids), bool), np.zeros(len(self._ids))
        self._latest: dict[Any, dict[str, Any]] = {}
        row, info = self._joined(obs, {}, {}, {}, infos)
        return row.obs, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        own = zip(self._ids.values(), self._lineup.own_actions(action).values(), strict=True)
        actions = {one: x[()] for one, x in own if one in self._env.agents}
        row, info = self._joined(*self._env.step(actions))
        is_over, is_cut = bool(row.last), bool(row.discount)
        return row.obs, float(row.reward), is_over and not is_cut, is_over and is_cut, info

    def _joined(self, *results: Mapping[Any, Any]) -> tuple[TimeStep, dict[str, Any]]:
        lineup, infos, staying = self._lineup, results[-1], {*self._env.agents}
        self._check_players(staying, *results[1:4])
        rows = {
            name: self._row(index, one, one in staying, *results)
            for index, (name, one) in enumerate(self._ids.items())
        }
        # A state that ends everything is never read, and may have lost its players' numbers.
        is_read = lineup.state_size and any(row.discount for row in rows.values())
        state = self._state() if is_read else np.zeros(lineup.state_size)
        row = lineup.joint_row(rows, self._playing, state, np)
        self._playing, self._returns = ~row.obs["last"], self._returns + row.obs["reward"]
        info = self._info(infos) | lineup.returns_as_info(self._returns)
        return row, info | ({MASK: row.action_mask} if lineup.masked else {})

    def _check_players(self, staying: set[Any], *by_player: Mapping[Any, Any]) -> None:
        """A further key, such as `__all__`, is harmless unless it stands in for a player's own."""
        known, played = {*self._ids.values()}, {*compress(self._ids.values(), self._playing)}
        for keys in staying, *(own.keys() for own in by_player if played - own.keys()):
            if strangers := keys - known:
                raise BadOutput(
                    f"the player {min(strangers, key=str)!r}, who is not in possible_agents,"
                )

    def _state(self) -> Any:
        state, size = self._env.state(), self._lineup.state_size
        if np.size(state) != size:
            raise BadOutput(
                f"a state() of {np.size(state)} numbers, which must always have {size},"
            )
        return state

    def _info(self, infos: Mapping[Any, Any]) -> dict[str, Any]:
        """The mean of what each player last reported, so that those who have left still count."""
        for own in self._latest.values():
            own.pop(COST, None)  # It is summed over the steps, so it must not count again.
        self._latest |= {one: dict(infos[one] or {}) for one in self._ids.values() if one in infos}
        if any("active_agent" in own for own in self._latest.values()):
            raise UsageError(f"this task cannot be trained on: {_TURNS}")
        numbers = defaultdict(list)
        for name, value in (item for own in self._latest.values() for item in own.items()):
            if isinstance(value, int | float | np.number | np.bool_):
                numbers[name].append(value)
        return {
            name: sum(map(float, values)) / len(self._ids if name in USUAL_INFO else values)
            for name, values in numbers.items()
        }

    def _row(self, index: int, one: Any, stays: bool, *results: Mapping[Any, Any]) -> Any:
        """A player's row. One who leaves `agents` with neither flag has ended for good."""
        observations, rewards, terminations, truncations, infos = results
        played, lineup = self._playing[index], self._lineup
        is_terminal, is_cut = bool(terminations.get(one)), bool(truncations.get(one))
        is_last = is_terminal or is_cut or not stays
        bootstraps = not is_terminal and (is_cut or stays) and (played or not is_last)
        if bootstraps and one not in observations:
            raise BadOutput(f"no observation of {one!r}")
        raw = observations[one] if bootstraps else _blank(lineup.observation_spaces[index])
        mask = None
        if lineup.gives_masks and lineup.masked and bootstraps:
            given = find_mask(raw, infos.get(one) or {})
            if given is not None:
                mask = stack_masks(lineup.action_spaces[index], [given], [is_last])[0]
        elif bootstraps:
            refuse_late_mask(lineup.action_space, [infos.get(one) or {}])
        fields: dict[str, Any] = {
            "obs": jax.tree.map(lambda x: x[0], self._stackers[index]([raw])),
            "reward": stack_rewards([rewards.get(one, 0.0)])[0],
            "discount": float(bootstraps),
            "first": not played and not is_last,
            "last": is_last,
            "action_mask": mask,
        }
        return TimeStep(**fields)

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()


def _blank(space: Any) -> Any:
    """An observation that its space accepts, for a player whose own is never read."""

    def of_leaf(leaf: Any) -> np.ndarray:
        return np.zeros(leaf.shape, leaf.dtype) + getattr(leaf, "start", False)

    return jax.tree.map(of_leaf, space_tree(space))
