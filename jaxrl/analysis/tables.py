"""Scores as other libraries keep them: rliable's `{name: array}`, and pandas tables."""

from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Any

from jaxrl.errors import UsageError

TASK_WORDS = ("env", "task", "environment", "game", "env_id", "env_name")
NAME_WORDS = ("name", "agent", "algorithm", "algo", "method", "model")
SCORE_WORDS = ("score", "return", "eval_return", "reward")
_RUN_WORDS = ("seed", "run", "run_id", "trial")
_STEP_WORDS = ("step", "steps", "env_step", "global_step", "timestep", "timesteps", "frames")
_UNNAMED = "unnamed:_0"  # What pandas calls an index that it wrote to a file.


def for_each_name(statistic: Callable[..., Any]) -> Callable[..., Any]:
    """Let a statistic take a table, or scores by name, for which it then answers by name."""

    @wraps(statistic)
    def of_any(scores: Any, *arguments: Any, **keywords: Any) -> Any:
        return by_name(lambda one: statistic(one, *arguments, **keywords), scores)

    return of_any


def by_name(function: Callable[..., Any], *scores: Any) -> Any:
    """`function(*scores)`, or a dict of those if any are by name. The others serve every name."""
    tables = [_widened(one) if hasattr(one, "columns") else one for one in scores]
    named = [table for table in tables if isinstance(table, Mapping)]
    if not named:
        return function(*aligned(*tables))
    if any(table.keys() != named[0].keys() for table in named):
        raise UsageError(f"the scores need the same names, but they have {[[*x] for x in named]}")
    answers = {
        name: by_name(function, *(x[name] if isinstance(x, Mapping) else x for x in tables))
        for name in named[0]
    }
    aligned(*(_widened(x) for x in named[0].values() if hasattr(x, "columns")))
    return answers


def aligned(*tables: Any) -> list[Any]:
    """Tables of scores, of which those that name their tasks have them in one order."""
    named = [list(table.columns) for table in tables if hasattr(table, "columns")]
    if all(names == named[0] for names in named):
        return list(tables)
    if any(set(names) != set(named[0]) or len(set(names)) < len(names) for names in named):
        raise UsageError(f"the tables need the same tasks, each once, but they have {named}")
    return [table[named[0]] if hasattr(table, "columns") else table for table in tables]


def as_word(label: Any) -> str:
    """A column's heading, whatever its case and spacing."""
    return "_".join(str(label).lower().replace("-", " ").split())


def _first(labels: Iterable[Any], words: Iterable[str]) -> Any:
    by_word = {as_word(label): label for label in labels}
    return next((by_word[word] for word in words if word in by_word), None)


def _widened(table: Any) -> Any:
    """A table with a row for each run and a column for each task; or a dict of those by name."""
    if as_word(table.columns.name) in TASK_WORDS and _first(table.index.names, NAME_WORDS) is None:
        return table
    if as_word(table.columns.name) in _RUN_WORDS:
        return table.T
    if _first(table.index.names, (*NAME_WORDS, *TASK_WORDS, *_STEP_WORDS)) is not None:
        table = table.reset_index([name for name in table.index.names if name is not None])
    name, task, run, step, score = (
        _first(table.columns, words)
        for words in (NAME_WORDS, TASK_WORDS, _RUN_WORDS, _STEP_WORDS, (*SCORE_WORDS, "value"))
    )
    if table[[x for x in (name, task) if x is not None]].isna().any(axis=None):
        raise UsageError("a row of the table has no name or no task; fill it in, or drop the row")
    if name is not None:
        parts = table.groupby(name, sort=False, observed=True)
        return {label: _widened(part.drop(columns=name)) for label, part in parts}
    by_task = [(None, table)] if task is None else table.groupby(task, sort=False, observed=True)
    for label, part in by_task:
        is_repeated = run is not None and part[run].duplicated().any()
        if is_repeated or (run is None and step is not None and part[step].nunique() > 1):
            raise UsageError(
                f"the table has several scores for one run{f' on {label}' * (task is not None)}; "
                "keep each run's final one"
            )
    if task is not None:
        if score is None:
            raise UsageError(
                f"a table with the column {task!r} needs one called score, and a row for each run; "
                "or else give it a column for each task"
            )
        turns = table.groupby(task, observed=True).cumcount().to_numpy()
        return table.assign(_turn=turns).pivot(index="_turn", columns=task, values=score)
    if score is not None:
        return table[[score]]
    others = (*_RUN_WORDS, *_STEP_WORDS, _UNNAMED)
    return table.drop(columns=[label for label in table.columns if as_word(label) in others])
