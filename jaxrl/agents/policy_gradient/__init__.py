"""Agents that follow the gradient of their own policy."""
