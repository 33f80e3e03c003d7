"""Deictic Q-learning: an action is described by the patch of the grid that it aims at."""
