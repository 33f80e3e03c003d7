"""Rewriting a function in the plain operations that the ONNX converter knows.

jax2onnx has no rule for random keys, for a choice by platform or for some newer primitives, and it
patches JAX and Flax while it traces. So it is handed a flat program that was traced beforehand.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr

# For each primitive that only calls a program, the parameter that holds the program.
_CALLS = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}


def plainly(function: Callable[..., Any], *examples: Any) -> Callable[..., list[Array]]:
    """A function of arrays like `examples` that gives the leaves of what `function` gives.

    Calls are inlined, scans unrolled, and whatever no argument affects is computed now.
    """
    traced = jax.make_jaxpr(function)(*examples)
    for _ in range(2):  # The second pass rewrites what the first one's rules wrote.
        traced = jax.make_jaxpr(partial(_call, traced))(list(examples))
    return jaxpr_as_fun(traced)


def _call(closed: ClosedJaxpr, arguments: Sequence[Any]) -> list[Any]:
    jaxpr: Jaxpr = dce_jaxpr(closed.jaxpr, [True] * len(closed.out_avals), instantiate=True)[0]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def read(variable: Any) -> Any:
        return variable.val if isinstance(variable, Literal) else values[variable]

    for equation in jaxpr.eqns:
        results = _apply(equation, [read(variable) for variable in equation.invars])
        values.update(zip(equation.outvars, results, strict=True))
    return [read(variable) for variable in jaxpr.outvars]


def _apply(equation: JaxprEqn, inputs: list[Any]) -> Sequence[Any]:
    primitive, params = equation.primitive, equation.params
    is_known = [not isinstance(x, jax.core.Tracer) for x in inputs]
    if primitive.name == "platform_index":  # The plain twin of a CPU's fast path.
        return [params["platforms"].index(None)]
    if primitive.name == "cond" and is_known[0]:
        return _call(params["branches"][int(inputs[0])], inputs[1:])
    if primitive.name in _CALLS:
        return _call(params[_CALLS[primitive.name]], inputs)
    if primitive.name in _REWRITES and not all(is_known):
        return _REWRITES[primitive.name](*inputs, **params)
    with jax.ensure_compile_time_eval():
        results = primitive.bind(*inputs, **primitive.get_bind_params(params))
    return results if primitive.multiple_results else [results]


def _scan(*inputs: Any, jaxpr: ClosedJaxpr, length: int, **params: Any) -> list[Array]:
    if "ft_in" in params:  # From jax 0.11, the inputs come in three groups.
        num_consts, num_carry, _ = map(len, params["ft_in"].unpack())
    else:
        num_consts, num_carry = params["num_consts"], params["num_carry"]
    fixed, carry = inputs[:num_consts], inputs[num_consts : num_consts + num_carry]
    outputs = {}
    for turn in range(length)[:: -1 if params["reverse"] else 1]:
        row = [lax.index_in_dim(x, turn, keepdims=False) for x in inputs[num_consts + num_carry :]]
        results = _call(jaxpr, [*fixed, *carry, *row])
        carry, outputs[turn] = tuple(results[:num_carry]), results[num_carry:]
    columns = zip(*(outputs[turn] for turn in range(length)), strict=True)
    return [*carry, *(_stack(*column, axis=0)[0] for column in columns)]


def _stack(*arrays: Array, axis: int) -> list[Array]:
    return [lax.concatenate([lax.expand_dims(x, [axis]) for x in arrays], axis)]


def _unstack(array: Array, *, axis: int) -> list[Array]:
    return [lax.index_in_dim(array, i, axis, keepdims=False) for i in range(array.shape[axis])]


def _pad(array: Array, value: Array, *, padding_config: Sequence[tuple[int, ...]]) -> list[Array]:
    for axis, (before, after, between) in enumerate(padding_config):
        if between:
            raise NotImplementedError("padding between elements")
        array = lax.slice_in_dim(array, max(-before, 0), array.shape[axis] + min(after, 0), 1, axis)
        shapes = [
            (*array.shape[:axis], max(n, 0), *array.shape[axis + 1 :]) for n in (before, after)
        ]
        parts = (
            jnp.full(shapes[0], value, array.dtype),
            array,
            jnp.full(shapes[1], value, array.dtype),
        )
        array = lax.concatenate([part for part in parts if part.size], axis)
    return [array]


def _select(which: Array, *cases: Array) -> list[Array]:
    """onnxruntime selects among booleans and narrow integers only as int32."""
    dtype = jnp.result_type(cases[0])
    wide = jnp.int32 if dtype.kind in "biu" and dtype.itemsize < 4 else dtype
    return [lax.select_n(which, *(jnp.asarray(x, wide) for x in cases)).astype(dtype)]


def _cummax(array: Array, *, axis: int, reverse: bool) -> list[Array]:
    """The converter's own is a pooling, which takes no integers."""
    order = -1 if reverse else 1
    running = itertools.accumulate(_unstack(array, axis=axis)[::order], lax.max)
    return _stack(*list(running)[::order], axis=axis)


