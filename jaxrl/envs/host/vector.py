"""Vector environments that cannot be taken apart: natively batched or wrapped ones."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, cast

import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import iterate

from jaxrl.envs.host.autoreset import check_autoreset
from jaxrl.envs.host.gate import spec_of
from jaxrl.envs.host.layers import (
    GymnasiumEnv,
    WithMembers,
    check_true_score,
    check_wrappers,
    longest_limit,
)
from jaxrl.envs.host.masks import MASK, find_mask, mask_method, refuse_late_mask, stack_masks
from jaxrl.envs.host.outputs import Batch, blamed, stack_rewards
from jaxrl.envs.host.task import HostTask
from jaxrl.types import EnvSpec, TimeStep

Vector = VectorEnv[Any, Any, Any]


class VectorBatch(Batch):
    """Enough equal vector environments for the seeds. Surplus members are stepped and ignored."""

    def __init__(self, spec: EnvSpec, vectors: Sequence[Any], seeds: Sequence[int]) -> None:
        super().__init__(spec, vectors, seeds)
        self._width, self._last = vectors[0].num_envs, np.ones(len(seeds), bool)
        self._asks = [ask for vector in vectors if (ask := mask_method(vector))]

    def reset(self) -> TimeStep:
        self._last, nothing = np.ones_like(self._last), np.zeros_like(self._last)
        with blamed(self._spec.name, "reset"):
            (obs, info), self._seeds = self._reset(self._seeds), None
            return self._row(obs, nothing, nothing, nothing, info)

    def step(self, actions: Any) -> TimeStep:
        with blamed(self._spec.name, "step"):
            return self._row(*self._step(actions))

    def _row(self, obs: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> TimeStep:
        first = self._last
        self._last = np.logical_or(terminated, truncated) & ~first
        row = cast(Any, TimeStep)(  # Its fields hold NumPy arrays here.
            obs=obs,
            reward=stack_rewards(np.where(first, 0, np.ravel(reward))),
            discount=(np.logical_not(terminated) | first).astype(np.float32),
            first=first,
            last=self._last.copy(),
        )
        return self._completed(row, info)

    def _reset(self, seeds: Sequence[int] | None) -> Any:
        """The observations and the infos."""
        own = seeds[:: self._width] if seeds else [None] * len(self._envs)
        return zip(*(v.reset(seed=s) for v, s in zip(self._envs, own, strict=True)), strict=True)

    def _step(self, actions: Any) -> Any:
        """The five results of a step."""
        padded = np.resize(actions, (len(self._envs), self._width, *actions.shape[1:]))
        outputs = [v.step(a) for v, a in zip(self._envs, padded, strict=True)]
        obs, *columns, infos = zip(*outputs, strict=True)
        return obs, *(np.concatenate(column)[: self._size] for column in columns), infos

    def _completed(self, row: Any, info: Any) -> TimeStep:
        """The row with its raw observations converted, and with what the info says."""

        def info_of(index: int) -> Mapping[str, Any]:
            return _member_info(info[index // self._width], index % self._width)

        batched, mask = self._envs[0].observation_space, None
        observations = [obs for own in row.obs for obs in iterate(batched, own)][: self._size]
        if self._spec.masked:
            masks = [find_mask(obs, info_of(index)) for index, obs in enumerate(observations)]
            if asked := [one for ask in self._asks for one in ask()]:
                masks = [asked[index] if x is None else x for index, x in enumerate(masks)]
            mask = stack_masks(self._spec.action_space, masks, row.last.tolist())
        else:
            members = (own[0] if isinstance(own, list) else own for own in info)
            refuse_late_mask(self._spec.action_space, members)
        last, names = row.last.tolist(), self._spec.info
        reports = any(isinstance(own, list) or not own.keys().isdisjoint(names) for own in info)
        infos = [info_of(index) if reports or ended else {} for index, ended in enumerate(last)]
        obs = self._stack(observations)
        return replace(row, obs=obs, action_mask=mask, info=self._info(infos, last))

    def _draw(self) -> Any:
        return [frame for vector in self._envs for frame in vector.render() or [None]]


def _member_info(info: Any, member: int) -> dict[str, Any]:
    """One member's entries in a vector environment's info, less the nested ones."""
    if isinstance(info, list):  # As `DictInfoToList` gives it.
        return info[member]
    return {
        name: values[member]
        for name, values in info.items()
        if np.ndim(values) and (f"_{name}" not in info or info[f"_{name}"][member])
    }


class FirstMember(GymnasiumEnv):
    """A vector environment's first member, as far as the gate needs it."""

    def __init__(self, observation_space: Any, action_space: Any, first: tuple[Any, Any]) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self._first = first

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self._first


def vector_task(make: Callable[[], Vector], *, name: str, settings: Mapping[str, Any]) -> HostTask:
    """A task from a function that makes vector environments in next-step reset mode."""
    with closing(make()) as vector:
        check_wrappers(vector)
        _check_atari(vector)
        limit, width = _members_limit(vector), vector.num_envs
        with blamed(name, "reset"):
            obs, info = vector.reset(seed=0)
            asked = {MASK: ask()[0]} if (ask := mask_method(vector)) else {}
            first = next(iterate(vector.observation_space, obs)), asked | _member_info(info, 0)
        member = FirstMember(vector.single_observation_space, vector.single_action_space, first)
        spec = replace(spec_of(member, name, settings), max_episode_steps=limit)
        with blamed(name, "step"):
            check_autoreset(vector)

    def start(seeds: Sequence[int], render: bool) -> VectorBatch:
        return VectorBatch(spec, [make() for _ in seeds[::width]], seeds)

    return HostTask(spec, start, vectorized=True)


def _members_limit(vector: Vector) -> int | None:
    if isinstance(vector.unwrapped, WithMembers):
        return longest_limit(vector.unwrapped.env_fns)
    usual = getattr(vector.spec, "max_episode_steps", None)
    return getattr(vector.spec, "kwargs", {}).get("max_episode_steps", usual)


def _check_atari(vector: Vector) -> None:
    """ale-py's vector environment clips by default, and only `make_vec` records its keywords."""
    if any(kind.__name__ == "AtariVectorEnv" for kind in type(vector.unwrapped).__mro__):
        given = getattr(vector.unwrapped.spec, "kwargs", {})
        check_true_score(
            "unless gymnasium.make_vec gives it reward_clipping=False, ale-py's vector environment",
            clips=given.get("reward_clipping", True),
        )
        check_true_score("episodic_life", ends_lives=given.get("episodic_life", False))
