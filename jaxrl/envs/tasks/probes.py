"""Tiny tasks whose values are known exactly, so that a wrong one names a fault.

Every probe takes `actions`, which selects its action space: `Discrete(2)`, `Box(-1, 1, [1])`,
`MultiDiscrete([2, 3])` or `MultiBinary(3)`. Where a probe offers arms 0 and 1, the arm is 1 if
the action's first component is positive.

With `grid`, observations [-1] and [1] become a grid of one cell that holds block 1 or 2, beside an
empty hand, so that the deictic agent can be probed too.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces
from jax import Array

from jaxrl.cpu import random
from jaxrl.errors import UsageError
from jaxrl.settings import About
from jaxrl.types import EnvSpec, PyTree, TimeStep

Actions = Literal["discrete", "continuous", "multidiscrete", "multibinary"]
Length = Annotated[int, About("How many steps an episode has.", at_least=1)]


class ProbeState(NamedTuple):
    """Steps taken, and a coin (0 or 1) tossed at the start of the episode."""

    time: Array
    coin: Array


def _arm(action: Array) -> Array:
    return jnp.ravel(action)[0] > 0


@dataclass(frozen=True, kw_only=True)
class Constant:
    """Observation [1]; one step pays 1, so the value is 1. The other probes vary this one."""

    time_limit: ClassVar[int | None] = None
    length = 1  # The step on which the episode terminates; 0 is never.
    actions: Annotated[Actions, About("The kind of action space.")] = "discrete"
    grid: Annotated[bool, About("Show the observation as a grid of one cell.")] = False

    def _observation_space(self) -> Space[Any]:
        return spaces.Box(-1, 1, (1,))

    def _observe(self, state: ProbeState) -> PyTree:
        return jnp.ones(1, jnp.float32)

    def _reward(self, key: Array, state: ProbeState, action: Array) -> Array | float:
        return 1.0

    def _show(self, state: ProbeState) -> PyTree:
        obs = self._observe(state)
        if not self.grid:
            return obs
        return {"grid": jnp.where(obs[None] > 0, jnp.int32(2), 1), "hand": jnp.int32(0)}

    @property
    def spec(self) -> EnvSpec:
        seen = self._observation_space()
        if self.grid:
            if seen != Constant._observation_space(self):
                raise UsageError("grid needs a probe whose observation is [-1] or [1]; remove it")
            seen = spaces.Dict(grid=spaces.MultiDiscrete(np.array([[3]])), hand=spaces.Discrete(3))
        action_spaces: dict[str, Space[Any]] = {
            "discrete": spaces.Discrete(2),
            "continuous": spaces.Box(-1, 1, (1,)),
            "multidiscrete": spaces.MultiDiscrete([2, 3]),
            "multibinary": spaces.MultiBinary(3),
        }
        return EnvSpec(
            observation_space=seen,
            action_space=action_spaces[self.actions],
            max_episode_steps=self.length or None,
        )

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        state = ProbeState(jnp.int32(0), jax.random.bernoulli(random.fused(key)).astype(jnp.int32))
        return state, TimeStep.start(self._show(state))

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        reward = self._reward(key, state, action)
        state = state._replace(time=state.time + 1)
        ended = state.time >= self.length if self.length else False
        return state, TimeStep.arrive(self._show(state), reward, terminated=ended)


class Value(Constant):
    """Observation [-1] or [1]; one step pays that number, which is therefore its value."""

    def _observe(self, state: ProbeState) -> PyTree:
        return 2 * state.coin[None].astype(jnp.float32) - 1

    def _reward(self, key: Array, state: ProbeState, action: Array) -> Array:
        return 2.0 * state.coin - 1


class Discount(Constant):
    """Observation [-1], then [1], whose step pays 1. Their values are gamma and 1."""

    length = 2

    def _observe(self, state: ProbeState) -> PyTree:
        return jnp.where(state.time[None] == 0, jnp.float32(-1), jnp.float32(1))

    def _reward(self, key: Array, state: ProbeState, action: Array) -> Array:
        return state.time == 1


class TimeLimit(Constant):
    """Observation [1]; every step pays 1 and only the limit ends it. Value: 1 / (1 - gamma)."""

    time_limit = 5
    length = 0


class Bandit(Value):
    """Observation [-1] or [1]; one step pays 1 for the best action.

    The best actions are 0 and 1; [-0.5] and [0.5]; [0, 2] and [1, 0]; or [0, 1, 0] and [1, 0, 1].
    A discrete action earns the share of its components that are right, and a continuous one
    1 less its squared distance from the best.
    """

    def _reward(self, key: Array, state: ProbeState, action: Array) -> Array:
        if self.actions == "continuous":
            return 1 - (action[0] - (state.coin - 0.5)) ** 2
        best = {
            "discrete": [0, 1],
            "multidiscrete": [[0, 2], [1, 0]],
            "multibinary": [[0, 1, 0], [1, 0, 1]],
        }
        return jnp.mean(action == jnp.array(best[self.actions])[state.coin])


@dataclass(frozen=True, kw_only=True)
class Counter(Constant):
    """Observations [0] to [length]; every step pays 1, and the last terminates."""

    length: Length = 3

    def _observation_space(self) -> Space[Any]:
        return spaces.Box(0, self.length, (1,))

    def _observe(self, state: ProbeState) -> PyTree:
        return state.time[None].astype(jnp.float32)


@dataclass(frozen=True, kw_only=True)
class Distribution(Constant):
    """Observation [1]; one step pays a random reward, whatever the action.

    "atoms" pays -1, 0 or 1 with probability 0.2, 0.3 and 0.5; "uniform" is on [-1, 1]; "normal"
    is the standard normal.
    """

    rewards: Annotated[
        Literal["atoms", "uniform", "normal"], About("The distribution of the rewards.")
    ] = "atoms"

    def _reward(self, key: Array, state: ProbeState, action: Array) -> Array:
        if self.rewards == "normal":
            return jax.random.normal(random.fused(key))
        draw = jax.random.uniform(random.fused(key))
        if self.rewards == "uniform":
            return 2 * draw - 1
        return jnp.where(draw < 0.2, -1.0, jnp.where(draw < 0.5, 0.0, 1.0))


class Risk(Constant):
    """Observation [1]; arm 0 pays 0.5, and arm 1 pays 2 three times in four, else -1.

    The risky arm's mean is 1.25, and the mean of its worst quarter is -1.
    """

    def _reward(self, key: Array, state: ProbeState, action: Array) -> Array:
        return jnp.where(
            _arm(action), jnp.where(jax.random.bernoulli(random.fused(key), 0.75), 2.0, -1.0), 0.5
        )


@dataclass(frozen=True, kw_only=True)
class Recall(Constant):
    """The observation is [cue, asked]. The cue, -1 or 1, shows on the first row only.

    The last step, where `asked` is 1, pays 1 for arm 0 after cue -1 and for arm 1 after cue 1.
    Without memory the return is 0.5.
    """

    length: Length = 10

    def _observation_space(self) -> Space[Any]:
        return spaces.Box(-1, 1, (2,))

    def _observe(self, state: ProbeState) -> PyTree:
        cue = jnp.where(state.time == 0, 2 * state.coin - 1, 0)
        return jnp.array([cue, state.time == self.length - 1], jnp.float32)

    def _reward(self, key: Array, state: ProbeState, action: Array) -> Array:
        return (state.time == self.length - 1) & (_arm(action) == state.coin)


@dataclass(frozen=True, kw_only=True)
class MaskedRecall(Recall):
    """Recall through one of two doors, of which only the action mask shows the open one.

    The observation is `{"cue": 0 (none), 1 or 2, "asked": [0] or [1]}`. An action is an arm and a
    door: `2 * arm + door`, or `[arm, door]`. The open door is drawn afresh at each step, and the
    shut one pays -1 and terminates. The best return is 1; without memory it is 0.5.
    """

    length: Length = 4

    def _observation_space(self) -> Space[Any]:
        return spaces.Dict(cue=spaces.Discrete(3), asked=spaces.Box(0, 1, (1,)))

    def _observe(self, state: ProbeState) -> PyTree:
        return {
            "cue": jnp.where(state.time == 0, state.coin + 1, 0),
            "asked": (state.time[None] == self.length - 1).astype(jnp.float32),
        }

    @property
    def spec(self) -> EnvSpec:
        action_spaces: dict[str, Space[Any]] = {
            "discrete": spaces.Discrete(4),
            "multidiscrete": spaces.MultiDiscrete([2, 2]),
            "multibinary": spaces.MultiBinary(2),
        }
        if self.actions not in action_spaces:
            raise UsageError(
                "Probe/MaskedRecall-v0 has a mask, so its actions cannot be continuous"
            )
        return replace(super().spec, action_space=action_spaces[self.actions], masked=True)

    def _open_door(self, key: Array, state: ProbeState, row: TimeStep) -> tuple[PyTree, TimeStep]:
        door = jax.random.bernoulli(random.fused(key)).astype(jnp.int32)
        mask = np.array([0, 1, 0, 1]) == door
        if self.actions != "discrete":
            mask |= np.array([True, True, False, False])
        return (state, door), replace(row, action_mask=mask)

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        coin_key, door_key = random.split(key)
        return self._open_door(door_key, *super().reset(coin_key))

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        state, open_door = state
        arm, door = jnp.divmod(action, 2) if self.actions == "discrete" else action
        state, row = super().step(key, state, arm)
        shut = door != open_door
        row = TimeStep.arrive(row.obs, jnp.where(shut, -1, row.reward), terminated=row.last | shut)
        return self._open_door(key, state, row)
