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
        int | None,
        _period("How many environment steps each seed takes. By default it is the tuned budget."),
    ] = None
    seeds: Annotated[int, About("How many seeds to train.", at_least=1, at_most=MOST_RUNS)] = 1
    seed: Annotated[
        int, About("The first seed, from which the others count up.", at_least=0, at_most=2**32 - 1)
    ] = 0
    num_envs: Annotated[
        int | None,
        About(
            "How many environments each seed steps together. By default the agent decides.",
            at_least=1,
        ),
    ] = None
    tuned: Annotated[bool, About("Start from the settings tuned for the task.")] = True
    data_parallel: Annotated[bool, About("Split each run over the devices of all machines.")] = (
        False
    )
    init_from: Annotated[str | None, About("Start from the weights in this run folder.")] = None
    init_run: Annotated[
        int | None,
        About(
            "The run of that folder to start from. By default each seed takes its own.", at_least=0
        ),
    ] = None
    init_keep: Annotated[
        tuple[Literal["torso", "core", "head"], ...] | None,
        About("The parts of the network to take from that run. By default all are taken."),
    ] = None
    eval_episodes: Annotated[
        int | None,
        About(
            "How many episodes an evaluation has. The default is 100, or 20 on a Gymnasium task.",
            at_least=0,
            at_most=10_000_000,
        ),
    ] = None
    eval_max_steps: Annotated[
        int | None,
        About(
            "Cut evaluations after this many steps. The default is the task's limit, or 27,000.",
            at_least=1,
        ),
    ] = None
    eval_every: Annotated[int | None, _period("Also evaluate every so many steps.")] = None
    log_every: Annotated[
        int | None,
        _period("The steps between lines of metrics.csv. By default a run has about 100 lines."),
    ] = None
    checkpoint_every: Annotated[
        int | None, _period("Save a checkpoint every so many steps, as well as by the clock.")
    ] = None
    max_memory_gb: Annotated[
        float | None,
        About("The gigabytes of memory to plan for. The default is 85% of what is free.", above=0),
    ] = None
    diagnostics: Annotated[
        bool,
        About("Log each network's weight norm, gradient norm, dormant share and feature rank."),
    ] = False
    tensorboard: Annotated[bool, About("Also log to DIR/tensorboard.")] = False
    wandb: Annotated[str | None, About("Also log to this Weights & Biases project.")] = None
    workers: Annotated[
        int | None,
        About(
            "How many processes train. A Gymnasium sweep has one for each core or GPU by default.",
            at_least=1,
            at_most=1024,
        ),
    ] = None
    env_workers: Annotated[
        int | None,
        About(
            "How many processes step a Gymnasium task. By default timing the task decides.",
            at_least=0,
            at_most=256,
        ),
    ] = None
    env_timeout: Annotated[
        float | None,
        About(
            "Give up on a step of such a process after this many seconds. By default it has "
            "60, or 100 times as long as the slowest step so far.",
            above=0,
            at_most=10**7,
        ),
    ] = None
    policy_lag: Annotated[
        int,
        About(
            "With 1, each rollout is collected while the agent learns from the last.",
            at_least=0,
            at_most=1,
        ),
    ] = 0

    samples: Annotated[int, About("How many times the random settings are drawn.", at_least=1)] = 16
    sampler: Annotated[
        Literal["random", "optuna", "pbt"],
        About("What draws the settings. Population-based training, pbt, goes on changing them."),
    ] = "random"
    exploit_every: Annotated[
        int | None,
        _period("The steps between the rankings of pbt. The default is a twentieth of the run."),
    ] = None
    round_size: Annotated[
        int, About("How many settings Optuna suggests at a time.", at_least=1)
    ] = 8
    confirm_seeds: Annotated[
        int | None,
        About(
            "How many fresh seeds confirm the best setting. By default it is as many as seeds.",
            at_least=0,
            at_most=MOST_RUNS,
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """Learning from a data set. Without one, these names are free for an agent's own settings."""

    dataset: Annotated[
        str | None,
        About("Learn offline from this Minari id, Minari folder, .npz file or HDF5 file."),
    ] = None
    updates: Annotated[
        int | None, About("How many gradient steps each seed takes offline.", at_least=1)
    ] = None
    dataset_share: Annotated[
        float | None,
        About("Train online, with this share of each batch from the data set.", above=0, below=1),
    ] = None


@dataclass(frozen=True)
class CollectOptions:
    """How much to collect, and how."""

    steps: Annotated[int | None, About("How many steps to write in all.", at_least=1)] = None
    noise: Annotated[
        float,
        About(
            "The chance of a random action, or the noise on continuous ones in half-widths.",
            at_least=0,
        ),
    ] = 0.0
    seed: Annotated[int, About("The seed of the episodes and the noise.", at_least=0)] = 0
    run: Annotated[
        int | None, About("Use the run with this number in each folder.", at_least=0)
    ] = None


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
