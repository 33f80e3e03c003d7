"""Plain Gymnasium environments, stepped in one tight loop."""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any, cast

import gymnasium
import jax
import numpy as np
from gymnasium import Space, spaces

from jaxrl.envs.host.as_gymnasium import AsGymnasium
from jaxrl.envs.host.entries import is_minigrid, with_minigrid_codes, without_text
from jaxrl.envs.host.goals import goals_of
from jaxrl.envs.host.info import InfoReader, info_names
from jaxrl.envs.host.inspection import (
    check_wrappers,
    fingerprint_of,
    first_info,
    is_thread_free,
    warn_of_mask,
)
from jaxrl.envs.host.masks import GymnasiumEnv, with_mask_in_info
from jaxrl.envs.host.outputs import (
    BadOutput,
    failure,
    observation_stacker,
    stack_masks,
    stack_rewards,
)
from jaxrl.envs.host.task import HostTask
from jaxrl.errors import UsageError, missing_extra
from jaxrl.fingerprints import is_users
from jaxrl.spaces import space_tree
from jaxrl.types import EnvSpec, PyTree, TimeStep

_ACTION_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def convert_observation(space: Space[Any], raw: Any) -> PyTree:
    """One raw observation as a `TimeStep` holds it: NumPy arrays, without a batch axis."""
    try:
        return jax.tree.map(lambda leaf: leaf[0, ...], observation_stacker(space)([raw]))
    except BadOutput as error:
        raise UsageError(f"got {error}; pass one observation as the task gives it") from None


def check_spaces(observation_space: Space[Any], action_space: Space[Any]) -> None:
    """Refuse, by name, the spaces that no agent can use."""
    space_tree(observation_space)
    if not isinstance(action_space, _ACTION_SPACES):
        raise UsageError(
            f"{type(action_space).__name__} actions are not supported; "
            "use Box, Discrete, MultiDiscrete or MultiBinary"
        )


def stack_pictures(name: str, draw: Callable[[], Sequence[Any]]) -> np.ndarray:
    """The pictures that `draw` gives, uint8 `[B, H, W, 3]`."""
    try:
        frames = draw()
    except gymnasium.error.DependencyNotInstalled as error:
        raise missing_extra(f"drawing {name}", "video") from error
    except Exception as error:
        raise failure(name, "render", error) from error
    if not all(isinstance(frame, np.ndarray) and frame.ndim == 3 for frame in frames):
        raise UsageError(f"{name} gives no pictures; it needs render_mode='rgb_array'")
    return np.array(frames, np.uint8)


class GymnasiumBatch:
    """Environments that reset on the step after their last row. The seeds are used once."""

    def __init__(self, spec: EnvSpec, envs: Sequence[GymnasiumEnv], seeds: Sequence[int]) -> None:
        self._spec, self._envs = spec, envs
        self._seeds: Sequence[int | None] = seeds
        self._stack = observation_stacker(spec.observation_space)
        self._scalar_actions = isinstance(spec.action_space, spaces.Discrete)
        self._last = [True] * len(envs)
        self._read_info = InfoReader(spec.info, len(envs))
        self.reported = self._read_info.reported
        self._ones, self._falses = np.ones(len(envs), np.float32), np.zeros(len(envs), bool)

    def reseed(self, seeds: Sequence[int]) -> None:
        """Give the next reset these seeds."""
        self._seeds = seeds

    def reset(self) -> TimeStep:
        self._last = [True] * len(self._envs)
        row = self._advance([None] * len(self._envs))
        self._seeds = [None] * len(self._envs)
        return row

    def step(self, actions: Any) -> TimeStep:
        # A copy either way, since an environment may keep its action or write to it.
        return self._advance(actions.tolist() if self._scalar_actions else np.array(actions))

    def _advance(self, actions: Any) -> TimeStep:
        # This runs at every step, so it touches the flags only where an episode starts or ends.
        restarts, self._last = self._last, [False] * len(self._envs)
        discount, first, last = self._ones.copy(), self._falses.copy(), self._falses.copy()
        observations, rewards, infos, endings = [], [], [], {}
        resetting = False
        try:
            for index, env in enumerate(self._envs):
                if resetting := restarts[index]:
                    obs, info = env.reset(seed=self._seeds[index])
                    reward: Any = 0.0
                    first[index] = True
                else:
                    obs, reward, terminated, truncated, info = env.step(actions[index])
                    if terminated or truncated:
                        self._last[index] = last[index] = True
                        discount[index], endings[index] = not terminated, info
                observations.append(obs)
                rewards.append(reward)
                infos.append(info)
            resetting = resetting and all(restarts)
            spec, row = self._spec, cast(Any, TimeStep)  # Its fields hold NumPy arrays here.
            masks = stack_masks(spec.action_space, infos, self._last) if spec.masked else None
            return row(
                obs=self._stack(observations),
                reward=stack_rewards(rewards),
                discount=discount,
                first=first,
                last=last,
                action_mask=masks,
                info=self._read_info(endings),
            )
        except Exception as error:
            raise failure(self._spec.name, "reset" if resetting else "step", error) from error

    def render(self) -> np.ndarray:
        return stack_pictures(self._spec.name, lambda: [env.render() for env in self._envs])

    def close(self) -> None:
        for env in self._envs:
            env.close()


