"""Tasks: built-in ones in JAX, and anything from Gymnasium, all through `make_env`."""

from jaxrl.envs.adapters import from_gymnax, from_pgx, from_playground
from jaxrl.envs.make import make_env, task_settings
from jaxrl.errors import EnvFailure

__all__ = ["EnvFailure", "from_gymnax", "from_pgx", "from_playground", "make_env", "task_settings"]
