"""What to train: a group of runs that share one compiled program."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.cpu import random
from jaxrl.envs.host.parallel import in_workers
from jaxrl.errors import UsageError
from jaxrl.learner.keys import Stream
from jaxrl.learner.pure import PureLearner, count_iterations, is_offline
from jaxrl.replay import Dataset
from jaxrl.types import Agent, HostEnv, Step

_MOST_SEED = 2**32 - 1
_MOST_HOST_ENVS = 16_384


@register_dataclass
@dataclass(frozen=True)
class Identity:
    """What sets one run apart from the others of its group."""

    seed: Array
    floats: dict[str, Array]

    @property
    def key(self) -> Array:
        """The key that the run's learner starts from."""
        return random.seed_key(self.seed)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Runs that differ only in seed and float settings.

    Attributes:
        build: Makes the agent and the task from one run's float settings, which may be traced.
        seeds: One for each run.
        steps: The budget of each run, rounded up to whole iterations.
        num_envs: Environments in each run.
        floats: For each varied setting, its value in each run.
        data_parallel: Split each run's environments and minibatches over the devices, instead
            of giving each device its own runs.
        across_machines: With `data_parallel`, use the devices of all machines, not only this one's.
        policy_lag: With 1, a rollout is collected by the policy from before the latest `learn`.
        env_workers: The processes that step a Gymnasium task; None chooses by timing it.
        env_timeout: The seconds after which one of them has hung.
        dataset: What the runs learn from, on the host. Offline, `steps` counts updates.
        recall: Is ignored. Version 0.1 took a cache of traces here.
    """

    build: Callable[[Mapping[str, Any]], tuple[Agent, Any]]
    seeds: Sequence[int]
    steps: int
    num_envs: int
    floats: Mapping[str, Sequence[float]] = field(default_factory=dict)
    data_parallel: bool = False
    across_machines: bool = False
    policy_lag: int = 0
    env_workers: int | None = 0
    env_timeout: float | None = None
    dataset: Dataset | None = None
    recall: Any = None

    def __post_init__(self) -> None:
        for seed in self.seeds:
            if not 0 <= seed <= _MOST_SEED:
                raise UsageError(f"a seed must be from 0 to {_MOST_SEED}, not {seed}")
        count_iterations(self.steps, self.iteration_size)
        is_one_by_one = self.on_host and not getattr(self.example[1], "vectorized", False)
        if is_one_by_one and self.num_envs > _MOST_HOST_ENVS:
            raise UsageError(
                f"num_envs must be at most {_MOST_HOST_ENVS} outside JAX, not {self.num_envs}; "
                "lower it, or use a JAX task or a vector environment"
            )

    @cached_property
    def example(self) -> tuple[Agent, Any]:
        """The first run's agent and task, which give every run's shapes."""
        return self.build({name: values[0] for name, values in self.floats.items()})

    @property
    def on_host(self) -> bool:
        """Whether the runs step a task outside JAX."""
        return isinstance(self.example[1], HostEnv) and not self.offline

    @property
    def offline(self) -> bool:
        """Whether the runs learn from a data set alone."""
        return is_offline(self.dataset)

    @cached_property
    def in_workers(self) -> tuple[Any, int]:
        """The task as the loops outside JAX open it, and how many processes step it."""
        runs = len(self.seeds)
        return in_workers(
            self.example[1],
            self.env_workers,
            instances=runs * self.num_envs,
            steps=runs * self.steps,
            timeout=self.env_timeout,
        )

    @property
    def iteration_size(self) -> int:
        """Environment steps in one iteration of one run; offline, its one update."""
        return 1 if self.offline else self.example[0].rollout_length * self.num_envs

    @property
    def iterations(self) -> int:
        """The budget in iterations."""
        return count_iterations(self.steps, self.iteration_size)

    def learner(
        self, identity: Identity, iterations: Array | None = None, dataset: Dataset | None = None
    ) -> PureLearner:
        """One run's learner.

        With a traced budget, one program serves every budget. The data set must be an argument of
        that program, so it is passed in here.
        """
        budget = self.iterations if iterations is None else iterations
        agent, env = self.build(identity.floats)
        return PureLearner(agent, env, self.num_envs, budget, self.policy_lag, dataset)

    def step(self, iteration: Array | int) -> Step:
        """The step at an iteration."""
        return Step(
            iteration=jnp.asarray(iteration, jnp.int32),
            iterations=jnp.asarray(self.iterations, jnp.int32),
            size=self.iteration_size,
        )

    def identities(self) -> Identity:
        """Every run's identity, `[runs]`."""
        floats = {name: np.asarray(values, np.float32) for name, values in self.floats.items()}
        return Identity(np.asarray(self.seeds, np.uint32), floats)  # type: ignore[arg-type]

    def host_seeds(self, stream: Stream, count: int, iteration: int = 0) -> list[int]:
        """`count` environment seeds for each run in turn, for a task outside JAX."""
        return [
            int(word) >> 1  # Some simulators take only a signed 32-bit seed.
            for seed in self.seeds
            for word in np.random.SeedSequence([seed, stream, iteration]).generate_state(count)
        ]
