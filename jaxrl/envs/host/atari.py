"""Atari through ale-py's vector environment, with the protocol of Machado et al. (2018).

Actions are sticky with probability 0.25 and last 4 frames; the observation is the maximum of the
last two, as one 84x84 grey frame; episodes are cut at 108,000 frames. There is no automatic FIRE,
and by default no no-op start. Stacking frames and clipping rewards are the agent's business.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any

import numpy as np
from gymnasium import spaces

from jaxrl.envs.host.registry import find_registered
from jaxrl.envs.host.task import HostTask
from jaxrl.envs.host.vector import VectorBatch
from jaxrl.envs.wrappers import CommonSettings
from jaxrl.errors import UsageError, import_extra
from jaxrl.settings import About, check_settings, settings_of
from jaxrl.types import EnvSpec, TimeStep

_FRAME_SKIP, _SIDE = 4, 84
_INT32_END = 2**31
_IN_COLOUR = {"img_height": 210, "img_width": 160, "grayscale": False}


@dataclass(frozen=True, kw_only=True)
class Atari(CommonSettings):
    """The settings of an Atari game."""

    max_episode_steps: Annotated[
        int, About("Truncate episodes after this many steps.", at_least=1, at_most=10**8)
    ] = 108_000 // _FRAME_SKIP
    sticky_actions: Annotated[
        float, About("The chance that a frame repeats the previous action.", at_least=0, at_most=1)
    ] = 0.25
    noop_max: Annotated[
        int, About("Start episodes with up to this many no-op frames.", at_least=0, at_most=1000)
    ] = 0
    full_action_space: Annotated[bool, About("Offer all 18 actions instead of the game's own.")] = (
        False
    )
    life_loss: Annotated[
        bool, About("Give a lost life a discount of 0, although the game goes on.")
    ] = False

    def emulators(self, game: str, count: int, **screen: Any) -> Any:
        """ale-py's vector environment under this protocol."""
        vector_env = import_extra("ale_py.vector_env", purpose="Atari", extra="atari")
        return vector_env.AtariVectorEnv(
            game,
            count,
            max_num_frames_per_episode=self.max_episode_steps * _FRAME_SKIP,
            repeat_action_probability=self.sticky_actions,
            full_action_space=self.full_action_space,
            frameskip=_FRAME_SKIP,
            maxpool=True,
            stack_num=1,
            noop_max=self.noop_max,
            use_fire_reset=False,
            reward_clipping=False,
            **{"img_height": _SIDE, "img_width": _SIDE, "grayscale": True} | screen,
        )


class _Emulators(VectorBatch):
    """Emulators of one game. To be drawn, each has a twin in colour that plays the same moves."""

    def __init__(self, spec: EnvSpec, game: str, seeds: Sequence[int], render: bool) -> None:
        atari = Atari(**spec.settings)
        screens = [{}, _IN_COLOUR] if render else [{}]
        super().__init__(spec, [atari.emulators(game, len(seeds), **x) for x in screens], seeds)
        self._life_loss, self._lives = atari.life_loss, np.zeros(len(seeds), np.int32)
        self._twins: list[Any] = []

    def _reset(self, seeds: Sequence[int] | None) -> Any:
        small = np.array([seed % _INT32_END for seed in seeds]) if seeds else None
        played, *self._twins = (emulators.reset(seed=small) for emulators in self._envs)
        return played

    def _step(self, actions: Any) -> Any:
        played, *self._twins = (emulators.step(actions) for emulators in self._envs)
        return played

    def _completed(self, row: Any, info: Any) -> TimeStep:
        lost_life = self._life_loss & (info["lives"] < self._lives) & ~row.first
        self._lives, obs = info["lives"], row.obs.reshape(-1, _SIDE, _SIDE, 1)
        return replace(row, obs=obs, discount=row.discount * ~lost_life)

    def _draw(self) -> Any:
        if not self._twins:
            raise UsageError("to draw an Atari game, open it with render=True and reset it")
        return self._twins[0][0][:, 0]


def is_atari(name: str) -> bool:
    """Whether a name asks for this protocol. `gymnasium:ALE/Pong-v5` is the raw game."""
    return name.removeprefix("ale_py:").startswith("ALE/")


def atari_task(name: str, given: Mapping[str, Any]) -> HostTask:
    """The game with a name such as `ALE/Pong-v5`."""
    entry = find_registered(name)
    game = entry.kwargs["game"]
    atari = Atari(**check_settings(settings_of(Atari), given, owner=entry.id))
    spec = EnvSpec(
        observation_space=spaces.Box(0, 255, (_SIDE, _SIDE, 1), np.uint8),
        action_space=atari.emulators(game, 1).single_action_space,
        name=entry.id,
        max_episode_steps=atari.max_episode_steps,
        settings=asdict(atari),
    )
    return HostTask(spec, lambda seeds, render: _Emulators(spec, game, seeds, render))
