"""The data set of an experiment: which one, its task, and what it means for the other options."""

import hashlib
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax

from jaxrl.datasets.logs import Source
from jaxrl.datasets.sources import open_dataset, read_dataset
from jaxrl.errors import UsageError
from jaxrl.fingerprints import digest
from jaxrl.replay import Dataset
from jaxrl.runs.spec.options import DATA_OPTIONS, DataOptions, RunOptions, uses_dataset
from jaxrl.runs.spec.values import read_values, respell
from jaxrl.settings import CUSTOM
from jaxrl.types import EnvSpec

NO_TASK = "none"
# These say how an agent gathers and keeps its own steps.
ONLY_ONLINE = (
    *("num_envs", "rollout_length", "updates_per_rollout", "warmup_steps", "replay_capacity"),
    *("epsilon_start", "epsilon_end", "epsilon_fraction", "exploration_noise", "noise_repeat"),
)
_EVALUATIONS = 10


@dataclass(frozen=True)
class NoSimulator:
    """Stands for the task of a data set that can be learned from but not played."""

    spec: EnvSpec


@dataclass(frozen=True, eq=False)
class Logged:
    """A data set, read for a task. Only its name travels to another process, which reads it again.

    Attributes:
        given: What `open_dataset` takes.
        location: What the run records.
        fingerprint: A hash of its arrays.
    """

    given: Any
    location: str
    spec: EnvSpec
    fingerprint: str

    @staticmethod
    def of(given: Any, source: Source, spec: EnvSpec) -> "Logged":
        """Read and check it now."""
        arrays = read_dataset(source, spec)
        given = given if source.location == CUSTOM else source.location
        logged = Logged(given, source.location, spec, _fingerprint(arrays))
        vars(logged)["arrays"] = arrays
        return logged

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "arrays"}

    @cached_property
    def arrays(self) -> Dataset:
        """Its episodes."""
        arrays = read_dataset(open_dataset(self.given), self.spec)
        if _fingerprint(arrays) != self.fingerprint:
            raise UsageError(f"{self.location} has changed since this run began; restore it")
        return arrays


def _fingerprint(arrays: Dataset) -> str:
    hashed = hashlib.sha256()
    for array in jax.tree.leaves(arrays):
        hashed.update(array)
    return hashed.hexdigest()[:16]


class Shelf:
    """Opens and reads each data set once, so that the pairs of a benchmark share one copy."""

    def __init__(self) -> None:
        self._sources: dict[Any, Source] = {}
        self._read: dict[Any, Logged] = {}

    def source(self, given: Any) -> Source:
        """The data set, opened."""
        if (key := _key(given)) not in self._sources:
            self._sources[key] = open_dataset(given)
        return self._sources[key]

    def logged(self, given: Any, spec: EnvSpec) -> Logged:
        """The data set, read for a task."""
        key = _key(given), digest([spec.observation_space, spec.action_space, spec.masked])
        if key not in self._read:
            self._read[key] = Logged.of(given, self.source(given), spec)
        return self._read[key]


def _key(given: Any) -> Any:
    return os.fspath(given) if isinstance(given, str | os.PathLike) else id(given)


def split_data_options(
    explicit: Mapping[str, Any], stored: Mapping[str, Any], agents_own: Collection[str]
) -> tuple[Any, DataOptions, dict[str, Any]]:
    """The data set, its options and the rest. A keyword of the agent's own stays in the rest."""
    spelt = respell(explicit, DATA_OPTIONS)
    earlier = {name: stored.get(name) for name in DATA_OPTIONS} if uses_dataset(stored) else {}
    chosen = earlier | {name: spelt[name] for name in DATA_OPTIONS if name in spelt}
    dataset = None if "dataset" in agents_own else chosen.pop("dataset", None)
    names = [name for name in DATA_OPTIONS if dataset is not None or name not in agents_own]
    rest = {name: value for name, value in spelt.items() if name not in names}
    options = DataOptions(
        **read_values(DATA_OPTIONS, {k: x for k, x in chosen.items() if k in names}, owner="run")
    )
    if dataset is None:
        if options.updates or options.dataset_share:
            name = "updates" if options.updates else "dataset_share"
            raise UsageError(f"{name} needs a data set; give --dataset, or train for --steps")
    elif isinstance(dataset, str) and dataset == CUSTOM:
        raise UsageError("the run's data set was passed from Python; pass it again as dataset=")
    elif options.dataset_share is None and "steps" in rest:
        raise UsageError(
            "offline learning takes no steps; give --updates, or to train online with the data "
            "set in each batch, add --dataset-share 0.5"
        )
    elif options.dataset_share is not None and options.updates is not None:
        raise UsageError("with dataset_share training is online; give --steps, not --updates")
    return dataset, options, rest


def offline_options(options: RunOptions, *, can_play: bool, is_new: bool) -> RunOptions:
    """The options of a run that takes no steps. Its curve comes from its evaluations."""
    if options.policy_lag or options.sampler == "pbt":
        name = "policy_lag" if options.policy_lag else "sampler pbt"
        raise UsageError(f"{name} needs the agent's own steps; leave it out offline")
    if not can_play:
        if options.eval_episodes or options.eval_every:
            raise UsageError("there is no simulator to evaluate on; name a task after the agent")
        return replace(options, eval_episodes=0)
    if is_new and options.eval_every is None and options.eval_episodes != 0:
        return replace(options, eval_every=-(-(options.steps or 1) // _EVALUATIONS))
    return options
