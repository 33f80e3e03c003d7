"""The layers of a Gymnasium environment: what its wrappers and their attributes say of it."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from jaxrl import fingerprints
from jaxrl.envs.host.as_gymnasium import AsGymnasium
from jaxrl.errors import UsageError

GymnasiumEnv = gymnasium.Env[Any, Any]
WithMembers = gymnasium.vector.SyncVectorEnv | gymnasium.vector.AsyncVectorEnv

_NORMALIZERS = {
    "normalize_observations": (wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation),
    "normalize_rewards": (wrappers.NormalizeReward, wrappers.vector.NormalizeReward),
}
_THREAD_FREE = tuple(
    f"gymnasium.envs.{x}" for x in ("classic_control", "box2d", "mujoco", "toy_text")
)


def layers(env: Any) -> Iterator[Any]:
    """An environment's wrappers from the outermost, and then the environment itself."""
    while isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        yield env
        env = env.env
    yield env


def is_thread_free(env: Any) -> bool:
    """Whether an environment is known not to care which thread steps it.

    That is so of Gymnasium's own, in its usual wrappers, if they draw nothing.
    """
    plain = wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker
    *around, base = layers(env)
    is_known = type(base).__module__.startswith(_THREAD_FREE) and base.render_mode is None
    is_flat = len(env.observation_space.shape or ()) < 2
    return is_known and is_flat and all(type(one) in plain for one in around)


def check_wrappers(env: Any) -> None:
    """Refuse the wrappers under which a score would be wrong."""
    for layer in layers(env):
        for setting, kinds in _NORMALIZERS.items():
            is_frozen = not getattr(layer, "update_running_mean", True)
            if isinstance(layer, kinds) and (setting == "normalize_rewards" or not is_frozen):
                raise UsageError(
                    f"{type(layer).__name__} keeps running statistics that neither an evaluation "
                    f"nor a saved policy would have; remove it, and give {setting}=True"
                )
    if isinstance(env.unwrapped, gymnasium.vector.SyncVectorEnv):
        check_wrappers(env.unwrapped.envs[0])


def time_limit(env: GymnasiumEnv) -> int | None:
    """The shortest limit among an environment's wrappers."""
    *around, base = layers(env)
    if any(isinstance(layer, wrappers.Autoreset) for layer in around):
        raise UsageError("jaxrl resets environments itself; remove the Autoreset wrapper")
    limits = [x._max_episode_steps for x in around if isinstance(x, wrappers.TimeLimit)]
    if isinstance(base, AsGymnasium) and base.task.spec.max_episode_steps is not None:
        limits.append(base.task.spec.max_episode_steps)
    return min(limits, default=None)


def fingerprint_of(makers: Sequence[Callable[[], Any]], recipe: Any = None) -> str:
    """That of the environments which these functions make.

    What differs between two fresh instances, such as a port or a random number, is left out. The
    `recipe` counts too, since it may set what no attribute shows, as in a physics model.
    """
    found, labels = [], []
    for make in makers:
        label, first = _facts(make)
        second = _facts(make)[1]
        found.append({name: x for name, x in first.items() if second.get(name) == x})
        labels.append(label(found[-1]))
    return fingerprints.labelled(labels[0], [found, recipe])


def _facts(make: Callable[[], Any]) -> tuple[Callable[[Mapping[Any, str]], str], dict[Any, str]]:
    """A fresh environment's label, given the facts that count, and a digest for each fact."""
    with closing(make()) as env:
        facts: dict[Any, Any] = {}
        for depth, layer in enumerate(reversed([*layers(env)])):
            own = fingerprints.settings_in(layer)
            skipped = ("env", "envs", "env_fns")
            facts |= {(depth, name): x for name, x in own.items() if name not in skipped}
            facts[depth, ""] = type(layer)
        base, entry = env.unwrapped, getattr(env.unwrapped.spec, "id", None)
        if isinstance(base, WithMembers):
            facts["members"] = base.env_fns
        facts["spaces"] = env.observation_space, env.action_space

        def label(counted: Mapping[Any, str]) -> str:
            kept = {name[1]: facts[name] for name in counted if name[0] == 0}
            return entry or fingerprints.label_of(base, kept)

        return label, {name: fingerprints.digest(x) for name, x in facts.items()}


def member_makers(vector: Any) -> Iterator[Callable[[], GymnasiumEnv]]:
    """What makes each member of a vector environment, with all that was set on it since."""
    fresh = [_plain_attributes(make) for make in vector.env_fns]
    names = {name for own in fresh for name in own}
    held = {x: vector.get_attr(x) for x in names if all(vector.call("has_wrapper_attr", x))}
    for index, (make, own) in enumerate(zip(vector.env_fns, fresh, strict=True)):
        differ = [x for x in own if x in held and fingerprints.digest(held[x][index]) != own[x]]
        again = _plain_attributes(make) if differ else {}
        yield partial(_changed, make, {x: held[x][index] for x in differ if again.get(x) == own[x]})


def _changed(make: Callable[[], GymnasiumEnv], changes: Mapping[str, Any]) -> GymnasiumEnv:
    env = make()
    for name, value in changes.items():
        env.set_wrapper_attr(name, copy.deepcopy(value))
    return env


def _plain_attributes(make: Callable[[], Any]) -> dict[str, str]:
    """A digest of each public setting of a fresh environment that is plain data."""
    plain = bool | int | float | str | tuple | list | np.ndarray | np.generic | None
    with closing(make()) as env:
        names = {name for layer in layers(env) for name in fingerprints.settings_in(layer)}
        names |= fingerprints.class_settings(type(env.unwrapped))
        values = {name: env.get_wrapper_attr(name) for name in names - {"spec"} if name[0] != "_"}
        return {name: fingerprints.digest(x) for name, x in values.items() if isinstance(x, plain)}
