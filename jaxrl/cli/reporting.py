"""`jaxrl report`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from jaxrl.cli.parsing import parse, settings_help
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


def report(arguments: Sequence[str]) -> int:
    """Write the page for some run folders."""
    declared = settings_of(_Flags)
    parsed = parse(arguments, declared)
    if parsed.wants_help:
        print(f"usage: {_USAGE}\n\n{settings_help(declared)}")
        return 0
    if not parsed.words:
        raise UsageError(f"name at least one run folder; usage: {_USAGE}")
    flags = parsed.read(declared, "report")

    from jaxrl.report import write_report

    files = write_report(parsed.words, flags["out"], baseline=flags["baseline"], best=flags["best"])
    print(f"wrote {flags['out']}, with its figures and tables in {files}")
    return 0
