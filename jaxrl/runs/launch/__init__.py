"""Carrying runs out: groups, workers, Slurm, several machines, signals and loggers."""
