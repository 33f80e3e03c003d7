import gc
import os
import tempfile
from pathlib import Path

import jax
import pytest

from tests.sample import SAMPLE

# Set in the environment, so that the processes which tests start share them.
os.environ["JAX_PLATFORMS"] = "cpu"
# The tests spend most of their time compiling. These flags change only machine code, and save
# two thirds of that time. Later versions of XLA have no other emitters to choose.
_FLAGS = [
    "--xla_backend_optimization_level=0",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_parallel_codegen_split_count=1",
    *["--xla_cpu_use_fusion_emitters=false"] * (jax.__version_info__ < (0, 11)),
]
os.environ.setdefault("XLA_FLAGS", " ".join(_FLAGS))
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
os.environ["XDG_CACHE_HOME"] = os.environ.setdefault("JAXRL_TEST_CACHE", tempfile.mkdtemp())
os.environ["WANDB_MODE"], os.environ["WANDB_ERROR_REPORTING"] = "offline", "false"
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(100_000)  # Tracing makes so many objects that collecting would take a tenth.


def pytest_addoption(parser):
    parser.addoption(
        "--every-agent", action="store_true", help="run the tests marked `sampled` on all"
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--every-agent"):
        items[:] = [
            item
            for item in items
            if not item.get_closest_marker("sampled") or item.callspec.params["name"] in SAMPLE
        ]


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs `jaxrl WORDS` in an empty folder, and gives its exit code, output and errors."""
    from jaxrl.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*words):
        code = main([str(word) for word in words])
        return code, *capsys.readouterr()

    return run
