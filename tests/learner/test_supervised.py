import flax.linen as nn
import numpy as np
import optax
import pytest

from jaxrl import UsageError
from jaxrl.learner.supervised import _shuffled_batches, fit

X = np.random.default_rng(0).normal(size=(40, 3))
Y = X @ np.array([[1.0], [-2.0], [0.5]]) + 3


def test_weight_decay_gives_the_ridge_solution_with_a_free_bias():
    fitted = fit(
        nn.Dense(1),
        optax.l2_loss,
        X,
        Y,
        steps=2e2,
        batch_size=64,
        optimizer=optax.sgd(0.3),
        weight_decay=0.5,
    )
    centred = X - X.mean(0)
    kernel = np.linalg.solve(centred.T @ centred / 40 + 0.5 * np.eye(3), centred.T @ Y / 40)
    expected = centred @ kernel + Y.mean()
    np.testing.assert_allclose(fitted.predict(X, batch_size=7), expected, atol=1e-4)
    assert fitted.losses.shape == (200,)
    assert fitted.losses[-1] == pytest.approx(np.mean((expected - Y) ** 2) / 2, rel=1e-4)


class Normalized(nn.Module):
    @nn.compact
    def __call__(self, x, shift, train=False):
        x = nn.BatchNorm(not train, momentum=0.5)(x + shift["by"])
        return nn.Dropout(0.5, deterministic=not train)(x)


def test_training_uses_fresh_dropout_and_updates_statistics_and_predicting_does_neither():
    inputs, frozen = (X, {"by": np.full((40, 1), 5.0)}), optax.set_to_zero()
    fitted = fit(
        Normalized(), optax.l2_loss, inputs, 0 * X, steps=30, batch_size=40, optimizer=frozen
    )
    assert np.ptp(fitted.losses) > 0.1
    np.testing.assert_allclose(fitted.predict(inputs), (X - X.mean(0)) / X.std(0), atol=1e-3)


def test_a_fit_can_start_from_given_variables():
    exact = {"params": {"kernel": np.float32([[1], [-2], [0.5]]), "bias": np.float32([3])}}
    assert fit(nn.Dense(1), optax.l2_loss, X, Y, steps=1, variables=exact).losses[0] < 1e-10


def test_each_epoch_visits_every_example_once_in_a_new_order():
    first, second = _shuffled_batches(10, steps=5, batch_size=4, seed=0).reshape(2, 10).tolist()
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second
    assert _shuffled_batches(10, 1, 10, seed=1)[0].tolist() != first


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((X, Y[:30]), {}, r"same number of examples.*\[30, 40\]"),
        ((X[:0], Y[:0]), {}, "above 0"),
        ((X.tolist(), Y), {}, "not lists"),
        ((X, Y), {"steps": 0}, "steps must be at least 1"),
        ((X, Y), {"learning_rate": -1}, "learning_rate must be above 0"),
        ((X, Y), {"learning_rate": 0.1, "optimizer": optax.sgd(0.1)}, "not both"),
        ((X, np.nan * Y), {"steps": 2}, "not finite at step 1"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises(UsageError, match=message):
        fit(nn.Dense(1), optax.l2_loss, *data, **options)
