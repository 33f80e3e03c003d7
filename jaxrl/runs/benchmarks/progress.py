"""One progress display for all the pairs of a benchmark, whichever processes train them."""

import time
from collections.abc import Sequence

from jaxrl.runs.benchmarks.pairs import Pair
from jaxrl.runs.launch.watcher import Watcher, describe_scores

_SECONDS_BETWEEN_LOOKS = 1.0


class Progress:
    """Reads the summaries of the pairs that have begun, and says how each one ended."""

    def __init__(self, pairs: Sequence[Pair], watcher: Watcher) -> None:
        self._open, self._count = dict(enumerate(pairs)), len(pairs)
        self._watcher, self._looked_at = watcher, 0.0
        budget = sum(pair.experiment.steps({}) * len(pair.runs()) for pair in pairs)
        watcher.expect(budget, {number: _steps(pair) for number, pair in self._open.items()})
        watcher.doing("training")

    def update(self, line: object = None) -> None:
        """Show how far the pairs are. For a new line of metrics it does so only now and then."""
        if line and time.monotonic() - self._looked_at < _SECONDS_BETWEEN_LOOKS:
            return
        self._looked_at = time.monotonic()
        for number, pair in list(self._open.items()):
            if pair.is_over():
                del self._open[number]
                if self._watcher.shows:
                    outcome = describe_scores(pair.runs()) if pair.is_finished() else "stopped"
                    ended = self._count - len(self._open)
                    self._watcher.say(f"[{ended}/{self._count}] {pair}: {outcome}")
                self._watcher.reached([number], pair.experiment.steps({}) * len(pair.runs()))
            elif pair.was_tried():
                self._watcher.reached([number], _steps(pair))


def _steps(pair: Pair) -> int:
    return sum(min(run["steps"], pair.experiment.steps({})) for run in pair.runs())
