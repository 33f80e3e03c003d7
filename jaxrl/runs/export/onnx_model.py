"""A policy as an ONNX model, made by jax2onnx and tried in onnxruntime before it is written."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from jax import Array

from jaxrl.errors import UsageError, import_extra
from jaxrl.runs.export.greedy import arguments_of, greedy_step
from jaxrl.runs.export.primitives import plainly
from jaxrl.runs.policy import Policy
from jaxrl.spaces import array_dtype, centre_and_radius

_BATCH = "batch"
_OPSET = 21
_TRIAL_BATCH, _TRIAL_STEPS = 32, 3
_TOLERANCE = 1e-3
# Two actions of almost equal value may change places, since the runtimes round differently.
_MOST_DIFFERING = 0.05


def to_onnx(policy: Policy) -> tuple[bytes, str]:
    """The serialised model and its signature. Each array has a leading batch axis of any size."""
    converter, ir, passes, runtime = (
        import_extra(name, purpose="ONNX export", extra="onnx")
        for name in ("jax2onnx", "onnx_ir", "onnx_ir.passes.common", "onnxruntime")
    )
    arguments = arguments_of(policy)
    examples = _named_arrays(arguments)
    actions = [f"action_{name}" for name in sorted(policy.spec.players)] or ["action"]
    outputs = [*actions, *(f"next_{name}" for name in examples if name.startswith("memory_"))]

    def act(*arrays: Array) -> list[Array]:
        values = jax.tree.unflatten(jax.tree.structure(tuple(arguments.values())), arrays)
        given = dict(zip(arguments, values, strict=True))
        given["memory"] = [x[None] for x in given.get("memory", ())]
        results = jax.tree.leaves(greedy_step(policy, **given))
        return [*results[: len(actions)], *(x[0] for x in results[len(actions) :])]

    try:
        with _contained():
            model = converter.to_onnx(
                jax.vmap(plainly(act, *examples.values())),
                [jax.ShapeDtypeStruct((_BATCH, *x.shape), x.dtype) for x in examples.values()],
                model_name=policy.agent.name,
                opset=_OPSET,
                input_names=list(examples),
                output_names=outputs,
                return_mode="ir",
            )
            passes.RemoveUnusedNodesPass()(model)  # onnxruntime would warn of each at every load.
            content = ir.to_proto(model).SerializeToString()
        # A GPU would otherwise round the reference to about three digits.
        with jax.default_matmul_precision("highest"):
            _try_out(runtime.InferenceSession(content), jax.jit(jax.vmap(act)), policy, arguments)
    except Exception as error:  # Neither library has a class of errors of its own.
        reason = str(error).strip().partition("\n")[0][:300]
        raise UsageError(
            f"this policy cannot be written as ONNX ({reason}); --out policy.jax takes any policy"
        ) from error
    inputs = (
        f"{name} {x.dtype}[{', '.join(map(str, (_BATCH, *x.shape)))}]"
        for name, x in examples.items()
    )
    return content, f"({', '.join(inputs)}) -> {', '.join(outputs)}"


@contextmanager
def _contained() -> Iterator[None]:
    """jax2onnx warns of each shape that it leaves untyped, and leaves `jnp.cumsum` patched."""
    disabled, cumsum = logging.root.manager.disable, jnp.cumsum
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(disabled)
        jnp.cumsum = cumsum


def _named_arrays(arguments: dict[str, Any]) -> dict[str, Any]:
    """Each array under a name such as `obs_grid` or `memory_0`, without the memory's batch axis."""
    return {
        jax.tree_util.keystr((name, *path), simple=True, separator="_"): x[0]
        if name == "memory"
        else x
        for name, tree in arguments.items()
        for path, x in jax.tree.leaves_with_path(tree)
    }


def _try_out(
    session: Any, act: Callable[..., Any], policy: Policy, arguments: dict[str, Any]
) -> None:
    """Raise unless the model acts as the policy does, for a few steps on random observations."""
    random = np.random.default_rng(0)
    memory = [np.repeat(np.asarray(x), _TRIAL_BATCH, 0) for x in arguments.get("memory", ())]
    differing = []
    for _ in range(_TRIAL_STEPS):
        drawn = _draw(policy, arguments, random) | {"memory": memory}
        arrays = jax.tree.leaves([drawn[name] for name in arguments])
        expected = [np.asarray(x) for x in act(*arrays)]
        found = session.run(None, dict(zip(_named_arrays(arguments), arrays, strict=True)))
        close = [
            np.isclose(x, y, _TOLERANCE, _TOLERANCE).reshape(_TRIAL_BATCH, -1).all(1)
            for x, y in zip(found, expected, strict=True)
        ]
        differing.append(~np.all(close, 0))
        memory = expected[len(expected) - len(memory) :]
    if (share := np.mean(differing)) > _MOST_DIFFERING:
        raise ValueError(f"the model acted otherwise on {share:.0%} of the observations tried")


def _draw(policy: Policy, arguments: dict[str, Any], random: np.random.Generator) -> dict[str, Any]:
    """A batch of each argument but the memory."""

    def observations(space: Any) -> np.ndarray:
        if isinstance(space, spaces.Box):  # Its own samples are huge if its bounds are.
            centre, radius = centre_and_radius(space)
            drawn = centre + radius * random.uniform(-1, 1, (_TRIAL_BATCH, *space.shape))
            drawn = drawn if space.dtype.kind == "f" else drawn.round()
        else:
            (batch := batch_space(space, _TRIAL_BATCH)).seed(int(random.integers(2**31)))
            drawn = batch.sample()
        return np.asarray(drawn, array_dtype(space))

    def like(name: str, draw: Callable[[tuple[int, ...]], np.ndarray]) -> Any:
        return jax.tree.map(lambda x: draw((_TRIAL_BATCH, *x.shape)), arguments.get(name))

    obs = jax.tree.map(observations, policy.observation_spaces)
    return {
        "obs": {name: obs[name] for name in arguments["obs"]} if isinstance(obs, dict) else obs,
        "action_mask": like("action_mask", lambda shape: random.random(shape) < 0.8),
        "first": like("first", lambda shape: random.random(shape) < 0.25),
        "reward": like("reward", lambda shape: random.standard_normal(shape, np.float32)),
    }
