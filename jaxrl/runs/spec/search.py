"""What a sweep varies: a grid, random draws, Optuna's suggestions or a population."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxrl.errors import UsageError, import_extra, unknown
from jaxrl.runs.spec.keywords import decoded, encoded
from jaxrl.runs.spec.options import MOST_RUNS, RunOptions
from jaxrl.runs.spec.values import guess, read_number, read_value, respell, split_list
from jaxrl.settings import Setting

Point = dict[str, Any]
TASK = "env."  # Begins the name of a task's setting.

_SCALES = ("uniform", "log")
_MOST_CORNERS = 1024
_DIGITS = 6  # Of a drawn value, so that it can be typed again.
_CHANCE_OF_REDRAW, _FACTORS = 0.25, (0.8, 1.2)
_DISCOUNTS = ("gamma", "gae_lambda", "trace_decay")  # What matters is their distance from 1.


def of_task(point: Mapping[str, Any]) -> dict[str, Any]:
    """The task's settings at a point, under their own names."""
    return {name.removeprefix(TASK): x for name, x in point.items() if name.startswith(TASK)}


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`, even on a "uniform" or a "log" scale."""

    scale: str
    low: float
    high: float
    whole: bool

    def __str__(self) -> str:
        return f"{self.scale}:{self.low}:{self.high}"

    def draw(self, random: np.random.Generator) -> float:
        """One value."""
        ends = self.low, self.high + self.whole
        if self.scale == "log":
            return self.tidy(math.exp(random.uniform(*np.log(ends))))
        return self.tidy(random.uniform(*ends))

    def tidy(self, value: float) -> float:
        """A value of the setting's type, within the range."""
        value = math.floor(value) if self.whole else float(f"{value:.{_DIGITS}g}")
        return min(max(value, self.low), self.high)


@dataclass(frozen=True, kw_only=True)
class Search:
    """Every combination of `grid`, times samples of `random`. With neither there is one point."""

    grid: Mapping[str, Sequence[Any]]
    random: Mapping[str, Range | Sequence[Any]]

    @staticmethod
    def read(
        grid: Any, random: Any, declared: Mapping[str, Setting | None], options: RunOptions
    ) -> "Search":
        """Check names, values and size. A declared setting of None takes any value."""
        axes = {name: _values(name, declared[name], x) for name, x in _named(grid, declared)}
        drawn = {name: _draws(name, declared[name], x) for name, x in _named(random, declared)}
        if twice := axes.keys() & drawn:
            raise UsageError(f"{min(twice)} is in both grid and random; remove one")
        if options.sampler == "optuna" and (axes or not drawn):
            raise UsageError("optuna searches the random settings alone; move the grid's there")
        if options.sampler == "pbt":
            _check_population(axes, drawn, declared, options)
        elif options.exploit_every is not None:
            raise UsageError("exploit_every has no effect without sampler pbt; remove it")
        points = math.prod(map(len, axes.values())) * (options.samples if drawn else 1)
        if points * options.seeds > MOST_RUNS:
            raise UsageError(
                f"{points} settings x {options.seeds} seeds are more than the {MOST_RUNS} runs "
                "that a sweep may have; use fewer values, or a random search"
            )
        return Search(grid=axes, random=drawn)

    @property
    def names(self) -> list[str]:
        """The settings that vary."""
        return [*self.grid, *self.random]

    def to_config(self) -> dict[str, Any]:
        """The entries of a config that give this search."""
        random = {name: str(x) if isinstance(x, Range) else x for name, x in self.random.items()}
        return {name: x for name, x in {"grid": self.grid, "random": random}.items() if x}

    def points(self, options: RunOptions) -> list[Point]:
        """The grid's combinations in order, each with every sample."""
        random = np.random.default_rng(options.seed)
        samples = [
            {name: _draw(prior, random) for name, prior in self.random.items()}
            for _ in range(options.samples if self.random else 1)
        ]
        cells = itertools.product(*self.grid.values())
        return [dict(zip(self.grid, cell, strict=True)) | one for cell in cells for one in samples]

    def corners(self) -> list[Point]:
        """The combinations of the random settings' choices and ends, which a sampler may reach."""
        ends = [(x.low, x.high) if isinstance(x, Range) else x for x in self.random.values()]
        cells = itertools.islice(itertools.product(*ends), _MOST_CORNERS)
        return [dict(zip(self.random, cell, strict=True)) for cell in cells]

    def idle_options(self, options: RunOptions) -> list[str]:
        """A sentence for each option of a sweep that was changed, and does nothing in this one."""
        needs = {} if self.random else {"samples": "a random setting"}
        needs |= {} if options.sampler == "optuna" else {"round_size": "sampler optuna"}
        return [
            f"{name} has no effect without {need}"
            for name, need in needs.items()
            if getattr(options, name) != getattr(RunOptions, name)
        ]

    def perturbed(self, point: Point, random: np.random.Generator) -> Point:
        """Each setting drawn afresh with a chance of 0.25, or else moved a step within its range.

        A step multiplies it by 0.8 or 1.2, or moves to a neighbour among its choices.
        """
        return {
            name: _draw(prior, random)
            if random.random() < _CHANCE_OF_REDRAW
            else _steps_from(name, point[name], prior)[random.integers(2)]
            for name, prior in self.random.items()
        }

    def suggest(
        self, options: RunOptions, tried: Sequence[tuple[Point, float | None]]
    ) -> list[Point]:
        """Optuna's next round. The study is rebuilt from the scores, so a resume needs no more."""
        optuna = import_extra("optuna", purpose="sampler=optuna", extra="optuna")
        kinds = optuna.distributions
        space = {
            name: (kinds.IntDistribution if x.whole else kinds.FloatDistribution)(
                x.low, x.high, log=x.scale == "log"
            )
            if isinstance(x, Range)
            else kinds.CategoricalDistribution([repr(_listed(value)) for value in x])
            for name, x in self.random.items()
        }
        sampler = optuna.samplers.TPESampler(
            seed=(options.seed + len(tried)) % 2**32, n_startup_trials=options.round_size
        )
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # It would announce each study.
        study = optuna.create_study(direction="maximize", sampler=sampler)
        optuna.logging.set_verbosity(verbosity)
        for point, score in tried:
            params = {
                name: point[name] if isinstance(x, Range) else repr(_listed(point[name]))
                for name, x in self.random.items()
            }
            value = -math.inf if score is None else score  # So that it avoids what diverged.
            study.add_trial(optuna.create_trial(params=params, distributions=space, value=value))
        count = min(options.round_size, options.samples - len(tried))
        return [
            {
                name: x.tidy(asked[name])
                if isinstance(x, Range)
                else x[space[name].choices.index(asked[name])]
                for name, x in self.random.items()
            }
            for asked in (study.ask(space).params for _ in range(count))
        ]


def _draw(prior: Range | Sequence[Any], random: np.random.Generator) -> Any:
    if isinstance(prior, Range):
        return prior.draw(random)
    return prior[int(random.integers(len(prior)))]


def _steps_from(name: str, value: float, prior: Range | Sequence[float]) -> list[float]:
    if isinstance(prior, Range):
        origin = float(name in _DISCOUNTS)
        return [prior.tidy(origin + (value - origin) * factor) for factor in _FACTORS]
    return [
        max((one for one in prior if one < value), default=value),
        min((one for one in prior if one > value), default=value),
    ]


def _check_population(
    axes: Mapping[str, Any],
    drawn: Mapping[str, Any],
    declared: Mapping[str, Setting | None],
    options: RunOptions,
) -> None:
    if axes or not drawn:
        raise UsageError(
            "pbt tunes the random settings alone, as in --random learning_rate=log:1e-5:1e-1; "
            "move any grid's there"
        )
    for name, prior in drawn.items():
        setting = declared[name]
        if name.startswith(TASK):
            raise UsageError(f"pbt would tune {name} to make the task easy; give it one value")
        are_numbers = isinstance(prior, Range) or all(isinstance(x, float) for x in prior)
        if not (setting and setting.traces and are_numbers):
            raise UsageError(
                f"pbt tunes only floats, since its members share one program; give {name} one value"
            )
    if options.samples < 2:
        raise UsageError("a population needs at least 2 members; raise samples")
    if options.confirm_seeds:
        raise UsageError(
            "pbt scores its winners on new episodes, not new seeds; remove confirm_seeds"
        )


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def _named(table: Any, declared: Mapping[str, Setting | None]) -> list[tuple[str, Any]]:
    if not isinstance(table or {}, Mapping):
        raise UsageError(f"a sweep takes names with values, as in gamma=0.9,0.99, not {table!r}")
    named = respell(flat_names(table or {}), declared)
    for name in named:
        if name not in declared:
            raise unknown("setting to sweep", name, declared)
    return list(named.items())


def flat_names(table: Mapping[str, Any]) -> dict[str, Any]:
    """TOML reads `env.gravity` as a table in a table."""
    nested = table.get("env")
    if not isinstance(nested, Mapping):
        return dict(table)
    others = {name: value for name, value in table.items() if name != "env"}
    return others | {TASK + name: value for name, value in nested.items()}


def _values(name: str, setting: Setting | None, given: Any) -> list[Any]:
    if isinstance(given, str):
        given = split_list(given)
    elif hasattr(given, "tolist"):
        given = given.tolist()
    if not isinstance(given, Sequence):
        given = [given]
    if not 0 < len(given) <= MOST_RUNS:
        raise UsageError(f"{name} has {len(given)} values to try; give from 1 to {MOST_RUNS}")
    if setting and any(map(callable, given)):
        raise UsageError(
            f"a sweep cannot record a function as a value of {name}; write the schedule as text, "
            "such as linear:0.2:0, or sweep a keyword of the function that builds the agent"
        )
    values = [
        read_value(setting, value) if setting else encoded(decoded(guess(value))) for value in given
    ]
    if len(set(map(repr, values))) < len(values):
        raise UsageError(f"{name} lists a value twice; remove one")
    return values


def _draws(name: str, setting: Setting | None, given: Any) -> Range | list[Any]:
    scale, *ends = given.lower().split(":") if isinstance(given, str) else [""]
    if scale.strip() not in _SCALES:
        return _values(name, setting, given)
    numbers: list[Any] = [read_number(end) for end in ends]
    if len(numbers) != 2 or None in numbers or numbers[0] >= numbers[1]:
        raise UsageError(f"the range of {name} must be like log:1e-4:1e-2, not {given!r}")
    if scale.strip() == "log" and numbers[0] <= 0:
        raise UsageError(f"a log range must start above 0, unlike {name}={given}")
    if setting and setting.many:
        raise UsageError(f"{name} takes lists, so give it choices such as [64,64],[256,256]")
    low, high = (setting.check(end) for end in numbers) if setting else numbers
    return Range(scale.strip(), low, high, isinstance(low, int) and isinstance(high, int))
