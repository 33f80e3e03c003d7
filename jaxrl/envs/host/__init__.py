"""Tasks that Python steps, outside JAX: Gymnasium's and Atari."""
