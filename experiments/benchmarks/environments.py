"""The peers' virtual environments. Each is made on first use."""

import os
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
    # The census reads XLA's own dumps, and its counts are those of these very versions.
    "census": [
        *(f"{name}==0.12.1" for name in ("jax", "jaxlib", "jax-cuda13-plugin")),
        *("nvidia-cuda-nvcc==13.5.37", "flax==0.12.12", "optax==0.2.9", "pgx==2.6.0"),
        "mctx==0.0.71",
        *("rejax==0.1.2", "gymnax==0.0.9", "six", "beautifulsoup4", "psutil", "cloudpickle"),
    ],
}
ENVIRONMENT_OF = {"rlax": "rejax", "sbx": "sb3"}


def _newer_python() -> Path | str:
    """An interpreter of version 3.12 or later: this one, one on the path, or one of pyenv's."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    on_path = filter(None, map(shutil.which, ["python3.12", "python3.13"]))
    check = "import sys; sys.exit(sys.version_info < (3, 12))"
    for python in sys.executable, *on_path, *sorted(pyenv.glob("versions/3.1*/bin/python")):
        if subprocess.run([python, "-c", check], capture_output=True).returncode == 0:
            return python
    sys.exit("this needs Python 3.12 or later; install one, and put it on the path")


def python_of(peer: str) -> Path:
    """The interpreter that has a peer, and JAX for the GPU if there is one."""
    name = ENVIRONMENT_OF.get(peer, peer)
    folder, wanted = FOLDER / name, REQUIREMENTS[name]
    if shutil.which("nvidia-smi") and name != "census":
        wanted = [*wanted, "jax[cuda12]"]
    python, record = folder / "bin" / "python", folder / "installed.txt"
    if not record.exists() or record.read_text().split() != wanted:
        print(f"installing {' '.join(wanted)}", file=sys.stderr)
        base = _newer_python() if name == "census" else sys.executable
        subprocess.run([base, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-qq", *wanted], check=True)
        record.write_text("\n".join(wanted))
    return python
