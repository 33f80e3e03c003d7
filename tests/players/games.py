"""Small tasks for several players, whose values are known."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

import jaxrl
from jaxrl import TimeStep

NAMES = "early", "late", "steady"
# For each player: the time of its first row, that of its last, and what it is paid at each time.
LIVES = {"early": (0, 1), "late": (1, 3), "steady": (0, 3)}
PAY = {"early": [0, 3, 0, 0], "late": [0, 0, 0, 6], "steady": [0, 0, 0, 3]}
OBSERVATIONS = {
    "early": spaces.Discrete(4, start=1),
    "late": spaces.Box(0, 3, (1,)),
    "steady": spaces.Dict(clock=spaces.Box(0, 3, (2,))),
}
ACTIONS = {
    "early": spaces.Discrete(2, start=5),
    "late": spaces.Discrete(3),
    "steady": spaces.Discrete(2),
}


def seen(name, time, xp):
    clock = xp.full(2, time, xp.float32)
    return {"early": time + 1, "late": clock[:1], "steady": {"clock": clock}}[name]


def penalty(name, action):
    """Only the late player has a choice: its action 2 is free, and its action 0 is illegal."""
    return 1.0 * (action != 2) + 99.0 * (action == 0) if name == "late" else 0.0


@dataclass(frozen=True)
class Relay:
    """One player dies after a step, when another joins. The third step ends, or cuts, the rest."""

    is_cut: bool = False
    spec = jaxrl.EnvSpec(
        players=NAMES,
        observation_space=OBSERVATIONS,
        action_space=ACTIONS,
        masked=True,
        max_episode_steps=3,
    )

    def global_state(self, time):
        return jax.nn.one_hot(time, 4)

    def reset(self, key):
        return jnp.int32(0), self._rows(jnp.int32(0), None)

    def step(self, key, time, actions):
        return time + 1, self._rows(time + 1, actions)

    def _rows(self, time, actions):
        rows = {}
        for name, (start, end) in LIVES.items():
            cost = (time > start) * penalty(name, actions[name]) if actions else 0.0
            row = TimeStep.arrive(
                seen(name, time, jnp),
                jnp.array(PAY[name])[time] - cost,
                terminated=(time == end) & (not self.is_cut or name == "early"),
                truncated=time == end,
                action_mask=jnp.arange(ACTIONS[name].n) >= (name == "late"),
            )
            rows[name] = replace(row, first=time == start)
        return rows


class RelayInPettingZoo(ParallelEnv):
    """The same task. It fails on an action from a player that is not in `agents`."""

    metadata = {"name": "relay"}  # noqa: RUF012

    def __init__(self, is_cut: bool = False):
        self.is_cut, self.possible_agents = is_cut, list(NAMES)

    def observation_space(self, agent):
        return OBSERVATIONS[agent]

    def action_space(self, agent):
        return ACTIONS[agent]

    def state(self):
        return np.eye(4, dtype=np.float32)[self.time]

    def reset(self, seed=None, options=None):
        self.time = 0
        obs, *_, infos = self._results({})
        return obs, infos

    def step(self, actions):
        assert sorted(actions) == self.agents
        assert all(action in ACTIONS[name] for name, action in actions.items())
        self.time += 1
        return self._results(actions)

    def _results(self, actions):
        time = self.time
        there = [name for name, (start, end) in LIVES.items() if start <= time <= end]
        self.agents = [name for name in there if time < LIVES[name][1]]
        cut = dict.fromkeys(there, self.is_cut and time == 3)
        return (
            {x: seen(x, time, np) for x in there},
            {x: PAY[x][time] - (penalty(x, actions[x]) if x in actions else 0) for x in there},
            {x: x not in self.agents and not cut[x] for x in there},
            cut,
            {x: {"action_mask": np.int8(np.arange(ACTIONS[x].n) >= (x == "late"))} for x in there},
        )


class SideBySideInPettingZoo(ParallelEnv):
    """Players that each play a Gymnasium task whose episodes all have one length."""

    metadata = {"name": "side by side"}  # noqa: RUF012

    def __init__(self, make, players):
        self.possible_agents, self.own = list(players), {name: make() for name in players}

    def observation_space(self, agent):
        return self.own[agent].observation_space

    def action_space(self, agent):
        return self.own[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents, seeds = list(self.own), np.random.default_rng(seed).integers(99, size=9)
        seeds = [None] * 9 if seed is None else seeds.tolist()
        return self._by_name([x.reset(seed=seeds.pop()) for x in self.own.values()])

    def step(self, actions):
        results = self._by_name([env.step(actions[name]) for name, env in self.own.items()])
        self.agents = [name for name, has_ended in results[2].items() if not has_ended]
        return results

    def _by_name(self, results):
        return tuple(dict(zip(self.own, x, strict=True)) for x in zip(*results, strict=True))
