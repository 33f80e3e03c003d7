"""`jaxrl check`."""

from dataclasses import dataclass
from typing import Annotated, Any

from jaxrl.cli.flags import TASK_FLAG, Arguments, Command
from jaxrl.errors import UsageError
from jaxrl.settings import About, settings_of


@dataclass(frozen=True)
class _Flags:
    env: Annotated[str | None, About("Check this task, with or without an agent.")] = None
    steps: Annotated[
        int | None,
        About(
            "The steps of training on each probe. By default they make 500 rollouts.", at_least=1
        ),
    ] = None
    seed: Annotated[int, About("The seed of the training and the episodes.", at_least=0)] = 0
    host: Annotated[bool, About("Run the probes as Gymnasium tasks.")] = False


_OTHERS = TASK_FLAG | {"--NAME VALUE": "Give the agent a setting."}


@Command("check AGENT [ENV] [FLAGS]", settings_of(_Flags), _OTHERS, most_words=2, is_open=True)
def check(line: Arguments) -> int:
    """Print the findings. The exit code is 1 if any is wrong."""
    given: dict[str, Any] = dict(zip(("agent", "env"), line.words, strict=False)) | line.flags
    if line.task and not given.get("env"):
        raise UsageError(f"--env.{min(line.task)} is a setting of a task; name the task too")

    from jaxrl import checks
    from jaxrl.runs.spec.resolve import read_task

    if given.get("env"):
        given["env"] = read_task(given["env"], line.task)
    findings = checks.check(**given)
    print(findings)
    return 0 if findings else 1
