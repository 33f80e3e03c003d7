"""Agents that search: AlphaZero in the task itself, and MuZero in a learned model."""
