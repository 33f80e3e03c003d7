"""Break lines that define an algorithm, one at a time, and see that a quick test fails for each.

    python -m experiments.results.plant_faults

It works on a copy of the package, and exits with 1 if a fault goes unnoticed.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Each fault: a file in jaxrl/agents, the right text, the wrong text, and words in its test's name.
FAULTS = {
    "no double Q": ("q_learning/agent.py", "if self.double_q:", "if False:", "double"),
    "no importance weights": ("parts/batch.py", "self.weight * values", "values", "importance"),
    "constant priorities": (
        "parts/replay_loop.py",
        "self._priorities(errors, batch)",
        "jnp.ones(self.batch_size)",
        "importance",
    ),
    "IQL's beta divides": (
        "actor_critic/implicit.py",
        "self.beta * (q - now)",
        "(q - now) / self.beta",
        "iql_moves",
    ),
    "IQL backs up the source's V": (
        "actor_critic/implicit.py",
        "batch.discount * after",
        "batch.discount * now",
        "iql_moves",
    ),
    "TD3+BC's scale has a gradient": (
        "actor_critic/objectives.py",
        "jax.lax.stop_gradient(actor.batch",
        "(actor.batch",
        "td3bc_divides",
    ),
    "no burn-in": ("parts/batch.py", "if self.burn_in:", "if False:", "burnt"),
    "the higher twin critic": (
        "actor_critic/critics.py",
        "Atoms(_lowest(outputs))",
        "Atoms(outputs.max(1))",
        "soft_targets",
    ),
    "TQC drops its lowest atoms": (
        "actor_critic/critics.py",
        "-jax.lax.top_k(-outputs",
        "jax.lax.top_k(outputs",
        "tqc",
    ),
    "the temperature tuned backwards": (
        "actor_critic/agent.py",
        "gain * surplus",
        "-gain * surplus",
        "temperature",
    ),
    "no policy delay": (
        "actor_critic/agent.py",
        "% turns.policy_delay == 0",
        "% 1 == 0",
        "delays",
    ),
    "no target smoothing": ("actor_critic/actors.py", "action + noise", "action", "smooths"),
    "the sign of the entropy bonus": (
        "policy_gradient/agent.py",
        "- self.entropy_coefficient",
        "+ self.entropy_coefficient",
        "towards_entropy",
    ),
    "the sign of entropy in soft targets": (
        "actor_critic/actions.py",
        "values - temperature",
        "values + temperature",
        "soft_targets",
    ),
    "no reward clipping": (
        "parts/rewards.py",
        "if self.clip_rewards else",
        "if False else",
        "clipped",
    ),
    "a gradient through CrossQ's bootstrap": (
        "actor_critic/passes.py",
        "jax.lax.stop_gradient(online.after)",
        "online.after",
        "joint_pass",
    ),
    "the higher categorical critic": (
        "actor_critic/critics.py",
        "argmin(1)",
        "argmax(1)",
        "categorical_target",
    ),
    "no projection after a step": (
        "parts/optimizer.py",
        "params = self.project(",
        "params = (",
        "unit_weights",
    ),
    "no entropy in discrete targets": (
        "actor_critic/actions.py",
        "each.values + bonus",
        "each.values",
        "discrete_target",
    ),
    "goals from before the transition": (
        "parts/hindsight.py",
        "jnp.minimum(1, last)",
        "0",
        "goals_are_drawn",
    ),
    "Retrace without its ratio": (
        "q_learning/targets.py",
        " - jnp.log(chance)",
        "",
        "retrace_cuts",
    ),
}


def is_noticed(file: str, right: str, wrong: str, test: str) -> bool:
    """Whether the test fails with the fault in place. Exit code 1 is pytest's for a failure."""
    with tempfile.TemporaryDirectory() as copy:
        for folder in "jaxrl", "tests":
            shutil.copytree(
                ROOT / folder, Path(copy, folder), ignore=shutil.ignore_patterns("fixtures")
            )
        shutil.copy(ROOT / "pyproject.toml", copy)
        path = Path(copy, "jaxrl", "agents", file)
        if path.read_text().count(right) != 1:
            sys.exit(f"{file} no longer has {right!r} once; update this script")
        path.write_text(path.read_text().replace(right, wrong))
        command = [sys.executable, "-m", "pytest", "tests/agents", "-k", test]
        return subprocess.run(command, cwd=copy, capture_output=True).returncode == 1


if __name__ == "__main__":
    missed = False
    for name, fault in FAULTS.items():
        noticed = is_noticed(*fault)
        print(f"{'noticed' if noticed else 'MISSED':<9}{name}", flush=True)
        missed |= not noticed
    sys.exit(missed)
