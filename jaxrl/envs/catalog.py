"""The suites of other libraries whose tasks have names here, such as `Jumanji/Snake-v1`."""

import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from typing import Any

from jaxrl.envs.host.envpool import envpool_task
from jaxrl.envs.suites.gymnax import named_craftax, named_gymnax
from jaxrl.envs.suites.jaxmarl import jaxmarl_names, named_jaxmarl
from jaxrl.envs.suites.jumanji import named_jumanji
from jaxrl.envs.suites.pgx import named_pgx
from jaxrl.envs.suites.playground import named_playground
from jaxrl.errors import UsageError, import_extra, one_line, unknown


@dataclass(frozen=True)
class Suite:
    """A library of tasks. Its extra has the suite's name in lower case.

    Attributes:
        module: What is imported to make them.
        names: From that module to the names of its tasks.
        adapt: From that module, a name and keywords to a task.
        limit: The keyword that sets a task's own time limit, if all of them have one.
    """

    module: str
    names: Callable[[Any], Iterable[str]]
    adapt: Callable[[Any, str, Mapping[str, Any]], Any]
    limit: str | None = None


_CRAFTAX = "Classic-Symbolic-v1", "Classic-Pixels-v1", "Symbolic-v1", "Pixels-v1"
SUITES = {
    "Craftax": Suite("craftax.craftax_env", lambda _: _CRAFTAX, named_craftax, "max_timesteps"),
    "Jumanji": Suite("jumanji", lambda x: sorted(x.registered_environments()), named_jumanji),
    "Playground": Suite(
        "mujoco_playground._src.registry", lambda x: x.ALL_ENVS, named_playground, "episode_length"
    ),
    "Gymnax": Suite("gymnax", lambda x: x.registered_envs, named_gymnax, "max_steps_in_episode"),
    "Pgx": Suite("pgx", lambda x: x.available_envs(), named_pgx),
    "JaxMARL": Suite("jaxmarl", jaxmarl_names, named_jaxmarl),
    "EnvPool": Suite("envpool", lambda x: x.list_all_envs(), envpool_task, "max_episode_steps"),
}


def suite_of(name: str) -> str | None:
    """The suite that a task's name starts with, in any case."""
    start, slash, _ = name.lower().partition("/")
    return next((suite for suite in SUITES if slash and suite.lower() == start), None)


def suite_task(name: str, keywords: Mapping[str, Any], limit: int | None) -> tuple[str, Any]:
    """A suite's task, and its name as the suite spells it. It has `limit`, if it can be told."""
    family = str(suite_of(name))
    suite = SUITES[family]
    # Importing JaxMARL replaces both streams, which would silence a notebook.
    with redirect_stdout(sys.stdout), redirect_stderr(sys.stderr):
        module = import_extra(suite.module, purpose=name, extra=family.lower())
    known = {f"{family}/{one}".lower(): one for one in suite.names(module)}
    if name.lower() not in known:
        raise unknown("task", name, [f"{family}/{one}" for one in known.values()])
    own = known[name.lower()]
    if suite.limit is not None and limit is not None:
        keywords = {suite.limit: limit, **keywords}
    try:
        return f"{family}/{own}", suite.adapt(module, own, keywords)
    except UsageError:
        raise
    except Exception as error:
        given = f" with {dict(keywords)}" if keywords else ""
        raise UsageError(f"{name} cannot be made{given}: {one_line(error)}") from error
