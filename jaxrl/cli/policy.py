"""`jaxrl eval`, `jaxrl export` and `jaxrl collect`, which use the policy of a run folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from jaxrl.cli.flags import IMPORT_FLAG, TASK_FLAG, Arguments, Command
from jaxrl.errors import UsageError
from jaxrl.runs.spec.options import CollectOptions, default_eval_episodes
from jaxrl.runs.store.folder import chosen_run, read_config, read_summary
from jaxrl.settings import About, settings_of


@dataclass(frozen=True)
class _Loading:
    env: Annotated[str | None, About("Use another task that the policy's parameters fit.")] = None
    agent: Annotated[str | None, About("Build a custom agent with this module:function.")] = None


@dataclass(frozen=True)
class _OnePolicy(_Loading):
    run: Annotated[
        int | None, About("Use the run with this number. A sweep needs one.", at_least=0)
    ] = None
    risk: Annotated[
        str | None,
        About("Act with this attitude to risk: cvar:0.25, wang:-0.75, cpw:0.71 or neutral."),
    ] = None
    overwrite: Annotated[bool, About("Replace the output file if it exists.")] = False


@dataclass(frozen=True)
class _Evaluation(_OnePolicy):
    episodes: Annotated[
        int | None,
        About(
            "How many episodes to play. The default is 100, or 20 on a Gymnasium task.",
            at_least=1,
            at_most=10**7,
        ),
    ] = None
    eval_max_steps: Annotated[
        int | None, About("Cut each episode after this many steps.", at_least=1)
    ] = None
    seed: Annotated[
        int | None, About("Play from this seed instead of the run's own.", at_least=0)
    ] = None
    sample: Annotated[bool, About("Draw actions from the policy, instead of greedy ones.")] = False
    simulations: Annotated[
        int | None,
        About(
            "How many moves the search tries before each one. With 0 the network acts alone.",
            at_least=0,
        ),
    ] = None
    opponent: Annotated[
        str | None, About("In a game of turns, play this run folder instead of a random player.")
    ] = None
    opponent_run: Annotated[
        int | None, About("Play the opponent's run with this number.", at_least=0)
    ] = None
    video: Annotated[str | None, About("Also write one greedy episode to this GIF.")] = None


@dataclass(frozen=True)
class _Export(_OnePolicy):
    out: Annotated[
        str | None,
        About("Write this file. It is ONNX if its name ends in .onnx, and else for jax.export."),
    ] = None


@dataclass(frozen=True)
class _Collection(_Loading, CollectOptions):
    out: Annotated[
        str | None, About("Write to this new folder or Minari id, such as pendulum-v0.")
    ] = None


_OTHERS = TASK_FLAG | IMPORT_FLAG
_EVAL = Command("eval DIR [FLAGS]", settings_of(_Evaluation), _OTHERS, most_words=1)
_EXPORT = Command("export DIR [FLAGS]", settings_of(_Export), _OTHERS, most_words=1)
_COLLECT = Command(
    "collect DIR [DIR ...] --steps N --out DATASET [FLAGS]", settings_of(_Collection), _OTHERS
)


@_EVAL
def evaluate(line: Arguments) -> int:
    """Score a stored policy."""
    folder, flags = _folder(line, _EVAL), line.flags
    if flags["video"] and not flags["video"].lower().endswith(".gif"):
        raise UsageError(f"--video writes a GIF, so its name must end in .gif: {flags['video']}")
    video = flags["video"] and _new_file(flags["video"], overwrite=flags["overwrite"])
    if flags["opponent"]:
        chosen_run(flags["opponent"], flags["opponent_run"], "opponent_run")
    elif flags["opponent_run"] is not None:
        raise UsageError("--opponent-run needs --opponent; name its run folder")
    policy = _policy(line, env := _task(line, is_needed=True))

    from jaxrl.learner.playing import RESULTS
    from jaxrl.runs import playback
    from jaxrl.runs.launch.cache import compilation_cache
    from jaxrl.types import HostEnv

    run = read_summary(folder)["runs"][chosen_run(folder, flags["run"])]
    seed = run["seed"] if flags["seed"] is None else flags["seed"]
    episodes = flags["episodes"] or default_eval_episodes(on_host=isinstance(env, HostEnv))
    config = read_config(folder) | run["settings"]
    limit = flags["eval_max_steps"] or config.get("eval_max_steps")
    # Two greedy players would repeat the same two games.
    opponent, sample = _opponent(line, env), flags["sample"] or bool(flags["opponent"])
    with compilation_cache():
        played = playback.evaluate(
            policy,
            env,
            episodes=episodes,
            seed=seed,
            max_steps=limit,
            num_envs=config.get("num_envs") or 1,
            sample=sample,
            opponent=opponent,
        )
    returns = played.returns
    against = f" against {flags['opponent'] or 'a random player'}" * env.spec.turns
    print(
        f"{policy.agent.name} on {env.spec.name}{against}: {'sampled ' * sample}return "
        f"{returns.mean():.6g} over {len(returns)} "
        f"episodes (std {returns.std():.4g}, from {returns.min():.4g} to {returns.max():.4g}; "
        f"length {played.lengths.mean():.4g})"
    )
    for name, values in played.info.items():
        is_result = env.spec.turns and name in RESULTS
        print(f"{name}: {values.mean():.6g}" + f" ({values.sum():,.0f} games)" * is_result)
    if played.cut:
        print(f"{played.cut} episodes were cut at --eval-max-steps")
    if run["status"] != "finished":
        print(f"the run is {run['status']}; this is the policy of its latest checkpoint")
    if video:
        video.parent.mkdir(parents=True, exist_ok=True)
        print(f"wrote {playback.record_video(policy, env, video, seed)} frames to {video}")
    return 0


@_EXPORT
def export(line: Arguments) -> int:
    """Write a stored policy as an ONNX model or a `jax.export` artifact."""
    _folder(line, _EXPORT)
    if line.flags["out"] is None:
        raise UsageError("name the file to write, as in --out policy.onnx")
    path = _new_file(line.flags["out"], overwrite=line.flags["overwrite"])

    from jaxrl.runs.export import export_policy

    print(f"wrote {path}: {export_policy(_policy(line, _task(line)), path)}")
    return 0


@_COLLECT
def collect(line: Arguments) -> int:
    """Write a Minari data set from saved policies."""
    if not line.words or line.flags["steps"] is None or line.flags["out"] is None:
        raise _COLLECT.misused("name a run folder, the steps and the data set")
    _folder(line, _COLLECT)

    from jaxrl import runs

    made = runs.collect(line.words, imports=line.imports(), **line.flags | {"env": _task(line)})
    returns, scores = made.returns[made.whole], "none of them is whole"
    if len(returns):
        scores = (
            f"mean return {returns.mean():.4g}, from {returns.min():.4g} to {returns.max():.4g}"
        )
        scores += f", without {cut} cut short" if (cut := (~made.whole).sum()) else ""
    print(
        f"wrote {line.flags['steps']:,} steps in {len(made.returns):,} episodes to {made.folder}: "
        f"{scores}"
    )
    return 0


def _folder(line: Arguments, command: Command) -> str:
    """The first folder that was named, which must have the run that was asked for."""
    if not line.words:
        raise command.misused("name a run folder")
    chosen_run(line.words[0], line.flags["run"])
    return line.words[0]


def _task(line: Arguments, *, is_needed: bool = False) -> Any:
    """The task that the flags name or change. Without such flags, the run's if one is needed."""
    from jaxrl.runs.spec.resolve import read_task
    from jaxrl.runs.stored_runs import load_task

    imports = line.imports()
    if line.flags["env"]:
        return read_task(line.flags["env"], line.task)
    if is_needed or line.task:
        return load_task(line.words[0], line.flags["run"], line.task, imports)
    return None


def _policy(line: Arguments, env: Any) -> Any:
    from jaxrl.runs.stored_runs import changed_policy

    choices = {name: line.flags.get(name) for name in ("run", "agent", "risk", "simulations")}
    return changed_policy(line.words[0], env=env, imports=line.imports(), **choices)


def _opponent(line: Arguments, env: Any) -> Any:
    from jaxrl.runs import load_policy, playback
    from jaxrl.runs.stored_runs import describe_task

    if not (folder := line.flags["opponent"]):
        return None
    ours = describe_task(line.words[0], line.flags["run"])
    if (theirs := describe_task(folder, line.flags["opponent_run"])) != ours:
        raise UsageError(f"{folder} learned {theirs}, and not {ours}; choose a run of that game")
    policy = load_policy(folder, line.flags["opponent_run"], env=env, imports=line.imports())
    return playback.as_opponent(policy)


def _new_file(path: str, *, overwrite: bool) -> Path:
    """A file that may be written."""
    file = Path(path).expanduser()
    if file.is_dir():
        raise UsageError(f"{file} is a folder; name a file")
    if file.exists() and not overwrite:
        raise UsageError(f"{file} exists; choose another name, or give --overwrite")
    return file
