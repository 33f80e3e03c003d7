"""`collect`: saved policies at play, written down as a Minari data set."""

import os
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from jaxrl.datasets.minari_files import place_to_write, write_episodes
from jaxrl.datasets.rows import check_spaces
from jaxrl.envs import make_env
from jaxrl.envs.host.as_gymnasium import AsGymnasium
from jaxrl.envs.host.masks import MASK
from jaxrl.envs.host.trial import random_action
from jaxrl.envs.make import is_named
from jaxrl.errors import UsageError
from jaxrl.learner.playing import most_steps, play_on_host
from jaxrl.runs.launch.cache import compilation_cache
from jaxrl.runs.playback import greedy_actions
from jaxrl.runs.policy import Policy
from jaxrl.runs.spec.keywords import encoded
from jaxrl.runs.spec.options import CollectOptions
from jaxrl.runs.stored_runs import load_policy, load_task
from jaxrl.settings import check_settings, settings_of
from jaxrl.spaces import centre_and_radius, space_tree, to_env_action
from jaxrl.types import EnvSpec, HostEnv, TimeStep, check_one_player

Folder = str | os.PathLike[str]

_MOST_INSTANCES = 16


@dataclass(frozen=True)
class Collected:
    """What `collect` wrote.

    Attributes:
        folder: The data set, as `dataset=` takes it.
        returns: Each episode's, in the order of writing.
        whole: Whether each was played to its end. A policy's last may run out of steps first.
    """

    folder: Path
    returns: np.ndarray
    whole: np.ndarray


def collect(
    folders: Folder | Sequence[Folder],
    out: Folder,
    *,
    steps: int,
    noise: float = 0.0,
    seed: int = 0,
    run: int | None = None,
    env: Any = None,
    agent: Any = None,
    imports: Collection[str] = (),
) -> Collected:
    """Play saved policies greedily, and write their episodes as a Minari data set.

    Args:
        folders: A run folder, or several, whose policies share the steps equally.
        out: A Minari id such as "pendulum-v0", or a folder. It must be new.
        steps: Exactly this many are written, so each policy's last episode may be cut short.
        noise: For continuous actions, the deviation of Gaussian noise in half-widths of their
            bounds. For discrete ones, the chance of a random legal action.
        seed: Of the episodes and the noise.
        run: Which of each folder's runs, as in `load_policy`.
        env: The task to play; by default that of the first folder.
        agent: As in `load_policy`.
        imports: As in `load_policy`.

    Example:
        >>> jaxrl.collect(["runs/poor", "runs/good"], "pendulum-v0", steps=20_000, noise=0.2)
    """
    given = {"steps": steps, "noise": noise, "seed": seed, "run": run}
    options = CollectOptions(**check_settings(settings_of(CollectOptions), given, owner="collect"))
    folders = [folders] if isinstance(folders, str | os.PathLike) else list(folders)
    if not folders or (options.steps or 0) < len(folders):
        raise UsageError("collect needs a run folder, and at least one step for each")
    folder, dataset_id = place_to_write(out)
    policies = [load_policy(one, options.run, agent=agent, imports=imports) for one in folders]
    env = load_task(folders[0], options.run, None, imports) if env is None else make_env(env)
    check_one_player(spec := env.spec)
    if options.noise > 1 and not isinstance(spec.action_space, spaces.Box):
        raise UsageError(f"noise is a chance on discrete actions, so at most 1, not {noise}")
    for one, policy in zip(folders, policies, strict=True):
        try:
            check_spaces(policy.spec, spec)
        except UsageError as error:
            cause = str(error).partition(";")[0]
            raise UsageError(f"{one} cannot play this task: {cause}; leave it out") from None
    returns: list[float] = []
    whole: list[bool] = []

    def episodes() -> Iterator[tuple[dict[str, Any], bool]]:
        total, count = options.steps or 0, len(policies)
        for number, policy in enumerate(policies):
            share = total * (number + 1) // count - total * number // count
            generator = np.random.default_rng([options.seed, number])
            for rows, actions in _play(policy, env, share, options.noise, generator):
                returns.append(float(sum(row.reward for row in rows)))
                whole.append(bool(rows[-1].last))
                yield _as_episode(rows, actions, spec), whole[-1]

    players = ", ".join(policy.agent.name for policy in policies)
    with compilation_cache():
        about = f"Played by jaxrl's {players} with noise {options.noise:g}."
        write_episodes(folder, dataset_id, episodes(), spec, _task_record(env), about)
    return Collected(folder, np.array(returns), np.array(whole))


