"""`jaxrl report`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from jaxrl.cli.flags import Arguments, Command
from jaxrl.errors import UsageError
from jaxrl.settings import About, settings_of


@dataclass(frozen=True)
class _Flags:
    out: Annotated[str, About("Write this page, and a folder of figures beside it.")] = (
        "report.html"
    )
    baseline: Annotated[str | None, About("Add the published scores in this CSV file.")] = None
    best: Annotated[bool, About("Show only each sweep's best setting, on its fresh seeds.")] = False
    reference: Annotated[
        str | None,
        About("Normalise scores by this suite, or by this CSV file of env, random and expert."),
    ] = None
    metric: Annotated[str, About("Compare this measure, such as success or sampled_return.")] = (
        "episode_return"
    )
    window: Annotated[
        int | None,
        About(
            "How many episodes a point averages. The default is 20, or num_envs if that is more.",
            at_least=1,
        ),
    ] = None
    x_axis: Annotated[
        Literal["steps", "time"],
        About("Draw the curves against environment steps or the time of training."),
    ] = "steps"


_OTHERS = {"--label NAME=DIR": "Call the runs in a folder by a name. It may be repeated."}
_REPORT = Command("report DIR... [FLAGS]", settings_of(_Flags), _OTHERS, repeatable=("label",))


@_REPORT
def report(line: Arguments) -> int:
    """Write an HTML report on run folders."""
    labels: dict[str, list[str]] = {}
    for name, folder in map(_label, line.lists.get("label", ())):
        labels.setdefault(name, []).append(folder)
    if not line.words and not labels:
        raise _REPORT.misused("name at least one run folder")

    from jaxrl.report import write_report

    files = write_report(line.words, labels=labels, **line.flags)
    print(f"wrote {line.flags['out']}, with its figures and tables in {files}")
    return 0


def _label(text: str) -> tuple[str, str]:
    """Both the name and the folder may hold an equals sign, so the folder that exists decides."""
    splits = [(text[:at], text[at + 1 :]) for at, letter in enumerate(text) if letter == "="]
    splits = [(name, folder) for name, folder in splits if name and folder]
    if not splits:
        raise UsageError(f"--label takes NAME=DIR, as in Ours=runs/mine, not {text!r}")
    return next((one for one in splits if Path(one[1]).expanduser().is_dir()), splits[-1])
