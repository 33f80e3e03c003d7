"""The functions that build agents: a built-in one by name, or the user's own."""

import dataclasses
import functools
import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax

from jaxrl import agents
from jaxrl.addons.scheduled import Scheduled
from jaxrl.agents.recipes.recipe import UnusedSetting
from jaxrl.agents.recipes.tuned import SpecWithDefaults
from jaxrl.errors import UsageError, unknown
from jaxrl.imports import import_module
from jaxrl.names import AGENTS
from jaxrl.runs.spec.values import guess, read_value, respell
from jaxrl.runs.store.files import jsonable
from jaxrl.settings import CUSTOM, Setting, agent_settings_of, is_schedule, settings_of
from jaxrl.types import Agent, EnvSpec

_PROTOCOL = ("name", "settings", "num_envs", "rollout_length")
_PROTOCOL += ("init", "initial_memory", "policy", "act", "learn")  # type: ignore[assignment]


def is_agent(candidate: Any) -> bool:
    """Whether this is a built agent, as against a name, a function or a class."""
    return hasattr(candidate, "act") and not isinstance(candidate, type)


def _checked(agent: Any, origin: str) -> Agent:
    """Refuse an object that lacks part of the `Agent` protocol."""
    if missing := [name for name in _PROTOCOL if not hasattr(agent, name)]:
        raise UsageError(
            f"{origin} must be a jaxrl.Agent, "
            f"but {type(agent).__name__} has no {', '.join(missing)}"
        )
    return agent


def custom_parts(settings: Mapping[str, Any]) -> list[str]:
    """The names of the recorded settings that stand for built parts."""
    return [name for name, value in settings.items() if isinstance(value, str) and value == CUSTOM]


@dataclass(frozen=True)
class Builder:
    """A function from a task's spec and flat settings to an agent.

    Attributes:
        name: What a run records: a built-in agent's name, or `module:function`.
        defaults: Settings that hold where neither the caller nor the function gives one.
        tuned: Whether it starts from the task's tuned settings.
        built: The agent that it gives whatever it is asked for, if the user has built one already.
    """

    name: str
    function: Callable[..., Any]
    defaults: Mapping[str, Any] = field(default_factory=dict)
    tuned: bool = True
    built: Any = None

    @property
    def built_in(self) -> bool:
        """Whether it is one of `jaxrl.agents`."""
        return self.name in AGENTS and self.built is None

    @cached_property
    def keywords(self) -> list[str]:
        """The names in the function's signature, of settings and of built parts."""
        return list(inspect.signature(self.function).parameters)[1:]

    @cached_property
    def own(self) -> dict[str, Setting]:
        """The settings in the function's signature."""
        found = agent_settings_of(self.function)
        return {name: found[name] for name in self.keywords if name in found and name != "tuned"}

    @cached_property
    def forwards(self) -> bool:
        """Whether a user's function takes `**settings` for the agent that it returns."""
        parameters = inspect.signature(self.function).parameters.values()
        return not self.built_in and any(one.kind is one.VAR_KEYWORD for one in parameters)

    def declared(self, spec: EnvSpec) -> dict[str, Setting]:
        """Every setting that it takes on this task."""
        if not self.forwards:
            return self.own
        return _settings_of_agent(self._call(spec, {})) | self.own

    def build(self, spec: EnvSpec, settings: Mapping[str, Any]) -> Agent:
        """The agent with these settings, which may be text, traced, or all that a run recorded.

        `num_envs` is left to the learner where the function does not take it.
        """
        if self.built is not None:
            return self.function(spec)
        given = _read(self.own, settings)
        own = {name: given.pop(name) for name in given.keys() & self.own}
        floats = {name: value for name, value in own.items() if self.own[name].traces}
        if parts := custom_parts(given | own if self.built_in else floats):
            raise UsageError(
                f"this {self.name} had its own {' and '.join(parts)}, which no file holds; "
                "give the function that builds it, as module:function"
            )
        if not self.built_in:
            return self._build_users(spec, own, given)
        given.pop("num_envs", None)
        return self._call(spec, own | given)

    def build_leniently(
        self, spec: EnvSpec, settings: Mapping[str, Any]
    ) -> tuple[Agent, dict[str, Any], dict[str, UnusedSetting]]:
        """The agent without the settings that have no effect on it, as at some points of a sweep.

        Returns:
            The agent, all the settings that it has, and the complaint about each that was left out.
        """
        given, dropped = _read(self.own, settings), {}
        while True:
            try:
                agent = self.build(spec, given)
            except UnusedSetting as error:
                if error.setting not in given:
                    raise
                dropped[error.setting] = error
                del given[error.setting]
            else:
                own = {name: given.get(name, setting.default) for name, setting in self.own.items()}
                return agent, {**agent.settings, **({} if self.built_in else own)}, dropped

    def _build_users(self, spec: EnvSpec, own: dict[str, Any], others: dict[str, Any]) -> Agent:
        """Pass on only the settings that change the agent.

        A run records every setting, also those that the function fixes and so would refuse.
        """
        with_defaults = _with_defaults(spec, self.defaults)
        try:
            agent = self._call_users(with_defaults if self.forwards else spec, own)
        except UsageError:  # It may need one of the others in order to fit this task.
            if not (self.forwards and others):
                raise
            return self._call_users(with_defaults, own | guess(others))
        declared = _settings_of_agent(agent)
        wanted = _read(declared, respell(others, agent.settings))
        if not (self.forwards and "num_envs" in declared):
            wanted.pop("num_envs", None)
        keywords = find_builder(agent.name).keywords if agent.name in AGENTS else []
        for name in wanted.keys() - {*declared, *agent.settings, *keywords}:
            choices = [*self.own, *(declared if self.forwards else ())]
            raise unknown(f"{self.name} setting", name, choices)
        passed: dict[str, Any] = {}
        while changes := {
            name: x for name, x in changed_settings(wanted, agent).items() if name not in passed
        }:
            if parts := custom_parts(changes):
                raise UsageError(f"{self.name} does not build the run's own {' and '.join(parts)}")
            passed |= changes
            agent = self._call_users(with_defaults, own | passed if self.forwards else own)
        if passed and not self.forwards:
            if fixed := changed_settings(wanted, agent):
                raise UsageError(
                    f"{self.name} does not take {', '.join(fixed)}; "
                    "give it that keyword, or **settings to pass on"
                )
            warn_of_kept(passed)
        return agent

    def _call_users(self, spec: EnvSpec, keywords: dict[str, Any]) -> Agent:
        """A function is given each step's value of a float of its own that has a schedule."""
        schedules = {
            name: value
            for name, value in keywords.items()
            if name in self.own and self.own[name].traces and is_schedule(value)
            if name != "learning_rate" or not callable(value)  # That may count updates.
        }
        if not schedules:
            return self._call(spec, keywords)
        agent = Scheduled.of(
            lambda _, now: self._call(spec, {**keywords, **now}), schedules, self.own
        )
        passed_on = {name: jsonable(x) for name, x in schedules.items() if name in agent.settings}
        return dataclasses.replace(agent, settings={**agent.settings, **passed_on})  # type: ignore[return-value]

    def _call(self, spec: EnvSpec, keywords: dict[str, Any]) -> Agent:
        if not self.tuned and (self.forwards or "tuned" in self.keywords):
            keywords = keywords | {"tuned": False}
        try:
            inspect.signature(self.function).bind(spec)
        except TypeError as error:
            raise UsageError(
                f"{self.name} must take a task's spec and keywords with defaults: {error}"
            ) from error
        try:
            return _checked(self.function(spec, **keywords), f"the result of {self.name}")
        except TypeError as error:
            for name in keywords:
                if f"multiple values for keyword argument '{name}'" in str(error):
                    raise UsageError(f"{self.name} sets {name} itself; leave it out") from error
            raise


