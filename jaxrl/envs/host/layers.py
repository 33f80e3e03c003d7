"""The layers of a Gymnasium environment: what its wrappers and their attributes say of it."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import gymnasium
from gymnasium import wrappers

from jaxrl import fingerprints
from jaxrl.envs.host.as_gymnasium import AsGymnasium
from jaxrl.envs.wrappers import checked_limit
from jaxrl.errors import UsageError

GymnasiumEnv = gymnasium.Env[Any, Any]
WithMembers = gymnasium.vector.SyncVectorEnv | gymnasium.vector.AsyncVectorEnv

_NORMALIZERS = {
    "normalize_observations": (wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation),
    "normalize_rewards": (wrappers.NormalizeReward, wrappers.vector.NormalizeReward),
}
# By name, since Stable-Baselines3's wrappers are often copied into a project.
_CLIPPERS, _LIFE_ENDERS = ("ClipReward", "ClipRewardEnv"), ("EpisodicLifeEnv",)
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
        names = {kind.__name__ for kind in type(layer).__mro__}
        check_true_score(
            type(layer).__name__,
            clips=bool(names & {*_CLIPPERS}),
            ends_lives=bool(names & {*_LIFE_ENDERS} or vars(layer).get("terminal_on_life_loss")),
        )
        if isinstance(layer, wrappers.Autoreset):
            raise UsageError("jaxrl resets environments itself; remove the Autoreset wrapper")


def check_true_score(cause: str, *, clips: bool = False, ends_lives: bool = False) -> None:
    """Refuse a task whose returns would not be those of whole episodes, unclipped."""
    if clips:
        raise UsageError(
            f"{cause} clips rewards, and so the score; turn that off, and give the agent "
            "clip_rewards=True"
        )
    if ends_lives:
        raise UsageError(
            f"{cause} ends an episode at each lost life, so the score would be that of one life; "
            "turn that off, or use an ALE/ task with life_loss=True"
        )


def _is_minigrid(base: Any) -> bool:
    module = sys.modules.get("minigrid.minigrid_env")
    return module is not None and isinstance(base, module.MiniGridEnv)


def time_limit(env: GymnasiumEnv) -> int | None:
    """The shortest limit that is known to hold for all of an environment's episodes."""
    *around, base = layers(env)
    limits = [x._max_episode_steps for x in around if isinstance(x, wrappers.TimeLimit)]
    if isinstance(base, AsGymnasium) and base.task.spec.max_episode_steps is not None:
        limits.append(base.task.spec.max_episode_steps)
    if _is_minigrid(base) and getattr(base, "fixed_max_steps", True):  # Else each mission has one.
        limits.append(base.max_steps)
    return min(limits, default=None)


def longest_limit(makers: Sequence[Callable[[], GymnasiumEnv]]) -> int | None:
    """That of the members of a vector environment, whose wrappers are checked on the way."""
    limits = []
    for make in makers:
        with closing(make()) as member:
            check_wrappers(member)
            limits.append(time_limit(member))
    return None if None in limits else max(filter(None, limits))


def with_limit(env: GymnasiumEnv, limit: int | None) -> GymnasiumEnv:
    """A fresh environment with the user's limit in place of every one that it is known to have."""
    if limit is None:
        return env
    *around, base = layers(env)
    if isinstance(base, AsGymnasium):
        checked_limit(base.task.spec, limit)
    if _is_minigrid(base) and (base.max_steps < limit or not getattr(base, "fixed_max_steps", 1)):
        base.max_steps, base.fixed_max_steps = limit, True
    for layer in around:
        if isinstance(layer, wrappers.TimeLimit):
            layer._max_episode_steps = max(layer._max_episode_steps, limit)
    if isinstance(env, wrappers.TimeLimit) and time_limit(env) == limit:
        return env
    return wrappers.TimeLimit(env, limit)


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
        for depth, layer in enumerate(
            reversed([*layers(env), *getattr(env.unwrapped, "beneath", ())])
        ):
            own = fingerprints.settings_in(layer)
            skipped = ("env", "envs", "env_fns", "aec_env", "_env")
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
