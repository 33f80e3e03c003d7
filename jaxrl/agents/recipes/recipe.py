"""Turns a function that picks parts into a public agent constructor."""

import inspect
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import jax

from jaxrl.addons.scheduled import Scheduled, ends_of
from jaxrl.agents.parts.base import Origin
from jaxrl.agents.recipes import blueprint
from jaxrl.agents.recipes.blueprint import Chosen, Keyword, Node, about_of
from jaxrl.agents.recipes.common import REDO, RESETS, RND, SEPARATE
from jaxrl.agents.recipes.topics import topics_of
from jaxrl.agents.recipes.tuned import SpecWithDefaults, shipped_settings
from jaxrl.errors import UsageError, unknown
from jaxrl.names import OFFLINE_AGENTS
from jaxrl.networks.nnx import as_linen
from jaxrl.networks.observations import can_normalize
from jaxrl.settings import CUSTOM, About, Setting, agent_settings_of, check_settings, is_schedule
from jaxrl.types import EnvSpec, Step

_SIZES = About(
    "Start from the paper's settings, or from sizes for an accelerator or a CPU. "
    "Not every agent has all three."
)
_PRESET = blueprint.keyword("preset", None, _SIZES, Literal["paper", "accelerator", "cpu"] | None)
_SHAPES = (
    "In shapes, R counts samples, F features, A actions, and N and M atoms of the return.\n"
    'A float setting also takes a schedule: text such as "linear:0.2:0", or a function of the Step.'
)
_RATES = "learning_rate", "critic_learning_rate"
# A learning rate's schedule is followed as it is, so these are off unless they are given.
_NO_DECAY = {"anneal_learning_rate": False, "anneal_actor": False, "learning_rate_decay": None}


class UnusedSetting(UsageError):
    """A setting that the others leave without effect."""

    setting = ""


def _counts_updates(name: str, value: Any) -> bool:
    """Whether a setting is an optax schedule, which takes a number of updates and not a `Step`."""
    if name not in _RATES or not callable(value):
        return False
    try:
        jax.eval_shape(value, jax.ShapeDtypeStruct((), "int32"))
    except AttributeError:
        return False
    return True


def _is_image(spec: EnvSpec) -> bool:
    return len(spec.observation_space.shape or ()) > 1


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


