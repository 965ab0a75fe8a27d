"""Follows a worker's checkpoints from its metrics. A cycle ends with a full checkpoint."""

from collections import Counter
from typing import NamedTuple

from benchmarks.speed.timed_deployment import (
    FULL_CHECKPOINTS,
    JOURNAL_SECONDS,
    PARTIAL_CHECKPOINTS,
)

NEAR = 0.95  # of the journal's peak: a scrape must catch it before the checkpoint ends
EARLY = 0.8  # a checkpoint at less than this share of the peak was not due to the journal


class Moment(NamedTuple):
    """What a restore would have to add to the last full checkpoint."""

    partial_checkpoints: float
    journal_seconds: float


class Cycle:
    """`worst` is the journal's last peak in the latest whole cycle, just before a checkpoint."""

    def __init__(self) -> None:
        self.now = Moment(0, 0)
        self.worst: Moment | None = None
        self._peaks: list[Moment] = []
        self._before: Counter[str] = Counter()
        self._gauge_trails = False

    def note(self, metrics: Counter[str]) -> None:
        """Take a scrape. The gauge may show a journal that a checkpoint has ended, for a while."""
        before, self._before = self._before, metrics
        risen, journal = metrics - before, metrics[JOURNAL_SECONDS]
        partials = self.now.partial_checkpoints + risen[PARTIAL_CHECKPOINTS]
        if risen[PARTIAL_CHECKPOINTS] or risen[FULL_CHECKPOINTS]:
            self._peaks.append(self.now)
            self._gauge_trails = True
        if risen[FULL_CHECKPOINTS]:
            highest = max(peak.journal_seconds for peak in self._peaks)
            due = [peak for peak in self._peaks if peak.journal_seconds >= EARLY * highest > 0]
            self.worst, self._peaks, partials = due[-1] if due else self.worst, [], 0
        self._gauge_trails &= journal >= before[JOURNAL_SECONDS] > 0
        self.now = Moment(partials, 0 if self._gauge_trails else journal)

    def resume(self, metrics: Counter[str]) -> None:
        """Count from this scrape, as after a restart or a time in which nothing was noted."""
        self._before = metrics

    def is_at_worst(self) -> bool:
        return (
            self.worst is not None
            and self.now.partial_checkpoints >= self.worst.partial_checkpoints
            and self.now.journal_seconds >= NEAR * self.worst.journal_seconds
        )


def has_cycle(metrics: Counter[str]) -> bool:
    """Say whether a worker that has learned some events stores more than each commit's rows."""
    return any(metrics[name] for name in (JOURNAL_SECONDS, FULL_CHECKPOINTS, PARTIAL_CHECKPOINTS))
