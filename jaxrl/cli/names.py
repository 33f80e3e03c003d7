"""`jaxrl list`."""

from collections.abc import Sequence

from jaxrl.errors import UsageError
from jaxrl.names import AGENTS, SUITE_EXAMPLES, TASKS


def list_names(arguments: Sequence[str]) -> int:
    """Print the agents and the tasks."""
    if set(arguments) - {"-h", "--help"}:
        raise UsageError("list takes no arguments")
    others = {f"{name}, ...": about for name, about in SUITE_EXAMPLES.items()}
    own = {"module:function": "Your own"}
    for title, names in ("Agents", AGENTS | own), ("\nTasks", TASKS | others | own):
        print(title, *(f"  {name:<34}{about}" for name, about in names.items()), sep="\n")
    return 0
