"""What an agent learned on the probes, against what is true of them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp

from jaxrl.addons.scheduled import value_at
from jaxrl.checks.findings import Finding
from jaxrl.checks.probing import Prober, ProbeResult
from jaxrl.learner.folding import paired
from jaxrl.learner.searchable import check_searchable
from jaxrl.runs.spec.builders import find_builder, is_agent
from jaxrl.runs.spec.identity import keywords_to_rebuild
from jaxrl.runs.spec.options import OPTIONS
from jaxrl.runs.spec.values import respell
from jaxrl.spaces import zero_timestep
from jaxrl.types import Step, has_memory

_TOLERANCE = 0.1
_LIMIT = 5  # That of Probe/TimeLimit-v0.
_GOOD_SCORE = 0.9
_SECOND_CHANCE = 4
_TAUS = np.array([0.15, 0.5, 0.85])
_FLATTEST_TANH_GAUSSIAN = 0.684  # Its entropy, a little below the log 2 of two equal choices.


def check_agent(agent: Any, env: Any, given: Mapping[str, Any], **how: Any) -> list[Finding]:
    """The findings on an agent. One that rests on another is skipped if that one is wrong."""
    if is_agent(agent):
        own = keywords_to_rebuild(agent, "each probe needs its own agent")
        agent, given = agent.name, {**own, **given}
    builder = find_builder(agent)
    given = respell(given, builder.keywords)
    how |= {name: OPTIONS[name].check(how[name]) for name in ("steps", "seed")}
    if task := env and env.spec:
        check_searchable(builder.build(task, given), env)
    if builder.name == "bc":
        return [Finding("policy", "skipped", "bc only imitates, and the probes test rewards")]
    prober = Prober.of(builder, given, task, **how)
    findings = _findings(prober)
    if prober.steps is None and any(one.status == "wrong" for one in findings):
        return _findings(replace(prober, patience=_SECOND_CHANCE))  # It may only be slow.
    return findings


def _findings(prober: Prober) -> list[Finding]:
    probes = [prober.probe(name) for name in ("Value", "Discount", "TimeLimit", "Bandit")]
    if hasattr(prober.agent(probes[2].spec), "quantiles"):
        probes.append(prober.probe("Distribution", rewards="uniform"))
    on_value, on_discount, on_limit, on_bandit, *on_spread = prober.train(probes)
    judge = _Judge(prober, on_value.policy.agent)

    def after(earlier: Finding, name: str, find: Callable[[], Finding]) -> Finding:
        if earlier.status == "ok":
            return find()
        return Finding(name, "skipped", f"{earlier.name} must be right first")

    value = judge.value(on_value)
    discount = after(value, "discount", lambda: judge.discount(on_discount))
    policy = judge.policy(on_bandit)
    return [
        value,
        discount,
        after(discount, "time-limit bootstrap", lambda: judge.time_limit(on_limit, on_discount)),
        policy,
        after(policy, "memory", judge.memory),
        after(value, "return distribution", lambda: judge.distribution(*on_spread)),
    ]


def _uniform_minimiser(tau: float, kappa: float) -> float:
    """What the quantile Huber loss converges to on returns uniform in [-1, 1]."""
    returns = np.linspace(-1, 1, 2001)

    def slope(estimate: float) -> float:
        errors = (returns - estimate) / max(kappa, 1e-9)
        return float(np.mean(np.abs(tau - (errors < 0)) * np.clip(errors, -1, 1)))

    return float(brentq(slope, -1, 1))


def _numbers(values: Any) -> str:
    return ", ".join(f"{value:.2f}" for value in np.ravel(values))


class _Judge:
    def __init__(self, prober: Prober, agent: Any) -> None:
        self._prober, self._agent, self._settings = prober, agent, dict(agent.settings)
        for name, schedule in getattr(agent, "schedules", {}).items():
            self._settings[name] = float(value_at(schedule, Step.final()))
        self._gamma = self._settings.get("gamma", getattr(agent, "gamma", None))
        # Munchausen's soft value gains the entropy that its bonus does not take back.
        self._softness = self._settings.get("munchausen_temperature", 0.0)
        kept = 1 - self._settings.get("munchausen_alpha", 1.0)
        self._bonus = kept * self._softness * math.log(2)

    def _obs(self, sign: int) -> Any:
        obs = {"grid": [[2 if sign > 0 else 1]], "hand": 0} if self._prober.form["grid"] else [sign]
        return dict.fromkeys(self._prober.players, obs) or obs

    def _of_one(self, answer: Any) -> Any:
        return answer[self._prober.players[0]] if self._prober.players else answer

    def _state_value(self, trained: ProbeResult, sign: int) -> float:
        obs, policy = self._obs(sign), trained.policy
        if hasattr(self._agent, "has_mixer"):
            return float(policy.values(obs, action=policy.act(obs)[0]))
        values = self._of_one(policy.values(obs))
        if self._softness:
            return float(self._softness * logsumexp(values / self._softness))
        return float(values.max())

    def _entropy_pay(self, trained: ProbeResult) -> float:
        """What a soft actor earns for its next action, where all actions are as good."""
        pay = (trained.report.metrics.get("temperature") or 0.0) * _FLATTEST_TANH_GAUSSIAN
        scale = getattr(trained.policy.parameters, "reward_scale", None)
        return pay if scale is None else pay * float(np.mean(scale))

    def value(self, trained: ProbeResult) -> Finding:
        if trained.report.divergence:
            return Finding("value", "wrong", f"{trained.report.divergence.quantity} is not finite")
        if not hasattr(self._agent, "values"):
            return Finding("value", "skipped", "the agent has no values method")
        got = [self._state_value(trained, sign) for sign in (-1, 1)]
        true = np.array([-1, 1]) + self._bonus
        return Finding.judge(
            "value",
            np.allclose(got, true, 0, _TOLERANCE),
            f"last steps are valued {_numbers(got)}, truly {_numbers(true)}",
            "look at the loss, at which reward goes with which row, and at terminal discounts",
        )

    def discount(self, trained: ProbeResult) -> Finding:
        got = self._state_value(trained, -1)
        advice = "look at gamma, and at the row that the target bootstraps from"
        if self._gamma is None:
            holds = _TOLERANCE < got < 1 + _TOLERANCE
            return Finding.judge("discount", holds, f"its gamma seems to be {got:.2f}", advice)
        true = self._bonus + self._gamma * (1 + self._bonus + self._entropy_pay(trained))
        measured = f"a reward one step off is valued {got:.2f}, truly {true:.2f}"
        return Finding.judge("discount", abs(got - true) < _TOLERANCE, measured, advice)

    def time_limit(self, trained: ProbeResult, on_discount: ProbeResult) -> Finding:
        name = "time-limit bootstrap"
        if not getattr(self._agent, "bootstraps", True):
            return Finding(name, "skipped", "the agent uses Monte Carlo returns")
        gamma = self._state_value(on_discount, -1) if self._gamma is None else self._gamma
        got, pay = (
            self._state_value(trained, 1),
            1 + self._bonus + gamma * self._entropy_pay(trained),
        )
        true = pay / max(1 - gamma, 1e-6)
        stopping = pay / (1 - gamma * (_LIMIT - 1) / _LIMIT)
        # A large value takes long to reach, but only bootstrapping gets past `stopping` at all.
        holds = min((true + stopping) / 2, 1.5 * stopping) < got < 1.25 * true + _TOLERANCE
        return Finding.judge(
            name,
            holds,
            f"an endless reward is valued {got:.2f}, truly {true:.2f}",
            "bootstrap with timestep.discount, not timestep.last, and mask with rollout.valid",
        )

    def policy(self, trained: ProbeResult) -> Finding:
        return Finding.judge(
            "policy",
            trained.score > _GOOD_SCORE,
            f"the greedy return on a bandit is {trained.score:.2f} of 1",
            "look at the sign of the loss, and at how actions are chosen and stored",
        )

    def memory(self) -> Finding:
        if not has_memory(self._agent):
            return Finding("memory", "skipped", "the agent has none")
        if not self._forgets():
            return Finding("memory", "wrong", "it outlives its episode; reset it on timestep.first")
        if self._prober.form["grid"]:
            return Finding("memory", "ok", "it resets with the episode")
        length = 3 if self._settings.get("frame_stack", 1) == 1 else 2
        (trained,) = self._prober.train([self._prober.probe("Recall", length=length)])
        return Finding.judge(
            "memory",
            trained.score > _GOOD_SCORE,
            f"a cue is recalled in {trained.score:.0%} of episodes, where guessing gets 50%",
            "carry the memory from step to step, and replay sequences from rollout.memory",
        )

    def _forgets(self) -> bool:
        """Whether the memory after a first row is the same whatever came before."""
        agent, probe = paired(self._agent, self._prober.probe("TimeLimit"))
        row, key = zero_timestep(probe.spec, 1), jax.random.key(0)

        @jax.jit
        def memories() -> list[Any]:
            policy, blank = agent.policy(agent.init(key, row)), agent.initial_memory(1)
            return [
                agent.act(key, policy, memory, row, Step.final(), explore=False)[1]
                for memory in (blank, jax.tree.map(jax.numpy.ones_like, blank))
            ]

        return bool(jax.tree.all(jax.tree.map(np.allclose, *memories())))

    def distribution(self, trained: ProbeResult | None = None) -> Finding:
        name = "return distribution"
        if trained is None:
            return Finding(name, "skipped", "the agent has no quantiles method")
        quantiles = self._of_one(trained.policy.quantiles(self._obs(1), _TAUS))
        got = quantiles[quantiles.mean(-1).argmax()]  # The action that it practised most.
        # A built loss may have either usual kappa.
        kappas = [0.0, 1.0] if self._settings.get("loss") else [self._settings.get("kappa", 0.0)]
        truths = [np.array([_uniform_minimiser(tau, kappa) for tau in _TAUS]) for kappa in kappas]
        true = min(truths, key=lambda one: np.abs(got - one).max())
        support = self._settings.get("support_max", 0) - self._settings.get("support_min", 0)
        spacing = support / (self._settings.get("num_atoms", 2) - 1)
        return Finding.judge(
            name,
            np.allclose(got, true, 0, 2 * _TOLERANCE + spacing / 2),
            f"the quantiles at {_numbers(_TAUS)} are {_numbers(got)}, truly {_numbers(true)}",
            "look at the axis of tau, and at the sign of the error that it weighs",
        )
