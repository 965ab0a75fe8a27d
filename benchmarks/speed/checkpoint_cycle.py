"""Follows a worker's checkpoints from its metrics. A cycle ends with a full checkpoint."""

from collections import Counter
from typing import NamedTuple

from benchmarks.speed.timed_deployment import (
    FULL_CHECKPOINTS,
    JOURNAL_SECONDS,
    PARTIAL_CHECKPOINTS,
)

NEAR = 0.95  # of the journal's peak: a scrape must catch it before the checkpoint ends


class Moment(NamedTuple):
    """What a restore would have to add to the last full checkpoint."""

    partial_checkpoints: float
    journal_seconds: float


class Cycle:
    """`worst` is the moment just before the latest full checkpoint ended."""

    def __init__(self) -> None:
        self.now = Moment(0, 0)
        self.worst: Moment | None = None
        self._before: Counter[str] = Counter()

    def note(self, metrics: Counter[str]) -> None:
        """Take a scrape of the worker. Call `restart` before the first of a new process."""
        risen, self._before = metrics - self._before, metrics
        partials = self.now.partial_checkpoints + risen[PARTIAL_CHECKPOINTS]
        if risen[FULL_CHECKPOINTS]:
            self.worst, partials = self.now if any(self.now) else self.worst, 0
        self.now = Moment(partials, metrics[JOURNAL_SECONDS])

    def restart(self) -> None:
        self._before = Counter()

    def is_at_worst(self) -> bool:
        return (
            self.worst is not None
            and self.now.partial_checkpoints >= self.worst.partial_checkpoints
            and self.now.journal_seconds >= NEAR * self.worst.journal_seconds
        )


def has_cycle(metrics: Counter[str]) -> bool:
    """Say whether a worker that has learned some events stores more than each commit's rows."""
    return any(metrics[name] for name in (JOURNAL_SECONDS, FULL_CHECKPOINTS, PARTIAL_CHECKPOINTS))