def _gather(array: Array, indices: Array, **params: Any) -> list[Array]:
    """`array[i, j, ...]` by comparisons, since the converter cannot index a batch of arrays."""
    leading, numbers = tuple(range(indices.shape[-1])), params["dimension_numbers"]
    trailing = array.shape[len(leading) :]
    offsets = tuple(range(indices.ndim - 1, indices.ndim - 1 + len(trailing)))
    takes_rows = numbers == lax.GatherDimensionNumbers(offsets, leading, leading)
    takes_rows &= params["slice_sizes"][len(leading) :] == trailing
    in_bounds = params["mode"] == lax.GatherScatterMode.PROMISE_IN_BOUNDS
    if not (takes_rows and in_bounds and isinstance(array, jax.core.Tracer)):
        return [lax.gather_p.bind(array, indices, **params)]
    places = np.array(list(np.ndindex(array.shape[: len(leading)])), np.int32)
    is_taken = (indices.reshape(-1, 1, len(leading)) == places).all(-1)
    rows = jnp.where(is_taken[..., None], array.reshape(len(places), -1), 0).sum(1)
    return [rows.reshape(*indices.shape[:-1], *trailing).astype(array.dtype)]


def _scatter(array: Array, indices: Array, updates: Array, **params: Any) -> list[Array]:
    """`vector.at[indices].set(updates)` by comparisons, for the same reason."""
    sets_entries = params["dimension_numbers"] == lax.ScatterDimensionNumbers((), (0,), (0,))
    if not (sets_entries and array.ndim == 1) or params["mode"] == lax.GatherScatterMode.CLIP:
        return [lax.scatter_p.bind(array, indices, updates, **params)]
    is_set = np.arange(len(array), dtype=np.int32)[:, None] == indices.ravel()
    chosen = jnp.where(is_set, updates.ravel(), updates.min()).max(1)
    return [jnp.where(is_set.any(1), chosen, array)]


def _rem(x: Array, y: Array) -> list[Array]:
    quotient = lax.div(x, y)  # Of integers it is already rounded towards zero.
    return [x - y * (jnp.trunc(quotient) if quotient.dtype.kind == "f" else quotient)]


def _broadcast(
    array: Array, *, shape: tuple[int, ...], broadcast_dimensions: tuple[int, ...], **_: Any
) -> list[Array]:
    """The converter needs the batch axis first, which is where `vmap` puts it in a reshape."""
    sizes = dict(zip(broadcast_dimensions, array.shape, strict=True))
    array = array.reshape([sizes.get(axis, 1) for axis in range(len(shape))])
    return [lax.broadcast_in_dim(array, shape, range(len(shape)))]


# The converter lacks these, or fails on them when the size of the batch is left open.
_REWRITES: dict[str, Callable[..., Sequence[Array]]] = {
    "scan": _scan,
    "stack": _stack,
    "unstack": _unstack,
    "pad": _pad,
    "broadcast_in_dim": _broadcast,
    "rem": _rem,
    "clamp": lambda low, x, high: [jnp.minimum(jnp.maximum(x, low), high)],
    "gather": _gather,
    "scatter": _scatter,
    "select_n": _select,
    "cummax": _cummax,
    "optimization_barrier": lambda *arrays: arrays,
}
