"""Published scores from a CSV file, as any spreadsheet saves it."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from jaxrl.errors import UsageError
from jaxrl.runs.spec.config import read_text

_TASK_WORDS = ("env", "task", "environment", "game", "env_id")
_NAME_WORDS = ("name", "agent", "algorithm", "algo", "method", "model", "source")
_SCORE_WORDS = ("score", "return", "eval_return", "reward", "mean")
_ABOUT_SCORE = ("std", "sd", "se", "sem", "stderr", "ci", "low", "high", "seeds", "steps", "year")
_ABOUT_SCORE += ("note", "notes", "comment", "url")  # type: ignore[assignment]
_MISSING = ("", "-", "\N{EN DASH}", "\N{EM DASH}", "na", "n/a", "#n/a", "nan", "null", "none")
_NUMBER = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)(e[+-]?\d{1,2})?")
_ONE_GROUP = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_FORM = "it needs the columns env, name and score; or env, then a column for each name"


@dataclass(frozen=True)
class Baseline:
    """A published score."""

    env: str
    name: str
    score: float


def read_baselines(path: Path, envs: Collection[str]) -> list[Baseline]:
    """The file's scores on any of the tasks `envs`."""
    try:
        text = unicodedata.normalize("NFC", read_text(path))
        separator, cells = _cells(text)
        mark = _decimal_mark([_tidy(cell) for *_, cell in cells], separator)
        found = [(env, name, _number(cell, mark, line)) for line, env, name, cell in cells]
        scores = {(env, name): score for env, name, score in found}
        if twice := [(env, name) for env, name, score in found if scores[env, name] != score]:
            raise ValueError(
                "{1} has two scores on {0}; give each a name of its own".format(*twice[0])
            )
    except OSError as error:
        raise UsageError(f"cannot read the baseline {path}: {error.strerror}") from error
    except (ValueError, csv.Error) as error:
        raise UsageError(f"cannot read the baseline {path}: {error}") from error
    return [
        Baseline(ours, name, score)
        for env, name, score in found
        for ours in sorted(envs)
        if env.lower() in (ours.lower(), ours.lower().removeprefix("gymnasium:"))
    ]


def _word(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.lower())


def _cells(text: str) -> tuple[str, list[tuple[int, str, str, str]]]:
    """The separator, and each score as its line, task, name and text. Titles may come first."""
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        for at, (_, header) in enumerate(rows):
            if sum(map(bool, header)) > 1 and set(map(_word, header)) & set(_TASK_WORDS):
                return separator, list(_scores(header, rows[at + 1 :]))
    raise ValueError(_FORM)


def _scores(
    header: list[str], rows: list[tuple[int, list[str]]]
) -> Iterator[tuple[int, str, str, str]]:
    words = [_word(cell) for cell in header]
    task, name, score = (
        next((words.index(word) for word in choices if word in words), None)
        for choices in (_TASK_WORDS, _NAME_WORDS, _SCORE_WORDS)
    )
    if name is not None and score is None:
        raise ValueError(_FORM)
    others = [i for i, word in enumerate(words) if word and i not in (task, name, score)]
    others = [i for i in others if words[i] not in _ABOUT_SCORE]
    naming = [i for i in others if score is not None and _holds_text(i, header, rows)]
    if name is not None or naming:
        naming, columns = [name] if name is not None else naming, [score or 0]
    else:
        columns = others if score is None else sorted([*others, score])
    for line, row in rows:
        if any(row[len(header) :]):
            raise ValueError(f"line {line} has more cells than the header; quote its numbers")
        row = row + [""] * (len(header) - len(row))
        for column in columns if row != header else ():
            label = " ".join(row[i] for i in naming) or header[column]
            label = "baseline" if not naming and columns == [score] else label
            if row[column].lower() not in _MISSING:
                yield line, row[task or 0], label, row[column]


def _holds_text(column: int, header: list[str], rows: list[tuple[int, list[str]]]) -> bool:
    cells = [row[column] for _, row in rows if row != header and len(row) > column]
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
