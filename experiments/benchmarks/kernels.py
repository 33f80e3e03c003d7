"""Times single kernels, in our environment or a peer's: `python kernels.py jaxrl|rlax`."""

import json
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax

_SHAPES = tuple((batch, count) for batch in (32, 512) for count in (32, 64, 200))


def median_seconds(function: Callable[..., Any], *arguments: Any) -> float:
    """Of a jitted call, its dispatch included."""
    compiled, times = jax.jit(function), [0.0]
    jax.block_until_ready(compiled(*arguments))
    while len(times) <= 10 or sum(times) < 0.25:
        started = time.perf_counter()
        jax.block_until_ready(compiled(*arguments))
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


def quantile_loss_seconds(
    library: str, shapes: Sequence[tuple[int, int]] = _SHAPES
) -> dict[str, float]:
    """Value and gradient of the mean quantile Huber loss, by shape."""
    if library == "rlax":
        import rlax

        rows = jax.vmap(lambda *row: rlax.quantile_regression_loss(*row, huber_param=1.0))
    else:
        from jaxrl.losses import quantile_huber as rows  # type: ignore[assignment]

    found = {}
    for shape in shapes:
        quantiles, targets = jax.random.normal(jax.random.key(0), (2, *shape))
        taus = jax.random.uniform(jax.random.key(1), shape)
        loss = jax.value_and_grad(lambda *arrays: rows(*arrays).mean())
        found["{} x {}".format(*shape)] = median_seconds(loss, quantiles, taus, targets)
    return found


if __name__ == "__main__":
    print(json.dumps(quantile_loss_seconds(sys.argv[1])))