def _time_limit(env: GymnasiumEnv) -> int | None:
    """The shortest limit among an environment's wrappers."""
    limits = []
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        if isinstance(env, gymnasium.wrappers.Autoreset):
            raise UsageError("jaxrl resets environments itself; remove the Autoreset wrapper")
        env = env.env
    if isinstance(env, AsGymnasium) and env.task.spec.max_episode_steps is not None:
        limits.append(env.task.spec.max_episode_steps)
    return min(limits, default=None)


def _redirect_mujoco_warnings() -> None:
    """Without a handler, MuJoCo appends them to MUJOCO_LOG.TXT in the working folder."""
    mujoco = sys.modules.get("mujoco")
    if mujoco is not None and mujoco.get_mju_user_warning() is None:
        say_once = functools.cache(lambda message: print(f"MuJoCo: {message}", file=sys.stderr))
        mujoco.set_mju_user_warning(say_once)


def gymnasium_task(
    make: Callable[[int, bool], GymnasiumEnv], *, name: str, settings: Mapping[str, Any]
) -> HostTask:
    """A task from `make(index, render)`. One reset of one instance shows whether it has masks."""
    with closing(bare := make(0, False)):
        env = with_mask_in_info(bare)
        check_wrappers(env)
        _redirect_mujoco_warnings()
        space = without_text(env.observation_space, name)
        check_spaces(space, env.action_space)
        try:
            returned, limit = bare.reset(seed=0), _time_limit(env)
            if space is not env.observation_space and is_minigrid(env):
                space = with_minigrid_codes(space, returned[0])  # type: ignore[arg-type]
                limit = limit or env.unwrapped.max_steps  # type: ignore[attr-defined]
            info = first_info(space, returned)
            info = info if env is bare else env.reset(seed=0)[1]
            masked = "action_mask" in info and not isinstance(env.action_space, spaces.Box)
        except UsageError:
            raise
        except Exception as error:
            raise failure(name, "reset", error) from error
        warn_of_mask(env.action_space, info.get("action_mask"))
        spec = EnvSpec(
            observation_space=space,
            action_space=env.action_space,
            name=name,
            max_episode_steps=limit,
            masked=masked,
            settings=settings,
            info=info_names(settings),
            goals=goals_of(bare, functools.partial(make, 0, False)),
        )

    def start(seeds: Sequence[int], render: bool, first: int = 0) -> GymnasiumBatch:
        envs = [with_mask_in_info(make(first + index, render)) for index in range(len(seeds))]
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise UsageError("the factory returned one environment twice; make a new one each call")
        return GymnasiumBatch(spec, envs, seeds)

    describe = functools.partial(fingerprint_of, [lambda: make(0, False)])
    is_own = is_users(type(bare.unwrapped))
    return HostTask(
        spec,
        start,
        fingerprint=describe if is_own else None,
        divisible=True,
        thread_free=is_thread_free(bare),
    )
