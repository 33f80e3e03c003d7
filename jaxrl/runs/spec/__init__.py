"""What to run: options, config files, searches, and the agent and task that they name."""
