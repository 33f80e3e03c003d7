import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from jaxrl import UsageError
from jaxrl.distributions import parse_risk

FRACTIONS = (np.arange(4000) + 0.5) / 4000


@pytest.mark.parametrize(
    ("risk", "value"),
    [
        ("neutral", 0),
        ("cvar:0.25", -stats.norm.pdf(stats.norm.ppf(0.25)) / 0.25),
        ("wang:-0.75", -0.75),
    ],
)
def test_the_value_of_a_standard_normal_return(risk, value):
    distorted = jax.jit(parse_risk(risk))(FRACTIONS)
    assert_allclose(stats.norm.ppf(distorted).mean(), value, atol=1e-3)


def test_cpw_follows_tversky_and_kahnemans_curve():
    distorted = jax.jit(parse_risk("cpw:0.71"))(np.array([0, 0.1, 0.5, 1]))
    assert_allclose(distorted, [0, 0.16561, 0.46059, 1], atol=1e-4)


def test_equal_measures_are_equal_however_they_are_typed():
    assert len({parse_risk("cvar:0.25"), parse_risk(" CVaR : 25e-2 "), parse_risk("cvar:0.5")}) == 2


@pytest.mark.parametrize(
    ("risk", "message"),
    [
        ("cavr:0.25", "did you mean 'cvar'"),
        ("cvar", "as in cvar:0.25"),
        ("cvar:25", "at most 1"),
        ("cvar:0", "above 0"),
        ("wang:nan", "finite"),
        ("cpw:0.1", "from 0.28"),
        ("neutral:1", "takes no number"),
    ],
)
def test_a_bad_measure_is_refused(risk, message):
    with pytest.raises(UsageError, match=message):
        parse_risk(risk)
