"""What to train, with every setting checked: an agent, a task, options and a search."""

import dataclasses
import functools
import json
import platform
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib import metadata
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import jaxrl
from jaxrl.agents.recipes.recipe import UnusedSetting
from jaxrl.envs.host.pool import takes_workers
from jaxrl.envs.make import is_named, settings_of_task, with_settings
from jaxrl.envs.wrappers import GYMNASIUM_SETTINGS
from jaxrl.errors import EnvFailure, UsageError
from jaxrl.fingerprints import digest
from jaxrl.learner.plan import Plan
from jaxrl.learner.program import Program
from jaxrl.learner.sources import source_of
from jaxrl.learner.start import Start
from jaxrl.runs.spec import identity
from jaxrl.runs.spec.builders import Builder
from jaxrl.runs.spec.data import Logged
from jaxrl.runs.spec.init_from import read_starts
from jaxrl.runs.spec.keywords import decoded, encoded
from jaxrl.runs.spec.options import DATA_OPTIONS, OPTIONS, SWEEP_OPTIONS, RunOptions, uses_dataset
from jaxrl.runs.spec.program_hash import first_step, task_hash, training_hash
from jaxrl.runs.spec.search import TASK, Point, Search, of_task
from jaxrl.runs.store.files import jsonable
from jaxrl.runs.store.folder import FORMAT_VERSION, RECORDS
from jaxrl.settings import Setting
from jaxrl.types import Agent, EnvSpec, HostEnv

_MOST_PROGRAMS = 1000
_LIBRARIES = ("jax", "flax", "optax", "gymnasium", "numpy")
NOT_SETTINGS = (*RECORDS, "agent", "env", "env_settings", "grid", "random")

# From an experiment and some of its runs to their plan and their program, which training reuses.
Trace = Callable[["Experiment", Sequence[Mapping[str, Any]]], tuple[Plan, Program]]


def versions() -> dict[str, str]:
    """Those of jaxrl, Python and the libraries that decide a result, and the platform."""
    ours = {"jaxrl": jaxrl.__version__, "python": platform.python_version()}
    libraries = {name: metadata.version(name) for name in _LIBRARIES}
    return ours | libraries | {"platform": jax.default_backend()}


@functools.cache
def _digest_of_jaxrl() -> str:
    """A checkout may be edited without a new version."""
    return digest([path.read_bytes() for path in sorted(Path(jaxrl.__path__[0]).rglob("*.py"))])


