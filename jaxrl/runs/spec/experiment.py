"""What to train, with every setting checked: an agent, a task, options and a search."""

import dataclasses
import json
import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl import __version__
from jaxrl.agents.recipes.recipe import UnusedSetting
from jaxrl.agents.recipes.tuned import tuned_settings
from jaxrl.envs.host.pool import takes_workers
from jaxrl.envs.make import is_named, settings_of_task, with_settings
from jaxrl.envs.wrappers import GYMNASIUM_SETTINGS
from jaxrl.errors import EnvFailure, UsageError
from jaxrl.learner.plan import Plan
from jaxrl.learner.start import Start
from jaxrl.names import AGENTS
from jaxrl.runs.spec import identity
from jaxrl.runs.spec.builders import Builder, find_builder
from jaxrl.runs.spec.data import NO_TASK, ONLY_ONLINE, Logged, NoSimulator
from jaxrl.runs.spec.init_from import fingerprint_of_policies, read_starts
from jaxrl.runs.spec.keywords import decoded, encoded
from jaxrl.runs.spec.options import DATA_OPTIONS, OPTIONS, SWEEP_OPTIONS, RunOptions
from jaxrl.runs.spec.search import Point, Search
from jaxrl.runs.store.files import jsonable
from jaxrl.runs.store.folder import FORMAT_VERSION, read_summary
from jaxrl.settings import CUSTOM, Setting
from jaxrl.types import Agent, EnvSpec, HostEnv

TASK = "env."
_MOST_PROGRAMS = 1000
_LIBRARIES = ("jax", "flax", "optax", "gymnasium", "numpy")
NOT_SETTINGS = (
    "format_version",
    "versions",
    "fingerprints",
    "agent",
    "env",
    "env_settings",
    "grid",
    "random",
)


def versions() -> dict[str, str]:
    """Those of jaxrl, Python and the libraries that decide a result."""
    libraries = {name: metadata.version(name) for name in _LIBRARIES}
    return {"jaxrl": __version__, "python": platform.python_version(), **libraries}


def recorded_name(env: Any) -> str:
    """What a config calls a task."""
    if isinstance(env, NoSimulator):
        return NO_TASK
    return str(env.spec.name) if is_named(env) else CUSTOM


def sweepable(agent: Builder | Agent, env: Any) -> dict[str, Setting | None]:
    """Every setting that a sweep may vary."""
    own = agent.declared(env.spec) if isinstance(agent, Builder) else {}
    of_task = {TASK + name: setting for name, setting in settings_of_task(env).items()}
    return {"steps": OPTIONS["steps"], "num_envs": OPTIONS["num_envs"], **own, **of_task}


