"""Turns a function that assembles parts into a public agent constructor."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

import jax

from jaxrl import addons
from jaxrl.agents.parts.base import Origin
from jaxrl.agents.recipes.docstring import describe
from jaxrl.agents.recipes.tuned import SpecWithDefaults, preset_settings, tuned_settings
from jaxrl.errors import UsageError, unknown
from jaxrl.networks.observations import can_normalize
from jaxrl.settings import CUSTOM, check_settings, settings_of
from jaxrl.types import EnvSpec

Built = TypeVar("Built")


class UnusedSetting(UsageError):
    """A setting that the others leave without effect."""

    setting = ""


def is_schedule(name: str, value: Any) -> bool:
    """Whether a setting was given as a function of the number of updates."""
    return name == "learning_rate" and callable(value)


def _is_chosen(value: Any, usual: Iterable[Any]) -> bool:
    return isinstance(value, jax.core.Tracer) or value not in usual


def _check_part(name: str, part: Any) -> None:
    if isinstance(part, str):
        raise UsageError(f"{name} must be a built part, not the text {part!r}")
    if name == "optimizer" and part is not None and not hasattr(part, "update"):
        example = getattr(part, "__name__", "adam")
        raise UsageError(f"optimizer must be built; call it, as in optimizer=optax.{example}(3e-4)")
    if isinstance(part, type):
        raise UsageError(f"{name} must be built; call it, as in {name}={part.__name__}(...)")


def with_addons(agent: Any, spec: EnvSpec, options: Any) -> Any:
    """The agent inside the add-ons that its settings ask for. The settings record them."""
    settings = agent.settings
    if options.redo_period_steps:
        agent = addons.redo(agent, options.redo_period_steps, options.redo_threshold)
    if options.reset_period_steps:
        agent = addons.resets(agent, options.reset_period_steps, options.reset_shrink)
    if options.rnd_scale is not None:
        agent = addons.rnd(agent, spec, options.rnd_scale, options.rnd_learning_rate)
    return replace(agent, settings=settings)


def recipe(
    options_type: Any, **defaults: Any
) -> Callable[[Callable[[EnvSpec, Any], Built]], Callable[..., Built]]:
    """Make `assemble(spec, options)` into `agent(spec, *, tuned=True, **settings_and_parts)`.

    Given keywords win over a preset, then come the task's tuned settings, `defaults`, and last
    those of the options. The agent comes back with its `name` and `settings` filled in.

    Args:
        options_type: A frozen dataclass of settings and built parts. Its `unused()` maps each
            setting that the others leave without effect to the reason, and its `idle(spec)` those
            that are harmless on a task. Its `example_task` goes into the agent's docstring.
        **defaults: This agent's own defaults.
    """
    parameters = inspect.signature(options_type).parameters
    plain = {name: parameter.default for name, parameter in parameters.items()}
    declared, standard = settings_of(options_type), plain | defaults
    keywords = [one.replace(default=standard[name]) for name, one in parameters.items()]

    def decorate(assemble: Callable[[EnvSpec, Any], Built]) -> Callable[..., Built]:
        name = assemble.__name__

        def build(spec: EnvSpec, *, tuned: bool = True, **given: Any) -> Built:
            if not isinstance(spec, EnvSpec):
                raise UsageError(f"{name} takes a task's spec first: {name}(env.spec, ...)")
            if strangers := [keyword for keyword in given if keyword not in standard]:
                raise unknown(f"{name} setting", strangers[0], standard)
            shipped = standard | (tuned_settings(name, spec.name) if tuned else {})
            if "preset" in declared:
                shipped |= preset_settings(name, declared["preset"].check(given.get("preset")))
            if "critic_only" in declared and spec.critic_only:
                shipped["critic_only"] = spec.critic_only
            if "normalize_observations" in declared and not can_normalize(spec.observation_space):
                shipped["normalize_observations"] = False  # So that asking for it is warned of.
            if isinstance(spec, SpecWithDefaults):
                shipped |= {key: x for key, x in spec.defaults.items() if key in declared}
            if callable(given.get("learning_rate")):  # A schedule is followed as it is.
                shipped["anneal_learning_rate"] = False
            chosen = shipped | given
            parts = {
                key: x for key, x in chosen.items() if key not in declared or is_schedule(key, x)
            }
            settings = {key: value for key, value in chosen.items() if key not in parts}
            settings = check_settings(declared, settings, owner=name)
            for part, value in parts.items():
                _check_part(part, value)
            options = options_type(**settings, **parts)
            for setting, reason in options.unused().items():
                if setting in parts:
                    if parts[setting] is not None:
                        raise UsageError(f"{setting} has no effect {reason}; remove it")
                    continue
                value = settings.pop(setting)
                usual = (declared[setting].check(source[setting]) for source in (shipped, standard))
                if _is_chosen(value, usual):
                    complaint = UnusedSetting(f"{setting} has no effect {reason}; remove it")
                    complaint.setting = setting
                    raise complaint
            parts = {part: value for part, value in parts.items() if value is not None}
            try:
                agent: Any = assemble(spec, options)
            except UsageError as error:
                raise UsageError(f"{name} on {spec.name}: {error}") from None
            idle = {
                setting: reason
                for setting, reason in options.idle(spec).items()
                if setting in settings
                and _is_chosen(settings[setting], (shipped[setting], plain[setting]))
            }
            settings |= dict.fromkeys(parts, CUSTOM)
            agent = replace(
                agent,
                name=name,
                settings=settings,
                origin=Origin(spec, parts, idle, frozenset(given)),
            )
            return with_addons(agent, spec, options)

        spec, tuned, _ = inspect.signature(build).parameters.values()
        build.__signature__ = inspect.Signature([spec, tuned, *keywords])  # type: ignore[attr-defined]
        build.__name__ = build.__qualname__ = name
        task, summary = options_type.example_task, assemble.__doc__ or ""
        build.__doc__ = describe(summary, name, options_type, declared, standard, task)
        build.__module__ = assemble.__module__
        return build

    return decorate
