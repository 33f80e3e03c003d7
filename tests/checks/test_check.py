from dataclasses import dataclass, replace
from functools import partial

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.checks.probing import Prober
from jaxrl.networks import GRUCore
from jaxrl.runs.spec.builders import find_builder
from tests.tiny import Corridor, linear

pytestmark = pytest.mark.extended


@pytest.mark.parametrize("host", [False, True])
def test_a_sound_agent_passes_in_both_loops(host):
    findings = jaxrl.check(linear, host=host, steps=4000)
    assert findings, findings
    assert [one.status for one in findings.findings] == ["ok"] * 4 + ["skipped"] * 2


def test_a_slow_agent_gets_more_steps_before_it_is_called_wrong():
    assert not jaxrl.check(linear, learning_rate=0.004, steps=8000)
    assert jaxrl.check(linear, learning_rate=0.004)


@pytest.mark.parametrize("fault", ["value", "discount", "time-limit bootstrap", "policy"])
def test_a_planted_fault_is_named(command, fault):
    code, out, _ = command("check", "tests.tiny:linear", "--fault", fault, "--steps", 8000)
    wrong = [line[8:30].strip() for line in out.splitlines() if line.startswith("wrong")]
    assert code == 1
    assert wrong == ([fault, "policy"] if fault == "value" else [fault])


def test_swapped_fractions_are_a_wrong_return_distribution():
    def swapped(spec, **settings):
        def loss(quantiles, taus, targets):
            return jaxrl.losses.quantile_huber(quantiles, 1 - taus, targets, 0.0)

        return jaxrl.agents.qrdqn(spec, loss=loss, **settings)

    assert jaxrl.check(swapped, steps=16_000).wrong == ["return distribution"]


class Faulty(nn.Module):
    resets: bool

    @nn.nowrap
    def initial_memory(self, batch):
        return jnp.zeros((batch, 8))

    @nn.compact
    def __call__(self, memory, features, first):
        return GRUCore(8)(memory, features, jnp.full_like(first, self.resets))


@pytest.mark.parametrize(("resets", "message"), [(True, "guessing"), (False, "outlives")])
def test_memory_that_always_or_never_resets_is_named(resets, message):
    def faulty(spec, **settings):
        return jaxrl.agents.a2c(spec, core=Faulty(resets), shared_torso=True, **settings)

    findings = jaxrl.check(faulty, steps=16_000)
    assert findings.wrong[-1] == "memory", findings
    assert message in str(findings)


def test_a_soft_agent_is_held_to_its_soft_values():
    findings = jaxrl.check("sac", temperature=0.5)
    assert findings, findings
    assert "truly 1.07" in str(findings)


@dataclass(frozen=True)
class Spoilt:
    changes: dict
    env = jaxrl.make_env("Probe/TimeLimit-v0")
    spec = replace(env.spec, name="custom")

    def reset(self, key):
        return self.env.reset(key)

    def step(self, key, state, action):
        state, row = self.env.step(key, state, action)
        return state, replace(row, **self.changes)


class Unseeded(Corridor):
    def step(self, action):
        return np.random.random(1).astype(np.float32), 0.0, False, False, {}


@pytest.mark.parametrize(
    ("env", "wrong"),
    [
        ("CartPole-v1", []),
        ("Taxi-v4", []),
        (Spoilt({"obs": jnp.array([7.0])}), ["task observations"]),
        (Spoilt({"reward": jnp.nan}), ["task rewards"]),
        (Spoilt({"discount": 0.99}), ["task episode ends"]),
        (Spoilt({"last": False}), ["task episode ends"]),
        (Spoilt({"action_mask": jnp.ones(2, bool)}), ["task masks"]),
        (Corridor(5), ["task steps"]),
        (Unseeded, ["task seeding"]),
    ],
)
def test_a_task_is_held_to_the_contract(env, wrong):
    assert jaxrl.check(env=env).wrong == wrong


def test_large_observations_get_advice_but_are_not_wrong():
    findings = jaxrl.check(env=jaxrl.make_env("Probe/Counter-v0", length=50))
    assert findings
    assert "reach 50, so try --normalize-observations" in str(findings)
    assert "normalize" not in str(jaxrl.check(env="CartPole-v1"))


def test_the_agent_that_is_probed_keeps_what_its_user_chose():
    def with_default(spec, kappa=5.0, **settings):
        return jaxrl.agents.qrdqn(spec, kappa=kappa, **settings)

    def probed(agent):
        prober = Prober.of(find_builder(agent), {}, None, steps=None, seed=0, host=False)
        return prober.agent(prober.probe("Value").spec).settings["kappa"]

    agents = "qrdqn", with_default, partial(jaxrl.agents.qrdqn, kappa=1.0)
    assert list(map(probed, agents)) == [0, 5, 1]
