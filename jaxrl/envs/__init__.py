"""Tasks: built-in ones in JAX, and anything from Gymnasium, all through `make_env`."""

from jaxrl.envs.make import make_env, task_settings
from jaxrl.envs.suites.gymnax import from_gymnax
from jaxrl.envs.suites.pgx import from_pgx
from jaxrl.envs.suites.playground import from_playground
from jaxrl.errors import EnvFailure

__all__ = ["EnvFailure", "from_gymnax", "from_pgx", "from_playground", "make_env", "task_settings"]
