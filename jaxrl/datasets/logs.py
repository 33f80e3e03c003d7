"""The one table of episodes, which every kind of data set is read into."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxrl.errors import UsageError
from jaxrl.limits import free_memory
from jaxrl.types import EnvSpec, PyTree

COPIES_WHILE_READING = 3


@dataclass(frozen=True, kw_only=True)
class Log:
    """Episodes one after another, with the values that the file has.

    Attributes:
        observations: T+1 for each episode of T steps, `[steps + episodes, ...]`.
        masks: The legal actions at each of those, if they were logged.
        actions: `[steps, ...]`.
        rewards: `[steps]`.
        lengths: Each episode's T.
        terminated: Whether each episode ended in a terminal state, and not at a time limit.
        timed_out: Whether it is marked as having run out of time.
        played: Its steps, with any last one that is left out since where it led is unknown.
    """

    observations: PyTree
    masks: np.ndarray | None
    actions: np.ndarray
    rewards: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    timed_out: np.ndarray
    played: np.ndarray

    def are_whole(self, limit: int | None) -> np.ndarray:
        """Which episodes were played to an end. The others, which logging cut short, are fragments.

        Args:
            limit: The task's time limit. Episodes that show the log's own overrule it.
        """
        longest = self.played.max()
        if (self.timed_out & (self.played == longest)).sum() > 1:
            limit = longest
        whole = self.terminated | (self.played >= limit if limit else self.timed_out)
        return whole if whole.any() else ~whole  # type: ignore[no-any-return]


@dataclass(frozen=True, kw_only=True)
class Source:
    """A data set that has been found, and whose steps may not have been read yet.

    Attributes:
        name: What messages call it.
        location: What a run records, to find it again.
        spec: Its spaces.
        declares_spaces: Whether the file states them. If not, they are guessed from its values.
        task: Gives the name and the settings of the task that it was logged on, or raises a
            `UsageError` that says why they are not known.
        wrappers: The names of those that changed its task while it was logged.
        read: Gives its steps, with their masks if it is asked for them.
    """

    name: str
    location: str
    spec: EnvSpec
    declares_spaces: bool
    task: Callable[[], tuple[str, Mapping[str, Any]]]
    read: Callable[[bool], Log]
    wrappers: tuple[str, ...] = ()


def check_fits(size: float) -> None:
    """Refuse to read more bytes than memory holds while they are put in order."""
    if (needed := COPIES_WHILE_READING * size) > (free := free_memory()):
        raise UsageError(
            f"it is too large for memory: reading it takes about {needed / 1e9:.3g} GB, and "
            f"{free / 1e9:.3g} GB are free; use fewer episodes, or a larger machine"
        )
