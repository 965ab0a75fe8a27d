"""When to commit."""

import math
from typing import Protocol

from edgewake.worker.clock import Clock

# Seconds between commits under a backlog. Rows coalesce, but a group must keep exchanging them.
LONE_BACKLOG_INTERVAL = 10.0
GROUP_BACKLOG_INTERVAL = 0.25
BACKLOG_SHARE = 0.25  # of the time since it was caught up, so that a hiccup delays few commits
IDLE_INTERVAL = 600.0  # keeps the group's offsets, and the copy on disk, from expiring
IDLE_WAIT = 0.1


class Workload(Protocol):
    """What the schedule asks of a task. It asks the dearer questions only when it must."""

    def is_full(self) -> bool: ...

    def has_uncommitted_work(self) -> bool: ...

    def is_behind(self) -> bool: ...


class CommitSchedule:
    """Commits every `interval` seconds while caught up, and less often when behind or idle.

    The first commit is due at once, as it claims the shards.
    """

    def __init__(
        self, interval: float, in_group: bool, tombstone_retention: float, clock: Clock
    ) -> None:
        self._interval, self._clock = interval, clock
        self.idle_interval = min(IDLE_INTERVAL, tombstone_retention / 8)
        backlog_interval = GROUP_BACKLOG_INTERVAL if in_group else LONE_BACKLOG_INTERVAL
        self._backlog_interval = min(backlog_interval, self.idle_interval)
        self._committed_at = self._caught_up_at = -math.inf

    def is_due(self, work: Workload) -> bool:
        waited = self._clock.monotonic() - self._committed_at
        if work.is_full():
            return True
        if waited < self._interval:
            return False
        if not work.has_uncommitted_work():
            return waited >= self.idle_interval
        if not work.is_behind():
            self._caught_up_at = self._clock.monotonic()
        behind_for = self._clock.monotonic() - self._caught_up_at
        return waited >= min(self._backlog_interval, BACKLOG_SHARE * behind_for)

    def longest_wait(self) -> float:
        """The seconds for which a task may block on its input without making a commit late."""
        until_due = self._committed_at + self._interval - self._clock.monotonic()
        return min(until_due, IDLE_WAIT) if until_due > 0 else IDLE_WAIT

    def note_commit(self, began: float) -> None:
        """Count from when a commit began, so that its own length does not delay the next."""
        self._committed_at = began
