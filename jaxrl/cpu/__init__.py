"""Fast paths: each gives the result of a plain twin, in a form that XLA runs faster on a CPU.

`python -m experiments.benchmarks.versus fast-paths` measures the gain of each. One that gains under
10% does not belong here.
"""
