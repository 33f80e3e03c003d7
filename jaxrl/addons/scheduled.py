"""An agent whose float settings change over a run.

It is built anew inside the trace from each step's values, so no part needs to know of schedules.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl import schedules
from jaxrl.curves import Curve
from jaxrl.errors import UsageError
from jaxrl.settings import Setting
from jaxrl.types import Metrics, PyTree, Rollout, Step, TimeStep

Schedule = str | Callable[[Step], Any]

_POINTS_CHECKED = 100


def _step(iteration: Any) -> Step:
    return Step(iteration=jnp.int32(iteration), iterations=jnp.int32(_POINTS_CHECKED), size=1)


def value_at(schedule: Schedule, step: Step) -> Array:
    """That of a function or of the text of a `Curve`."""
    if callable(schedule):
        return jnp.asarray(schedule(step), jnp.float32).reshape(())
    curve = Curve.read("", schedule)
    return getattr(schedules, curve.shape)(step.fraction, curve.start, curve.end, curve.over)  # type: ignore[no-any-return]


def ends_of(setting: Setting, schedule: Schedule) -> tuple[Any, Any]:
    """A schedule's first and last value. A function is refused if it leaves the setting's range."""
    if isinstance(schedule, str):
        curve = Curve.read(setting.name, schedule)
        return curve.start, curve.end
    try:
        with jax.ensure_compile_time_eval():
            values = jax.vmap(lambda i: value_at(schedule, _step(i)))(jnp.arange(_POINTS_CHECKED))
            ends: Any = values[0], value_at(schedule, Step.final())
    except (TypeError, AttributeError) as error:
        raise UsageError(
            f"the schedule of {setting.name} must give one number for a jaxrl.Step, as "
            f"`lambda step: 1 - step.fraction` does, and branch by jnp.where "
            f"({str(error).partition(chr(10))[0]})"
        ) from error
    with suppress(jax.errors.ConcretizationTypeError):  # It may hold a float of a sweep.
        for value in values.tolist():
            setting.check(value)
        ends = tuple(map(float, ends))
    return ends  # type: ignore[no-any-return]


@dataclass(frozen=True, kw_only=True)
class Scheduled:
    """It acts and learns as the agent of each step does. All else is that of the last one.

    Attributes:
        inner: The agent at the start, which makes the first state.
        final: The agent at the end.
        schedules: By setting.
        build: Makes the agent from a step and the settings' values there.
    """

    inner: Any
    final: Any
    settings: Mapping[str, Any]
    schedules: Mapping[str, Schedule]
    build: Callable[[Step, Mapping[str, Any]], Any] = field(compare=False)

    @staticmethod
    def of(
        build: Callable[[Step, Mapping[str, Any]], Any],
        schedules: Mapping[str, Schedule],
        declared: Mapping[str, Setting],
    ) -> "Scheduled":
        """The agent that `build` makes at each step, from the values of these schedules."""
        ends = {name: ends_of(declared[name], one) for name, one in schedules.items()}
        inner = build(_step(0), {name: first for name, (first, _) in ends.items()})
        final = build(Step.final(), {name: last for name, (_, last) in ends.items()})
        return Scheduled(
            inner=inner, final=final, settings=inner.settings, schedules=schedules, build=build
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "final":  # Copying asks for these of an empty object.
            raise AttributeError(name)
        return getattr(self.inner if name in ("init", "with_dataset") else self.final, name)

    def act(
        self, key: Array, policy: PyTree, memory: PyTree, row: TimeStep, step: Step, **how: bool
    ) -> Any:
        return self.build(step, self._values(step)).act(key, policy, memory, row, step, **how)

    def learn(
        self, key: Array, state: PyTree, rollout: Rollout, step: Step
    ) -> tuple[PyTree, Metrics]:
        """Each scheduled setting is logged, unless the agent has a metric of its name."""
        values = self._values(step)
        state, metrics = self.build(step, values).learn(key, state, rollout, step)
        return state, values | metrics

    def _values(self, step: Step) -> dict[str, Array]:
        return {name: value_at(one, step) for name, one in self.schedules.items()}
