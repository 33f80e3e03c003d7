"""The data set of an experiment: which one, its task, and what it means for the other options."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from jaxrl.datasets.logs import Source
from jaxrl.datasets.sources import open_dataset, read_episodes
from jaxrl.errors import UsageError
from jaxrl.fingerprints import digest
from jaxrl.replay import Dataset
from jaxrl.runs.spec.options import DATA_OPTIONS, DataOptions, uses_dataset
from jaxrl.runs.spec.values import read_values, respell
from jaxrl.settings import CUSTOM
from jaxrl.types import EnvSpec

NO_TASK = "none"
# These say how an agent gathers and keeps its own steps.
ONLY_ONLINE = (
    *("num_envs", "rollout_length", "updates_per_rollout", "warmup_steps", "replay_capacity"),
    *("epsilon_start", "epsilon_end", "epsilon_fraction", "exploration_noise", "noise_repeat"),
)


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
        share: The share of each batch that comes from it, or None if learning is offline.
        arrays: What was read, or None in another process.
    """

    given: Any
    location: str
    spec: EnvSpec
    fingerprint: str
    share: float | None
    arrays: Dataset | None

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name != "dataset"} | {"arrays": None}

    @cached_property
    def dataset(self) -> Dataset:
        """Its episodes, as a learner takes them."""
        if self.arrays is not None:
            return replace(self.arrays, share=self.share)
        episodes = read_episodes(open_dataset(self.given), self.spec)
        if episodes.fingerprint() != self.fingerprint:
            raise UsageError(f"{self.location} has changed since this run began; restore it")
        return replace(episodes.dataset(), share=self.share)

    def entries(self, steps: int | None) -> dict[str, Any]:
        """The entries of a config that give it to a run with this budget."""
        updates = steps if self.share is None else None
        return {"dataset": self.location, "updates": updates, "dataset_share": self.share}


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

    def logged(self, given: Any, spec: EnvSpec, share: float | None) -> Logged:
        """The data set, read and checked for a task."""
        read_for = spec.observation_space, spec.action_space, spec.masked, spec.max_episode_steps
        key = _key(given), digest(read_for)
        if key not in self._read:
            episodes, place = read_episodes(self.source(given), spec), self.source(given).location
            given = given if place == CUSTOM else place
            self._read[key] = Logged(
                given, place, spec, episodes.fingerprint(), None, episodes.dataset()
            )
        return replace(self._read[key], share=share)


def _key(given: Any) -> Any:
    return os.fspath(given) if isinstance(given, str | os.PathLike) else id(given)


def split_data_options(
    explicit: Mapping[str, Any],
    stored: Mapping[str, Any],
    agents_own: Collection[str],
    usual_share: float | None = None,
) -> tuple[Any, DataOptions, dict[str, Any]]:
    """The data set, its options and the rest. A keyword of the agent's own stays in the rest."""
    spelt = respell(explicit, DATA_OPTIONS)
    earlier = {name: stored.get(name) for name in DATA_OPTIONS} if uses_dataset(stored) else {}
    chosen = earlier | {name: spelt[name] for name in DATA_OPTIONS if name in spelt}
    dataset = None if "dataset" in agents_own else chosen.pop("dataset", None)
    if dataset is not None and usual_share and chosen.get("updates") is None:
        chosen["dataset_share"] = chosen.get("dataset_share") or usual_share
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
