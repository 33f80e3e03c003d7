"""Which of the quantities that stopped being finite was the cause."""

from collections.abc import Mapping
from dataclasses import dataclass

from jaxrl.types import PROBE

INPUTS = ("observation", "reward")
_VALUES = ("q_value", "value", "td_error")


@dataclass(frozen=True)
class Divergence:
    """The first iteration at which a quantity was not finite."""

    iteration: int
    quantity: str


def first_fault(went_bad: Mapping[str, int], *, is_healthy: bool) -> Divergence | None:
    """The earliest of the quantities that went bad, each at an iteration.

    Where the weights are healthy, a metric that only describes the run cannot end it.
    """
    ends_a_run = (*INPUTS, *_VALUES, "gradient_norm")
    counted = [x for x in went_bad if x in ends_a_run or x.endswith("loss") or not is_healthy]
    has_probes = any(name.startswith(PROBE) for name in counted)
    name = min(counted, key=lambda x: (went_bad[x], _place(x, has_probes)), default=None)
    if name is None:
        return None
    return Divergence(went_bad[name], name.split(":", 2)[2] if name.startswith(PROBE) else name)


def _place(name: str, has_probes: bool) -> tuple[int, ...]:
    """Where a quantity comes in an update: the critics or the only network, and then the actor."""
    if name in INPUTS:
        return 0, INPUTS.index(name)
    if name.startswith(PROBE):
        _, rank, place = name.split(":", 2)
        if place.startswith("the layer"):
            return 1, int(rank)
        return 3 + place.startswith("the gradient of actor/"), 3, int(rank)
    if name in _VALUES:
        return 2, _VALUES.index(name)
    stage, name = 3 + name.startswith("actor_"), name.removeprefix("actor_")
    if name.endswith("gradient_norm"):  # A probe would say more.
        return 5 if has_probes else stage, 4, len(name)
    return stage, 2 if name == "loss" else not name.endswith("loss")