def _read(declared: Mapping[str, Setting], given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, with each declared setting in its type. One that is a built part stays as it is."""
    values, parts = respell(given, declared), custom_parts(given)
    typed = [name for name in values if name in declared and name not in parts]
    return values | {name: read_value(declared[name], values[name]) for name in typed}


def _with_defaults(spec: EnvSpec, defaults: Mapping[str, Any]) -> EnvSpec:
    known = {one.name: getattr(spec, one.name) for one in dataclasses.fields(EnvSpec)}
    return SpecWithDefaults(**known, defaults=defaults) if defaults else spec


def changed_settings(wanted: Mapping[str, Any], agent: Agent) -> dict[str, Any]:
    """Those of the `wanted` settings that the agent does not have."""
    has = agent.settings
    return {k: x for k, x in wanted.items() if _differ(x, has.get(k, dataclasses.MISSING))}


def warn_of_kept(settings: Mapping[str, Any]) -> None:
    """Say that a stored run overrules the defaults, in case the user's code meant to change it."""
    listed = ", ".join(f"{name}={value}" for name, value in settings.items())
    warnings.warn(f"this run began with other defaults, so it keeps {listed}", stacklevel=1)


def _differ(first: Any, second: Any) -> bool:
    if second is dataclasses.MISSING:
        return True
    if isinstance(first, jax.core.Tracer) or isinstance(second, jax.core.Tracer):
        return first is not second and isinstance(first, jax.core.Tracer)
    is_built = not isinstance(first, str) and jsonable(first) == CUSTOM
    return is_built or bool(jsonable(first) != jsonable(second))


def declared_by(agent: Agent) -> dict[str, Setting]:
    """The settings behind a built agent: those of the built-in one, or the fields of its class."""
    return find_builder(agent.name).own if agent.name in AGENTS else settings_of(type(agent))


def _settings_of_agent(agent: Agent) -> dict[str, Setting]:
    """The settings behind a built agent, with its values as their defaults."""
    return {
        name: dataclasses.replace(setting, default=agent.settings.get(name, setting.default))
        for name, setting in declared_by(agent).items()
        if name != "name"
    }


def find_builder(agent: Any) -> Builder:
    """The builder for a built-in agent's name, `module:function`, a function or a built agent."""
    if is_agent(agent):
        return Builder(_checked(agent, "the agent").name, lambda spec: agent, built=agent)
    if callable(agent):
        if isinstance(agent, functools.partial):  # No module holds it.
            return Builder(f"partial({find_builder(agent.func).name.replace(':', '.')})", agent)
        name = getattr(agent, "__name__", type(agent).__name__)
        if name in AGENTS and getattr(agents, name) == agent:
            return Builder(name, agent)
        return Builder(f"{getattr(agent, '__module__', None)}:{name}", agent)
    agent = str(agent).strip()
    if ":" not in agent:
        if agent.lower() not in AGENTS:
            raise unknown("agent", agent, AGENTS)
        return Builder(agent.lower(), getattr(agents, agent.lower()))
    module_name, _, function_name = agent.rpartition(":")
    module = import_module(module_name)
    function = getattr(module, function_name, None)
    if not callable(function):
        public = [name for name, one in vars(module).items() if callable(one) and name[0] != "_"]
        raise unknown(f"function of {module.__name__}", function_name, public)
    return Builder(f"{module.__name__}:{function_name}", function)
