"""A Jumanji environment as an `Env`. Jumanji itself is not imported here."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces
from jax import Array

from jaxrl.envs.suites.adapter import RAW_KEY, Adapter, numbers_in, raw_key, space_of
from jaxrl.errors import UsageError
from jaxrl.types import Env, EnvSpec, PyTree, TimeStep

_MASK = "action_mask"


def named_jumanji(jumanji: Any, name: str, keywords: Mapping[str, Any]) -> Env:
    """Jumanji's task of this name. `keywords` go to its constructor."""
    env = jumanji.make(name, **keywords)
    first = jax.eval_shape(env.reset, RAW_KEY)[1]
    if first.reward.shape:
        raise UsageError(f"Jumanji's {name} pays each of several agents; choose a task for one")
    obs = _entries(first.observation)
    mask, actions = obs.pop(_MASK, None), env.action_spec
    choices = tuple(np.ravel(getattr(actions, "num_values", ())).tolist())
    # Some masks rule out combinations, such as a row with a column. Each becomes one action.
    is_joint = mask is not None and mask.shape == choices
    space: Space[Any]
    if is_joint or (choices and not actions.shape):
        space = spaces.Discrete(math.prod(choices))
    elif mask is not None or choices:
        space = spaces.MultiDiscrete(list(choices) or np.full(actions.shape, mask.shape[-1]))
    else:
        low, high = (np.broadcast_to(x, actions.shape) for x in (actions.minimum, actions.maximum))
        space = spaces.Box(low, high)
    spec = EnvSpec(
        observation_space=space_of(obs),
        action_space=space,
        max_episode_steps=getattr(env, "time_limit", None),
        masked=mask is not None,
    )
    patient = copy.copy(env)
    if spec.max_episode_steps is not None:
        patient.time_limit = spec.max_episode_steps + 1
    return _Jumanji(env, spec, patient, choices if is_joint else None)


def _entries(observation: Any) -> Any:
    """Named tuples and dataclasses as dicts."""
    if hasattr(observation, "shape") or np.isscalar(observation):
        return observation
    fields = observation._asdict() if hasattr(observation, "_asdict") else vars(observation)
    return {name: _entries(part) for name, part in fields.items()}


@dataclass(frozen=True, eq=False)
class _Jumanji(Adapter):
    """`patient` is the task with a later time limit. `joint` is the shape of a joint mask."""

    patient: Any
    joint: tuple[int, ...] | None

    def _start(self, key: Array) -> tuple[PyTree, TimeStep]:
        state, first = self.env.reset(raw_key(key))
        return state, TimeStep.start(**self._seen(first))

    def _advance(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        form = self.env.action_spec
        if self.joint is not None:
            action = jnp.stack(jnp.unravel_index(action, self.joint))
        action = action.reshape(form.shape).astype(form.dtype)
        after, row = self.env.step(state, action)
        # Most of Jumanji's tasks call their time limit a termination. The same step under a later
        # limit tells the two apart, and the compiler merges the work that they share.
        truly = row if self.spec.max_episode_steps is None else self.patient.step(state, action)[1]
        terminated = truly.last() & (truly.discount == 0)
        return after, TimeStep.arrive(
            reward=row.reward, terminated=terminated, truncated=row.last(), **self._seen(row)
        )

    def _seen(self, row: Any) -> dict[str, Any]:
        obs = _entries(row.observation)
        mask = obs.pop(_MASK, None)
        legal = None if mask is None else mask.ravel().astype(bool)
        return {"obs": obs, "action_mask": legal, "info": numbers_in(row.extras)}
