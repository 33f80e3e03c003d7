"""EnvPool's tasks, which step in C++ threads."""

import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from jaxrl.envs.host.outputs import observation_stacker
from jaxrl.envs.host.spec import check_spaces
from jaxrl.envs.host.task import HostTask
from jaxrl.envs.host.vector import VectorBatch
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


class _Batch(VectorBatch):
    """The instances of one pool."""

    def __init__(self, spec: EnvSpec, make: Callable[..., Any], seeds: Sequence[int]) -> None:
        super().__init__(spec, [make(seeds)], seeds)
        self._make, self.reported = make, set(spec.info)
        stackers = jax.tree.map(observation_stacker, space_tree(spec.observation_space))
        self._stack = partial(jax.tree.map, operator.call, stackers)  # Its leaves come batched.

    def reseed(self, seeds: Sequence[int]) -> None:
        self.close()  # A pool keeps the seeds that it was made with.
        self._envs = [self._make(seeds)]

    def _reset(self, seeds: Sequence[int] | None) -> Any:
        return self._envs[0].reset()

    def _step(self, actions: Any) -> Any:
        return self._envs[0].step(actions)

    def _completed(self, row: Any, info: Any) -> TimeStep:
        mask = _mask_in(row.obs, info) if self._spec.masked else None
        return replace(
            row,
            obs=self._stack(row.obs),
            action_mask=None if mask is None else mask.astype(bool).reshape(len(row.first), -1),
            info={name: info[name].astype(np.float32) for name in self._spec.info} or None,
        )

    def _draw(self) -> Any:
        return self._envs[0].render(env_ids=np.arange(self._size))


def envpool_task(envpool: Any, task_id: str, keywords: Mapping[str, Any]) -> HostTask:
    """The task with this id. The `keywords` go to `envpool.make_gymnasium`."""
    if ours := [name for name in _OURS if name in keywords]:
        raise UsageError(f"jaxrl sets EnvPool's {ours[0]} itself; leave it out")
    make = envpool.make_gymnasium

    def pool_of(render: bool, seeds: Sequence[int]) -> Any:
        drawn = {"render_mode": "rgb_array"} if render else {}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*precision lowered")
            pool = make(task_id, num_envs=len(seeds), env_seed=seeds, **keywords, **drawn)
            check_spaces(pool.observation_space, pool.action_space)
        return pool

    example = pool_of(False, [0])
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
    limit = int(example.config["max_episode_steps"])
    spec = EnvSpec(
        observation_space=example.observation_space,
        action_space=actions,
        name=f"EnvPool/{task_id}",
        max_episode_steps=limit if limit < np.iinfo(np.int32).max else None,
        masked=mask is not None,
        info=checked_info_names(numbers),
    )
    example.close()
    return HostTask(spec, lambda seeds, render: _Batch(spec, partial(pool_of, render), seeds))
