"""Counts of what training would launch on a GPU, taken without one."""
