"""`Trainer` and `RunProgram` under the names and arguments that version 0.1 exported."""

from dataclasses import replace

from jax import Array

from jaxrl.learner.keys import with_keys, without_keys
from jaxrl.learner.plan import Plan
from jaxrl.learner.program import RunProgram, RunState
from jaxrl.learner.pure import learn_from
from jaxrl.learner.tally import record
from jaxrl.learner.trainer import Trainer
from jaxrl.types import PyTree, Rollout, Step


class Trainee(RunProgram):
    """A plan's runs as functions. New code should use `jaxrl.make_learner`."""

    def initial_memory(self) -> PyTree:
        """The agent's memory before the first rows."""
        return self.plan.example[0].initial_memory(self.plan.num_envs)

    def learn(self, key: Array, state: RunState, rollout: Rollout, step: Step) -> RunState:
        """Learn from a rollout with a key of the caller's, and tally it."""
        agent = self.plan.build(state.identity.floats)[0]
        learned, episodes, metrics = learn_from(
            agent, key, with_keys(state.agent), state.episodes, rollout, step
        )
        tally = record(state.tally, rollout, metrics, step.iteration)
        return replace(state, agent=without_keys(learned), episodes=episodes, tally=tally)


class Learner(Trainer):
    """Trains a plan's runs in pieces. New code should use `jaxrl.make_learner`."""

    def __init__(
        self, plan: Plan, trainee: RunProgram | None = None, like: Trainer | None = None
    ) -> None:
        super().__init__(plan, trainee, like)
