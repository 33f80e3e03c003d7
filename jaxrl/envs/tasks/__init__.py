"""The built-in tasks, written in JAX."""
