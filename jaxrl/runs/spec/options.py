"""The settings of a run that belong to neither its agent nor its task."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from jaxrl.settings import About, settings_of

_MOST_STEPS = 2**62
MOST_RUNS = 100_000


def _period(description: str) -> About:
    return About(description, at_least=1, at_most=_MOST_STEPS)


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Budget, seeds, evaluation, logging and checkpoints. Periods count environment steps."""

    steps: Annotated[
        int | None, _period("Environment steps for each seed; by default the tuned budget")
    ] = None
    seeds: Annotated[int, About("How many seeds to train", at_least=1, at_most=MOST_RUNS)] = 1
    seed: Annotated[int, About("The first seed", at_least=0, at_most=2**32 - 1)] = 0
    num_envs: Annotated[
        int | None, About("Environments for each seed; by default the agent's", at_least=1)
    ] = None
    tuned: Annotated[bool, About("Start from the settings tuned for the task")] = True
    data_parallel: Annotated[bool, About("Split each run over the devices, of all machines")] = (
        False
    )
    init_from: Annotated[str | None, About("Start from the weights in this run folder")] = None
    init_run: Annotated[
        int | None, About("The run there to start from; by default that of each seed", at_least=0)
    ] = None
    init_keep: Annotated[
        tuple[Literal["torso", "core", "head"], ...] | None,
        About("The parts to take from it; by default all"),
    ] = None
    eval_episodes: Annotated[
        int | None,
        About(
            "Episodes in an evaluation, 0 for none; by default 100, or 20 on Gymnasium tasks",
            at_least=0,
            at_most=10_000_000,
        ),
    ] = None
    eval_max_steps: Annotated[
        int | None,
        About("Cut evaluation episodes here; by default the task's limit, or 27000", at_least=1),
    ] = None
    eval_every: Annotated[int | None, _period("Also evaluate every so many steps")] = None
    log_every: Annotated[
        int | None, _period("Steps between lines of metrics.csv; by default about 100 lines")
    ] = None
    checkpoint_every: Annotated[
        int | None, _period("Checkpoint every so many steps, as well as by the clock")
    ] = None
    max_memory_gb: Annotated[
        float | None, About("Memory to plan for; by default what is free", above=0)
    ] = None
    diagnostics: Annotated[
        bool, About("Log each network's weight norm, gradient norm, dormant share and feature rank")
    ] = False
    tensorboard: Annotated[bool, About("Also log to DIR/tensorboard")] = False
    wandb: Annotated[str | None, About("Also log to this Weights & Biases project")] = None
    workers: Annotated[
        int | None,
        About(
            "Processes; by default one, or one a core or GPU in a Gymnasium sweep",
            at_least=1,
            at_most=1024,
        ),
    ] = None
    env_workers: Annotated[
        int | None,
        About(
            "Processes that step a Gymnasium task, 0 for none; by default chosen by timing it",
            at_least=0,
            at_most=256,
        ),
    ] = None
    env_timeout: Annotated[
        float | None,
        About(
            "Seconds until such a process has hung; by default 60, or 100 of its slowest steps",
            above=0,
            at_most=10**7,
        ),
    ] = None
    policy_lag: Annotated[
        int, About("With 1, collect each rollout while the last is learned", at_least=0, at_most=1)
    ] = 0

    samples: Annotated[int, About("Draws of the random settings", at_least=1)] = 16
    sampler: Annotated[
        Literal["random", "optuna", "pbt"],
        About("What draws them; pbt is population-based training, which goes on changing them"),
    ] = "random"
    exploit_every: Annotated[
        int | None, _period("Steps between the rankings of pbt; by default a twentieth of the run")
    ] = None
    round_size: Annotated[int, About("Optuna's suggestions at a time", at_least=1)] = 8
    confirm_seeds: Annotated[
        int | None,
        About(
            "Fresh seeds for the best setting; by default as many", at_least=0, at_most=MOST_RUNS
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """Learning from a data set. Without one, these names are free for an agent's own settings."""

    dataset: Annotated[
        str | None, About("Learn offline from this Minari id or folder, or .npz or HDF5 file")
    ] = None
    updates: Annotated[
        int | None, About("Offline, the budget of gradient steps for each seed", at_least=1)
    ] = None
    dataset_share: Annotated[
        float | None,
        About("Train online, with this share of each batch from the data set", above=0, below=1),
    ] = None


@dataclass(frozen=True)
class CollectOptions:
    """How much to collect, and how."""

    steps: Annotated[int | None, About("The steps to write, in all", at_least=1)] = None
    noise: Annotated[
        float,
        About(
            "The deviation of noise on continuous actions, in half-widths of their bounds; "
            "or the chance of a random discrete action",
            at_least=0,
        ),
    ] = 0.0
    seed: Annotated[int, About("Of the episodes and the noise", at_least=0)] = 0
    run: Annotated[int | None, About("Use this one of each folder's runs", at_least=0)] = None


OPTIONS = settings_of(RunOptions)
DATA_OPTIONS = settings_of(DataOptions)
SWEEP_OPTIONS = ("samples", "sampler", "exploit_every", "round_size", "confirm_seeds")

# These change no result, so a resumed run may change them.
FREE_OPTIONS = frozenset(
    {
        "diagnostics",
        "env.log_info",
        "env_timeout",
        "env_workers",
        "eval_every",
        "log_every",
        "checkpoint_every",
        "max_memory_gb",
        "tensorboard",
        "wandb",
        "workers",
    }
)


def uses_dataset(config: Mapping[str, Any]) -> bool:
    """Whether a stored config's entries under the names of `DATA_OPTIONS` are those options."""
    provenance = config.get("provenance")  # A user's config may have anything there.
    return isinstance(provenance, Mapping) and "dataset" in provenance


def budget_name(config: Mapping[str, Any]) -> str:
    """What a stored run's `steps` count, which is also the option that gave them."""
    return "updates" if uses_dataset(config) and config.get("updates") else "steps"


def default_eval_episodes(*, on_host: bool) -> int:
    """Episodes outside JAX cost far more, so there are fewer."""
    return 20 if on_host else 100


def default_log_every(steps: int) -> int:
    """About 100 lines; fewer in a short run, where most would see no episode end."""
    return max(steps // 100, min(steps // 10, 1000), 1)
