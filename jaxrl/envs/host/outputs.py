"""Checks on what a task outside JAX returns, and its conversion to rows."""

import math
import os
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import gymnasium
import jax
import numpy as np
from gymnasium import Space, spaces

from jaxrl.errors import EnvFailure, UsageError, missing_extra
from jaxrl.spaces import array_dtype
from jaxrl.types import COST, EnvSpec, PyTree

# Many tasks give these only when they are true, so a missing one counts as 0.
USUAL_INFO = "is_success", "success", COST
_OURS = os.path.dirname(os.path.dirname(__file__))  # An error's place is sought outside it.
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
    frames = [x for x in traceback.extract_tb(error.__traceback__) if _OURS not in x.filename][-1:]
    place = "".join(f" (at {one.filename.rpartition('/')[2]}:{one.lineno})" for one in frames)
    return EnvFailure(f"{name} raised {type(error).__name__} in {doing}: {message}{place}")


@contextmanager
def blamed(name: str, doing: str) -> Iterator[None]:
    """Report an error inside this context as the `failure` of a task."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        raise failure(name, doing, error) from error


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


def convert_observation(space: Space[Any], raw: Any) -> PyTree:
    """One raw observation as a `TimeStep` holds it: NumPy arrays, without a batch axis."""
    try:
        return jax.tree.map(lambda leaf: leaf[0, ...], observation_stacker(space)([raw]))
    except BadOutput as error:
        raise UsageError(f"got {error}; pass one observation as the task gives it") from None


def _is_changed_by_cast(given: np.ndarray, held: np.ndarray) -> bool:
    """Pixels from 0 to 255 may come as floats, and lose nothing that matters."""
    if not np.count_nonzero(given != held):
        return False
    is_pixels = held.dtype == np.uint8 and given.ndim > 2 and given.max() > _BRIGHT
    return not (is_pixels and (np.abs(given - held) < 1).all())


def stack_rewards(rewards: Sequence[Any] | np.ndarray) -> np.ndarray:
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


def _info_number(name: str, info: Mapping[str, Any], *, is_last: bool) -> float | None:
    """An entry of an info, or None if it has no such number. One that is logged must be finite."""
    value = np.asarray(info.get(name))
    is_number = value.size == 1 and value.dtype.kind in "biuf"
    if is_number and (math.isfinite(value.item()) or not is_last):
        return float(value.item())
    if name in USUAL_INFO or not is_last:
        return None
    if name not in info:
        raise BadOutput(f"a last info without {name!r}, which log_info names (it has {list(info)})")
    raise BadOutput(f"an info[{name!r}] that is not one finite number")


class Batch:
    """What every `HostBatch` shares: an instance for each seed, inside the environments `envs`.

    An instance resets on the step after its last row. The seeds are used once.

    Attributes:
        reported: The names in the task's info that some step has given.
    """

    def __init__(self, spec: EnvSpec, envs: Sequence[Any], seeds: Sequence[int]) -> None:
        self._spec, self._envs, self._size = spec, envs, len(seeds)
        self._seeds: Sequence[int] | None = seeds
        self._stack = observation_stacker(spec.observation_space)
        self._no_info = dict.fromkeys(spec.info, np.zeros(len(seeds), np.float32))
        self.reported = set(spec.info) - set(USUAL_INFO)

    def reseed(self, seeds: Sequence[int]) -> None:
        """Give the next reset these seeds."""
        self._seeds = seeds

    def keeping(self, kept: np.ndarray) -> Self:
        """Show only these indices of a vector observation from now on."""
        stack = self._stack
        self._stack = lambda raws: stack(raws)[:, kept]
        return self

    def render(self) -> np.ndarray:
        """A picture of each instance, uint8 `[B, H, W, 3]`."""
        with blamed(name := self._spec.name, "render"):
            try:
                frames = self._draw()[: self._size]
            except gymnasium.error.DependencyNotInstalled as error:
                raise missing_extra(f"drawing {name}", "video") from error
        if not all(isinstance(frame, np.ndarray) and frame.ndim == 3 for frame in frames):
            raise UsageError(f"{name} gives no pictures; it needs render_mode='rgb_array'")
        return np.array(frames, np.uint8)

    def close(self) -> None:
        for env in self._envs:
            env.close()
        self._envs = []  # Native ones stop their threads when they are collected.

    def _draw(self) -> Any:
        return [env.render() for env in self._envs]

    def _info(self, infos: Sequence[Mapping[str, Any]], last: Sequence[bool]) -> Any:
        """Each name's values, `[B]`, from the instances' infos; 0 where one does not give it."""
        columns = self._no_info
        if not (any(infos) or any(last)):
            return columns or None
        for name in self._no_info:
            for index, info in enumerate(infos):
                is_read = name in info or last[index]
                if is_read and (value := _info_number(name, info, is_last=last[index])) is not None:
                    if columns[name] is self._no_info[name]:
                        columns = columns | {name: columns[name].copy()}
                    columns[name][index] = value
                    self.reported.add(name)
        return columns or None