def recipe(
    *shared: Mapping[str, Any],
    addons: tuple[Node, ...] = (REDO, RESETS, RND, SEPARATE),
    reads_step: bool = False,
    seen_as: Callable[[EnvSpec], EnvSpec] = lambda spec: spec,
    **own: Any,
) -> Callable[[Callable[[], Node]], Callable[..., Any]]:
    """Make a function that gives a blueprint into `agent(spec, *, tuned=True, **keywords)`.

    Given keywords win over what the task itself calls for. Then come a preset, the task's tuned
    settings, the agent's own defaults, the shared ones, and last those of the parts.

    Args:
        *shared: Defaults that it shares with other agents.
        addons: The blueprints of its wrappers, innermost first. Each is given the `agent`.
        reads_step: Some of its parts are built from the `step`, and so change over a run.
        seen_as: From the task's spec to the one that its parts are built for.
        **own: Its own defaults. An `example` names the task in its docstring. `normalized` holds
            the defaults, for normalised rewards, of settings that are in the unit of reward.
    """
    defaults = {key: value for table in (*shared, own) for key, value in table.items()}
    task, normalized = defaults.pop("example", "CartPole-v1"), defaults.pop("normalized", {})

    def decorate(pick: Callable[[], Node]) -> Callable[..., Any]:
        name, root = pick.__name__, pick()
        whole = root, *addons, _PRESET
        keywords = blueprint.keywords_of(whole)
        plain = {key: keyword.default for key, keyword in keywords.items()}
        standard = plain | defaults
        in_units = {key: value for key, value in normalized.items() if key in keywords}

        @contextmanager
        def naming(spec: EnvSpec) -> Iterator[None]:
            try:
                yield
            except UsageError as error:
                raise UsageError(f"{name} on {spec.name}: {error}") from None

        def shipped_for(spec: EnvSpec, tuned: bool, given: dict[str, Any]) -> dict[str, Any]:
            preset = declared["preset"].check(given.get("preset"))
            shipped = standard | shipped_settings(name, spec.name, tuned, preset, _is_image(spec))
            shipped.pop("steps", None)
            if in_units:
                stored = spec.defaults if isinstance(spec, SpecWithDefaults) else {}
                # A value in the unit of reward is in the task's own, unless the user says not.
                shipped["normalize_rewards"] &= not in_units.keys() & given.keys()
                shipped |= in_units if {**shipped, **stored, **given}["normalize_rewards"] else {}
            if "critic_only" in declared and spec.critic_only:
                shipped["critic_only"] = spec.critic_only
            if "normalize_observations" in declared and not can_normalize(spec.observation_space):
                shipped["normalize_observations"] = False  # So that asking for it is warned of.
            if isinstance(spec, SpecWithDefaults):
                shipped |= {key: x for key, x in spec.defaults.items() if key in declared}
            if any(is_schedule(given.get(rate)) for rate in _RATES):
                shipped |= {key: x for key, x in _NO_DECAY.items() if key in declared}
            return shipped

        def build(spec: EnvSpec, *, tuned: bool = True, **given: Any) -> Any:
            if not isinstance(spec, EnvSpec):
                raise UsageError(f"{name} takes a task's spec first: {name}(env.spec, ...)")
            if strangers := [keyword for keyword in given if keyword not in standard]:
                raise unknown(f"{name} setting", strangers[0], standard)
            shipped = shipped_for(spec, tuned, given)
            with naming(spec):
                seen = seen_as(spec)
            values = shipped | given
            parts = {key: value for key, value in values.items() if key not in declared}
            settings = {key: value for key, value in values.items() if key in declared}
            settings = check_settings(declared, settings, owner=name)
            for key, value in parts.items():
                _check_part(key, value)
            schedules = {
                key: value
                for key, value in settings.items()
                if declared[key].traces and is_schedule(value) and not _counts_updates(key, value)
            }
            fixed = settings | {key: as_linen(value) for key, value in parts.items()}
            first = {key: ends_of(declared[key], value)[0] for key, value in schedules.items()}
            chosen = Chosen(spec=seen, **(fixed := fixed | first))
            parts |= {key: settings.pop(key) for key in [*settings] if callable(settings[key])}
            parts = {key: value for key, value in parts.items() if value is not None}
            unused, harmless = blueprint.without_effect(whole, chosen)
            for key, reason in unused.items():
                complaint = f"{key} has no effect {reason}; remove it"
                if key in parts:
                    raise UsageError(complaint)
                sources = shipped, standard, standard | in_units, plain
                usual = (declared[key].check(source[key]) for source in sources)
                if key in settings and _is_chosen(settings.pop(key), usual):
                    error = UnusedSetting(complaint)
                    error.setting = key
                    raise error
            idle = {
                key: reason
                for key, reason in harmless.items()
                if key in settings and _is_chosen(settings[key], (shipped[key], plain[key]))
            }
            settings |= dict.fromkeys(parts, CUSTOM)
            schedules = {key: value for key, value in schedules.items() if key in settings}
            origin = Origin(spec, parts, idle, frozenset(given))

            def at(step: Step | None, floats: Mapping[str, Any]) -> Any:
                now = Chosen(spec=seen, step=step, **{**fixed, **floats})
                with naming(spec):
                    agent = blueprint.build(root, now)
                agent = replace(agent, name=name, settings=settings, origin=origin)
                for addon in addons:
                    agent = blueprint.build(addon, Chosen(agent=agent, **vars(now))) or agent
                return replace(agent, settings=settings)  # They record the add-ons already.

            return (
                Scheduled.of(at, schedules, declared) if schedules or reads_step else at(None, {})
            )

        spec, tuned, _ = inspect.signature(build).parameters.values()
        parameters = [
            inspect.Parameter(
                key, tuned.kind, default=(standard | in_units)[key], annotation=x.annotation
            )
            for key, x in keywords.items()
        ]
        build.__signature__ = inspect.Signature([spec, tuned, *parameters])  # type: ignore[attr-defined]
        declared = {key: x for key, x in agent_settings_of(build).items() if key != "tuned"}
        build.__name__ = build.__qualname__ = name
        build.__doc__ = _docstring(pick, keywords, declared, task)
        build.topics = partial(topics_of, whole)  # type: ignore[attr-defined]
        build.__module__ = pick.__module__
        return build

    return decorate


def _docstring(
    pick: Any, keywords: Mapping[str, Keyword], declared: Mapping[str, Setting], task: str
) -> str:
    """A recipe's summary, then the help of each keyword, so that the two cannot disagree."""
    texts = {
        "spec": "The task's `jaxrl.EnvSpec`, as in `env.spec`.",
        "tuned": "Start from the settings that were tuned for this task, where there are any.",
    }
    for key, setting in declared.items():
        choices = f" One of {', '.join(map(repr, setting.choices))}." * bool(setting.choices)
        texts[key] = f"{setting.about.help}{choices} Default: {setting.default!r}."
    for key, keyword in keywords.items():
        texts.setdefault(key, (about_of(keyword.annotation) or About()).help)
    wrapper = textwrap.TextWrapper(96, initial_indent=" " * 4, subsequent_indent=" " * 8)
    arguments = "\n".join(wrapper.fill(f"{key}: {text}") for key, text in texts.items())
    name = pick.__name__
    budget = 'dataset="mine-v0", updates=50_000' if name in OFFLINE_AGENTS else "steps=50_000"
    return (
        f"{inspect.getdoc(pick)}\n\n{_SHAPES}\n\nArgs:\n{arguments}\n\nExample:\n"
        f'    >>> env = jaxrl.make_env("{task}")\n'
        f"    >>> agent = jaxrl.agents.{name}(env.spec, learning_rate=3e-4)\n"
        f"    >>> jaxrl.train(agent, env, {budget}).eval_returns"
    )
