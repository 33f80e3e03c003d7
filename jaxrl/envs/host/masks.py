"""Action masks: where a Gymnasium task gives them, and in which forms."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from jaxrl.envs.host.layers import WithMembers, layers
from jaxrl.envs.host.outputs import BadOutput
from jaxrl.spaces import mask_size

MASK, _METHOD = "action_mask", "action_masks"


def mask_method(env: Any) -> Callable[[], Any] | None:
    """An environment's `action_masks`, if any. A vector environment's gives every member's mask."""
    if isinstance(base := env.unwrapped, WithMembers):
        return (lambda: base.call(_METHOD)) if all(base.call("has_wrapper_attr", _METHOD)) else None
    return next(filter(callable, (getattr(layer, _METHOD, None) for layer in layers(env))), None)


def find_mask(obs: Any, info: Mapping[str, Any], ask: Callable[[], Any] | None = None) -> Any:
    """The mask in the info; else in the observation, as PettingZoo has it; else that from `ask`."""
    if MASK in info:
        return info[MASK]
    if isinstance(obs, Mapping) and MASK in obs:
        return obs[MASK]
    return ask() if ask else None


def refuse_late_mask(space: Space[Any], infos: Iterable[Mapping[str, Any]]) -> None:
    """For a task whose first row had no mask, and so whose agent would ignore one."""
    if any(MASK in info for info in infos) and not isinstance(space, spaces.Box):
        raise BadOutput("an action_mask, which reset must then give too,")


def flat_mask(space: Space[Any], mask: Any) -> np.ndarray:
    """An action mask in the form that Gymnasium's `space.sample` takes, or flat, as flat bools."""
    if isinstance(space, spaces.MultiBinary) and np.shape(mask) == space.shape:
        forced = np.ravel(mask)
        if forced.dtype == bool:  # Each says whether a switch may be on.
            return np.stack([np.ones_like(forced), forced], axis=-1).ravel()
        # 0 or 1 fixes a bit and 2 leaves it free.
        return np.stack([forced != 1, forced != 0], axis=-1).ravel()
    if isinstance(mask, tuple | list) and isinstance(space, spaces.MultiDiscrete):
        return np.concatenate([flat_mask(space, part) for part in mask])
    return np.asarray(mask, bool).ravel()


def stack_masks(space: Space[Any], given: Sequence[Any], last: Sequence[bool]) -> np.ndarray:
    """B raw masks as bools, `[B, choices]`. Only that of a last row may be None."""
    masks = np.ones((len(given), mask_size(space)), bool)
    for index, raw in enumerate(given):
        if raw is None:
            if last[index]:
                continue
            raise BadOutput("an info without the action_mask that its first one had")
        mask = flat_mask(space, raw)
        if mask.size != masks.shape[1]:
            raise BadOutput(f"an action_mask of length {mask.size} instead of {masks.shape[1]}")
        if not last[index] and not mask.any():
            raise BadOutput("an action_mask with no legal action")
        masks[index] = mask
    return masks


def warn_of_mask(space: Space[Any], mask: Any) -> None:
    """Warn of a MultiBinary mask that fixes every switch, which is seldom what was meant."""
    is_per_switch = isinstance(space, spaces.MultiBinary) and np.shape(mask) == space.shape
    if is_per_switch and np.asarray(mask).dtype != bool and np.max(mask) < 2:
        warnings.warn(
            "the task's action mask fixes every switch, since 0 and 1 force one and only 2 leaves "
            "it free; to say which switches may be on, give bools",
            stacklevel=1,
        )
