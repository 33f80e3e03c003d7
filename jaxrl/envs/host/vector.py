"""Vector environments that cannot be taken apart: natively batched or wrapped ones."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate

from jaxrl.envs.host.info import InfoReader, info_names
from jaxrl.envs.host.inspection import check_wrappers
from jaxrl.envs.host.instances import check_spaces, stack_pictures
from jaxrl.envs.host.masks import observes_mask
from jaxrl.envs.host.outputs import failure, observation_stacker, stack_masks, stack_rewards
from jaxrl.envs.host.task import HostTask
from jaxrl.errors import UsageError
from jaxrl.settings import CUSTOM
from jaxrl.types import EnvSpec, TimeStep

Vector = VectorEnv[Any, Any, Any]
_METHOD = "action_masks"


def _mask_method(vector: Vector) -> Callable[[], Any] | None:
    """What gives every member's mask, if the members or the whole have `action_masks()`."""
    base = vector.unwrapped
    if not isinstance(base, SyncVectorEnv | AsyncVectorEnv):
        return getattr(vector, _METHOD, None) or getattr(base, _METHOD, None)
    return (lambda: base.call(_METHOD)) if all(base.call("has_wrapper_attr", _METHOD)) else None


class VectorBatch:
    """Enough equal vector environments for the seeds. Surplus members are stepped and ignored."""

    def __init__(self, spec: EnvSpec, vectors: Sequence[Vector], seeds: Sequence[int]) -> None:
        self._spec, self._vectors, self._size = spec, vectors, len(seeds)
        self._width = vectors[0].num_envs
        self._seeds: Sequence[int | None] = seeds[:: self._width]
        self._stack = observation_stacker(spec.observation_space)
        self._asks = [_mask_method(vector) for vector in vectors]
        self._last = np.ones(self._size, bool)
        self._read_info = InfoReader(spec.info, self._size)
        self.reported = self._read_info.reported

    def reseed(self, seeds: Sequence[int]) -> None:
        """Give the next reset these seeds."""
        self._seeds = seeds[:: self._width]

    def reset(self) -> TimeStep:
        self._last = np.ones(self._size, bool)
        zeros = np.zeros(self._width, bool)
        try:
            starts = [v.reset(seed=s) for v, s in zip(self._vectors, self._seeds, strict=True)]
            self._seeds = [None] * len(self._vectors)
            return self._row([(obs, zeros, zeros, zeros, info) for obs, info in starts])
        except Exception as error:
            raise failure(self._spec.name, "reset", error) from error

    def step(self, actions: Any) -> TimeStep:
        padded = np.resize(actions, (len(self._vectors), self._width, *actions.shape[1:]))
        try:
            return self._row([v.step(a) for v, a in zip(self._vectors, padded, strict=True)])
        except Exception as error:
            raise failure(self._spec.name, "step", error) from error

    def _row(self, outputs: Sequence[tuple[Any, ...]]) -> TimeStep:
        spec, size, first = self._spec, self._size, self._last
        batched = self._vectors[0].observation_space
        observations = [obs for output in outputs for obs in iterate(batched, output[0])]
        reward, terminated, truncated = (
            np.where(first, 0, np.concatenate([output[field] for output in outputs])[:size])
            for field in (1, 2, 3)
        )
        self._last = np.logical_or(terminated, truncated)
        mask = None
        if spec.masked:
            infos = [self._info_of(index, outputs) for index in range(size)]
            if self._asks[0]:
                asked = [mask for ask in self._asks if ask for mask in ask()]
                infos = [{"action_mask": x, **info} for x, info in zip(asked, infos, strict=False)]
            mask = stack_masks(spec.action_space, infos, self._last.tolist())
        endings = {
            index: self._info_of(index, outputs) for index in np.flatnonzero(self._last).tolist()
        }
        fields: dict[str, Any] = {
            "obs": self._stack(observations[:size]),
            "reward": stack_rewards(reward.tolist()),
            "discount": np.logical_not(terminated).astype(np.float32),
            "first": first.copy(),
            "last": self._last.copy(),
            "action_mask": mask,
            "info": self._read_info(endings),
        }
        return TimeStep(**fields)

    def _info_of(self, index: int, outputs: Sequence[tuple[Any, ...]]) -> Mapping[str, Any]:
        """One instance's entries in its vector environment's info, less the nested ones."""
        vector, member = divmod(index, self._width)
        info = outputs[vector][4]
        if isinstance(info, list):  # As `DictInfoToList` gives it.
            return info[member]  # type: ignore[no-any-return]
        return {
            name: values[member]
            for name, values in info.items()
            if np.ndim(values) and (f"_{name}" not in info or info[f"_{name}"][member])
        }

    def render(self) -> np.ndarray:
        def draw() -> list[Any]:
            return [frame for v in self._vectors for frame in v.render() or [None]][: self._size]

        return stack_pictures(self._spec.name, draw)

    def close(self) -> None:
        for vector in self._vectors:
            vector.close()


def vector_task(make: Callable[[], Vector], *, settings: Mapping[str, Any]) -> HostTask:
    """A task from a function that makes vector environments in next-step reset mode."""
    with closing(make()) as vector:
        check_wrappers(vector)
        mode = vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        if AutoresetMode(mode) is not AutoresetMode.NEXT_STEP:
            raise UsageError(
                f"the vector environment's autoreset mode is {AutoresetMode(mode).name}; "
                "make it with autoreset_mode=AutoresetMode.NEXT_STEP"
            )
        action_space, width = vector.single_action_space, vector.num_envs
        check_spaces(vector.single_observation_space, action_space)
        try:
            _, info = vector.reset(seed=0)
        except Exception as error:
            raise failure(CUSTOM, "reset", error) from error
        masked = "action_mask" in (info[0] if isinstance(info, list) else info)
        masked |= _mask_method(vector) is not None
        if not masked and observes_mask(vector.single_observation_space):
            raise UsageError(
                'a vector environment must give its masks in info["action_mask"]; '
                "put them there, or pass a function that makes one environment"
            )
        spec = EnvSpec(
            observation_space=vector.single_observation_space,
            action_space=action_space,
            max_episode_steps=getattr(vector.spec, "max_episode_steps", None),
            masked=masked and not isinstance(action_space, spaces.Box),
            settings=settings,
            info=info_names(settings),
        )

    def start(seeds: Sequence[int], render: bool) -> VectorBatch:
        return VectorBatch(spec, [make() for _ in seeds[::width]], seeds)

    return HostTask(spec, start, vectorized=True)
