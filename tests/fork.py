"""A task that every feature can be tried on, in JAX and in Gymnasium.

The first step chooses one of two places, and the second arrives there. It pays `PAY` if that is
the goal, so the start is worth `gamma * PAY`. With masks there is a third action, which is never
legal and pays far more.
"""

from dataclasses import dataclass

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import jaxrl

PAY, LURE = 3.0, 10.0
MASK = np.array([True, True, False])
_PLACES = np.eye(2, dtype=np.float32)


def _spaces(masks, entries):
    parts = {name: spaces.Box(0, 1, (2,)) for name in ("achieved_goal", "desired_goal", "heading")}
    return spaces.Dict(parts) if entries else spaces.Box(0, 1, (6,)), spaces.Discrete(2 + masks)


def _shown(xp, entries, time, place, goal):
    place, goal = xp.asarray(_PLACES)[place], xp.asarray(_PLACES)[goal]
    obs = {"achieved_goal": place * (time == 2), "desired_goal": goal}
    obs["heading"] = place * (time == 1)
    return obs if entries else xp.concatenate(list(obs.values()))


@dataclass(frozen=True)
class InJax:
    masks: bool = False
    entries: bool = False
    turns: bool = False  # The side that starts makes both moves.

    @property
    def spec(self):
        seen, actions = _spaces(self.masks, self.entries)
        return jaxrl.EnvSpec(
            observation_space=seen,
            action_space=actions,
            masked=self.masks,
            max_episode_steps=2,
            turns=self.turns,
        )

    def compute_reward(self, achieved, desired):
        return PAY * (achieved * desired).sum()

    def reset(self, key):
        state = jnp.int32(0), jnp.int32(0), jax.random.randint(key, (), 0, 2)
        mask = jnp.asarray(MASK) if self.masks else None
        return state, jaxrl.TimeStep.start(
            _shown(jnp, self.entries, *state), action_mask=mask, to_move=1 if self.turns else None
        )

    def step(self, key, state, action):
        time, place, goal = state
        state = time + 1, jnp.where(time == 0, action % 2, place), goal
        reward = PAY * (time == 1) * (place == goal) + LURE * (action == 2)
        mask = jnp.asarray(MASK) if self.masks else None
        obs = _shown(jnp, self.entries, *state)
        return state, jaxrl.TimeStep.arrive(
            obs,
            reward,
            terminated=time == 1,
            action_mask=mask,
            info={"cost": 1 - place},
            to_move=1 if self.turns else None,
        )


class InGymnasium(gymnasium.Env):
    def __init__(self, masks=False, entries=False):
        self.observation_space, self.action_space = _spaces(masks, entries)
        self.entries, self.info = entries, {"action_mask": MASK} if masks else {}

    def compute_reward(self, achieved, desired, info):
        return PAY * (achieved * desired).sum(-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.place, self.goal = 0, 0, self.np_random.integers(2)
        return _shown(np, self.entries, 0, 0, self.goal), self.info

    def step(self, action):
        self.time, self.place = self.time + 1, self.place if self.time else action % 2
        reward = PAY * (self.time == 2) * (self.place == self.goal) + LURE * (action == 2)
        obs = _shown(np, self.entries, self.time, self.place, self.goal)
        return obs, reward, self.time == 2, False, self.info | {"cost": 1 - self.place}


def random_play(masks, entries):
    """Arrays of 100 episodes, with legal actions."""
    env, rows = InGymnasium(masks, entries), []
    for seed in range(100):
        obs, _ = env.reset(seed=seed)
        for action in env.np_random.integers(2, size=2):
            after, reward, ended, *_ = env.step(action)
            rows.append((obs, action, reward, ended, after, MASK))
            obs = after
    names = "observations", "actions", "rewards", "terminals", "next_observations", "action_masks"
    return dict(zip(names, jax.tree.map(lambda *x: np.array(x), *rows), strict=True))
