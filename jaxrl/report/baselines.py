"""Published and reference scores from a CSV file, as any spreadsheet saves it."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from jaxrl.analysis.tables import NAME_WORDS, SCORE_WORDS, TASK_WORDS, as_word
from jaxrl.errors import UsageError
from jaxrl.runs.spec.config import read_text

_Rows = list[tuple[int, list[str]]]
_Cell = tuple[int, str, str, str]  # Its line, its task, its name and its text.
_Layout = Callable[[list[str], _Rows], Iterator[_Cell]]

_NAME_WORDS, _SCORE_WORDS = (*NAME_WORDS, "source"), (*SCORE_WORDS, "mean")
_END_WORDS = {"random": ("random", "min"), "expert": ("expert", "human", "max")}
_ABOUT_SCORE = ("std", "sd", "se", "sem", "stderr", "ci", "low", "high", "seeds", "steps", "year")
_ABOUT_SCORE += ("note", "notes", "comment", "url")  # type: ignore[assignment]
_MISSING = ("", "-", "\N{EN DASH}", "\N{EM DASH}", "na", "n/a", "#n/a", "nan", "null", "none")
_NUMBER = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)(e[+-]?\d{1,2})?")
_ONE_GROUP = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_FORM = "it needs the columns env, name and score; or env, then a column for each name"
_REFERENCE_FORM = "it needs the columns env, random and expert"


@dataclass(frozen=True)
class Baseline:
    """A published score."""

    env: str
    name: str
    score: float


def is_task(written: str, ours: str) -> bool:
    """Whether a file's name for a task is that of a run's."""
    ours = unicodedata.normalize("NFC", ours).lower()
    return written.lower() in (ours, ours.removeprefix("gymnasium:"))


def read_baselines(path: Path, envs: Collection[str]) -> list[Baseline]:
    """The file's scores on any of the tasks `envs`."""
    return [
        Baseline(ours, name, score)
        for env, name, score in _read(path, "baseline", _FORM, _scores)
        for ours in sorted(envs)
        if is_task(env, ours)
    ]


def read_references(path: Path) -> dict[str, tuple[float, float]]:
    """The random and the expert score of each task that has both, under its name in lower case."""
    cells = _read(path, "reference", _REFERENCE_FORM, _ends)
    scores = {(env.lower(), name): score for env, name, score in cells}
    return {
        env: (scores[env, "random"], scores[env, "expert"])
        for env, _ in scores
        if {(env, "random"), (env, "expert")} <= scores.keys()
    }


def _read(path: Path, what: str, form: str, layout: _Layout) -> list[tuple[str, str, float]]:
    try:
        separator, header, rows = _table(unicodedata.normalize("NFC", read_text(path)), form)
        cells = [cell for cell in layout(header, rows) if cell[-1].lower() not in _MISSING]
        mark = _decimal_mark([_tidy(cell) for *_, cell in cells], separator)
        found = [(env, name, _number(cell, mark, line)) for line, env, name, cell in cells]
        scores = {(env.lower(), name): score for env, name, score in found}
        for env, name, score in found:
            if scores[env.lower(), name] != score:
                raise ValueError(f"{name} has two scores on {env}; rename or remove one")
    except OSError as error:
        raise UsageError(f"cannot read the {what} {path}: {error.strerror}") from error
    except (ValueError, csv.Error) as error:
        raise UsageError(f"cannot read the {what} {path}: {error}") from error
    return found


def _table(text: str, form: str) -> tuple[str, list[str], _Rows]:
    """The separator, the header, and the rows as wide as it. Titles may come first."""
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        for at, (_, header) in enumerate(rows):
            if sum(map(bool, header)) > 1 and set(map(as_word, header)) & set(TASK_WORDS):
                body = [(line, row) for line, row in rows[at + 1 :] if row != header]
                if wide := [line for line, row in body if any(row[len(header) :])]:
                    raise ValueError(
                        f"line {wide[0]} has more cells than the header; quote its numbers"
                    )
                return separator, header, [(line, row + [""] * len(header)) for line, row in body]
    raise ValueError(form)


def _column(header: list[str], choices: Collection[str]) -> int | None:
    words = [as_word(cell) for cell in header]
    return next((words.index(word) for word in choices if word in words), None)


def _ends(header: list[str], rows: _Rows) -> Iterator[_Cell]:
    task, plain = (
        _column(header, TASK_WORDS) or 0,
        [as_word(x).removesuffix("_score") for x in header],
    )
    for name, words in _END_WORDS.items():
        if (column := _column(plain, words)) is None:
            raise ValueError(_REFERENCE_FORM)
        if plain.count(plain[column]) > 1:
            raise ValueError(f"it has two columns called {header[column]}; remove one")
        yield from ((line, row[task], name, row[column]) for line, row in rows if row[task])


def _scores(header: list[str], rows: _Rows) -> Iterator[_Cell]:
    words = [as_word(cell) for cell in header]
    task, name, score = (_column(header, x) for x in (TASK_WORDS, _NAME_WORDS, _SCORE_WORDS))
    if name is not None and score is None:
        raise ValueError(_FORM)
    others = [i for i, word in enumerate(words) if word and i not in (task, name, score)]
    others = [i for i in others if words[i] not in _ABOUT_SCORE]
    naming = [i for i in others if score is not None and _holds_text(i, rows)]
    if name is not None or naming:
        naming, columns = [name] if name is not None else naming, [score or 0]
    else:
        columns = others if score is None else sorted([*others, score])
    for line, row in rows:
        for column in columns:
            label = " ".join(row[i] for i in naming) or header[column]
            label = "baseline" if not naming and columns == [score] else label
            yield line, row[task or 0], label, row[column]


def _holds_text(column: int, rows: _Rows) -> bool:
    cells = [row[column] for _, row in rows]
    return any(
        cell.lower() not in _MISSING and not _NUMBER.fullmatch(_tidy(cell)) for cell in cells
    )


def _tidy(cell: str) -> str:
    ungrouped = re.sub(r"(?<=\d)[\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(?!\d))", "", cell)
    signed = re.sub(r"^[\N{MINUS SIGN}\N{EN DASH}]", "-", ungrouped.lower())
    return re.sub(r"^\((.*)\)$", r"-\1", signed)


def _decimal_mark(numbers: list[str], separator: str) -> str | None:
    """The mark that the file's numbers prove, or None: `1,443` alone could be either."""
    marks = set()
    for number in numbers:
        found = re.findall(r"[.,]", number)
        if found and _NUMBER.fullmatch(number) and not _ONE_GROUP.fullmatch(number):
            repeats = found.count(found[-1]) > 1
            marks.add({".": ",", ",": "."}[found[-1]] if repeats else found[-1])
    if len(marks) > 1:
        raise ValueError("some numbers have a decimal point and others a comma; use one")
    has_no_comma = separator == "," and not any("," in number for number in numbers)
    return marks.pop() if marks else "." if has_no_comma else None


def _number(cell: str, mark: str | None, line: int) -> float:
    text = _tidy(cell)
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"line {line} has {cell!r} where a number belongs")
    if mark is None and _ONE_GROUP.fullmatch(text):
        raise ValueError(
            f"{cell!r} on line {line} may be a decimal or thousands; drop the mark, or add a 0"
        )
    return float(text.replace("." if mark == "," else ",", "").replace(",", "."))
