"""When to commit, and how much one commit may carry."""

import math
from typing import Protocol

# Seconds between commits under a backlog. Rows coalesce, but a group must keep exchanging them.
LONE_BACKLOG_INTERVAL = 10.0
GROUP_BACKLOG_INTERVAL = 0.25
BACKLOG_SHARE = 0.25  # of the time since it was caught up, so that a hiccup delays few commits
IDLE_INTERVAL = 600.0  # keeps the group's offsets, and the copy on disk, from expiring
IDLE_WAIT = 0.1
FULL_INTERVAL, FULL_EVENTS = 1.0, 2_000  # between full commits, at most: seconds, and events


class Clock(Protocol):
    """Passed in, so that a test can set it. The standard library's `time` module is one."""

    def monotonic(self) -> float:
        """Seconds for measuring intervals."""

    def time(self) -> float:
        """Seconds since 1970, for comparing with Kafka's timestamps and with stored times."""


class Workload(Protocol):
    """What the schedule asks of a task. It asks the dearer questions only when it must."""

    def is_at_limit(self) -> bool: ...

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
        self._committed_at = self._caught_up_at = self._full_at = -math.inf
        self._events = 0  # since the last full commit

    def is_due(self, work: Workload) -> bool:
        waited = self._clock.monotonic() - self._committed_at
        if work.is_at_limit():
            return True
        if waited < self._interval:
            return False
        if not work.has_uncommitted_work():
            return waited >= self.idle_interval
        if not work.is_behind():
            self._caught_up_at = self._clock.monotonic()
        behind_for = self._clock.monotonic() - self._caught_up_at
        return waited >= min(self._backlog_interval, BACKLOG_SHARE * behind_for)

    def next_is_full(self, events: int, must: bool) -> bool:
        """Say whether a commit of so many `events` is to be full, and so take all SGD steps."""
        now, self._events = self._clock.monotonic(), self._events + events
        if full := must or now - self._full_at >= FULL_INTERVAL or self._events >= FULL_EVENTS:
            self._full_at, self._events = now, 0
        return full

    def longest_wait(self) -> float:
        """The seconds for which a task may block on its input without making a commit late."""
        until_due = self._committed_at + self._interval - self._clock.monotonic()
        return min(until_due, IDLE_WAIT) if until_due > 0 else IDLE_WAIT

    def note_commit(self, began: float) -> None:
        """Count from when a commit began, so that its own length does not delay the next."""
        self._committed_at = began


MOST_BYTES = 256 << 20
FIRST_BYTES, LEAST_BYTES = 8 << 20, 1 << 20
AIM_SECONDS = 4.0  # well within the time after which a commit fails


class CommitSize:
    """Starts small and doubles, as a quota lets a first burst through. It outlives a restore."""

    def __init__(self) -> None:
        self.most_bytes = min(FIRST_BYTES, MOST_BYTES)

    def note_commit(self, size: int, seconds: float) -> None:
        if seconds > AIM_SECONDS:
            self._limit(min(size, self.most_bytes) * AIM_SECONDS / seconds)
        elif size >= self.most_bytes and 2 * seconds < AIM_SECONDS:
            self._limit(2 * self.most_bytes)

    def note_failure(self) -> None:
        self._limit(self.most_bytes / 4)

    def _limit(self, size: float) -> None:
        self.most_bytes = min(max(int(size), LEAST_BYTES), MOST_BYTES)
