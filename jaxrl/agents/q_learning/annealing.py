"""BBF's settings that start again at each reset (Schwarzer et al., 2023)."""

from typing import Annotated

import jax.numpy as jnp
from jax import Array

from jaxrl import schedules
from jaxrl.addons.resets import step_of_last_reset
from jaxrl.settings import About, count
from jaxrl.types import Step


def progress(
    step: Step,
    warmup_steps: int,
    reset_period_steps: int | None,
    reset_recovery: float,
    annealing_steps: Annotated[
        int, count("How many steps gamma and n_step take to reach their values after a reset.")
    ] = 5000,
) -> Array:
    """From 0 when learning begins and at each reset, to 1 after `annealing_steps`."""
    reset = (
        step_of_last_reset(step, reset_period_steps, reset_recovery) if reset_period_steps else 0
    )
    since = step.iteration * float(step.size) - jnp.maximum(reset, warmup_steps)
    return jnp.clip(since / annealing_steps, 0, 1)


def annealed_gamma(
    progress: Array,
    gamma: float,
    first_gamma: Annotated[float, About("The discount after a reset.", at_least=0, below=1)] = 0.97,
) -> Array:
    """Its distance from 1 shrinks by a constant factor."""
    return 1 - schedules.exponential(progress, 1 - first_gamma, 1 - gamma)


def annealed_n_step(
    progress: Array,
    n_step: int,
    first_n_step: Annotated[int, count("The value of n_step after a reset.", at_most=100)] = 10,
) -> Array:
    """It shrinks by a constant factor, and is rounded."""
    return jnp.round(schedules.exponential(progress, first_n_step, n_step))
