"""`jaxrl eval` and `jaxrl export`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from jaxrl.cli.flags import Arguments, flag_help, new_file, parse, settings_help
from jaxrl.errors import UsageError
from jaxrl.imports import import_module
from jaxrl.runs.spec.options import default_eval_episodes
from jaxrl.runs.store.folder import read_config, read_summary
from jaxrl.settings import About, Setting, settings_of


@dataclass(frozen=True)
class _Shared:
    run: Annotated[int, About("Which of the folder's runs", at_least=0)] = 0
    risk: Annotated[str | None, About("Act on cvar:0.25, wang:-0.75, cpw:0.71 or neutral")] = None
    env: Annotated[str | None, About("Another task that the policy's parameters fit")] = None
    agent: Annotated[str | None, About("module:function, for an agent built in Python")] = None
    overwrite: Annotated[bool, About("Replace the file if it exists")] = False


@dataclass(frozen=True)
class _Evaluation(_Shared):
    episodes: Annotated[
        int | None, About("By default 100, or 20 on Gymnasium tasks", at_least=1, at_most=10**7)
    ] = None
    eval_max_steps: Annotated[int | None, About("Cut episodes here", at_least=1)] = None
    seed: Annotated[int | None, About("Of the episodes; by default the run's", at_least=0)] = None
    video: Annotated[str | None, About("Also write one episode to this GIF")] = None


@dataclass(frozen=True)
class _Export(_Shared):
    out: Annotated[str | None, About("The file to write: NAME.onnx, or else a jax.export one")] = (
        None
    )


def _parse(
    command: str, arguments: Sequence[str], declared: Mapping[str, Setting]
) -> tuple[str, Arguments, dict[str, Any]] | None:
    parsed = parse(arguments, declared, repeatable=("import",))
    usage = f"jaxrl {command} DIR [FLAGS]"
    if parsed.wants_help:
        print(f"usage: {usage}\n\n{settings_help(declared)}")
        print(flag_help("--env.NAME VALUE", "A setting of the task"))
        print(flag_help("--import MODULE", "Allow importing the module that the run names"))
        return None
    (folder,) = parsed.at_most(1, usage)
    if folder is None:
        raise UsageError(f"name a run folder; usage: {usage}")
    flags, runs = parsed.read(declared, command), len(read_summary(folder)["runs"])
    if flags["run"] >= runs:
        raise UsageError(f"--run must be from 0 to {runs - 1} in {folder}, not {flags['run']}")
    return folder, parsed, flags


def _load(folder: str, parsed: Arguments, flags: Mapping[str, Any], *, needs_task: bool) -> Any:
    from jaxrl.runs.loading import load_policy, load_task
    from jaxrl.runs.spec.resolve import read_task

    imports = [import_module(name).__name__ for name in parsed.lists.get("import", ())]
    env = None
    if flags["env"]:
        env = read_task(flags["env"], parsed.task)
    elif needs_task or parsed.task:
        env = load_task(folder, flags["run"], parsed.task, imports)
    choices = {name: flags[name] for name in ("run", "agent", "risk")}
    return load_policy(folder, env=env, imports=imports, **choices), env


def evaluate(arguments: Sequence[str]) -> int:
    """Score a stored policy."""
    if (found := _parse("eval", arguments, settings_of(_Evaluation))) is None:
        return 0
    folder, parsed, flags = found
    if flags["video"] and not flags["video"].lower().endswith(".gif"):
        raise UsageError(f"--video writes a GIF, so its name must end in .gif: {flags['video']}")
    video = flags["video"] and new_file(flags["video"], overwrite=flags["overwrite"])
    policy, env = _load(folder, parsed, flags, needs_task=True)

    from jaxrl.runs import playing
    from jaxrl.runs.launch.cache import compilation_cache
    from jaxrl.types import HostEnv

    run = read_summary(folder)["runs"][flags["run"]]
    seed = run["seed"] if flags["seed"] is None else flags["seed"]
    episodes = flags["episodes"] or default_eval_episodes(on_host=isinstance(env, HostEnv))
    config = read_config(folder) | run["settings"]
    limit = flags["eval_max_steps"] or config.get("eval_max_steps")
    with compilation_cache():
        played = playing.evaluate(
            policy,
            env,
            episodes=episodes,
            seed=seed,
            max_steps=limit,
            num_envs=config.get("num_envs") or 1,
        )
    returns = played.returns
    print(
        f"{policy.agent.name} on {env.spec.name}: return {returns.mean():.6g} over {episodes} "
        f"episodes (std {returns.std():.4g}, from {returns.min():.4g} to {returns.max():.4g}; "
        f"length {played.lengths.mean():.4g})"
    )
    for name, values in played.info.items():
        print(f"{name}: {values.mean():.6g}")
    if played.cut:
        print(f"{played.cut} episodes were cut at --eval-max-steps")
    if run["status"] != "finished":
        print(f"the run is {run['status']}; this is the policy of its latest checkpoint")
    if video:
        video.parent.mkdir(parents=True, exist_ok=True)
        print(f"wrote {playing.record_video(policy, env, video, seed)} frames to {video}")
    return 0


def export(arguments: Sequence[str]) -> int:
    """Write a stored policy as an ONNX model or a `jax.export` artifact."""
    if (found := _parse("export", arguments, settings_of(_Export))) is None:
        return 0
    folder, parsed, flags = found
    if flags["out"] is None:
        raise UsageError("name the file to write, as in --out policy.onnx")
    path = new_file(flags["out"], overwrite=flags["overwrite"])
    policy, _ = _load(folder, parsed, flags, needs_task=False)

    from jaxrl.runs.export import export_policy

    print(f"wrote {path}: {export_policy(policy, path)}")
    return 0
