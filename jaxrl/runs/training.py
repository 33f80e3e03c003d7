"""`train` and `sweep`."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxrl.runs.launch.execution import Execution, Launch
from jaxrl.runs.results import Result, SweepResult, point_scores, tidy_table
from jaxrl.runs.spec.search import TASK, Point, Search
from jaxrl.runs.store.files import write_table
from jaxrl.runs.store.folder import CONFIRMATION, LINEAGE, read_summary
from jaxrl.runs.store.ledger import Ledger
from jaxrl.runs.store.lineage import lineage_table, winners

_TABLE = "results.csv"


def train(
    agent: Any,
    env: Any = None,
    *,
    steps: int | None = None,
    seeds: int | None = None,
    seed: int | None = None,
    out: str | os.PathLike[str] | None = None,
    callback: Callable[[dict[str, Any]], Any] | None = None,
    progress: bool = True,
    **settings: Any,
) -> Result:
    """Train an agent on a task, and score its final policy.

    Args:
        agent: A built agent; or a name, `module:function` or a function that builds one.
        env: A task, or whatever `make_env` takes. With a `dataset` it may be left out.
        steps: Environment steps for each seed; by default the tuned budget.
        seeds: How many seeds to train; by default 1.
        seed: The first of them; by default 0.
        out: The run folder. If it holds this run, the run resumes.
        callback: Gets each line of metrics as a dict.
        progress: Show a progress bar on the standard error.
        **settings: The other options of `jaxrl train`, such as `eval_episodes` and
            `init_from`, and the settings of an agent that is not built yet. To learn offline, give
            `dataset`, which is whatever `load_dataset` takes, and `updates` in place of `steps`.

    Example:
        >>> result = jaxrl.train("dqn", "CartPole-v1", seeds=3, n_step=3, out="runs/first")
        >>> result.eval_returns, result.policy().act([0.0, 0.0, 0.1, 0.0])
    """
    given = _given(agent, env, settings, steps=steps, seeds=seeds, seed=seed)
    launch = Launch(progress=progress, callback=callback)
    execution = Execution.of(given, out, launch, sweeping=False)
    return execution.result(worked=execution.run())


def sweep(
    agent: Any,
    env: Any = None,
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    random: Mapping[str, str | Sequence[Any]] | None = None,
    steps: int | None = None,
    seeds: int | None = None,
    seed: int | None = None,
    out: str | os.PathLike[str] | None = None,
    callback: Callable[[dict[str, Any]], Any] | None = None,
    progress: bool = True,
    slurm: Mapping[str, Any] | None = None,
    **settings: Any,
) -> SweepResult:
    """Train every setting of a search on every seed, then the best one on fresh seeds.

    Floats share one compiled program; each combination of other settings compiles once.

    Args:
        agent: A function that builds an agent, its name, or `module:function`.
        env: As in `train`.
        grid: For each setting, its values. A task's settings are `"env.NAME"`.
        random: For each setting, `"uniform:LOW:HIGH"`, `"log:LOW:HIGH"` or a list of choices.
        steps: As in `train`.
        seeds: For each setting.
        seed: The first of them. It also decides the random draws.
        out: As in `train`.
        callback: As in `train`.
        progress: As in `train`.
        slurm: submitit's parameters, such as `{"partition": "gpu"}`, to run as a job array.
        **settings: The other options of `jaxrl sweep`, such as `samples`, and fixed settings.
            `sampler="pbt"` trains the samples of each seed as a population.

    Example:
        >>> result = jaxrl.sweep("dqn", "CartPole-v1", grid={"gamma": [0.9, 0.99]}, seeds=5)
        >>> result.best["settings"]
    """
    named = {"steps": steps, "seeds": seeds, "seed": seed, "grid": grid, "random": random}
    launch = Launch(progress=progress, callback=callback, slurm=slurm)
    execution = Execution.of(_given(agent, env, settings, **named), out, launch, sweeping=True)
    result = execution.result(worked=run_sweep(execution))
    assert isinstance(result, SweepResult), "a sweep has a search"
    return result


def _given(agent: Any, env: Any, settings: Mapping[str, Any], **named: Any) -> dict[str, Any]:
    chosen = {name: value for name, value in named.items() if value is not None}
    return {"agent": agent, "env": env, **settings, **chosen}


def run_sweep(execution: Execution) -> bool:
    """Train a sweep and record its outcome, and say whether either was left to do."""
    worked, folder, options = execution.run(), execution.folder, execution.experiment.options
    summary = read_summary(folder)
    axes = [name for name in execution.experiment.search.grid if name.startswith(TASK)]
    is_recorded = summary.get("best_at_steps") == options.steps
    if not worked and is_recorded and (not axes or "best_by_task" in summary):
        return False
    runs = summary["runs"]
    found = _winners(runs) if options.sampler == "pbt" else _confirmed(execution, runs, axes)
    with Ledger(folder).summary() as summary:
        summary |= {"best": next(iter(found), None), "best_at_steps": options.steps}
        summary |= {"best_by_task": found} if axes else {}
        write_table(folder / _TABLE, tidy_table(summary))
        if copies := lineage_table(runs):
            write_table(folder / LINEAGE, copies)
    return True


def _scores_of(runs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {
        "eval_return": point_scores(runs, len(runs))[0][1],
        "seeds": [run["seed"] for run in runs],
        "eval_returns": [run["eval_return"] for run in runs],
    }


def _winners(runs: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Training returns chose each population's winner, so its evaluation needs no confirming."""
    places = winners(runs)
    chosen = [runs[place] for place in places]
    best = chosen[winners([{**run, "seed": 0} for run in chosen])[0]]
    if best["status"] == "diverged":
        return []
    head = {"settings": best["final_settings"], "sweep_return": best["recent_return"]}
    return [head | _scores_of(chosen) | {"runs": places}]


def _confirmed(
    execution: Execution, runs: Sequence[Mapping[str, Any]], axes: Sequence[str]
) -> list[dict[str, Any]]:
    """The best point on each task, highest first. The `axes` of the grid make the tasks."""
    points = point_scores(runs, execution.experiment.options.seeds)
    ranked = sorted((-score, index) for index, (_, score) in enumerate(points) if score is not None)
    by_task: dict[str, int] = {}
    for _, index in ranked:
        by_task.setdefault(repr([points[index][0][name] for name in axes]), index)
    return [_on_fresh_seeds(execution, index, *points[index]) for index in by_task.values()]


def _on_fresh_seeds(
    execution: Execution, index: int, point: Point, score: float | None
) -> dict[str, Any]:
    """Train a winning point again, since the largest of many noisy scores is too high."""
    experiment, options = execution.experiment, execution.experiment.options
    best, count = {"settings": point, "sweep_return": score}, options.confirm_seeds
    if count == 0:
        return best | {"eval_return": None}
    fresh = dataclasses.replace(
        options, seed=options.seed + options.seeds, seeds=count or options.seeds
    )
    alone = dataclasses.replace(
        experiment,
        options=dataclasses.replace(fresh, sampler="random", wandb=None),
        search=Search(grid={name: [value] for name, value in point.items()}, random={}),
    )
    inner = execution.folder / CONFIRMATION / f"setting-{index}"
    Execution(alone, inner, dataclasses.replace(execution.launch, callback=None)).run()
    return best | _scores_of(read_summary(inner)["runs"])
