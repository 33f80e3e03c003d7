"""The defaults on tasks in other units. It rewrites two tables in docs/defaults.md.

python -m experiments.results.units [AGENT ...]
"""

import sys
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

import jaxrl
from experiments import publishing

OFFSET = 5.0  # In the task's own units.
NORMAL_QUANTILES = {0.1: -1.2816, 0.9: 1.2816}
# One agent of each family, and of each kind of value head.
ROWS: list[tuple[str, str, dict[str, Any]]] = [
    *((name, "CartPole-v1", {}) for name in ("ppo", "pqn", "dqn", "c51", "qrdqn", "iqn")),
    ("ppo", "Pendulum-v1", {}),
    ("sac", "Pendulum-v1", {"steps": 14_000}),
]


@dataclass(frozen=True)
class Rescaled:
    """Rewards times `reward_scale`. With an `observation_scale`, observations are shifted too."""

    task: Any = "CartPole-v1"
    reward_scale: float = 1.0
    observation_scale: float = 1.0

    @property
    def spec(self) -> jaxrl.EnvSpec:
        own = jaxrl.make_env(self.task).spec
        return jaxrl.EnvSpec(
            observation_space=spaces.Box(-np.inf, np.inf, own.observation_space.shape),
            action_space=own.action_space,
            max_episode_steps=own.max_episode_steps,
        )

    def reset(self, key: jax.Array) -> Any:
        return self._rescaled(*jaxrl.make_env(self.task).reset(key))

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> Any:
        return self._rescaled(*jaxrl.make_env(self.task).step(key, state, action))

    def _rescaled(self, state: Any, row: jaxrl.TimeStep) -> Any:
        obs = self.observation_scale * (row.obs + OFFSET * (self.observation_scale != 1))
        return state, replace(row, obs=obs, reward=self.reward_scale * row.reward)


def median_score(agent: str, env: Rescaled, **settings: Any) -> str:
    """Of three seeds, in the units of the task before it was rescaled."""
    result = jaxrl.train(agent, env, tuned=False, seeds=3, progress=False, **settings)
    return f"{np.median(result.eval_returns) / env.reward_scale:.0f}"


def quantile_error(agent: str, deviation: float, seeds: int = 3, **settings: Any) -> float:
    """The larger error of a normal reward's two quantiles, in deviations: the seeds' median."""
    env = Rescaled(jaxrl.make_env("Probe/Distribution-v0", rewards="normal"), deviation)
    result = jaxrl.train(agent, env, tuned=False, seeds=seeds, progress=False, **settings)
    found = [result.policy(run).quantiles([1], [*NORMAL_QUANTILES]) for run in range(seeds)]
    errors = np.array(found) / deviation - [*NORMAL_QUANTILES.values()]
    return float(np.median(np.abs(errors).max((1, 2))))


def main(agents: list[str]) -> None:
    for agent in ("c51", "qrdqn", "iqn", "fqf"):
        if agent in (agents or [agent]):
            errors = {
                f"Deviation {size:g}": f"{quantile_error(agent, size, steps=40_000):.1%}"
                for size in (0.01, 1.0, 100.0)
            }
            print(agent, errors, flush=True)
            line = {"Agent": f"`{agent}`"} | errors
            publishing.record("defaults.md", "calibration", {agent: line})
    for agent, task, settings in ROWS:
        if agent in (agents or [agent]):
            name = " ".join([agent, task, *(f"--{key} {x}" for key, x in settings.items())])
            line = {
                "`jaxrl train --no-tuned ...`": f"`{name}`",
                "Rewards x 0.01": median_score(agent, Rescaled(task, 0.01), **settings),
                "Rewards x 100, observations x 1,000": median_score(
                    agent, Rescaled(task, 100.0, 1000.0), **settings
                ),
            }
            print(line, flush=True)
            publishing.record("defaults.md", "units", {name: line})


if __name__ == "__main__":
    main(sys.argv[1:])