def _task_record(env: Any) -> dict[str, Any] | None:
    """The task's name, and those of its settings that the name does not imply."""
    if not is_named(env):
        return None
    name, settings = env.spec.name, encoded(dict(env.spec.settings))
    if ":" in name.removeprefix("gymnasium:") or not settings:  # It may need its settings.
        return {"name": name, "settings": settings}
    usual = encoded(dict(make_env(name).spec.settings))
    changed = {k: x for k, x in settings.items() if k not in usual or x != usual[k]}
    return {"name": name, "settings": changed}


def _play(
    policy: Policy, env: Any, steps: int, noise: float, generator: np.random.Generator
) -> Iterator[tuple[list[TimeStep], list[Any]]]:
    """Episodes in the order in which they began, so that short ones are not favoured."""
    space = deepcopy(env.spec.action_space)
    space.seed(int(generator.integers(2**31)))
    count = int(np.clip(steps // most_steps(env.spec, None), 1, _MOST_INSTANCES))
    host = env if isinstance(env, HostEnv) else make_env(AsGymnasium(env).twin)
    choose = jax.jit(partial(greedy_actions, policy))

    def act(rows: TimeStep, memory: Any) -> tuple[np.ndarray, Any]:
        greedy, memory = choose(rows, memory)
        return _noisy(np.array(greedy, space.dtype), rows.action_mask, space, noise), memory

    begun: deque[tuple[list[TimeStep], list[Any]]] = deque()
    current: dict[int, tuple[list[TimeStep], list[Any]]] = {}
    with closing(host.open(generator.integers(2**31, size=count).tolist())) as instances:
        for rows, actions in play_on_host(instances, act, policy.initial_memory(count)):
            leaves, structure = jax.tree.flatten(rows)
            for index in range(count):
                if rows.first[index]:
                    current[index] = [], []
                    begun.append(current[index])
                current[index][0].append(jax.tree.unflatten(structure, [x[index] for x in leaves]))
                current[index][1].append(actions[index])
            while begun and (begun[0][0][-1].last or len(begun[0][0]) > steps):
                own, taken = begun.popleft()
                length = min(len(own) - 1, steps)
                yield own[: length + 1], taken[:length]
                if not (steps := steps - length):
                    return


def _noisy(actions: np.ndarray, masks: Any, space: Any, noise: float) -> np.ndarray:
    generator = space.np_random
    if isinstance(space, spaces.Box):
        shift = noise * centre_and_radius(space)[1] * generator.normal(size=actions.shape)
        return np.asarray(to_env_action(space, actions + shift))
    for index in np.flatnonzero(generator.random(len(actions)) < noise):
        actions[index] = random_action(space, None if masks is None else masks[index])
    return actions


def _as_episode(rows: Sequence[TimeStep], actions: Sequence[Any], spec: EnvSpec) -> dict[str, Any]:
    whole = jax.tree.map(lambda *parts: np.stack(parts), *rows)
    terminated = whole.discount[1:] == 0
    leaves = space_tree(spec.observation_space)
    return {
        "observations": jax.tree.map(lambda x, leaf: x.astype(leaf.dtype), whole.obs, leaves),
        "actions": np.stack(actions),
        "rewards": whole.reward[1:],
        "terminations": terminated,
        "truncations": (np.arange(len(actions)) == len(actions) - 1) & ~terminated,
        "infos": {MASK: whole.action_mask} if spec.masked else {},
    }
