"""Keeping what tracing gave, so that a later process need not trace it again."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import jax

from jaxrl.types import PyTree

Result = TypeVar("Result")


class Recall(Protocol):
    """Gives `compute()`, or what that gave earlier under the same name for the same plan."""

    def __call__(self, name: str, compute: Callable[[], Result]) -> Result: ...


def recalled(function: Callable[..., PyTree], name: str, recall: Recall) -> Callable[..., PyTree]:
    """`function` for use inside `jit`, as the StableHLO that it gave for these shapes.

    The name must tell it apart from the plan's other functions, by whatever it closes over too.
    """

    def call(*arguments: PyTree) -> PyTree:
        leaves, structure = jax.tree.flatten(arguments)

        def export() -> tuple[bytearray, Any]:
            structures = []

            def on_leaves(*leaves: Any) -> list[Any]:
                given = jax.tree.unflatten(structure, leaves)
                results, of_results = jax.tree.flatten(function(*given))
                structures.append(of_results)
                return results

            return jax.export.export(jax.jit(on_leaves))(*leaves).serialize(), structures[0]

        shapes = f"{structure} {list(map(jax.typeof, leaves))}"
        try:
            program, of_results = recall(f"{name} {shapes}", export)
        except NotImplementedError:  # JAX cannot export a callback, such as `jax.debug.print`.
            return function(*arguments)
        return jax.tree.unflatten(of_results, jax.export.deserialize(program).call(*leaves))

    return call
