"""Training an agent on the probe tasks."""

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
from gymnasium import spaces
from jax import Array

from jaxrl.envs import make_env
from jaxrl.envs.host.as_gymnasium import AsGymnasium
from jaxrl.envs.players.joint import SideBySide
from jaxrl.envs.players.lineup import joint_task
from jaxrl.errors import UsageError
from jaxrl.learner.evaluator import Evaluator
from jaxrl.learner.keys import with_keys
from jaxrl.learner.plan import Plan
from jaxrl.learner.tally import Report
from jaxrl.learner.trainer import Trainer
from jaxrl.runs.policy import Policy
from jaxrl.runs.spec.builders import Builder, declared_by
from jaxrl.runs.team_policy import TeamPolicy
from jaxrl.types import Agent, EnvSpec, PyTree, TimeStep

_PLAYERS = "red", "blue"
_ITERATIONS, _LEAST_STEPS, _EPISODES = 500, 8000, 40
# Given to an agent that takes them, unless the user chose otherwise.
_QUICK = {
    "gamma": 0.8,
    "num_envs": 8,
    "rollout_length": 4,
    "updates_per_rollout": 4,
    "minibatches": 2,
    "epochs": 2,
    "batch_size": 32,
    "warmup_steps": 200,
    "replay_capacity": 4000,
    "target_period_steps": 128,
    "anneal_learning_rate": True,
    "hidden": (32, 32),
    "critic_hidden": (32, 32),
    "head_hidden": None,
    "memory_size": 16,
    "sequence_length": 6,
    "burn_in": 2,
    "support_min": -2.0,
    "support_max": 8.0,
    "kappa": 0.0,
    "batch_norm_epsilon": 0.1,  # A probe with one state gives batches without variance.
    "tune_temperature": False,
    "temperature": 0.2,
}
# These change what an agent learns, so one that the user's function has changed stays as it is.
_OF_ALGORITHM = "kappa", "support_min", "support_max", "temperature", "tune_temperature"
_LEAST_RATES = {"learning_rate": 5e-3, "polyak_rate": 0.05}
_KINDS: dict[type, str] = {
    spaces.Discrete: "discrete",
    spaces.Box: "continuous",
    spaces.MultiDiscrete: "multidiscrete",
    spaces.MultiBinary: "multibinary",
}


@dataclass(frozen=True)
class ProbeResult:
    """An agent after one probe: its policy, greedy return, and report on the end of training."""

    policy: Policy
    score: float
    report: Report


@dataclass(frozen=True)
class _OneOf:
    """One of several probes, chosen by a traced number so that they share a compiled program."""

    probes: Sequence[Any]
    index: Any
    spec: EnvSpec

    def reset(self, key: Array) -> tuple[PyTree, TimeStep]:
        return jax.lax.switch(jnp.int32(self.index), [one.reset for one in self.probes], key)

    def step(self, key: Array, state: PyTree, action: Array) -> tuple[PyTree, TimeStep]:
        steps = [one.step for one in self.probes]
        return jax.lax.switch(jnp.int32(self.index), steps, key, state, action)


@dataclass(frozen=True, kw_only=True)
class Prober:
    """An agent's builder, with settings and a form of the probes that suit it.

    Attributes:
        form: The probes' settings, `actions` and `grid`.
        players: Those who each play a copy of every probe, if there are several.
        patience: Multiplies the default budget.
    """

    builder: Builder
    settings: Mapping[str, Any]
    form: Mapping[str, Any]
    steps: int | None
    seed: int
    host: bool
    players: tuple[str, ...] = ()
    patience: int = 1

    @staticmethod
    def of(
        builder: Builder, given: Mapping[str, Any], task: EnvSpec | None, **how: Any
    ) -> "Prober":
        """With the first form that the agent accepts, and the quick settings that it takes."""
        kinds = [_KINDS[type(task.action_space)]] if task else list(_KINDS.values())
        if "num_critics" in builder.own:  # Such an agent may take both, but is made for these.
            kinds.sort(key=lambda kind: kind != "continuous")
        forms = [{"actions": kind, "grid": grid} for grid in (False, True) for kind in kinds]
        refusals = []
        for players, form in product(
            [_PLAYERS] if task and task.players else [(), _PLAYERS], forms
        ):
            prober = Prober(builder=builder, settings=given, form=form, players=players, **how)
            try:
                agent = prober.agent(prober.probe("TimeLimit").spec)
            except UsageError as refusal:
                refusals.append(refusal)
                continue
            quick = _QUICK | {
                name: max(agent.settings[name], least)
                for name, least in _LEAST_RATES.items()
                if isinstance(agent.settings.get(name), float)
            }
            usual = {name: setting.default for name, setting in declared_by(agent).items()}
            chosen = {*given, *getattr(builder.function, "keywords", ())}
            chosen |= {x for x in _OF_ALGORITHM if agent.settings.get(x) != usual.get(x)}
            for name, value in quick.items():
                if name in agent.settings and name not in chosen:
                    with suppress(UsageError):
                        quicker = replace(prober, settings={**prober.settings, name: value})
                        quicker.agent(prober.probe("TimeLimit").spec)
                        prober = quicker
            return prober
        raise refusals[0]

    def probe(self, name: str, **settings: Any) -> Any:
        """A probe task in this form."""
        probe = make_env(f"Probe/{name}-v0", **self.form, **settings)
        return make_env(SideBySide(probe, self.players)) if self.players else probe

    def agent(self, spec: EnvSpec) -> Agent:
        """The agent for a probe."""
        return replace(self.builder, tuned=False).build(spec, self.settings)

    def train(self, probes: Sequence[Any]) -> list[ProbeResult]:
        """Train on probes that have the same spaces."""
        limit = max(probe.spec.max_episode_steps for probe in probes)
        spec = replace(probes[0].spec, max_episode_steps=limit)
        agent = self.agent(spec)
        if self.host:
            tasks = [make_env(AsGymnasium(joint_task(probe)).twin) for probe in probes]
            if self.players:
                tasks = [replace(task, spec=spec.lineup.player_spec(task.spec)) for task in tasks]
            return [self._train(agent, spec, lambda _, task=task: task, 1)[0] for task in tasks]
        return self._train(agent, spec, lambda index: _OneOf(probes, index, spec), len(probes))

    def _train(self, agent: Agent, spec: EnvSpec, task: Any, count: int) -> list[ProbeResult]:
        usual = max(_ITERATIONS * agent.num_envs * agent.rollout_length, _LEAST_STEPS)
        plan = Plan(
            build=lambda floats: (agent, task(floats["probe"])),
            seeds=[self.seed] * count,
            steps=self.steps or usual * self.patience,
            num_envs=agent.num_envs,
            floats={"probe": range(count)},
        )
        with closing(Trainer(plan)) as trainer:
            trainer.compile()
            trainer.start()
            for stop in plan.iterations * 9 // 10, plan.iterations:  # The last tenth is judged.
                trainer.advance(stop)
                reports = trainer.drain()
            policies = trainer.policies()
        played = Evaluator(plan, episodes=_EPISODES)(policies)
        first = (TeamPolicy if self.players else Policy)(agent, None, spec)
        return [
            ProbeResult(
                first.with_parameters(with_keys(jax.tree.map(lambda x, run=run: x[run], policies))),
                float(played[run].returns.mean()),
                reports[run],
            )
            for run in range(count)
        ]
