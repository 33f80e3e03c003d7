"""Adapters for the tasks of other JAX libraries."""
