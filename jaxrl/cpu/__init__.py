"""Fast paths: each gives the result of a plain twin, in a form that XLA runs faster on a CPU.

docs/fast-paths.md gives the measured gain of each. One that gains under 10% does not belong here.
"""
