"""`jaxrl collect`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from jaxrl.cli.flags import flag_help, parse, settings_help
from jaxrl.errors import UsageError
from jaxrl.imports import import_module
from jaxrl.runs.spec.options import CollectOptions
from jaxrl.settings import About, settings_of

_USAGE = "jaxrl collect DIR [DIR ...] --steps N --out DATASET [FLAGS]"


@dataclass(frozen=True)
class _Flags(CollectOptions):
    out: Annotated[str | None, About("A new Minari id, such as pendulum-v0, or a folder")] = None
    env: Annotated[str | None, About("The task to play; by default the first run's")] = None
    agent: Annotated[str | None, About("module:function, for an agent built in Python")] = None


def collect(arguments: Sequence[str]) -> int:
    """Write a Minari data set from saved policies."""
    declared = settings_of(_Flags)
    parsed = parse(arguments, declared, repeatable=("import",))
    if parsed.wants_help:
        print(f"usage: {_USAGE}\n\n{settings_help(declared)}")
        print(flag_help("--env.NAME VALUE", "A setting of the task"))
        print(flag_help("--import MODULE", "Allow importing the module that a run names"))
        return 0
    flags = parsed.read(declared, "collect")
    if not parsed.words or flags["steps"] is None or flags["out"] is None:
        raise UsageError(f"name a run folder, the steps and the data set; usage: {_USAGE}")

    from jaxrl.runs import collecting
    from jaxrl.runs.loading import load_task
    from jaxrl.runs.spec.resolve import read_task

    imports = [import_module(name).__name__ for name in parsed.lists.get("import", ())]
    if flags["env"]:
        flags["env"] = read_task(flags["env"], parsed.task)
    elif parsed.task:
        flags["env"] = load_task(parsed.words[0], flags["run"], parsed.task, imports)
    made = collecting.collect(parsed.words, imports=imports, **flags)
    returns = made.returns
    print(
        f"wrote {flags['steps']:,} steps in {len(returns):,} episodes to {made.folder}: "
        f"mean return {returns.mean():.4g}, from {returns.min():.4g} to {returns.max():.4g}"
    )
    return 0
