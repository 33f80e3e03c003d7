"""How the learner's programs are compiled."""

from collections.abc import Callable
from typing import Any

import jax

from jaxrl.learner.devices import Layout


def compiled(
    function: Callable[..., Any], layout: Layout, *, donate: int | tuple[int, ...] = ()
) -> Any:
    """`jax.jit` for a function whose results have a leading axis of runs."""
    return jax.jit(function, donate_argnums=donate, out_shardings=layout.sharding)
