"""What a Gymnasium task reports of an episode in `info`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from jaxrl.envs.host.outputs import BadOutput
from jaxrl.envs.wrappers import CommonSettings, checked_info_names
from jaxrl.settings import About, settings_of

# Many tasks give these only when they are true, so a missing one counts as 0.
_BY_DEFAULT = "is_success", "success"


@dataclass(frozen=True, kw_only=True)
class GymnasiumSettings(CommonSettings):
    """What `make_env` takes for any Gymnasium task."""

    log_info: Annotated[
        tuple[str, ...], About("Entries of an episode's last info to log, besides its success")
    ] = ()


GYMNASIUM_SETTINGS = settings_of(GymnasiumSettings)


def info_names(settings: Mapping[str, Any]) -> tuple[str, ...]:
    """The entries that a task with these settings may report."""
    return checked_info_names([*_BY_DEFAULT, *settings.get("log_info", ())])


class InfoReader:
    """Reads the named entries on the last step of each episode. On other steps they are 0.

    Attributes:
        reported: The names that some episode has given.
    """

    def __init__(self, names: Sequence[str], size: int) -> None:
        self._nothing = dict.fromkeys(names, np.zeros(size, np.float32))
        self.reported = set(names) - set(_BY_DEFAULT)

    def __call__(self, endings: Mapping[int, Mapping[str, Any]]) -> dict[str, Any] | None:
        """Each name's values, `[B]`, given the info of each instance whose episode has ended."""
        columns = self._nothing
        for index, info in endings.items():
            for name in self._nothing:
                if (value := self._number(name, info)) is not None:
                    columns = columns | {name: columns[name].copy()}
                    columns[name][index] = value
                    self.reported.add(name)
        return columns or None

    @staticmethod
    def _number(name: str, info: Mapping[str, Any]) -> float | None:
        value = np.asarray(info.get(name))
        if value.size == 1 and value.dtype.kind in "biuf" and math.isfinite(value.item()):
            return float(value.item())
        if name in _BY_DEFAULT:
            return None
        if name not in info:
            raise BadOutput(
                f"a last info without {name!r}, which log_info names (it has {list(info)})"
            )
        raise BadOutput(f"an info[{name!r}] that is not one finite number")
