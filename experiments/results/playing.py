"""Playing a JAX task with a plain function, for data and for baselines."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

import jaxrl

Choose = Callable[[Array, Any], Array]


class Episodes(NamedTuple):
    """`[episodes, steps]` of the state and observation that each action was taken in.

    `live` is false from the end of an episode on.
    """

    states: Any
    obs: Any
    actions: np.ndarray
    rewards: np.ndarray
    live: np.ndarray

    @property
    def mean_return(self) -> float:
        """Over the episodes."""
        return float((self.rewards * self.live).sum(1).mean())


def play(env: jaxrl.Env, choose: Choose, episodes: int, steps: int, seed: int) -> Episodes:
    """One episode in each instance. `choose(key, observations)` gives all their actions."""

    def step(carry: Any, key: Array) -> tuple[Any, Any]:
        states, rows, live = carry
        choose_key, step_key = jax.random.split(key)
        actions = choose(choose_key, rows.obs)
        after, arrived = jax.vmap(env.step)(jax.random.split(step_key, episodes), states, actions)
        seen = states, rows.obs, actions, arrived.reward, live
        return (after, arrived, live & ~arrived.last), seen

    @jax.jit
    def run(key: Array) -> Any:
        reset_key, play_key = jax.random.split(key)
        start = (
            *jax.vmap(env.reset)(jax.random.split(reset_key, episodes)),
            jnp.ones(episodes, bool),
        )
        return jax.lax.scan(step, start, jax.random.split(play_key, steps))[1]

    return Episodes(
        *jax.tree.map(lambda x: np.swapaxes(np.asarray(x), 0, 1), run(jax.random.key(seed)))
    )


def at_random(env: jaxrl.Env) -> Choose:
    """Uniform actions."""
    space = env.spec.action_space
    if isinstance(space, spaces.Discrete):
        return lambda key, obs: jax.random.randint(key, (len(obs),), 0, space.n)
    return lambda key, obs: jax.random.uniform(
        key, (len(obs), *space.shape), minval=space.low, maxval=space.high
    )


def blind_return(env: jaxrl.Env, episodes: int = 1000) -> float:
    """The best return without looking: of random actions, or of one action repeated."""
    space, steps = env.spec.action_space, env.spec.max_episode_steps
    constants = (
        range(space.n) if isinstance(space, spaces.Discrete) else [0 * space.low, space.high]
    )
    repeaters = [
        lambda _, obs, one=one: jnp.full((len(obs), *space.shape), one) for one in constants
    ]
    return max(
        play(env, choose, episodes, steps, seed=0).mean_return
        for choose in [at_random(env), *repeaters]
    )
