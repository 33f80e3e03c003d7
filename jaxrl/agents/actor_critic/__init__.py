"""Actor-critic agents that learn from replay."""
