"""A task against the contract: random episodes, with every row inspected."""

from collections.abc import Iterator
from contextlib import closing
from copy import deepcopy
from itertools import islice
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from jaxrl.checks.findings import Finding
from jaxrl.envs.host.trial import random_action
from jaxrl.errors import EnvFailure
from jaxrl.learner.playing import play_on_host
from jaxrl.spaces import mask_size, space_tree
from jaxrl.types import Env, EnvSpec, HostEnv, TimeStep

_STEPS, _MOST_STEPS = 300, 3000
_SLACK = 1e-5  # Of a bound, for rounding to float32.
_LARGE_OBSERVATION = 20  # Inputs of this size saturate a network's first layer.


def _jax_rows(env: Env, actions: Any, seed: int, count: int) -> Iterator[TimeStep]:
    def batched(method: Any) -> Any:  # As the learner runs it.
        def call(key: Any, *arguments: Any) -> Any:
            result = jax.vmap(method)(*jax.tree.map(lambda x: x[None], (key, *arguments)))
            return jax.tree.map(lambda x: x[0], result)

        return jax.jit(call)

    reset, step, row = batched(env.reset), batched(env.step), None
    for key in jax.random.split(jax.random.key(seed), count):
        if row is None or row.last:
            state, row = reset(key)
            layout = _layout(state)
            if not row.first:
                raise EnvFailure("reset gave a row that is not first; use TimeStep.start")
        else:
            state, row = step(key, state, random_action(actions, row.action_mask))
            if _layout(state) != layout:
                raise EnvFailure(
                    f"the state is {layout} after reset but {_layout(state)} after step"
                )
            if row.first:
                raise EnvFailure(
                    "step gave a first row; use TimeStep.arrive, and never reset there"
                )
        yield jax.tree.map(np.asarray, row)


def _layout(state: Any) -> Any:
    return jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", state)


def _host_rows(env: HostEnv, actions: Any, seed: int, count: int) -> Iterator[TimeStep]:
    def act(rows: TimeStep, memory: None) -> tuple[np.ndarray, None]:
        mask = None if rows.action_mask is None else rows.action_mask[0]
        return np.asarray(random_action(actions, mask))[None], None

    with closing(env.open([seed])) as instance:
        for rows, _ in islice(play_on_host(instance, act), count):
            yield jax.tree.map(lambda x: x[0], rows)


def _play(env: Any, seed: int) -> list[TimeStep]:
    actions = deepcopy(env.spec.action_space)
    actions.seed(seed)
    count = min(max(_STEPS, (env.spec.max_episode_steps or 0) + 2), _MOST_STEPS)
    return list((_host_rows if isinstance(env, HostEnv) else _jax_rows)(env, actions, seed, count))


def _observation_fault(spec: EnvSpec, row: TimeStep) -> str | None:
    leaves, layout = jax.tree.flatten(space_tree(spec.observation_space))
    seen: Any = jax.tree.structure(row.obs)
    if seen != layout:
        return f"an observation is {seen}, unlike its space"
    for space, value in zip(leaves, jax.tree.leaves(row.obs), strict=True):
        if value.shape != space.shape:
            return f"an observation has shape {value.shape}, but its space {space.shape}"
        if not np.isfinite(value).all():
            return "an observation is NaN or infinite"
        if isinstance(space, spaces.Box):
            slack = _SLACK * (1 + np.abs(value.astype(float)))
            inside = ((value >= space.low - slack) & (value <= space.high + slack)).all()
        else:
            inside = (value == np.round(value)).all() and value.astype(space.dtype) in space
        if not inside:
            return f"the observation {np.array2string(value, threshold=8)} is outside {space}"
    return None


def _observation_note(rows: list[TimeStep]) -> str:
    floats = [x for row in rows for x in jax.tree.leaves(row.obs) if x.dtype.kind == "f"]
    largest = max((np.abs(x).max() for x in floats), default=0)
    advice = f"; some reach {largest:.3g}, so try --normalize-observations"
    return "inside their space" + advice * bool(largest > _LARGE_OBSERVATION)


def _reward_fault(spec: EnvSpec, row: TimeStep) -> str | None:
    if np.shape(row.reward) or not np.isfinite(row.reward):
        return f"a reward is {row.reward}, not a finite scalar"
    return "a first row has a reward, which no agent sees" if row.first and row.reward else None


def _mask_fault(spec: EnvSpec, row: TimeStep) -> str | None:
    if (row.action_mask is not None) != spec.masked:
        return f"spec.masked is {spec.masked}, but a row's action_mask is {row.action_mask}"
    if row.action_mask is None:
        return None
    if row.action_mask.shape != (mask_size(spec.action_space),):
        return f"a mask has shape {row.action_mask.shape}, not ({mask_size(spec.action_space)},)"
    return None if row.last or row.action_mask.any() else "a mask leaves no legal action"


def _turn_fault(spec: EnvSpec, row: TimeStep) -> str | None:
    if (row.to_move is not None) != spec.turns:
        return f"spec.turns is {spec.turns}, but a row's to_move is {row.to_move}"
    return None if row.to_move in (None, 0, 1) else f"to_move is {row.to_move}, not 0 or 1"


def _end_faults(spec: EnvSpec, rows: list[TimeStep]) -> Iterator[str]:
    length = 0
    for row in rows:
        length = 0 if row.first else length + 1
        if row.discount not in (0, 1):
            yield f"a discount is {row.discount}, not 0 or 1; gamma belongs to the agent"
        if row.first and row.last:
            yield "an episode ends on its first row"
        if row.discount == 0 and not row.last and not spec.settings.get("life_loss"):
            yield "a row has discount 0 but is not last"
        if length == spec.max_episode_steps and not row.last:
            yield f"an episode runs past max_episode_steps, {length}; the task must truncate it"


def check_task(env: Any, seed: int) -> list[Finding]:
    """The findings on a task."""
    try:
        rows, again = _play(env, seed), _play(env, seed)
    except Exception as error:
        message = str(error).strip().partition("\n")[0]
        kind = "" if isinstance(error, EnvFailure) else f"{type(error).__name__}: "
        return [Finding("task steps", "wrong", kind + message)]

    def finding(name: str, faults: Any, otherwise: str) -> Finding:
        fault = next(filter(None, faults), None)
        return Finding(name, "wrong" if fault else "ok", fault or otherwise)

    def in_rows(fault: Any) -> Iterator[str | None]:
        return (fault(env.spec, row) for row in rows)

    same = jax.tree.map(lambda a, b: np.array_equal(a, b, equal_nan=True), rows, again)
    unseeded = "one seed gave two histories; draw all randomness from the key, or from np_random"
    has_turns = env.spec.turns or rows[0].to_move is not None
    ended = sum(bool(row.last) for row in rows)
    return [
        Finding("task steps", "ok", f"{len(rows)} rows with random actions"),
        finding("task observations", in_rows(_observation_fault), _observation_note(rows)),
        finding("task rewards", in_rows(_reward_fault), "finite scalars"),
        finding("task episode ends", _end_faults(env.spec, rows), f"{ended} seen"),
        finding("task masks", in_rows(_mask_fault), "as the spec says"),
        *[finding("task turns", in_rows(_turn_fault), "two sides")] * has_turns,
        finding("task seeding", [not jax.tree.all(same) and unseeded], "one seed, one history"),
    ]
