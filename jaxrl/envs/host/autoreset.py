"""Whether a vector environment resets a member on the step after its episode has ended."""

from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from jaxrl.errors import UsageError
from jaxrl.fingerprints import digest

_MOST_STEPS, _OTHER_ACTIONS = 2000, 3
_FINAL = "final_obs", "final_observation", "terminal_observation"


def check_autoreset(vector: Any) -> None:
    """Refuse any other mode. What the environment declares wins; else its steps must show it."""
    # ale-py writes its mode into the dict that every class without one of its own inherits.
    metadata = {} if vector.metadata is VectorEnv.metadata else vector.metadata
    mode = getattr(vector.unwrapped, "autoreset_mode", None) or metadata.get("autoreset_mode")
    if mode is not None and AutoresetMode(mode) is not AutoresetMode.NEXT_STEP:
        raise UsageError(
            f"the vector environment's autoreset mode is {AutoresetMode(mode).name}; "
            "make it with autoreset_mode=AutoresetMode.NEXT_STEP"
        )
    if mode is None and not _resets_on_next_step(vector):
        raise UsageError(
            "the vector environment states no autoreset mode, and was not seen to reset on the "
            "step after an episode's end; make it do so, and give its class "
            "metadata = {'autoreset_mode': AutoresetMode.NEXT_STEP}"
        )


def _resets_on_next_step(vector: Any) -> bool:
    """The step after the first end must pay nothing, end nothing and ignore its action."""
    space = deepcopy(vector.action_space)
    actions: list[Any] = []
    space.seed(0)
    starts = [digest(x) for x in iterate(vector.observation_space, vector.reset(seed=0)[0])]
    ended, seen = np.zeros(1, bool), []
    while not ended.any():
        if len(actions) == _MOST_STEPS:
            return False
        actions.append(space.sample())
        obs, _, terminated, truncated, info = vector.step(actions[-1])
        ended = np.logical_or(terminated, truncated)
    member = int(ended.argmax())

    def shown(obs: Any) -> str:
        return digest(list(iterate(vector.observation_space, obs))[member])

    final = shown(obs)
    for _ in range(_OTHER_ACTIONS):
        vector.reset(seed=0)
        for action in actions:
            vector.step(action)
        obs, *outcome, _ = vector.step(space.sample())
        if any(np.ravel(values)[member] for values in outcome):
            return False
        seen.append(shown(obs))
    has_restarted = final == starts[member] != seen[0] or any(name in info for name in _FINAL)
    return len(set(seen)) == 1 and not has_restarted