def agent_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of a config that its agent is built with."""
    options = {*OPTIONS, *(DATA_OPTIONS if uses_dataset(config) else ())} - {"num_envs"}
    others = {*NOT_SETTINGS, *options}
    return {k: x for k, x in config.items() if k not in others and not k.startswith(TASK)}


class Built(NamedTuple):
    """What is trained at a point: the task, and what `Builder.build_leniently` gives."""

    env: Any
    agent: Agent
    settings: dict[str, Any]
    dropped: dict[str, UnusedSetting]


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """Runs of one agent on one task: a seed at each point of a search.

    Attributes:
        env_name: What the config calls the task.
        settings: Given to the builder at every point.
        declared: The settings that may vary; one of None is untyped.
        provenance: The hashes of what `init_from` and `dataset` hold, under those names.
        logged: The data set, if there is one.
        notices: A sentence for each setting that was found to have no effect.
        trace: Gives the programs to hash. It is None for a temporary run, which cannot resume.
        has_callback: The user's code runs during training, so the task stays in this process.
    """

    builder: Builder
    env: Any
    env_name: str
    settings: Mapping[str, Any]
    options: RunOptions
    search: Search
    declared: Mapping[str, Setting | None]
    provenance: Mapping[str, str]
    logged: Logged | None
    notices: tuple[str, ...]
    trace: Trace | None
    has_callback: bool = False
    _by_point: dict[str, Built] = field(default_factory=dict, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        """A worker builds its own agents, which need not be picklable."""
        return vars(self) | {"_by_point": {}}

    @property
    def on_host(self) -> bool:
        """Whether training steps a task outside JAX."""
        return self.plan(self.examples[:1], [0]).source.on_host

    def split(self, point: Point) -> tuple[str, list[str]]:
        """What names a point's compiled program, and the settings that are traced in it."""
        traced = [name for name, x in point.items() if name in self._floats and isinstance(x, Real)]
        fixed = {name: value for name, value in point.items() if name not in traced}
        return json.dumps([jsonable(fixed), traced]), traced

    @cached_property
    def _floats(self) -> set[str]:
        """The varied floats that need no concrete value, as one that sizes a task's space does."""
        floats = [x for x in self.search.names if getattr(self.declared[x], "traces", False)]
        found = {name for name in floats if not name.startswith(TASK)}
        for name in () if isinstance(self.env, HostEnv) else {*floats} - found:
            with suppress(TypeError, ValueError, EnvFailure):
                jax.eval_shape(lambda x: first_step(self._task(x)), {name: jnp.float32(0)})
                found.add(name)
        return found

    def _task(self, point: Point) -> Any:
        return with_settings(self.env, decoded(varied)) if (varied := of_task(point)) else self.env

    def _build(self, point: Point, env: Any) -> Built:
        envs = {"num_envs": self.options.num_envs} if self.options.num_envs else {}
        varied = {k: x for k, x in point.items() if k != "steps" and not k.startswith(TASK)}
        given = {**self.settings, **envs, **varied}
        agent, settings, dropped = self.builder.build_leniently(env.spec, given)
        identity.check_built_for(agent, env.spec, by_function=self.builder.built is None)
        settings["num_envs"] = given.get("num_envs") or agent.num_envs
        return Built(env, agent, settings, dropped)

    def built(self, point: Point) -> Built:
        """What is trained at a point that has no traced value. It is built only once."""
        name = json.dumps(jsonable(point))
        if name not in self._by_point:
            self._by_point[name] = self._build(point, self._task(point))
        return self._by_point[name]

    def agent_for(self, spec: EnvSpec, point: Point) -> Agent:
        """The very agent that trained at a point, for a policy that was stored with `spec`."""
        return self.built(point).agent

    def plan(self, points: Sequence[Point], seeds: Sequence[int]) -> Plan:
        """Runs, each a point and a seed, that share a program."""
        first, traced = points[0], self.split(points[0])[1]
        example, dataset = self.built(first), self.logged.dataset if self.logged else None

        def build(floats: Mapping[str, Any]) -> tuple[Agent, Any]:
            if all(value is first[name] for name, value in floats.items()):
                return example.agent, example.env
            point = {**first, **floats}
            env = self._task(point) if of_task(floats) else example.env
            return self._build(point, env).agent, env

        source = source_of(example.agent, example.env, example.settings["num_envs"], dataset)
        return Plan(
            build=build,
            seeds=seeds,
            steps=self.steps(first),
            num_envs=source.num_envs,
            floats={name: [point[name] for point in points] for name in traced},
            data_parallel=self.options.data_parallel,
            policy_lag=self.options.policy_lag,
            env_workers=self.options.env_workers,
            env_timeout=self.options.env_timeout,
            has_callback=self.has_callback,
            diagnostics=self.options.diagnostics,
            dataset=dataset,
        )

    def starts(self, point: Point, seeds: Sequence[int]) -> Start | None:
        """What the runs with these seeds take from the folder of `init_from`, `[runs]`."""
        if self.options.init_from is None:
            return None
        (env, agent, *_), fingerprint = self.built(point), self.provenance["init_from"]
        return read_starts(self.options, fingerprint, seeds, agent, env.spec, self.split(point)[1])

    def steps(self, point: Point) -> int:
        """The budget at a point."""
        return int(point.get("steps") or self.options.steps or 0)

    @cached_property
    def examples(self) -> list[Point]:
        """The first point of each program."""
        points = self.search.points(self.options)
        by_program = {self.split(point)[0]: point for point in reversed(points)}
        if len(by_program) > _MOST_PROGRAMS:
            raise UsageError(
                f"this sweep needs {len(by_program)} compilations, more than {_MOST_PROGRAMS}; "
                "vary fewer settings that are not floats"
            )
        return list(by_program.values())

    @property
    def example_agent(self) -> Agent:
        """The agent at one of the points."""
        return self.built(self.examples[0]).agent

    @cached_property
    def _survey(self) -> tuple[dict[str, Any], list[str]]:
        """Build every point with its own values, since a traced float passes every check.

        Returns:
            The agent's settings that are the same at all points that have them, and a sentence for
            each setting or axis that changes nothing in any run.
        """
        values: dict[str, dict[str, Any]] = defaultdict(dict)
        effective: dict[str, set[str]] = defaultdict(set)
        sentences, refused = dict[str, str](), self.built(self.examples[0]).dropped
        reachable = [] if self.options.sampler == "random" else self.search.corners()
        for point in self.search.points(self.options) + reachable:
            is_example = point in self.examples
            built = self.built(point) if is_example else self._build(point, self._task(point))
            idle = getattr(getattr(built.agent, "origin", None), "idle", {})
            sentences |= {name: f"{name} has no effect {reason}" for name, reason in idle.items()}
            sentences |= {name: str(error) for name, error in built.dropped.items()}
            refused = {name: error for name, error in refused.items() if name in built.dropped}
            for name, value in jsonable(built.settings).items():
                values[name][repr(value)] = value
                effective[name].update(() if name in idle else [repr(value)])
        for error in refused.values():
            raise error
        same = {name: found.popitem()[1] for name, found in values.items() if len(found) == 1}
        varied = self.search.names  # One end of an axis may be the default, which is never idle.
        return same, [x for k, x in sentences.items() if len(effective[k]) <= (k in varied)]

    def idle_settings(self) -> list[str]:
        """A sentence for each setting or option that is harmless but changes nothing."""
        given = [name for name in ("env_workers", "env_timeout") if getattr(self.options, name)]
        reason = "has no effect on a task that runs in JAX or is vectorised already"
        of_workers = [f"{name} {reason}" for name in given if not takes_workers(self.env)]
        return [*self._survey[1], *of_workers, *self.notices]

    def _fingerprints(self) -> dict[str, str]:
        """What tells this experiment from others, where names and settings cannot."""
        task, built = identity.task_fingerprints(self.env, self.env_name), self.builder.built_in
        agents = [self.built(point).agent for point in self.examples]
        parts = [identity.agent_fingerprints(agent, is_built_in=built) for agent in agents]
        found = task | dict(sorted((item for one in parts for item in one.items()), reverse=True))
        if not (found and self.trace):
            return found
        hashes = [task if isinstance(self.env, HostEnv) else task and task_hash(self.env)]
        # Else the agent's name and settings settle all but the task, and lowering takes time.
        if any(parts) or self.search.names or self.env.spec.goals:
            for point, own in zip(self.examples, parts, strict=True):
                traced = self.trace(self, [{"settings": point, "seed": 0}])
                hashes.append(training_hash(*traced, python=task | own))
        return found | {identity.PROGRAM: digest(hashes)}

    def _provenance(self) -> dict[str, Any]:
        """Its inputs, and what shows that code has changed although stored settings overrule it."""
        code, builder = {"jaxrl": _digest_of_jaxrl()}, self.builder
        if builder.forwards or (builder.own and not builder.built_in):
            code[builder.name] = digest(builder.function)
        origin = getattr(self.example_agent, "origin", None)
        given = origin.given if origin and not (builder.built_in or builder.forwards) else ()
        return {**self.provenance, "given": sorted(given), "code": code}

    @cached_property
    def config(self) -> dict[str, Any]:
        """The resolved settings, which are a config for the same runs. Finding them checks them."""
        options, varied = dataclasses.asdict(self.options), self.search.names
        options |= self.logged.entries(self.options.steps) if self.logged else {}
        # A builder may use the names of options too.
        flat = options | agent_settings(self._survey[0] | {"provenance": self.provenance})
        keywords, typed = dict(self.env.spec.settings), settings_of_task(self.env)
        if is_named(self.env):  # An untyped keyword may be anything.
            untyped = keywords.keys() - {*typed, *GYMNASIUM_SETTINGS}
            keywords |= {name: encoded(keywords[name]) for name in untyped}
        left_out = varied or SWEEP_OPTIONS  # Only a sweep has the latter.
        return jsonable(
            {
                "format_version": FORMAT_VERSION,
                "agent": self.builder.name,
                "env": self.env_name,
                "env_settings": {k: x for k, x in keywords.items() if TASK + k not in varied},
                **{name: x for name, x in flat.items() if name not in left_out},
                **self.search.to_config(),
                "fingerprints": self._fingerprints(),
                "provenance": self._provenance(),
                "versions": versions(),
            }
        )
