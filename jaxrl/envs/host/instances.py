"""Plain Gymnasium environments, stepped in one tight loop."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from jaxrl.envs.host.gate import spec_of
from jaxrl.envs.host.goals import goals_of
from jaxrl.envs.host.layers import GymnasiumEnv, fingerprint_of, is_thread_free, longest_limit
from jaxrl.envs.host.masks import MASK, find_mask, mask_method, refuse_late_mask, stack_masks
from jaxrl.envs.host.outputs import Batch, failure, stack_rewards
from jaxrl.envs.host.task import HostTask
from jaxrl.errors import UsageError
from jaxrl.fingerprints import is_users
from jaxrl.types import EnvSpec, TimeStep


class GymnasiumBatch(Batch):
    """One environment for each seed."""

    def __init__(self, spec: EnvSpec, envs: Sequence[GymnasiumEnv], seeds: Sequence[int]) -> None:
        super().__init__(spec, envs, seeds)
        self._asks = [mask_method(env) for env in envs]
        self._scalar_actions = isinstance(spec.action_space, spaces.Discrete)
        self._last, self._time, self._began = [True] * len(envs), 0, [0] * len(envs)
        self._limit = spec.settings.get("max_episode_steps") or 0
        self._ones, self._falses = np.ones(len(envs), np.float32), np.zeros(len(envs), bool)

    def reset(self) -> TimeStep:
        self._last = [True] * self._size
        row, self._seeds = self._advance(None), None
        return row

    def step(self, actions: Any) -> TimeStep:
        # A copy either way, since an environment may keep its action or write to it.
        return self._advance(actions.tolist() if self._scalar_actions else np.array(actions))

    def _advance(self, actions: Any) -> TimeStep:
        # This runs at every step, so it touches the flags only where an episode starts or ends.
        restarts, self._last = self._last, [False] * self._size
        discount, first, last = self._ones.copy(), self._falses.copy(), self._falses.copy()
        observations, rewards, infos = [], [], []
        resetting, self._time = False, self._time + 1
        try:
            for index, env in enumerate(self._envs):
                if resetting := restarts[index]:
                    obs, info = env.reset(seed=self._seeds[index] if self._seeds else None)
                    reward: Any = 0.0
                    first[index], self._began[index] = True, self._time
                else:
                    obs, reward, terminated, truncated, info = env.step(actions[index])
                    if terminated or truncated:
                        self._last[index] = last[index] = True
                        discount[index] = not terminated
                        if not terminated and self._time - self._began[index] < self._limit:
                            self._warn_of_limit(self._time - self._began[index])
                observations.append(obs)
                rewards.append(reward)
                infos.append(info)
            resetting = resetting and all(restarts)
            masks = self._masks(observations, infos, discount) if self._spec.masked else None
            if masks is None:
                refuse_late_mask(self._spec.action_space, infos)
            return cast(Any, TimeStep)(  # Its fields hold NumPy arrays here.
                obs=self._stack(observations),
                reward=stack_rewards(rewards),
                discount=discount,
                first=first,
                last=last,
                action_mask=masks,
                info=self._info(infos, self._last),
            )
        except Exception as error:
            raise failure(self._spec.name, "reset" if resetting else "step", error) from error

    def _warn_of_limit(self, length: int) -> None:
        limit, self._limit = self._limit, 0
        warnings.warn(
            f"{self._spec.name} truncated an episode after {length} steps, before its "
            f"max_episode_steps of {limit}; if it has a limit of its own, raise that one too",
            stacklevel=1,
        )

    def _masks(self, observations: list[Any], infos: list[Any], discount: np.ndarray) -> np.ndarray:
        """An environment in a terminal state is not asked for its mask."""
        each = zip(observations, infos, self._asks, discount.tolist(), strict=True)
        masks = [
            find_mask(obs, info, ask) if goes_on else info.get(MASK)
            for obs, info, ask, goes_on in each
        ]
        return stack_masks(self._spec.action_space, masks, self._last)


def gymnasium_task(
    make: Callable[[int, bool], GymnasiumEnv],
    *,
    name: str,
    settings: Mapping[str, Any],
    kinds: int = 1,
) -> HostTask:
    """A task from `make(index, render)`, whose instances differ over the first `kinds` indices."""
    make_first = partial(make, 0, False)
    with closing(make_first()) as example:
        spec = replace(spec_of(example, name, settings), goals=goals_of(example, make_first))
    if kinds > 1:
        limit = longest_limit([partial(make, index, False) for index in range(kinds)])
        spec = replace(spec, max_episode_steps=limit)

    def start(seeds: Sequence[int], render: bool, first: int = 0) -> GymnasiumBatch:
        envs = [make(first + index, render) for index in range(len(seeds))]
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise UsageError("the factory returned one environment twice; make a new one each call")
        return GymnasiumBatch(spec, envs, seeds)

    is_own = is_users(type(example.unwrapped))
    return HostTask(
        spec.lineup.player_spec(spec) if spec.lineup else spec,
        start,
        fingerprint=partial(fingerprint_of, [make_first]) if is_own else None,
        divisible=True,
        thread_free=is_thread_free(example),
    )
