"""`jaxrl list`."""

from collections.abc import Sequence

from jaxrl.errors import UsageError
from jaxrl.names import AGENTS, TASKS


def list_names(arguments: Sequence[str]) -> int:
    """Print the agents and the tasks."""
    if set(arguments) - {"-h", "--help"}:
        raise UsageError("list takes no arguments")
    others = {"ALE/Pong-v5, ...": "Atari", "LunarLander-v3, ...": "Any other Gymnasium id"}
    own = {"module:function": "Your own"}
    for title, names in ("Agents", AGENTS | own), ("\nTasks", TASKS | others):
        print(title, *(f"  {name:<28}{about}" for name, about in names.items()), sep="\n")
    return 0
