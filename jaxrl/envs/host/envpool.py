"""EnvPool's tasks, which step in C++ threads."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from jaxrl.envs.host.gate import check_spaces, spec_of
from jaxrl.envs.host.layers import check_true_score
from jaxrl.envs.host.masks import MASK, stack_masks
from jaxrl.envs.host.outputs import observation_stacker
from jaxrl.envs.host.task import HostTask
from jaxrl.envs.host.vector import FirstMember, VectorBatch
from jaxrl.envs.wrappers import checked_info_names
from jaxrl.errors import UsageError
from jaxrl.spaces import mask_size
from jaxrl.types import EnvSpec, PyTree, TimeStep

_BOOKKEEPING = {"env_id", "players", "elapsed_step", "reward", "terminated", "return", "length"}
_OURS = "num_envs", "batch_size", "seed", "env_seed"
_MASKS = MASK, "legal_action_mask"


def _mask_in(obs: Any, info: Mapping[str, Any]) -> Any:
    given = {**(obs if isinstance(obs, Mapping) else {}), **info}
    return next((given[name] for name in _MASKS if name in given), None)


def _batch_checker(space: spaces.Space[Any]) -> Callable[[Any], PyTree]:
    """`observation_stacker`, for observations whose leaves come batched."""
    if not isinstance(space, spaces.Dict):
        return observation_stacker(space)
    parts = {name: _batch_checker(part) for name, part in space.items()}
    return lambda obs: {name: check(obs[name]) for name, check in parts.items()}


class _Batch(VectorBatch):
    """The instances of one pool."""

    def __init__(self, spec: EnvSpec, make: Callable[..., Any], seeds: Sequence[int]) -> None:
        super().__init__(spec, [make(seeds)], seeds)
        self._make, self.reported = make, set(spec.info)
        self._stack = _batch_checker(spec.observation_space)

    def reseed(self, seeds: Sequence[int]) -> None:
        self.close()  # A pool keeps the seeds that it was made with.
        self._envs = [self._make(seeds)]

    def _reset(self, seeds: Sequence[int] | None) -> Any:
        return self._envs[0].reset()

    def _step(self, actions: Any) -> Any:
        return self._envs[0].step(actions)

    def _completed(self, row: Any, info: Any) -> TimeStep:
        mask = None
        if self._spec.masked:
            mask = stack_masks(self._spec.action_space, _mask_in(row.obs, info), row.last.tolist())
        return replace(
            row,
            obs=self._stack(row.obs),
            action_mask=mask,
            info={name: info[name].astype(np.float32) for name in self._spec.info} or None,
        )

    def _draw(self) -> Any:
        return self._envs[0].render(env_ids=np.arange(self._size))


def envpool_task(envpool: Any, task_id: str, keywords: Mapping[str, Any]) -> HostTask:
    """The task with this id. The `keywords` go to `envpool.make_gymnasium`.

    One is ours: `raw_bytes` leaves MiniGrid's cells and its mission as EnvPool gives them.
    """
    keywords, name = dict(keywords), f"EnvPool/{task_id}"
    is_raw = keywords.pop("raw_bytes", False)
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
    check_true_score("reward_clip", clips=example.config.get("reward_clip", False))
    check_true_score("episodic_life", ends_lives=example.config.get("episodic_life", False))
    (obs, info), space, actions = example.reset(), example.observation_space, example.action_space
    mask = None if isinstance(actions, spaces.Box) else _mask_in(obs, info)
    if mask is not None and mask.size != mask_size(actions):
        raise UsageError(
            f"EnvPool's {task_id} masks combinations of its actions, which no agent can; "
            f"use Jumanji/{task_id}"
        )
    numbers = [key for key in info.keys() - _BOOKKEEPING if np.shape(info[key]) == (1,)]
    limit = int(example.config["max_episode_steps"])
    if "mission_bytes" in example.config and not is_raw:
        space = spaces.Dict(list((space.spaces | {"mission": spaces.Text(1)}).items()))
    first = jax.tree.map(itemgetter(0), (obs, {} if mask is None else {MASK: mask}))
    spec = replace(
        spec_of(FirstMember(space, actions, first), name, {}),
        max_episode_steps=limit if 0 < limit < np.iinfo(np.int32).max else None,
        info=checked_info_names(numbers),
    )
    example.close()
    return HostTask(spec, lambda seeds, render: _Batch(spec, partial(pool_of, render), seeds))
