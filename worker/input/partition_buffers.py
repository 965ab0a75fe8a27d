"""Merges input partitions by event time, in an order that fetch timing cannot change."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from edgewake.schemas.events import Decoded
from edgewake.worker.kafka.dead_letters import DeadLetter

LEAST_WINDOW = 256
ENTRY_BYTES = 256  # what a buffered record takes, if it is filtered or an event with short ids

Reject = tuple[int, float, DeadLetter | None]  # offset, timestamp, and None if it was filtered


@dataclass(slots=True)
class PartitionBuffer:
    """The decoded records of one input partition that wait for their turn.

    `end` is the partition's end as last known, open transactions included.
    `more` says that records known to exist are still to be read, so later events must wait.
    `events` has one entry for each record, and `offsets` and `timestamps` run beside it.
    """

    read_to: int
    end: int = 0
    stable_end: int = -1  # where the broker last said that no more is committed
    stuck_at: int = -1  # where it was last found to be stuck
    more: bool = False
    events: list[Decoded] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list)
    timestamps: list[float] = field(default_factory=list)
    rejects: deque[Reject] = field(default_factory=deque)
    _large: deque[tuple[int, int]] = field(default_factory=deque)
    _large_bytes: int = 0

    @property
    def position(self) -> int:
        """The offset below which every event has been taken."""
        return self.offsets[0] if self.offsets else self.read_to

    @property
    def waiting(self) -> int:
        return len(self.events) + len(self.rejects)

    @property
    def size(self) -> int:
        """The bytes that it holds."""
        return self.waiting * ENTRY_BYTES + self._large_bytes

    @property
    def unread(self) -> int:
        return max(self.end - self.read_to, 0)

    @property
    def at_end(self) -> bool:
        return self.read_to == self.stable_end

    @property
    def readable(self) -> int:
        """Count the unread offsets, unless an open transaction or a broker holds them back."""
        return 0 if self.read_to in (self.stable_end, self.stuck_at) else self.unread

    def note_large(self, offset: int, size: int) -> None:
        """Count further bytes for a record, until it is taken."""
        self._large.append((offset, size))
        self._large_bytes += size

    def take(self, count: int) -> list[Decoded]:
        taken = self.events[:count]
        del self.events[:count], self.offsets[:count]
        return taken

    def release(self) -> tuple[list[DeadLetter | None], list[float]]:
        """Drop all that the position has passed. Return its rejects, and all its timestamps."""
        position, taken = self.position, len(self.timestamps) - len(self.events)
        rejects, timestamps = [], self.timestamps[:taken]
        del self.timestamps[:taken]
        while self.rejects and self.rejects[0][0] < position:
            _, timestamp, letter = self.rejects.popleft()
            rejects.append(letter)
            timestamps.append(timestamp)
        while self._large and self._large[0][0] < position:
            self._large_bytes -= self._large.popleft()[1]
        return rejects, timestamps


def merge(buffers: Sequence[PartitionBuffer], most: int) -> list[Decoded]:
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
    taken: list[Decoded] = []
    for buffer, row in zip(buffers, times, strict=True):
        taken += buffer.take(len(row))
    return [taken[i] for i in np.argsort(np.concatenate(times), kind="stable").tolist()]
