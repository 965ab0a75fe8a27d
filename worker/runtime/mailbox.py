"""Mailboxes between shards: what waits to be sent, and how far each mailbox has been read."""

from collections import defaultdict, deque
from collections.abc import Mapping

from edgewake.core.protocol import Records
from edgewake.schemas.events import Event
from edgewake.schemas.stored.manifest import FORWARDED_EVENTS_KEY, ROW_DELTAS_KEY, encode_forwarded
from edgewake.worker.kafka.offsets import Span

MOST_UNREAD_BYTES = 64 << 20


class Mailboxes:
    """`mailboxes` gives each owned mailbox's position, and its end at the assignment."""

    def __init__(self, mailboxes: Mapping[int, Span]) -> None:
        self.positions = {shard: span.start for shard, span in mailboxes.items()}
        self._inherited = {shard: span.end for shard, span in mailboxes.items()}
        self._forwarded: dict[int, list[Event]] = defaultdict(list)
        self._unread: dict[int, deque[tuple[int, int]]] = defaultdict(deque)
        self._unread_bytes: dict[int, int] = defaultdict(int)

    def holds_input(self) -> bool:
        """Input waits for mail that it could overtake, and for a mailbox that is far behind."""
        return any(self.positions[shard] < end for shard, end in self._inherited.items()) or any(
            size > MOST_UNREAD_BYTES for size in self._unread_bytes.values()
        )

    def forward(self, events: Mapping[int, list[Event]]) -> None:
        for shard, batch in events.items():
            self._forwarded[shard] += batch

    def collect(self, from_model: list[tuple[int, bytes]]) -> Records:
        """Return the records for this commit: the model's mail, and the forwarded events."""
        records = Records([], [], [])
        for shard, value in from_model:
            records.add(shard, ROW_DELTAS_KEY, value)
        for shard, events in self._forwarded.items():
            for value in encode_forwarded(events):
                records.add(shard, FORWARDED_EVENTS_KEY, value)
        self._forwarded.clear()
        return records

    def note_sent(self, records: Records, ends: Mapping[int, int]) -> None:
        """Remember a commit's mail until its readers have passed `ends`."""
        for shard, value in zip(records.shards, records.values, strict=True):
            if shard in ends and value:
                self._unread[shard].append((ends[shard], len(value)))
                self._unread_bytes[shard] += len(value)

    def note_read(self, shard: int, position: int) -> None:
        """Learn from a shard's manifest how far its owner has read."""
        unread = self._unread[shard]
        while unread and unread[0][0] <= position:
            self._unread_bytes[shard] -= unread.popleft()[1]
