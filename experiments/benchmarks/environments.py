"""The peers' virtual environments. Each is made on first use."""

import shutil
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent / ".peers"

# rejax 0.1.3 has the faster PQN, but scans its whole replay at each update, so 0.1.2 serves there.
REQUIREMENTS = {
    "rejax": ["rejax==0.1.2", "gymnax==0.0.9", "rlax==0.1.9"],
    "rejax-pqn": ["rejax==0.1.3", "gymnax==0.0.9"],
    "sb3": [
        "torch==2.13.0",
        "stable-baselines3==2.9.2",
        "sbx-rl==0.28.0",
        "gymnasium[box2d,atari]",
        "opencv-python-headless",
    ],
    "d3rlpy": ["torch==2.13.0", "d3rlpy==2.8.1"],
    "rltools": ["rltools", "mkl", "mkl-include", "pybind11", "gymnasium"],
}
ENVIRONMENT_OF = {"rlax": "rejax", "sbx": "sb3"}


def python_of(peer: str) -> Path:
    """The interpreter that has a peer, and JAX for the GPU if there is one."""
    name = ENVIRONMENT_OF.get(peer, peer)
    folder, wanted = FOLDER / name, REQUIREMENTS[name]
    if shutil.which("nvidia-smi"):
        wanted = [*wanted, "jax[cuda12]"]
    python, record = folder / "bin" / "python", folder / "installed.txt"
    if not record.exists() or record.read_text().split() != wanted:
        print(f"installing {' '.join(wanted)}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-qq", *wanted], check=True)
        record.write_text("\n".join(wanted))
    return python
