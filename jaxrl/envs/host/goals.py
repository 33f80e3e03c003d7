"""The reward function of a goal-conditioned Gymnasium task, callable from a compiled update."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrl.envs.host.layers import GymnasiumEnv
from jaxrl.errors import UsageError
from jaxrl.types import Goals

_METHODS = {"compute_reward": np.float32, "compute_terminated": np.bool_}


@dataclass(frozen=True, eq=False)
class _Judge:
    """Calls the methods of one more instance, which is made on first use."""

    make: Callable[[], GymnasiumEnv]

    def __getstate__(self) -> dict[str, Any]:
        return {"make": self.make}

    @cached_property
    def _methods(self) -> dict[str, Callable[[Any, Any], Any]]:
        """Each of them as a function of goals `[R, ...]`."""
        env = self.make()
        rows = [env.reset(seed=seed)[0] for seed in range(2)]
        achieved = np.array([row["achieved_goal"] for row in (*rows, rows[0])])
        desired = np.array([*(row["desired_goal"] for row in rows), achieved[0]])
        offered = filter(env.has_wrapper_attr, _METHODS)
        return {name: _batched(env.get_wrapper_attr(name), achieved, desired) for name in offered}

    def __call__(self, name: str, achieved: Array, desired: Array) -> Array:
        """One goal's result. Under `vmap` the task is called once, with all of them."""
        method, shape, dtype = self._methods[name], achieved.shape, _METHODS[name]

        def on_host(*goals: Any) -> np.ndarray:
            batch = goals[0].shape[: goals[0].ndim - len(shape)]
            results = method(*(np.array(goal).reshape(-1, *shape) for goal in goals))
            return np.asarray(results, dtype).reshape(batch)

        result = jax.ShapeDtypeStruct((), dtype)
        return jax.pure_callback(on_host, result, achieved, desired, vmap_method="broadcast_all")  # type: ignore[no-any-return]


def _batched(method: Any, achieved: np.ndarray, desired: np.ndarray) -> Callable[[Any, Any], Any]:
    """The method on whole batches if, for these goals, that gives what it gives one by one."""

    def one_by_one(achieved: Any, desired: Any) -> Any:
        return [method(*pair, {}) for pair in zip(achieved, desired, strict=True)]

    def at_once(achieved: Any, desired: Any) -> Any:
        results = method(achieved, desired, np.full(len(achieved), {}))
        return np.broadcast_to(results, len(achieved)) if results is False else results

    try:
        expected = np.ravel(one_by_one(achieved, desired))
    except Exception as error:
        raise UsageError(
            f"hindsight calls {method.__name__}(achieved_goal, desired_goal, {{}}), which raised "
            f"{error!r}; make it depend on the two goals alone"
        ) from error
    try:
        found = at_once(achieved, desired)
        is_batched = np.shape(found) == expected.shape and np.allclose(found, expected)
    except Exception:
        is_batched = False
    return at_once if is_batched else one_by_one


def goals_of(env: GymnasiumEnv, make: Callable[[], GymnasiumEnv]) -> Goals | None:
    """How `env`, of which `make` gives another, judges a goal; None if it cannot."""
    if not env.has_wrapper_attr("compute_reward"):
        return None
    judge, can_end = _Judge(make), env.has_wrapper_attr("compute_terminated")
    ends = partial(judge, "compute_terminated") if can_end else None
    return Goals(partial(judge, "compute_reward"), ends)
