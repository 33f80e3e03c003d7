"""Which entries of a Gymnasium task's dict observation an agent is shown, and as what."""

import sys
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from jaxrl.envs.host.masks import GymnasiumEnv

_MINIGRID_STATES = 4  # A door has three, and in a full view the agent has four directions.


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


def is_minigrid(env: GymnasiumEnv) -> bool:
    """Whether this is one of MiniGrid's tasks, or is built on them."""
    module = sys.modules.get("minigrid.minigrid_env")
    return module is not None and isinstance(env.unwrapped, module.MiniGridEnv)


def with_minigrid_codes(space: spaces.Dict, obs: Mapping[str, Any]) -> Space[Any]:
    """The space with MiniGrid's image as what it is: each cell's object, colour and state.

    MiniGrid declares these codes as pixels. An image that a wrapper has made of real ones stays.
    """
    constants = sys.modules["minigrid.core.constants"]
    counts = len(constants.OBJECT_TO_IDX), len(constants.COLOR_TO_IDX), _MINIGRID_STATES
    image = np.asarray(obs.get("image"))
    if image.shape[2:] != (len(counts),) or image.dtype != np.uint8 or (image >= counts).any():
        return space
    codes = spaces.MultiDiscrete(np.broadcast_to(counts, image.shape))
    return spaces.Dict(list((space.spaces | {"image": codes}).items()))
