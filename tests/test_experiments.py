"""The scripts that show the pure learner and the seams, at a small size."""

import numpy as np
import pytest

import jaxrl
from experiments.accelerator import __main__ as accelerator
from experiments.accelerator import checks
from experiments.examples import (
    auxiliary_loss,
    costly_replay,
    fine_tune,
    latent_rollout,
    meta_gradient,
    own_critic,
    vmapped_ppo,
)

pytestmark = pytest.mark.extended


def test_ppo_under_two_vmaps_learns_where_its_rate_allows():
    scores = vmapped_ppo.scores(seeds=2, steps=8000)
    assert scores.shape == (4, 2)
    assert scores[2].mean() > scores[0].mean() + 50


def test_the_meta_gradient_matches_finite_differences():
    exact, estimate = meta_gradient.gradients(steps=1000)
    assert (np.abs(estimate) > 1e-5).all()
    np.testing.assert_allclose(exact, estimate, rtol=0.02)


@pytest.mark.parametrize("agent", auxiliary_loss.TASKS)
def test_the_auxiliary_loss_falls(agent):
    loss, _ = auxiliary_loss.train(agent, steps={"ppo": 8000, "iqn": 5000, "sac": 2000}[agent])
    assert loss[-1] < loss[0] / 2


def test_sac_learns_with_critics_of_another_architecture():
    assert jaxrl.train(own_critic.residual_sac, "Pendulum-v1", steps=6000).eval_returns[0] > -400


def test_the_loss_over_five_steps_falls():
    logged = latent_rollout.train(steps=5000).metrics["latent_loss"]
    first, *_, last = logged[~np.isnan(logged)]
    assert last < first / 2


@pytest.mark.parametrize(("price", "cost"), [(0.0, 1), ("linear:0:3:0.5", 0)])
def test_a_price_on_replayed_costs_changes_the_road(price, cost):
    result = jaxrl.train(costly_replay.thrifty_dqn, costly_replay.Toll(), price=price, steps=4000)
    assert result.summary["runs"][0]["eval_info"] == {"cost": cost}


def test_fine_tuning_beats_starting_afresh():
    returns = fine_tune.returns(steps=40_000, seeds=1)
    assert returns["fine-tuned"] > returns["from scratch"] + 50


def test_the_accelerator_command_checks_and_times_at_a_small_size(tmp_path):
    table = tmp_path / "table.md"
    assert accelerator.main(["--agents", "ppo", "--out", str(table)]) == 0
    parts = {line.split("|")[1].strip() for line in table.read_text().splitlines()[2:]}
    assert parts == set(accelerator.PARTS)


def test_a_wrong_gradient_fails_the_accelerator_check():
    assert checks.largest_difference([np.float32([1, 2])], [np.float32([1, 4])]) == 0.5
    assert checks.largest_difference([np.float32([np.nan])], [np.float32([1])]) > 1
