"""What a run's final evaluation adds to its entry in the summary."""

import warnings
from collections.abc import Collection
from typing import Any

import numpy as np

from jaxrl.learner import Evaluation


def scored(
    evaluation: Evaluation, reported: Collection[str], run: str, step: int
) -> dict[str, Any]:
    """The score, or the divergence if it is not finite.

    Args:
        evaluation: The final policy's episodes.
        reported: The names in the task's info that had a value in training.
        run: How a warning names the run.
        step: The run's last.
    """
    if not np.isfinite(evaluation.returns).all():
        warnings.warn(
            f"{run} has no score: a reward in its evaluation was not finite, so it counts as "
            "diverged",
            stacklevel=1,
        )
        return {"status": "diverged", "divergence": {"step": step, "quantity": "eval_return"}}
    means = {name: float(values.mean()) for name, values in evaluation.info.items()}
    return {
        "eval_return": float(evaluation.returns.mean()),
        "eval_episodes": len(evaluation.returns),
        "eval_episodes_cut": evaluation.cut,
        "eval_info": dict.fromkeys(sorted(reported), 0.0) | means,
    }
