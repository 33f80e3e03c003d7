"""The functions that build agents: a built-in one by name, or the user's own."""

import dataclasses
import functools
import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax

from jaxrl import agents
from jaxrl.agents.recipes.recipe import is_schedule
from jaxrl.agents.recipes.tuned import SpecWithDefaults
from jaxrl.errors import UsageError, unknown
from jaxrl.imports import import_module
from jaxrl.names import AGENTS
from jaxrl.runs.spec.values import guess, read_value, read_values, respell
from jaxrl.runs.store.files import jsonable
from jaxrl.settings import CUSTOM, Setting, settings_of
from jaxrl.types import Agent, EnvSpec

_PROTOCOL = ("name", "settings", "num_envs", "rollout_length")
_PROTOCOL += ("init", "initial_memory", "policy", "act", "learn")  # type: ignore[assignment]


def is_agent(candidate: Any) -> bool:
    """Whether this is a built agent, as against a name, a function or a class."""
    return hasattr(candidate, "act") and not isinstance(candidate, type)


def check_agent(agent: Any, origin: str) -> Agent:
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
        for_earlier_run: The settings are those of a run that an earlier version stored. Where a
            user's function does not take one, it replaces the default.
    """

    name: str
    function: Callable[..., Any]
    for_earlier_run: bool = False

    @property
    def built_in(self) -> bool:
        """Whether it is one of `jaxrl.agents`."""
        return self.name in AGENTS

    @cached_property
    def keywords(self) -> list[str]:
        """The names in the function's signature, of settings and of built parts."""
        return list(inspect.signature(self.function).parameters)[1:]

    @cached_property
    def own(self) -> dict[str, Setting]:
        """The settings in the function's signature."""
        found = settings_of(self.function)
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
        return self.own | {
            name: setting
            for name, setting in _settings_of_agent(self._call(spec, {}, tuned=True)).items()
            if name not in self.own
        }

    def build(self, spec: EnvSpec, settings: Mapping[str, Any], *, tuned: bool = True) -> Agent:
        """The agent with these settings, which may be text, traced, or all that a run recorded.

        `num_envs` is left to the learner where the function does not take it.
        """
        given = respell(settings, self.own)
        if self.built_in:
            if parts := custom_parts(given):
                raise UsageError(
                    f"this {self.name} had its own {' and '.join(parts)}, which no file holds; "
                    "give the function that builds it, as module:function"
                )
            if "num_envs" not in self.own:
                given.pop("num_envs", None)
            parts = [k for k, x in given.items() if k not in self.own or is_schedule(k, x)]
            built = {k: given.pop(k) for k in parts if k in self.keywords}
            own = read_values(self.own, given, owner=self.name)
            return self._call(spec, own | built, tuned=tuned)
        own = {
            name: read_value(self.own[name], given.pop(name)) for name in given.keys() & self.own
        }
        return self._build_users(spec, own, given, tuned=tuned)

    def recorded(self, agent: Agent, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The resolved settings of the `agent` that `build` made from `settings`."""
        if self.built_in:
            return dict(agent.settings)
        given = respell(settings, self.own)
        own = {
            name: read_value(setting, given[name]) if name in given else setting.default
            for name, setting in self.own.items()
        }
        return {**agent.settings, **own}

    def _build_users(
        self, spec: EnvSpec, own: dict[str, Any], others: dict[str, Any], *, tuned: bool
    ) -> Agent:
        """Pass on only the settings that change the agent.

        A run records every setting, also those that the function fixes and so would refuse.
        """
        try:
            agent = self._call(spec, own, tuned=tuned)
        except UsageError:  # It may need one of the others in order to fit this task.
            if not (self.forwards and others):
                raise
            return self._call(spec, own | guess(others), tuned=tuned)
        declared = _settings_of_agent(agent)
        wanted = respell(others, [*declared, *agent.settings])
        if not (self.forwards and "num_envs" in declared):
            wanted.pop("num_envs", None)
        keywords = find_builder(agent.name).keywords if agent.name in AGENTS else []
        for name, value in wanted.items():
            if name not in (*declared, *agent.settings, *keywords):
                choices = [*self.own, *(declared if self.forwards else ())]
                raise unknown(f"{self.name} setting", name, choices)
            is_part = (isinstance(value, str) and value == CUSTOM) or is_schedule(name, value)
            if name in declared and not is_part:
                wanted[name] = read_value(declared[name], value)
        passed: dict[str, Any] = {}
        while changes := {
            name: x for name, x in changed_settings(wanted, agent).items() if name not in passed
        }:
            if parts := custom_parts(changes):
                raise UsageError(f"{self.name} does not build the run's own {' and '.join(parts)}")
            if not self.forwards:
                return self._with_defaults(spec, own, changes, tuned=tuned)
            passed |= changes
            agent = self._call(spec, own | passed, tuned=tuned)
        return agent

    def _with_defaults(
        self, spec: EnvSpec, own: dict[str, Any], defaults: dict[str, Any], *, tuned: bool
    ) -> Agent:
        """The agent with settings that the function does not take, if it leaves them open."""
        if self.for_earlier_run:
            known = {one.name: getattr(spec, one.name) for one in dataclasses.fields(EnvSpec)}
            agent = self._call(SpecWithDefaults(**known, defaults=defaults), own, tuned=tuned)
            if not changed_settings(defaults, agent):
                warn_of_kept(defaults)
                return agent
        raise UsageError(
            f"{self.name} does not take {', '.join(defaults)}; "
            "give it that keyword, or **settings to pass on"
        )

    def _call(self, spec: EnvSpec, keywords: dict[str, Any], *, tuned: bool) -> Agent:
        signature = inspect.signature(self.function)
        if not tuned and (self.built_in or self.forwards or "tuned" in signature.parameters):
            keywords = keywords | {"tuned": False}
        try:
            signature.bind(spec, **keywords)
        except TypeError as error:
            raise UsageError(
                f"{self.name} must take a task's spec and keywords with defaults: {error}"
            ) from error
        try:
            agent = self.function(spec, **keywords)
        except TypeError as error:
            for name in keywords:
                if f"multiple values for keyword argument '{name}'" in str(error):
                    raise UsageError(f"{self.name} sets {name} itself; leave it out") from error
            raise
        return check_agent(agent, f"the result of {self.name}")


def changed_settings(wanted: Mapping[str, Any], agent: Agent) -> dict[str, Any]:
    """Those of the `wanted` settings that the agent does not have."""
    has = agent.settings
    return {k: x for k, x in wanted.items() if _differ(x, has.get(k, dataclasses.MISSING))}


def warn_of_kept(settings: Mapping[str, Any]) -> None:
    """Say that a stored run overrules the defaults, in case the user's code meant to change it."""
    listed = ", ".join(f"{name}={value}" for name, value in settings.items())
    warnings.warn(f"an earlier jaxrl began this run, so it keeps {listed}", stacklevel=1)


def _differ(first: Any, second: Any) -> bool:
    if second is dataclasses.MISSING:
        return True
    if isinstance(first, jax.core.Tracer) or isinstance(second, jax.core.Tracer):
        return first is not second and isinstance(first, jax.core.Tracer)
    is_built = not isinstance(first, str) and jsonable(first) == CUSTOM
    return is_built or bool(jsonable(first) != jsonable(second))


def _settings_of_agent(agent: Agent) -> dict[str, Setting]:
    """The settings behind a built agent, with its values as their defaults."""
    declared = find_builder(agent.name).own if agent.name in AGENTS else settings_of(type(agent))
    return {
        name: dataclasses.replace(setting, default=agent.settings.get(name, setting.default))
        for name, setting in declared.items()
        if name != "name"
    }


def find_builder(agent: str | Callable[..., Any]) -> Builder:
    """The builder for a built-in agent's name, for `module:function`, or for a function."""
    if callable(agent):
        if isinstance(agent, functools.partial):  # No module holds it.
            return Builder(f"partial({find_builder(agent.func).name.replace(':', '.')})", agent)
        name = getattr(agent, "__name__", type(agent).__name__)
        if name in AGENTS and getattr(agents, name, None) is agent:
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
