"""Actor-critic agents that learn continuous actions from replay."""
