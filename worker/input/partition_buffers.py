"""Merges input partitions by event time, in an order that fetch timing cannot change."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from edgewake.schemas.events import Event
from edgewake.worker.kafka.dead_letters import DeadLetter

LEAST_WINDOW = 256


@dataclass(slots=True)
class PartitionBuffer:
    """The decoded records of one input partition that wait for their turn.

    `end` is the partition's end as last known; `at_end` says that a live read has reached it.
    `more` says that records known to exist are still to be read, so later events must wait.
    A reject is an offset with its dead letter, or with None if the record was filtered.
    """

    read_to: int
    end: int = 0
    at_end: bool = False
    more: bool = False
    events: list[Event] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list)
    rejects: deque[tuple[int, DeadLetter | None]] = field(default_factory=deque)

    @property
    def position(self) -> int:
        """The offset below which every event has been taken."""
        return self.offsets[0] if self.offsets else self.read_to

    @property
    def waiting(self) -> int:
        return len(self.events) + len(self.rejects)

    @property
    def unread(self) -> int:
        """Count the offsets still to fetch. Those of an open transaction at the end are none."""
        return 0 if self.at_end else max(self.end - self.read_to, 0)

    def take(self, count: int) -> list[Event]:
        taken = self.events[:count]
        del self.events[:count], self.offsets[:count]
        return taken

    def take_rejects(self) -> list[DeadLetter | None]:
        """Take the rejects that the position has passed."""
        passed = []
        while self.rejects and self.rejects[0][0] < self.position:
            passed.append(self.rejects.popleft()[1])
        return passed


def merge(buffers: Sequence[PartitionBuffer], most: int) -> list[Event]:
    """Take about `most` events, as if by taking the earliest first event of any buffer each time.

    Ties go to the first buffer. That order is a stable sort by each buffer's running maximum of
    time, which is how it is computed here.
    """
    if any(buffer.more and not buffer.events for buffer in buffers):
        return []
    buffers = [buffer for buffer in buffers if buffer.events]
    if len(buffers) <= 1:
        return buffers[0].take(most) if buffers else []
    window = max(most // len(buffers), LEAST_WINDOW)
    times = [
        np.maximum.accumulate([event.ts for event in buffer.events[:window]]) for buffer in buffers
    ]
    cut_short = [
        i for i, buffer in enumerate(buffers) if buffer.more or len(buffer.events) > window
    ]
    if cut_short:
        bound, first = min((times[i][-1], i) for i in cut_short)
        times = [
            row[: np.searchsorted(row, bound, "right" if i <= first else "left")]
            for i, row in enumerate(times)
        ]
    taken: list[Event] = []
    for buffer, row in zip(buffers, times, strict=True):
        taken += buffer.take(len(row))
    return [taken[i] for i in np.argsort(np.concatenate(times), kind="stable").tolist()]
