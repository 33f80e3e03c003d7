"""What to train: a group of runs that share one compiled program."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrl.envs.host.pool import in_workers
from jaxrl.errors import UsageError
from jaxrl.learner.folding import paired
from jaxrl.learner.instances import loop_ready
from jaxrl.learner.keys import Stream, without_keys
from jaxrl.learner.pure import PureLearner, count_iterations
from jaxrl.learner.sources import Source, source_of
from jaxrl.replay import Dataset
from jaxrl.types import Agent, PyTree

_MOST_SEED = 2**32 - 1
_MOST_HOST_ENVS = 16_384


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
        has_callback: The user's code may change the task, so it gets no workers unasked.
        dataset: What the runs learn from, on the host. Offline, `steps` counts updates.
        diagnostics: Also measure the networks.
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
    has_callback: bool = False
    dataset: Dataset | None = None
    diagnostics: bool = False

    def __post_init__(self) -> None:
        for seed in self.seeds:
            if not 0 <= seed <= _MOST_SEED:
                raise UsageError(f"a seed must be from 0 to {_MOST_SEED}, not {seed}")
        _ = self.iterations  # Counting them checks the budget.
        is_one_by_one = self.source.on_host and not getattr(self.source.env, "vectorized", False)
        if is_one_by_one and self.num_envs > _MOST_HOST_ENVS:
            raise UsageError(
                f"num_envs must be at most {_MOST_HOST_ENVS} outside JAX, not {self.num_envs}; "
                "lower it, or use a JAX task or a vector environment"
            )

    def built(self, floats: Mapping[str, Any]) -> tuple[Agent, Any]:
        """The agent and the task of the run that has these floats, as they meet."""
        return paired(*self.build(floats))

    @cached_property
    def source(self) -> Source:
        """That of the first run, whose agent and task give every run's shapes."""
        agent, env = self.built({name: values[0] for name, values in self.floats.items()})
        return source_of(agent, env, self.num_envs, self.dataset)

    @cached_property
    def in_workers(self) -> tuple[Any, int]:
        """The task as it is opened on the host, and how many processes step it."""
        runs = len(self.seeds)
        return in_workers(
            self.source.env,
            self.env_workers,
            instances=runs * self.num_envs,
            steps=runs * self.steps,
            timeout=self.env_timeout,
            has_callback=self.has_callback,
        )

    @property
    def iterations(self) -> int:
        """The budget in iterations."""
        return count_iterations(self.steps, self.source.iteration_size)

    def learner(
        self,
        floats: Mapping[str, Any],
        iterations: Array | None = None,
        dataset: Dataset | None = None,
    ) -> PureLearner:
        """The learner of the run that has these floats.

        With a traced budget, one program serves every budget. The data set must be an argument of
        that program, so it is passed in here.
        """
        budget = self.iterations if iterations is None else iterations
        agent, env = self.built(floats)
        return PureLearner(
            agent,
            env,
            self.num_envs,
            budget,
            self.policy_lag,
            dataset,
            checks_inputs=True,
            diagnostics=self.diagnostics,
        )

    @property
    def runs(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Every run's seed and floats, `[runs]`."""
        floats = {name: np.asarray(values, np.float32) for name, values in self.floats.items()}
        return np.asarray(self.seeds, np.uint32), floats

    def first_memories(self, batch: int) -> PyTree:
        """Each run's memory of `batch` environments before their first rows, `[runs]`."""

        def memory(floats: Mapping[str, Any]) -> PyTree:
            return without_keys(loop_ready(self.built(floats)[0].initial_memory(batch)))

        return jax.vmap(memory, axis_size=len(self.seeds))(self.runs[1])

    def host_seeds(self, stream: Stream, count: int, iteration: int = 0) -> list[int]:
        """`count` environment seeds for each run in turn, for a task outside JAX."""
        return [
            int(word) >> 1  # Some simulators take only a signed 32-bit seed.
            for seed in self.seeds
            for word in np.random.SeedSequence([seed, stream, iteration]).generate_state(count)
        ]
