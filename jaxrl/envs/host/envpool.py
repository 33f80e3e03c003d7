"""EnvPool's tasks, which step in C++ threads."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from jaxrl.envs.host.instances import check_spaces
from jaxrl.envs.host.outputs import failure, observation_stacker
from jaxrl.envs.host.task import HostTask
from jaxrl.envs.wrappers import checked_info_names
from jaxrl.errors import UsageError
from jaxrl.spaces import mask_size, space_tree
from jaxrl.types import EnvSpec, TimeStep

_BOOKKEEPING = {"env_id", "players", "elapsed_step", "reward", "terminated", "return", "length"}
_OURS = "num_envs", "batch_size", "seed", "env_seed"
_MASKS = "action_mask", "legal_action_mask"


def _mask_in(obs: Any, info: Mapping[str, Any]) -> Any:
    given = {**(obs if isinstance(obs, Mapping) else {}), **info}
    return next((given[name] for name in _MASKS if name in given), None)


class _Batch:
    """One pool. Like jaxrl, EnvPool resets an instance on the step after its last row."""

    def __init__(self, spec: EnvSpec, pool: Any) -> None:
        self._spec, self._pool = spec, pool
        self._stackers = jax.tree.map(observation_stacker, space_tree(spec.observation_space))
        self._last = np.ones(pool.num_envs, bool)

    def reset(self) -> TimeStep:
        self._last, nothing = np.ones_like(self._last), np.zeros_like(self._last)
        obs, info = self._pool.reset()
        return self._row(obs, nothing, nothing, nothing, info)

    def step(self, actions: Any) -> TimeStep:
        try:
            return self._row(*self._pool.step(actions))
        except Exception as error:
            raise failure(self._spec.name, "step", error) from error

    def _row(self, obs: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> TimeStep:
        first, self._last = self._last, terminated | truncated
        mask = _mask_in(obs, info) if self._spec.masked else None
        fields: dict[str, Any] = {
            "obs": jax.tree.map(lambda stack, leaf: stack(leaf), self._stackers, obs),
            "reward": np.where(first, 0, reward).astype(np.float32),
            "discount": (~terminated).astype(np.float32),
            "first": first.copy(),
            "last": self._last.copy(),
            "action_mask": None if mask is None else mask.astype(bool).reshape(len(first), -1),
            "info": {name: info[name].astype(np.float32) for name in self._spec.info} or None,
        }
        return TimeStep(**fields)

    def render(self) -> np.ndarray:
        return np.asarray(self._pool.render(env_ids=np.arange(len(self._last))), np.uint8)

    def close(self) -> None:
        self._pool.close()
        self._pool = None  # Its threads stop when it is collected.


def envpool_task(envpool: Any, task_id: str, keywords: Mapping[str, Any]) -> HostTask:
    """The task with this id. The `keywords` go to `envpool.make_gymnasium`."""
    if ours := [name for name in _OURS if name in keywords]:
        raise UsageError(f"jaxrl sets EnvPool's {ours[0]} itself; leave it out")
    make = envpool.make_gymnasium

    def pool_of(seeds: Sequence[int], render: bool = False) -> Any:
        drawn = {"render_mode": "rgb_array"} if render else {}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*precision lowered")
            pool = make(task_id, num_envs=len(seeds), env_seed=seeds, **keywords, **drawn)
            check_spaces(pool.observation_space, pool.action_space)
        return pool

    example = pool_of([0])
    if example.config["max_num_players"] != 1:
        raise UsageError(f"EnvPool's {task_id} has several players; choose a task for one")
    (obs, info), actions = example.reset(), example.action_space
    mask = None if isinstance(actions, spaces.Box) else _mask_in(obs, info)
    if mask is not None and mask.size != mask_size(actions):
        raise UsageError(
            f"EnvPool's {task_id} masks combinations of its actions, which no agent can; "
            f"use Jumanji/{task_id}"
        )
    numbers = [name for name in info.keys() - _BOOKKEEPING if np.shape(info[name]) == (1,)]
    spec = EnvSpec(
        observation_space=example.observation_space,
        action_space=actions,
        name=f"EnvPool/{task_id}",
        max_episode_steps=_limit_of(example),
        masked=mask is not None,
        info=checked_info_names(numbers),
    )
    example.close()
    return HostTask(spec, lambda seeds, render: _Batch(spec, pool_of(seeds, render)))


def _limit_of(pool: Any) -> int | None:
    limit = int(pool.config["max_episode_steps"])
    return limit if limit < np.iinfo(np.int32).max else None
