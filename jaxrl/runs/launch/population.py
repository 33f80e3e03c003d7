"""Population-based training (Jaderberg et al., 2017), with the shares and factors of Ray Tune.

The runs of one seed are a population. At each ranking, every run in its bottom quarter takes the
whole state of a random one in its top quarter, and goes on with that one's settings, perturbed.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from jaxrl.learner.pure import LearnerState
from jaxrl.learner.tally import Report
from jaxrl.runs.spec.search import Point, Search

_RANKINGS = 20
_SHARE_REPLACED = 0.25


def default_exploit_every(steps: int) -> int:
    """The steps between two rankings."""
    return -(-steps // _RANKINGS)


@dataclass(frozen=True, kw_only=True)
class Member:
    """One run of a population.

    Attributes:
        run: Its index in the summary.
        seed: That of its population.
        earlier: Its recent return at the last ranking.
        total: The sum of the returns of the `episodes` that have ended since.
        is_untried: It has ended no episode since it took another's state.
        copies: Each time that it took another's state.
    """

    run: int
    seed: int
    settings: Point
    earlier: float | None = None
    total: float = 0.0
    episodes: int = 0
    is_untried: bool = False
    copies: list[dict[str, Any]] = field(default_factory=list)

    def recent_return(self, num_envs: int) -> float | None:
        """The mean since the last ranking. Environments that ended no episode count as before.

        Else a good member would be judged by its few failures while its long episodes go on.
        """
        if self.earlier is None or self.is_untried:
            return self.total / self.episodes if self.episodes else None
        waiting = max(num_envs - self.episodes, 0)
        return (self.total + waiting * self.earlier) / (self.episodes + waiting)


@dataclass(frozen=True, kw_only=True)
class Populations:
    """The members of a group, in the order of its runs, and the step of their last ranking."""

    members: Sequence[Member]
    num_envs: int
    ranked_at: int = 0

    @staticmethod
    def from_record(record: Mapping[str, Any]) -> "Populations":
        """From the dict of its fields that a checkpoint holds."""
        return Populations(**{**record, "members": [Member(**x) for x in record["members"]]})

    @property
    def floats(self) -> dict[str, list[float]]:
        """Each setting's present value in each run."""
        return {k: [one.settings[k] for one in self.members] for k in self.members[0].settings}

    def entries(self) -> list[dict[str, Any]]:
        """What the summary says of each run."""
        return [
            {
                "recent_return": one.recent_return(self.num_envs),
                "final_settings": one.settings,
                "copies": one.copies,
            }
            for one in self.members
        ]

    def after(self, reports: Sequence[Report]) -> "Populations":
        """With the episodes of each run's report counted."""

        def counted(one: Member, report: Report) -> Member:
            if (mean := report.metrics["episode_return"]) is None:
                return one
            total, episodes = one.total + mean * report.episodes, one.episodes + report.episodes
            return replace(one, total=total, episodes=episodes, is_untried=False)

        return replace(self, members=list(map(counted, self.members, reports)))

    def ranked(
        self, step: int, diverged: Sequence[bool], search: Search
    ) -> tuple["Populations", dict[int, int]]:
        """The populations after a ranking, and for each place that copies, the place it copies.

        A diverged member is always replaced. One that has ended no episode with its present
        weights takes no part, and one that did as well as the member drawn for it is left alone.
        """
        returns = [one.recent_return(self.num_envs) for one in self.members]
        merits = {
            place: -math.inf if diverged[place] else score
            for place, score in enumerate(returns)
            if diverged[place] or score is not None
        }
        members = [
            one if score is None else replace(one, earlier=score, total=0.0, episodes=0)
            for one, score in zip(self.members, returns, strict=True)
        ]
        sources = {}
        for seed in dict.fromkeys(one.seed for one in members):
            random = np.random.default_rng([seed, step])
            own = {place: x for place, x in merits.items() if members[place].seed == seed}
            for place, source in _pairs(own, random).items():
                settings = search.perturbed(members[source].settings, random)
                copy = {
                    "step": step,
                    "from": members[source].run,
                    "return": None if diverged[place] else returns[place],
                    "from_return": returns[source],
                    "settings": settings,
                }
                members[place] = Member(
                    run=members[place].run,
                    seed=seed,
                    settings=settings,
                    earlier=returns[source],
                    is_untried=True,
                    copies=[*members[place].copies, copy],
                )
                sources[place] = source
        return replace(self, members=members, ranked_at=step), sources

    def copied(self, snapshot: LearnerState, sources: Mapping[int, int]) -> LearnerState:
        """The runs' state, `[runs]`, after the copies of the latest ranking.

        Replay and the episodes under way go with the weights, so that no stored transition spans
        two members. A copy gets random numbers of its own, or it would repeat its source's.
        """
        places = [sources.get(place, place) for place in range(len(self.members))]
        keys: Any = jax.tree.map(np.array, snapshot.key)
        seeds = keys.data[:, 1]  # A key holds its seed there.
        for place in sources:
            entropy = int(seeds[place]), self.ranked_at, self.members[place].run
            seeds[place] = np.random.SeedSequence(entropy).generate_state(1)[0]
        floats = {name: np.array(values, np.float32) for name, values in self.floats.items()}
        state = jax.tree.map(lambda x: x[places], snapshot)
        return replace(state, key=keys, floats=floats)  # type: ignore[arg-type]


def _pairs(merits: Mapping[int, Any], random: np.random.Generator) -> dict[int, int]:
    """Who copies whom in one population. Ties fall in a random order."""
    order = sorted(random.permutation(list(merits)).tolist(), key=lambda place: merits[place])
    count = max(1, int(_SHARE_REPLACED * len(order)))
    top = [place for place in order[-count:] if merits[place] > -math.inf]
    bottom = [x for rank, x in enumerate(order) if rank < count or merits[x] == -math.inf]
    drawn = {place: top[random.integers(len(top))] for place in bottom if top}
    return {place: source for place, source in drawn.items() if merits[source] > merits[place]}
