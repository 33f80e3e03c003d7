"""Losses, returns and masked statistics: arrays in, arrays out.

Leading axes are free but must be equal, and the reduction over the batch is the caller's. No
gradient flows into a target unless `stop_gradient=False` asks for one. Any float argument
may be traced.
"""

from jaxrl.losses.categorical import (
    categorical_cross_entropy,
    categorical_projection,
    hl_gauss,
    two_hot,
)
from jaxrl.losses.masked import explained_variance, masked_mean, standardize
from jaxrl.losses.mpo import kl_constraint_loss, mpo_temperature_loss, mpo_weights
from jaxrl.losses.offline import conservative_penalty, expectile_loss
from jaxrl.losses.policy import clipped_surrogate, entropy, policy_gradient
from jaxrl.losses.popart import PopArt
from jaxrl.losses.quantile import cosine_embedding, fraction_loss, quantile_huber
from jaxrl.losses.returns import (
    discounted_returns,
    gae,
    lambda_returns,
    n_step_returns,
    n_step_window,
    n_step_windows,
    off_policy_returns,
    retrace,
    vtrace,
)
from jaxrl.losses.value import (
    double_q_learning_error,
    huber,
    q_learning_error,
    rescale_value,
    symexp,
    symlog,
    td_error,
    unscale_value,
    value_loss,
)

__all__ = [
    "PopArt",
    "categorical_cross_entropy",
    "categorical_projection",
    "clipped_surrogate",
    "conservative_penalty",
    "cosine_embedding",
    "discounted_returns",
    "double_q_learning_error",
    "entropy",
    "expectile_loss",
    "explained_variance",
    "fraction_loss",
    "gae",
    "hl_gauss",
    "huber",
    "kl_constraint_loss",
    "lambda_returns",
    "masked_mean",
    "mpo_temperature_loss",
    "mpo_weights",
    "n_step_returns",
    "n_step_window",
    "n_step_windows",
    "off_policy_returns",
    "policy_gradient",
    "q_learning_error",
    "quantile_huber",
    "rescale_value",
    "retrace",
    "standardize",
    "symexp",
    "symlog",
    "td_error",
    "two_hot",
    "unscale_value",
    "value_loss",
    "vtrace",
]
