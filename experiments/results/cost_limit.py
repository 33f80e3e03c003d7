"""PPO with and without a cost limit, on three tasks. It fills a table in docs/results.md.

A cost is the mean over the training episodes that ended in the last ten updates, so it is that of
the sampled policy.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import jaxrl
from experiments import publishing

STEPS, UPDATES = 500_000, 10


@dataclass(frozen=True)
class Speeding:
    """A car is paid its speed for 100 steps, and each step above half its top speed costs 1."""

    spec = jaxrl.EnvSpec(observation_space=spaces.Box(-1, 1, (1,)), action_space=spaces.Box(-1, 1))

    def reset(self, key: jax.Array) -> Any:
        return jnp.zeros(1), jaxrl.TimeStep.start(jnp.zeros(1))

    def step(self, key: jax.Array, speed: jax.Array, action: jax.Array) -> Any:
        speed = 0.8 * speed + 0.2 * action
        return speed, jaxrl.TimeStep.arrive(speed, speed[0], info={"cost": speed[0] > 0.5})


@dataclass(frozen=True)
class Shortcut:
    """At each of 50 steps, a shortcut pays a random amount that is seen first, and costs 100."""

    spec = jaxrl.EnvSpec(observation_space=spaces.Box(0, 1, (1,)), action_space=spaces.Discrete(2))

    def reset(self, key: jax.Array) -> Any:
        pay = jax.random.uniform(key, (1,))
        return pay, jaxrl.TimeStep.start(pay)

    def step(self, key: jax.Array, pay: jax.Array, action: jax.Array) -> Any:
        later = jax.random.uniform(key, (1,))
        return later, jaxrl.TimeStep.arrive(later, action * pay[0], info={"cost": 100 * action})


@dataclass(frozen=True)
class Tiring:
    """CartPole, where each push to the right costs 1."""

    env = jaxrl.make_env("CartPole-v1")
    spec = jaxrl.EnvSpec(
        observation_space=env.spec.observation_space, action_space=spaces.Discrete(2)
    )

    def reset(self, key: jax.Array) -> Any:
        return self.env.reset(key)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> Any:
        state, row = self.env.step(key, state, action)
        return state, replace(row, info={"cost": 1.0 * action})


TASKS = {"Speeding": (Speeding(), 100, 25), "Shortcut": (Shortcut(), 50, 1000)}
TASKS |= {"Tiring": (Tiring(), 100, 20)}


def last_costs(name: str, seeds: range, steps: int = STEPS, **settings: Any) -> np.ndarray:
    """Each seed's mean cost and return of an episode at the end of training, `[seeds, 2]`.

    They are summed here from the rollouts, apart from the agent's own count.
    """
    env = jaxrl.make_env(TASKS[name][0], max_episode_steps=TASKS[name][1])
    agent = jaxrl.agents.ppo(env.spec, tuned=False, **settings)
    learner = jaxrl.make_learner(agent, env, steps=steps)

    def iterate(state: Any, iteration: jax.Array) -> Any:
        state, rollout = learner.collect(state, iteration)
        rows = rollout.timestep
        gains = jnp.stack([rows.info["cost"], rows.reward], -1)[1:] * rollout.valid[..., None]
        return learner.learn(state, rollout, iteration)[0], (gains, rows.last[1:])

    @jax.jit
    def run(seed: int) -> Any:
        start = learner.init(jax.random.key(seed))
        return jax.lax.scan(iterate, start, jnp.arange(learner.iterations))[1]

    def of_seed(seed: int) -> np.ndarray:
        gains, ends = (np.concatenate(x) for x in jax.device_get(run(seed)))
        totals, episodes = np.cumsum(gains, 0, float), []
        for instance in range(agent.num_envs):
            (times,) = np.nonzero(ends[:, instance])
            sums = np.diff(totals[times, instance], axis=0, prepend=0)
            episodes += [*sums[times >= len(ends) - UPDATES * agent.rollout_length]]
        return np.mean(episodes, 0)

    return np.array([of_seed(seed) for seed in seeds])


def main() -> None:
    for name, (*_, limit) in TASKS.items():
        row = {"Task": f"`{name}`", "Limit": f"{limit:,}"}
        for title, settings in ("without it", {}), ("with it", {"cost_limit": limit}):
            costs, returns = last_costs(name, range(3), **settings).T
            row[f"Costs {title}"] = ", ".join(f"{cost:,.1f}" for cost in costs)
            row[f"Return {title}"] = f"{returns.mean():.1f}"
        print(row, flush=True)
        publishing.record("results.md", "cost-limit", {name: row})


if __name__ == "__main__":
    main()
