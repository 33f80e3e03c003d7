"""`jaxrl check`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from jaxrl.cli.flags import find_setting, flag_help, parse, settings_help
from jaxrl.runs.spec.values import read_values
from jaxrl.settings import About, settings_of

_USAGE = "jaxrl check AGENT [ENV] [FLAGS]"


@dataclass(frozen=True)
class _Flags:
    env: Annotated[str | None, About("A task to check without an agent")] = None
    steps: Annotated[int | None, About("On each probe; by default 500 rollouts", at_least=1)] = None
    seed: Annotated[int, About("Of the training and the episodes", at_least=0)] = 0
    host: Annotated[bool, About("Run the probes as Gymnasium tasks")] = False


def check(arguments: Sequence[str]) -> int:
    """Print the findings. The exit code is 1 if any is wrong."""
    declared = settings_of(_Flags)
    parsed = parse(arguments, declared, find=partial(find_setting, arguments))
    if parsed.wants_help:
        print(f"usage: {_USAGE}\n\n{settings_help(declared)}")
        print(flag_help("--env.NAME VALUE", "A setting of the task"))
        print(flag_help("--NAME VALUE", "A setting of the agent"))
        return 0
    agent, task = parsed.at_most(2, _USAGE)
    settings = dict(parsed.flags)
    own = {name: settings.pop(name) for name in declared if name in settings}
    flags = read_values(declared, own, owner="check")
    task = flags.pop("env", task)

    from jaxrl import checks
    from jaxrl.runs.spec.resolve import read_task

    findings = checks.check(agent, task and read_task(task, parsed.task), **flags, **settings)
    print(findings)
    return 0 if findings else 1
