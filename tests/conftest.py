import os
import tempfile
from pathlib import Path

import jax
import pytest

# Set in the environment, so that the processes which tests start share them.
os.environ["JAX_PLATFORMS"] = "cpu"
# The tests spend most of their time compiling, and this halves it. It changes only machine code.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
os.environ["XDG_CACHE_HOME"] = os.environ.setdefault("JAXRL_TEST_CACHE", tempfile.mkdtemp())
os.environ["WANDB_MODE"], os.environ["WANDB_ERROR_REPORTING"] = "offline", "false"
jax.config.update("jax_platforms", "cpu")


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs `jaxrl WORDS` in an empty folder, and gives its exit code, output and errors."""
    from jaxrl.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*words):
        code = main([str(word) for word in words])
        return code, *capsys.readouterr()

    return run
