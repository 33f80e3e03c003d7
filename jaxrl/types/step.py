"""How far training has come."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jaxrl.types.rows import Rollout

_LARGEST_INT32 = 2**31 - 1
_HOOK_KEYS = 2**30  # Far from the keys that an agent splits from the same one.


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Step:
    """How far training has come. It counts iterations, so int32 is enough for any budget.

    Attributes:
        iteration: Iterations finished before this one. All seeds of a batch share it, so a
            `lax.cond` on it runs one branch only.
        iterations: The budget.
        size: Environment steps in an iteration: rollout length times environments.
        batch_hooks: What the `on_batch` of each wrapper does to the data, outermost first. They
            travel here so that they pass through any `learn` between the wrapper and the agent.
        dataset: The `jaxrl.replay.Dataset` to learn from, if there is one. It is no part of the
            state, so all seeds share one copy, and no checkpoint holds it.
        diagnostics: The run asks for the metrics that cost time, as `--diagnostics` does.
    """

    iteration: Array
    iterations: Array
    size: int = field(metadata={"static": True})
    batch_hooks: tuple[Callable[[Array, Rollout], Rollout], ...] = ()
    dataset: Any = None
    diagnostics: bool = field(default=False, metadata={"static": True})

    @staticmethod
    def final() -> Step:
        """The step of a trained policy: every schedule is at its end."""
        end = jnp.int32(_LARGEST_INT32)
        return Step(iteration=end, iterations=end, size=1)

    @property
    def fraction(self) -> Array:
        """The share of the budget spent before this iteration, from 0 to 1."""
        return jnp.minimum(self.iteration / self.iterations, 1.0)

    def on_batch(self, key: Array, batch: Rollout) -> Rollout:
        """A batch after the wrappers' hooks. An agent calls this on all that it learns from."""
        for number, hook in enumerate(self.batch_hooks):
            batch = hook(jax.random.fold_in(key, _HOOK_KEYS + number), batch)
        return batch

    def reached(self, steps: int) -> Array:
        """Whether `steps` environment steps have been taken by the end of this iteration."""
        return self.iteration >= min(-(-steps // self.size) - 1, _LARGEST_INT32)

    def crosses(self, period: int) -> Array:
        """Whether this iteration passes a multiple of `period` (below 2**31) environment steps."""
        if self.size >= period:
            return jnp.array(True)
        # (iteration * size) % period by doubling, since the product may not fit 32 bits.
        modulus = jnp.uint32(period)
        iteration = jax.lax.rem(self.iteration.astype(jnp.uint32), modulus)
        phase = jnp.uint32(0)
        for bit in f"{self.size:b}":
            phase = jax.lax.rem(phase + phase, modulus)
            if bit == "1":
                phase = jax.lax.rem(phase + iteration, modulus)
        return phase >= period - self.size
