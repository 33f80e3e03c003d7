"""The one gate of host tasks. Whatever the route, a task's spec is read and checked here."""

import functools
import sys
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from gymnasium import Space, spaces

from jaxrl.envs.host.layers import GymnasiumEnv, check_wrappers, layers, time_limit
from jaxrl.envs.host.masks import MASK, find_mask, mask_method, warn_of_mask
from jaxrl.envs.host.outputs import USUAL_INFO, BadOutput, blamed, observation_stacker
from jaxrl.envs.host.pettingzoo import ParallelAsGymnasium
from jaxrl.envs.wrappers import checked_info_names, privileged_entries
from jaxrl.errors import UsageError
from jaxrl.spaces import space_tree
from jaxrl.types import EnvSpec

_ACTION_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_LARGEST_CODE, _WIDEST_GRID = 15, 35
# MiniGrid's objects, colours and states. In a full view, the agent's states are four directions.
_MINIGRID_CODES = 11, 6, 4


def spec_of(env: GymnasiumEnv, name: str, settings: Mapping[str, Any]) -> EnvSpec:
    """An environment's spec, once it has passed the checks. One reset shows if it has masks."""
    check_wrappers(env)
    _redirect_mujoco_warnings()
    space, limit = without_text(env.observation_space, name), time_limit(env)
    check_spaces(space, env.action_space)
    with blamed(name, "reset"):
        match env.reset(seed=0):
            case obs, Mapping() as info:
                mask = find_mask(obs, info, mask_method(env))
            case _:
                raise BadOutput("something other than (observation, info), where info is a dict,")
        if space is not env.observation_space:
            space = _with_minigrid_codes(space, obs)  # type: ignore[arg-type]
        jax.tree.map(_warn_of_values, space_tree(space), observation_stacker(space)([obs]))
    warn_of_mask(env.action_space, mask)
    ported = getattr(getattr([*layers(env)][-1], "task", None), "spec", None)
    lineup = env.unwrapped.lineup if isinstance(env.unwrapped, ParallelAsGymnasium) else None
    returns = lineup.returns_as_info(lineup.names) if lineup else ()
    return EnvSpec(
        lineup=lineup,
        observation_space=space,
        action_space=env.action_space,
        name=name,
        max_episode_steps=limit,
        masked=(MASK in info or mask is not None) and not isinstance(env.action_space, spaces.Box),
        settings=settings,
        info=checked_info_names([*USUAL_INFO, *settings.get("log_info", ()), *returns]),
        critic_only=getattr(ported, "critic_only", privileged_entries(space)),
    )


def check_spaces(observation_space: Space[Any], action_space: Space[Any]) -> None:
    """Refuse, by name, the spaces that no agent can use."""
    space_tree(observation_space)
    if not isinstance(action_space, _ACTION_SPACES):
        raise UsageError(
            f"{type(action_space).__name__} actions are not supported; "
            "use Box, Discrete, MultiDiscrete or MultiBinary"
        )


def without_text(space: Space[Any], name: str) -> Space[Any]:
    """The space less its text entries, of which a note tells. Rows then leave them out."""
    if not isinstance(space, spaces.Dict):
        return space
    texts = [key for key, part in space.items() if np.dtype(part.dtype).kind in "US"]
    if len(texts) == len(space):
        return space
    for key in texts:
        warnings.warn(
            f"{name}'s observation entry {key!r} is text, so it is left out", stacklevel=1
        )
    kept = {key: without_text(part, name) for key, part in space.items() if key not in texts}
    is_same = not texts and all(part is space[key] for key, part in kept.items())
    return space if is_same else spaces.Dict(list(kept.items()))


def _with_minigrid_codes(space: spaces.Dict, obs: Mapping[str, Any]) -> Space[Any]:
    """The space with MiniGrid's image as what it is: each cell's object, colour and state.

    MiniGrid declares these codes as pixels. An image that a wrapper has made of real ones stays.
    """
    image, counts = np.asarray(obs.get("image")), _MINIGRID_CODES
    is_minigrids = (
        "mission" in obs and image.shape[2:] == (len(counts),) and image.dtype == np.uint8
    )
    if not is_minigrids or (image >= counts).any():
        return space
    codes = spaces.MultiDiscrete(np.broadcast_to(counts, image.shape))
    return spaces.Dict(list((space.spaces | {"image": codes}).items()))


def _warn_of_values(space: Space[Any], values: np.ndarray) -> None:
    if not isinstance(space, spaces.Box):
        return
    outside = (values < space.low - 1e-6 * abs(values)) | (values > space.high + 1e-6 * abs(values))
    if outside.any():
        warnings.warn(
            f"the task's first observation holds {values[outside][0]:.6g}, outside {space}",
            stacklevel=1,
        )
    is_small_image = len(space.shape) > 1 and max(space.shape) <= _WIDEST_GRID
    is_bytes = space.dtype == np.uint8 and space.high.max() == 255
    if is_small_image and is_bytes and 0 < values.max() <= _LARGEST_CODE:
        warnings.warn(
            f"the task's first observation holds small codes (at most {values.max()}), but its "
            "space is uint8 up to 255, so they are divided by 255 like pixels; declare their true "
            "bound, or wrap the task in gymnasium.wrappers.DtypeObservation(env, np.float32)",
            stacklevel=1,
        )


def _redirect_mujoco_warnings() -> None:
    """Without a handler, MuJoCo appends them to MUJOCO_LOG.TXT in the working folder."""
    mujoco = sys.modules.get("mujoco")
    if mujoco is not None and mujoco.get_mju_user_warning() is None:
        say_once = functools.cache(lambda message: print(f"MuJoCo: {message}", file=sys.stderr))
        mujoco.set_mju_user_warning(say_once)
