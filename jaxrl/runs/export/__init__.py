"""A greedy policy as a file that runs without jaxrl: ONNX, or a `jax.export` artifact."""

from pathlib import Path

import jax

from jaxrl.runs.export.greedy import arguments_of, greedy_step
from jaxrl.runs.export.onnx_model import to_onnx
from jaxrl.runs.policy import Policy
from jaxrl.runs.store.files import replacing

_PLATFORMS = ("cpu", "cuda", "tpu")


def export_policy(policy: Policy, path: Path) -> str:
    """Write the function from raw observations to actions, and return its signature.

    A name that ends in `.onnx` gives an ONNX model, and any other a `jax.export` artifact.
    """
    content, signature = (to_onnx if path.suffix.lower() == ".onnx" else _to_artifact)(policy)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, "wb") as file:
        file.write(content)
    return signature


def _to_artifact(policy: Policy) -> tuple[bytes, str]:
    arguments = arguments_of(policy)
    act = jax.jit(lambda *values: greedy_step(policy, **dict(zip(arguments, values, strict=True))))
    exported = jax.export.export(act, platforms=_PLATFORMS)(*arguments.values())
    results = "action, memory" if "memory" in arguments else "action"
    return bytes(exported.serialize()), f"({', '.join(arguments)}) -> {results}"
