"""How the scripts put what they measured into the docs."""

import fcntl
import json
import platform
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

DOCS = Path(__file__).parents[1] / "docs"
SCORES = Path(__file__).parent / "results" / "scores"
OUTPUT = Path(__file__).with_name("output")
_GENERATIONS = {
    ("6", "106"): "Intel Ice Lake",
    ("23", "49"): "AMD Zen 2",
    ("25", "1"): "AMD Zen 3",
    ("25", "17"): "AMD Zen 4",
    ("26", "2"): "AMD Zen 5",
}


def processor() -> str:
    """Its kind, by family and model, since a virtual machine gives many generations one name."""
    cpuinfo = Path("/proc/cpuinfo")
    facts = dict(re.findall(r"(.+?)\t+: (.*)", cpuinfo.read_text())) if cpuinfo.exists() else {}
    try:
        family, model, name = facts["cpu family"], facts["model"], facts["model name"]
    except KeyError:
        return platform.machine()
    return _GENERATIONS.get((family, model), f"{name} (family {family}, model {model})")


def table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Rows with the same keys as a Markdown table; nothing if there are none."""
    if not rows:
        return ""
    head, *body = (f"| {' | '.join(map(str, x))} |" for x in (rows[0], *(y.values() for y in rows)))
    return "\n".join([head, "|---" * len(rows[0]) + "|", *body])


def replace_section(page: str, name: str, text: str) -> None:
    """Replace what stands between `<!-- NAME -->` and `<!-- end -->` in a page of the docs."""
    start, end = f"<!-- {name} -->", "<!-- end -->"
    before, found, rest = (DOCS / page).read_text().partition(start)
    if not found:
        raise LookupError(f"docs/{page} has no {start}")
    (DOCS / page).write_text(f"{before}{start}\n\n{text}\n\n{end}{rest.partition(end)[2]}")


def store(path: Path, content: Any) -> None:
    """Write JSON with each list of numbers on one line."""
    text = json.dumps(content, indent=1)
    text = re.sub(r"\[[^][{}\"]*\]", lambda numbers: json.dumps(json.loads(numbers[0])), text)
    path.parent.mkdir(exist_ok=True)
    path.write_text(text + "\n")


def record(
    page: str,
    section: str,
    entries: Mapping[str, Any],
    rows: Callable[[dict[str, Any]], Sequence[Mapping[str, Any]]] | None = None,
) -> None:
    """Add entries to `results/scores/SECTION.json`, and rebuild that section's table from them.

    An entry is a row of the table, unless `rows` makes the rows from the entries.
    """
    path = SCORES / f"{section}.json"
    with open(__file__) as lock:  # Several scripts may run at once.
        fcntl.flock(lock, fcntl.LOCK_EX)
        stored = (json.loads(path.read_text()) if path.exists() else {}) | dict(entries)
        stored = dict(sorted(stored.items()))
        store(path, stored)
        replace_section(page, section, table(rows(stored) if rows else list(stored.values())))
