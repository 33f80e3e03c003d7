"""`jaxrl report`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from jaxrl.cli.flags import flag_help, parse, settings_help
from jaxrl.errors import UsageError
from jaxrl.settings import About, settings_of

_USAGE = "jaxrl report DIR... [FLAGS]"


@dataclass(frozen=True)
class _Flags:
    out: Annotated[str, About("The page; its figures and tables go in a folder beside it")] = (
        "report.html"
    )
    baseline: Annotated[str | None, About("A CSV file of published scores")] = None
    best: Annotated[bool, About("Show only each sweep's best setting, on its fresh seeds")] = False
    reference: Annotated[
        str | None, About("Normalise the tasks by a CSV file of env, random and expert; or a suite")
    ] = None
    metric: Annotated[str, About("A logged column, such as success")] = "episode_return"
    window: Annotated[
        int | None,
        About("Episodes that a curve averages; by default 20, or num_envs if more", at_least=1),
    ] = None
    x_axis: Annotated[Literal["steps", "time"], About("What curves are drawn against")] = "steps"


def report(arguments: Sequence[str]) -> int:
    """Write the page for some run folders."""
    declared = settings_of(_Flags)
    parsed = parse(arguments, declared, repeatable=("label",))
    if parsed.wants_help:
        print(f"usage: {_USAGE}\n\n{settings_help(declared)}")
        print(flag_help("--label NAME=DIR", "Call the runs in a folder by a name; repeat it"))
        return 0
    labels: dict[str, list[str]] = {}
    for name, folder in map(_label, parsed.lists.get("label", ())):
        labels.setdefault(name, []).append(folder)
    if not parsed.words and not labels:
        raise UsageError(f"name at least one run folder; usage: {_USAGE}")
    flags = parsed.read(declared, "report")

    from jaxrl.report import write_report

    files = write_report(parsed.words, labels=labels, **flags)
    print(f"wrote {flags['out']}, with its figures and tables in {files}")
    return 0


def _label(text: str) -> tuple[str, str]:
    """Both the name and the folder may hold an equals sign, so the folder that exists decides."""
    splits = [(text[:at], text[at + 1 :]) for at, letter in enumerate(text) if letter == "="]
    splits = [(name, folder) for name, folder in splits if name and folder]
    if not splits:
        raise UsageError(f"--label takes NAME=DIR, as in Ours=runs/mine, not {text!r}")
    return next((one for one in splits if Path(one[1]).expanduser().is_dir()), splits[-1])
