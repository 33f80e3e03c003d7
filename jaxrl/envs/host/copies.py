"""Copies of a user's ready environments, with all that was changed on them after they were made."""

import copy
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import cloudpickle
from gymnasium.utils import EzPickle

from jaxrl.envs.host.layers import GymnasiumEnv, WithMembers, layers
from jaxrl.errors import UsageError
from jaxrl.fingerprints import class_settings, digest, settings_in

_FIX = "pass make_env a function that makes it"
_FIXED = int | float | str | tuple | None
_LINKS = {"env", "envs", "env_fns", "spec", "_cached_spec"}  # To other layers, or made from them.


def copier(env: Any) -> Callable[[], Any]:
    """What gives copies of an environment as it is now."""
    try:
        template, rebuilt = _copied(env)
    except Exception as error:
        raise UsageError(f"{type(env).__name__} cannot be copied ({error}); {_FIX}") from error
    if rebuilt:
        warnings.warn(
            f"copies of {type(env.unwrapped).__name__} make their {rebuilt[0]} anew, since it "
            f"cannot be copied; if you changed anything inside it, {_FIX}",
            stacklevel=1,
        )
    return _Copier(template)


@dataclass(frozen=True)
class _Copier:
    template: Any

    def __call__(self) -> Any:
        return _copied(self.template)[0]

    def __reduce__(self) -> Any:
        held = [_copyable(vars(base), {id(base): base}) for base in _rebuilding(self.template)]
        return _restored, (self.template, held)


def _restored(template: Any, held: list[dict[str, Any]]) -> _Copier:
    for base, own in zip(_rebuilding(template), held, strict=True):
        vars(base).update(own)
    return _Copier(template)


def _bases(env: Any) -> list[Any]:
    members = getattr(env.unwrapped, "envs", ()) if isinstance(env.unwrapped, WithMembers) else ()
    return [member.unwrapped for member in members] or [env.unwrapped]


def _rebuilding(env: Any) -> list[Any]:
    """The environments inside `env` that a copy would make again from their arguments alone."""
    return [base for base in _bases(env) if isinstance(base, EzPickle)]


def _copyable(values: Mapping[str, Any], memo: dict[int, Any]) -> dict[str, Any]:
    """Copies of those values that can be copied. Native objects often cannot."""
    copies = {}
    for name, value in values.items():
        with suppress(Exception):
            copies[name] = copy.deepcopy(value, memo)
    return copies


def _copied(env: Any) -> tuple[Any, list[str]]:
    """A copy, and the names of the attributes that are as a constructor left them."""
    memo: dict[int, Any] = {}
    rebuilt = []
    for base in _rebuilding(env):
        fresh = memo[id(base)] = copy.deepcopy(base)
        vars(fresh).update(carried := _copyable(vars(base), memo))
        rebuilt += [name for name in settings_in(base) if name not in carried and name[0] != "_"]
    return copy.deepcopy(env, memo), rebuilt


def member_makers(vector: Any) -> Iterator[Callable[[], GymnasiumEnv]]:
    """What makes each member of a vector environment anew, and then changes it as the user did."""
    fresh = [_fresh_settings(make) for make in vector.env_fns]
    held = _held(vector, {name: x for own in fresh for name, x in own.items()})
    for make, own, now in zip(vector.env_fns, fresh, held, strict=True):
        changes = {name: x for name, x in now.items() if _signs(x) != _signs(own.get(name, ...))}
        again = _fresh_settings(make) if changes else {}
        # What differs between two fresh instances, such as a port, is no change by the user.
        changes = {k: x for k, x in changes.items() if digest(again.get(k)) == digest(own.get(k))}
        yield partial(_changed, make, _copyable(changes, {}))


def _changed(make: Callable[[], GymnasiumEnv], changes: Mapping[str, Any]) -> GymnasiumEnv:
    env = make()
    for name, value in copy.deepcopy(changes).items():
        env.set_wrapper_attr(name, value)
    return env


def _signs(value: Any) -> tuple[str, bytes | None]:
    """Only its bytes show a change inside a native object, such as a MuJoCo model."""
    with suppress(Exception):
        return digest(value), cloudpickle.dumps(value)
    return digest(value), None


def _settings(env: Any) -> dict[str, Any]:
    names = {name for layer in layers(env) for name in settings_in(layer)}
    names |= class_settings(type(env.unwrapped))
    return {name: env.get_wrapper_attr(name) for name in sorted(names - _LINKS)}


def _fresh_settings(make: Callable[[], Any]) -> dict[str, Any]:
    with closing(make()) as env:
        return _settings(env)


def _held(vector: Any, fresh: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Each member's settings. One in another process is asked for those that a `fresh` one has."""
    if hasattr(vector, "envs"):
        return list(map(_settings, vector.envs))
    # Asking for a function would call it, and an answer that cannot be sent ends the member.
    names = [name for name, x in fresh.items() if not callable(x) and _signs(x)[1] is not None]
    held = {x: vector.get_attr(x) for x in names if all(vector.call("has_wrapper_attr", x))}
    return [{name: x[index] for name, x in held.items()} for index in range(vector.num_envs)]


@dataclass(frozen=True, eq=False)
class Original:
    """A ready environment that was copied, so that later changes to it reach no instance."""

    env: Any

    def __reduce__(self) -> Any:
        return type(None), ()  # Only this process can change it.

    def watch(self) -> Callable[[Any], None]:
        """A listener that refuses to go on once the settings differ from those of this moment."""
        before = self._digest(lost := self._not_shared())

        def check(line: Any) -> None:
            if self._digest(lost) != before:
                raise UsageError(
                    "the environment was changed during training, but jaxrl trains on copies of "
                    "it; pass a function that makes one, and let its instances read an object "
                    "that you share with them"
                )

        return check

    def _not_shared(self) -> dict[str, Any]:
        """The settings of a vector environment's members that a new member would not follow."""
        if not isinstance(self.env, WithMembers) or self.env.closed:
            return {}
        first, second = (_fresh_settings(self.env.env_fns[0]) for _ in range(2))
        return {k: x for k, x in first.items() if x is not second.get(k) or isinstance(x, _FIXED)}

    def _digest(self, names: Mapping[str, Any]) -> str:
        if isinstance(self.env, WithMembers):
            held = _held(self.env, names) if names else []
            return digest([{k: x for k, x in own.items() if k in names} for own in held])
        own = [settings_in(layer) for layer in (*layers(self.env), *_bases(self.env))]
        return digest([{k: x for k, x in one.items() if k not in _LINKS} for one in own])