def build_leniently(
    builder: Builder, spec: EnvSpec, settings: Mapping[str, Any], *, tuned: bool
) -> tuple[Agent, dict[str, UnusedSetting]]:
    """The agent without the settings that have no effect on it, and the complaint about each.

    In a sweep, a setting may matter at some points only.
    """
    dropped: dict[str, UnusedSetting] = {}
    while True:
        kept = {name: value for name, value in settings.items() if name not in dropped}
        try:
            return builder.build(spec, kept, tuned=tuned), dropped
        except UnusedSetting as error:
            if error.setting not in kept:
                raise
            dropped[error.setting] = error


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """Runs of one agent on one task: a seed at each point of a search.

    Attributes:
        agent: A builder, or an agent that is already built.
        settings: Given to the builder at every point.
        tuned: Whether the builder starts from the task's tuned settings.
        declared: The settings that may vary; one of None is untyped.
        sources: The fingerprints of what `init_from` and `dataset` hold, under those names.
        logged: The data set, if there is one.
        dataset_share: The share of each batch that comes from it, unless learning is offline.
    """

    agent: Builder | Agent
    env: Any
    settings: Mapping[str, Any]
    tuned: bool
    options: RunOptions
    search: Search
    declared: Mapping[str, Setting | None]
    sources: Mapping[str, str]
    logged: Logged | None = None
    dataset_share: float | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A worker builds its own agents, which need not be picklable."""
        return {name: value for name, value in vars(self).items() if name != "_built"}

    @property
    def on_host(self) -> bool:
        """Whether training steps a task outside JAX."""
        return isinstance(self.env, HostEnv) and not self.offline

    @property
    def offline(self) -> bool:
        """Whether it learns from a data set alone. Its steps then count updates."""
        return self.logged is not None and self.dataset_share is None

    def split(self, point: Point) -> tuple[str, list[str]]:
        """What names a point's compiled program, and the settings that are traced in it."""
        traced = [name for name, value in point.items() if self._traces(name, value)]
        fixed = {name: value for name, value in point.items() if name not in traced}
        return json.dumps([jsonable(fixed), traced]), traced

    def _traces(self, name: str, value: Any) -> bool:
        setting = self.declared.get(name)
        is_float = setting is not None and setting.traces and value is not None
        return is_float and (not name.startswith(TASK) or name in self._traceable_in_task)

    @cached_property
    def _traceable_in_task(self) -> set[str]:
        """The task's varied floats that need no concrete value, as one that sizes a space does."""

        def run(name: str, value: Any) -> None:
            env, key = self.task({name: value}), jax.random.key(0)
            space = env.spec.action_space
            action = jnp.zeros(space.shape, jax.dtypes.canonicalize_dtype(space.dtype))
            env.step(key, env.reset(key)[0], action)

        found = set()
        for name in () if isinstance(self.env, HostEnv) else self.search.names:
            if name.startswith(TASK) and getattr(self.declared.get(name), "traces", False):
                with suppress(TypeError, ValueError, EnvFailure):
                    jax.eval_shape(partial(run, name), jnp.float32(0))
                    found.add(name)
        return found

    def task(self, point: Point) -> Any:
        """The task at a point."""
        varied = {name.removeprefix(TASK): x for name, x in point.items() if name.startswith(TASK)}
        return with_settings(self.env, decoded(varied)) if varied else self.env

    def _settings(self, point: Point) -> dict[str, Any]:
        envs = {"num_envs": self.options.num_envs} if self.options.num_envs else {}
        varied = {name: x for name, x in point.items() if not name.startswith(TASK)}
        varied.pop("steps", None)
        return {**self.settings, **envs, **varied}

    def _build(self, spec: EnvSpec, point: Point) -> tuple[Agent, dict[str, UnusedSetting]]:
        if not isinstance(self.agent, Builder):
            return self.agent, {}
        return build_leniently(self.agent, spec, self._settings(point), tuned=self.tuned)

    def agent_for(self, spec: EnvSpec, point: Point) -> Agent:
        """The agent at a point."""
        return self._build(spec, point)[0]

    def plan(self, points: Sequence[Point], seeds: Sequence[int]) -> Plan:
        """Runs, each a point and a seed, that share a program."""
        first, traced = points[0], self.split(points[0])[1]
        fixed_task = None if any(name.startswith(TASK) for name in traced) else self.task(first)

        def build(floats: Mapping[str, Any]) -> tuple[Agent, Any]:
            env = fixed_task or self.task({**first, **floats})
            return self.agent_for(env.spec, {**first, **floats}), env

        envs = first.get("num_envs") or self.options.num_envs or build({})[0].num_envs
        return Plan(
            build=build,
            seeds=seeds,
            steps=self.steps(first),
            num_envs=1 if self.offline else envs,
            floats={name: [point[name] for point in points] for name in traced},
            data_parallel=self.options.data_parallel,
            policy_lag=self.options.policy_lag,
            env_workers=self.options.env_workers,
            env_timeout=self.options.env_timeout,
            dataset=None
            if self.logged is None
            else dataclasses.replace(self.logged.arrays, share=self.dataset_share),
        )

    def starts(self, point: Point, seeds: Sequence[int]) -> Start | None:
        """What the runs with these seeds take from the folder of `init_from`, `[runs]`."""
        options = self.options
        if options.init_from is None:
            return None
        folder, spec = Path(options.init_from), self.task(point).spec
        if fingerprint_of_policies(folder) != self.sources["init_from"]:
            raise UsageError(f"{folder} has changed since this run began; choose a new out folder")
        count = len(read_summary(folder)["runs"])
        runs = [(seed - options.seed) % count for seed in seeds]
        return read_starts(folder, runs, options.init_keep, self.agent_for(spec, point), spec)

    def steps(self, point: Point) -> int:
        """The budget at a point."""
        return int(point.get("steps") or self.options.steps or 0)

    @cached_property
    def examples(self) -> list[Point]:
        """A point of each program, and those at the ends of each traced setting."""
        points = self.search.points(self.options)
        by_program = {self.split(point)[0]: point for point in reversed(points)}
        if len(by_program) > _MOST_PROGRAMS:
            raise UsageError(
                f"this sweep needs {len(by_program)} compilations, more than {_MOST_PROGRAMS}; "
                "vary fewer settings that are not floats"
            )
        ends = [
            end((one for one in points if one[name] is not None), key=lambda one: one[name])
            for name in self.search.names
            if any(self._traces(name, one[name]) for one in points)
            for end in (min, max)
        ]
        return [*by_program.values(), *ends]

    @cached_property
    def _built(self) -> list[tuple[Agent, dict[str, UnusedSetting]]]:
        return [self._build(self.task(point).spec, point) for point in self.examples]

    @property
    def example_agent(self) -> Agent:
        """The agent at one of the points."""
        return self._built[0][0]

    def idle_settings(self) -> list[str]:
        """A sentence for each setting or axis that is harmless but changes nothing in any run."""
        built, found = [agent for agent, _ in self._built], {}
        idle = [getattr(getattr(agent, "origin", None), "idle", {}) for agent in built]
        for name in dict.fromkeys(name for one in idle for name in one):
            values = {
                str(agent.settings.get(name))
                for agent, one in zip(built, idle, strict=True)
                if name not in one
            }
            if len(values) <= (name in self.search.names):  # One end of an axis may be the default.
                reason = next(one[name] for one in idle if name in one)
                found[name] = f"{name} has no effect {reason}"
        for _, dropped in self._built:
            for name in dropped.keys() - {name for agent in built for name in agent.settings}:
                found[name] = str(dropped[name])
        if not takes_workers(self.env):
            reason = "has no effect on a task that runs in JAX or is vectorised already"
            given = [name for name in ("env_workers", "env_timeout") if getattr(self.options, name)]
            found |= {name: f"{name} {reason}" for name in given}
        if self.offline:
            found |= {name: f"{name} has no effect offline" for name in self._chosen(ONLY_ONLINE)}
        return list(found.values())

    def _chosen(self, names: Sequence[str]) -> list[str]:
        """Those of the agent's settings that are varied, or are not as the agent comes."""
        agent = self.example_agent
        if agent.name not in AGENTS:
            return []
        usual = {name: setting.default for name, setting in find_builder(agent.name).own.items()}
        usual |= tuned_settings(agent.name, self.env.spec.name) if self.tuned else {}
        return [
            name
            for name in names
            if name in self.search.names
            or agent.settings.get(name, usual.get(name)) != usual.get(name)
        ]

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """What tells this experiment's inputs from others, where a name cannot."""
        as_named = isinstance(self.agent, Builder) and self.agent.built_in
        as_named = as_named and not any(agent.origin.parts for agent, _ in self._built)  # type: ignore[attr-defined]
        of_agent = [] if as_named else [identity.agent_fingerprints(x) for x, _ in self._built]
        of_task = {} if isinstance(self.env, NoSimulator) else identity.task_fingerprints(self.env)
        return {**self.sources, **of_task, **identity.merged(of_agent)}

    def _resolved_settings(self) -> dict[str, Any]:
        """The agent's settings that are the same wherever they have an effect."""
        recorded, complaints = [], []
        for point, (agent, dropped) in zip(self.examples, self._built, strict=True):
            given = {k: x for k, x in self._settings(point).items() if k not in dropped}
            built = isinstance(self.agent, Builder) and self.agent.recorded(agent, given)
            envs = point.get("num_envs") or self.options.num_envs or agent.num_envs
            recorded.append(jsonable({**(built or agent.settings), "num_envs": envs}))
            complaints.append(dropped)
        for name, complaint in complaints[0].items():
            if all(name in dropped for dropped in complaints):
                raise complaint
        merged = {name: value for one in recorded for name, value in one.items()}
        taken = {*OPTIONS, *NOT_SETTINGS, *(DATA_OPTIONS if self.logged else ())}
        for name in taken - {"num_envs"}:  # A builder may use these names too.
            merged.pop(name, None)
        return {
            name: value
            for name, value in merged.items()
            if all(one.get(name, value) == value for one in recorded)
        }

    @cached_property
    def config(self) -> dict[str, Any]:
        """The resolved settings, which are a config for the same runs. Finding them checks them."""
        options = dataclasses.asdict(self.options)
        if not self.search.names:
            options = {name: x for name, x in options.items() if name not in SWEEP_OPTIONS}
        if self.logged is not None:
            options |= {
                "dataset": self.logged.location,
                "updates": self.options.steps if self.offline else None,
                "dataset_share": self.dataset_share,
            }
        flat, varied = options | self._resolved_settings(), self.search.names
        of_task, typed = dict(self.env.spec.settings), settings_of_task(self.env)
        if is_named(self.env):  # An untyped keyword may be anything.
            untyped = of_task.keys() - {*typed, *GYMNASIUM_SETTINGS}
            of_task |= {name: encoded(of_task[name]) for name in untyped}
        return jsonable(
            {
                "format_version": FORMAT_VERSION,
                "agent": self.agent.name,
                "env": recorded_name(self.env),
                "env_settings": {k: x for k, x in of_task.items() if TASK + k not in varied},
                **{name: value for name, value in flat.items() if name not in varied},
                **self.search.to_config(),
                "fingerprints": self.fingerprints,
                "versions": versions(),
            }
        )
