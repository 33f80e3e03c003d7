"""Masks that a Gymnasium task gives elsewhere than in `info["action_mask"]`."""

from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium import spaces

GymnasiumEnv = gymnasium.Env[Any, Any]
_MASK, _METHOD = "action_mask", "action_masks"


class _MaskInInfo(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Puts `read(observation)` in each info, unless it has a mask or the episode is over."""

    def __init__(self, env: GymnasiumEnv, read: Callable[[Any], Any]) -> None:
        super().__init__(env)
        self._read = read

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**options)
        return obs, self._masked(obs, info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated, truncated, info if terminated else self._masked(obs, info)

    def _masked(self, obs: Any, info: dict[str, Any]) -> dict[str, Any]:
        return info if _MASK in info else {**info, _MASK: self._read(obs)}


def observes_mask(space: gymnasium.Space[Any]) -> bool:
    """Whether observations hold a mask, as PettingZoo's and RLlib's do."""
    return isinstance(space, spaces.Dict) and _MASK in space.spaces


def with_mask_in_info(env: GymnasiumEnv) -> GymnasiumEnv:
    """The environment, wrapped if its observations or its `action_masks()` method give a mask."""
    if observes_mask(env.observation_space):
        return _MaskInInfo(env, lambda obs: obs[_MASK])
    if env.has_wrapper_attr(_METHOD) and callable(method := env.get_wrapper_attr(_METHOD)):
        return _MaskInInfo(env, lambda _: method())
    return env
