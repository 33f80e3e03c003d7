"""The memory plan follows what XLA allocates, and compiles only where that matters."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import pytest

import jaxrl
from jaxrl.errors import UsageError
from jaxrl.learner.trainer import Trainer
from tests.learner.test_lag import Counting

SMALL = {"steps": 6, "eval_episodes": 0, "progress": False}
MEGABYTE_OF_FLOATS = 500, 500


@dataclass(frozen=True)
class Hungry(Counting):
    """It makes 20 matrices of 1 MB. They are alive together, or each is freed after its use."""

    keeps: bool = False

    def learn(self, key, state, rollout, step):
        def chain(x):
            for _ in range(20):
                x = jnp.tanh(x @ x)
            return x.sum()

        x = jnp.eye(*MEGABYTE_OF_FLOATS) * rollout.valid.mean()
        return state, {"loss": jax.grad(chain)(x).sum() if self.keeps else chain(x)}


def test_a_run_is_refused_by_what_it_holds_at_once_and_not_by_all_that_it_makes():
    assert jaxrl.train(Hungry(), "CartPole-v1", max_memory_gb=0.006, **SMALL).summary["steps"] == 6
    with pytest.raises(UsageError, match=r"one run needs about 0\.0[2-6]\d* GB"):
        jaxrl.train(Hungry(keeps=True), "CartPole-v1", max_memory_gb=0.015, **SMALL)


def test_nothing_is_compiled_for_runs_that_plainly_fit_or_plainly_do_not(monkeypatch):
    monkeypatch.delattr(Trainer, "temporary_bytes")
    assert jaxrl.train(Hungry(), "CartPole-v1", max_memory_gb=1, **SMALL).summary["steps"] == 6
    with pytest.raises(UsageError, match="lower replay_capacity"):
        jaxrl.train("dqn", "CartPole-v1", replay_capacity=10**8, max_memory_gb=1, **SMALL)
