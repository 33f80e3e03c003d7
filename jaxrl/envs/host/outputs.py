"""Checks on what a task outside JAX returns, and its conversion to rows."""

import math
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from jaxrl.errors import EnvFailure
from jaxrl.spaces import array_dtype, mask_size
from jaxrl.types import PyTree

_BRIGHT = 16  # An image with no value above this was not scaled to 255.
_FIVE = "step must return (observation, reward, terminated, truncated, info)"
_KEYWORDS = "it must be declared as reset(self, *, seed=None, options=None)"
_OLD_GYM = {
    "(expected 5, got 4)": _FIVE,
    "unexpected keyword argument 'seed'": _KEYWORDS,
    "unexpected keyword argument 'options'": _KEYWORDS,
}


class BadOutput(ValueError):
    """A task's output is unusable. The message describes it, to follow "returned"."""


def failure(name: str, doing: str, error: Exception) -> EnvFailure:
    """One line on what went wrong in a task."""
    if isinstance(error, BadOutput):
        return EnvFailure(f"{name} returned {error} from {doing}")
    message = " ".join(str(error).split())
    for sign, fix in _OLD_GYM.items():
        if sign in message and doing in ("reset", "step"):
            return EnvFailure(f"{name} follows the old Gym interface ({message}); {fix}")
    frames = traceback.extract_tb(error.__traceback__)[1:][-1:]
    place = "".join(f" (at {one.filename.rpartition('/')[2]}:{one.lineno})" for one in frames)
    return EnvFailure(f"{name} raised {type(error).__name__} in {doing}: {message}{place}")


def observation_stacker(
    space: Space[Any], path: str = "observation"
) -> Callable[[Sequence[Any]], PyTree]:
    """A function from B raw observations to checked, fresh arrays, `[B, ...]`.

    The space is walked once, here, and not at every step.
    """
    if isinstance(space, spaces.Dict | spaces.Tuple):
        named = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        parts = {key: observation_stacker(part, f"{path}[{key!r}]") for key, part in named}
        as_tuple = isinstance(space, spaces.Tuple)

        def stack_parts(raws: Sequence[Any]) -> PyTree:
            try:
                columns = {key: [raw[key] for raw in raws] for key in parts}
            except (LookupError, TypeError):
                raise BadOutput(f"an {path} without all of the parts {list(parts)}") from None
            stacked = {key: stack(columns[key]) for key, stack in parts.items()}
            return tuple(stacked.values()) if as_tuple else stacked

        return stack_parts

    shape, dtype = space.shape, array_dtype(space)
    floats = dtype.kind == "f"
    is_code = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    low = space.start if is_code else 0  # type: ignore[attr-defined]
    high = low + (space.n if isinstance(space, spaces.Discrete) else getattr(space, "nvec", 0))

    def stack_leaf(raws: Sequence[Any]) -> np.ndarray:
        try:
            array = np.array(raws)
        except ValueError:
            raise BadOutput(f"an {path} whose shape varies, instead of {shape}") from None
        if array.shape[1:] != shape:
            raise BadOutput(f"an {path} of shape {array.shape[1:]} instead of {shape}")
        kind = array.dtype.kind
        if kind not in "fiub":
            raise BadOutput(f"an {path} that is not numeric")
        held = array if array.dtype is dtype else array.astype(dtype)
        # Counting is several times faster than `all` on a small array.
        if kind == "f" and np.count_nonzero(np.isfinite(held if floats else array)) < array.size:
            raise BadOutput(f"an {path} with NaN or infinity")
        if not floats and held is not array and _is_changed_by_cast(array, held):
            raise BadOutput(
                f"an {path} with the value {array[array != held][0]:.6g}, which its space's dtype, "
                f"{space.dtype}, cannot hold (declare the dtype that it has)"
            )
        if is_code and np.count_nonzero(outside := (held < low) | (held >= high)):
            raise BadOutput(f"an {path} with the value {held[outside][0]}, outside {space}")
        return held

    return stack_leaf


def _is_changed_by_cast(given: np.ndarray, held: np.ndarray) -> bool:
    """Pixels from 0 to 255 may come as floats, and lose nothing that matters."""
    if not np.count_nonzero(given != held):
        return False
    is_pixels = held.dtype == np.uint8 and given.ndim > 2 and given.max() > _BRIGHT
    return not (is_pixels and (np.abs(given - held) < 1).all())


def stack_rewards(rewards: Sequence[Any]) -> np.ndarray:
    """B raw rewards as float32 `[B]`. An array of one element counts as a number."""
    try:
        array = np.array(rewards, np.float32)
    except (TypeError, ValueError):
        array = np.concatenate([np.ravel(reward) for reward in rewards]).astype(np.float32)
    if array.size != len(rewards):
        raise BadOutput("a reward that is not a single number")
    if array.ndim != 1:
        array = array.ravel()
    if not math.isfinite(sum(array.tolist())):
        raise BadOutput("a reward that is NaN or infinite")
    return array


def flat_mask(space: Space[Any], mask: Any) -> np.ndarray:
    """An action mask in the form that Gymnasium's `space.sample` takes, or flat, as flat bools."""
    if isinstance(space, spaces.MultiBinary) and np.shape(mask) == space.shape:
        forced = np.ravel(mask)
        if forced.dtype == bool:  # Each says whether a switch may be on.
            return np.stack([np.ones_like(forced), forced], axis=-1).ravel()
        # 0 or 1 fixes a bit and 2 leaves it free.
        return np.stack([forced != 1, forced != 0], axis=-1).ravel()
    if isinstance(mask, tuple) and isinstance(space, spaces.MultiDiscrete):
        return np.concatenate([flat_mask(space, part) for part in mask])
    return np.asarray(mask, bool).ravel()


def stack_masks(
    space: Space[Any], infos: Sequence[Mapping[str, Any]], last: Sequence[bool]
) -> np.ndarray:
    """The masks in B infos, bool `[B, choices]`. Only a last row may lack one."""
    masks = np.ones((len(infos), mask_size(space)), bool)
    for index, info in enumerate(infos):
        if "action_mask" not in info:
            if last[index]:
                continue
            raise BadOutput("an info without the action_mask that its first one had")
        mask = flat_mask(space, info["action_mask"])
        if mask.size != masks.shape[1]:
            raise BadOutput(f"an action_mask of length {mask.size} instead of {masks.shape[1]}")
        if not last[index] and not mask.any():
            raise BadOutput("an action_mask with no legal action")
        masks[index] = mask
    return masks
