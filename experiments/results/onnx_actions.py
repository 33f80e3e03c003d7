"""Whether onnxruntime, without JAX, takes the actions of the policies that were exported.

python -m venv plain && plain/bin/pip install onnxruntime
python -m experiments.results.onnx_actions plain/bin/python      # or name some rows after it
"""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

import jax
import numpy as np

import jaxrl
from experiments.publishing import OUTPUT
from jaxrl.cli import main
from jaxrl.runs.playback import first_of, one_instance
from jaxrl.runs.stored_runs import load_task

_REPLAY = "--steps 1500 --warmup-steps 500 --replay-capacity 2000 --batch-size 16"
_NORMALISED = "--normalize-observations"
RUNS = {
    "dqn CartPole-v1": f"{_REPLAY} {_NORMALISED}",
    "iqn MinAtar/Asterix-v1 --frame-stack 2": _REPLAY,
    "r2d2 Probe/MaskedRecall-v0": _REPLAY,
    "pqn CartPole-v1": "--steps 20k",
    "pqn MinAtar/Breakout-v1": "--steps 20k",
    "pqn Probe/MaskedRecall-v0 --memory transformer": "--steps 10k",
    "ppo Pendulum-v1": "--steps 10k",
    "ppo MinAtar/Breakout-v1": "--steps 50k",
    "ppo Probe/MaskedRecall-v0 --env.actions multidiscrete --memory lstm": "--steps 10k",
    "sac Pendulum-v1": f"{_REPLAY} {_NORMALISED}",
    "sac MinAtar/Breakout-v1": _REPLAY,
    "td3 Pendulum-v1 --memory gru": _REPLAY,
    "flashsac Pendulum-v1 --hidden 32": _REPLAY,
    "deictic BlockArrange/Pair-v0": _REPLAY,
}

# The model carries its own memory from step to step. It starts as zeros.
_PLAYER = """
import sys
sys.modules["jax"] = None
import numpy as np, onnxruntime
session, steps = onnxruntime.InferenceSession(sys.argv[1]), dict(np.load(sys.argv[2]))
inputs, actions = session.get_inputs(), []
dtypes = {f"tensor({name})": name for name in ("bool", "uint8", "int32")}
memory = {
    one.name: np.zeros([1, *one.shape[1:]], dtypes.get(one.type, "float32"))
    for one in inputs if one.name.startswith("memory_")
}
for time in range(len(steps["first"])):
    seen = {one.name: steps[one.name][time : time + 1] for one in inputs if one.name in steps}
    action, *after = session.run(None, seen | memory)
    memory = dict(zip(memory, after))
    actions.append(action[0])
np.save(sys.argv[3], actions)
"""


def both_actions(
    folder: Path, scratch: Path, python: str, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """A run's own greedy actions as it plays, and its ONNX model's on the same observations."""
    files = [scratch / name for name in ("policy.onnx", "steps.npz", "actions.npy")]
    if main(["export", str(folder), "--out", str(files[0]), "--overwrite"]):
        raise RuntimeError(f"{folder} was not exported")
    policy, rows, actions = jaxrl.load_policy(folder), [], []
    with closing(one_instance(load_task(folder, 0), seed=0)) as instance:
        row, memory = first_of(instance.reset()), None
        for _ in range(steps):
            action, memory = policy.act(row.obs, None if row.first else memory, 0, row.action_mask)
            rows.append({"obs": row.obs, "action_mask": row.action_mask, "first": row.first})
            actions.append(action)
            row = first_of(instance.step(np.asarray(action)[None]))
    columns = jax.tree.leaves_with_path(jax.tree.map(lambda *x: np.stack(x), *rows))
    named = {jax.tree_util.keystr(path, simple=True, separator="_"): x for path, x in columns}
    np.savez(files[1], **named)
    subprocess.run([python, "-I", "-c", _PLAYER, *files], check=True)
    return np.array(actions), np.load(files[2])


if __name__ == "__main__":
    for words, budget in RUNS.items():
        if sys.argv[2:] and words not in sys.argv[2:]:
            continue
        folder = OUTPUT / "onnx" / words.replace("/", "-").replace(" ", "_")
        if main(["train", *words.split(), *budget.split(), "--eval-episodes=0", f"--out={folder}"]):
            continue  # It has said why.
        own, exported = both_actions(folder, folder.parent, sys.argv[1], steps=500)
        row = {
            "`jaxrl train ...`": f"`{words}`",
            "Different actions taken": len(np.unique(own, axis=0)),
            "Largest difference": f"{np.abs(own - exported).max():.1g}",
        }
        print(row, flush=True)
