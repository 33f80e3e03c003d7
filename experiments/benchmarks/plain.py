"""`python -m experiments.benchmarks.plain NAME WORDS` runs `jaxrl WORDS` without one fast path."""

# ruff: noqa: E501
import importlib
import os
import sys
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class FastPath:
    """A fast path, and a workload that shows its gain.

    Attributes:
        module: Its module in `jaxrl`.
        name: The attribute there that is replaced.
        plain: A Python expression, in that module, for what replaces it.
    """

    module: str
    name: str
    plain: str
    workload: str
    about: str


# fmt: off
FAST_PATHS = {
    "clients": FastPath("cpu.clients", "lone_core", "lambda index: __import__('jax').devices()[0]", "dqn-cartpole", "Gives each core a client with one thread, since handing small kernels between threads costs more than running them"),
    "calling": FastPath("learner.callback", "_LONGEST_ROLLOUT", "0", "dqn-cartpole-gymnasium", "Calls a Gymnasium task from inside the compiled loop, where Python would call XLA at each step"),
    "wide-vectors": FastPath("cpu.clients", "CPU_OPTIONS", "{}", "ppo-cartpole-16-seeds", "Asks for 512-bit vectors, where XLA would stop at 256"),
    "convolution": FastPath("cpu.convolution", "convolve", "lax.conv_general_dilated", "dqn-breakout-minatar-conv", "Convolves by slices and one matrix product, since XLA's convolution is slow inside a loop"),
    "image-groups": FastPath("cpu.convolution", "_CACHED_NUMBERS", "2**40", "ppo-atari", "Convolves a large batch a few images at a time, so that their patches stay in the cache"),
    "cosine": FastPath("cpu.cosine", "_polynomial_cosine", "_library_cosine", "iqn-cartpole", "Computes IQN's cosines as a polynomial, since XLA's cosine does not vectorise"),
    "narrow-layers": FastPath("cpu.matmul", "_NARROW", "0", "dqn-cartpole", "Computes a layer with up to four inputs or outputs as products of vectors, which XLA compiles in line"),
    "packing": FastPath("cpu.packing", "_MOST_ENTRIES", "0", "dqn-cartpole", "Runs Adam on one vector if the network is small"),
    "permutations": FastPath("cpu.permutations", "_MOST_INDEX_BITS", "0", "ppo-cartpole", "Shuffles by sorting one array, since XLA sorts pairs slowly"),
    "quantile-sums": FastPath("cpu.quantile_sums", "quantile_sums", "lambda plain, *arguments: plain(*arguments)", "iqn-cartpole", "Sums the quantile loss and its slope in one pass, without storing the pairs"),
    "random": FastPath("cpu.random", "fused", "lambda key: key", "dqn-cartpole", "Runs JAX's own cipher as one expression, where JAX uses a loop"),
}
# fmt: on

if __name__ == "__main__":
    os.environ.setdefault("JAX_CPU_ENABLE_ASYNC_DISPATCH", "false")
    path = FAST_PATHS[sys.argv[1]]
    module: Any = importlib.import_module(f"jaxrl.{path.module}")
    getattr(module, path.name)  # Fails if the name has gone, and nothing would be replaced.
    setattr(module, path.name, eval(path.plain, vars(module)))

    from jaxrl.cli import main

    sys.exit(main(sys.argv[2:]))
