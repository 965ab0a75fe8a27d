"""Forwarded events and row deltas: what waits to be sent, and how far each mailbox is read."""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from confluent_kafka import Message

from edgewake.core.protocol import Records
from edgewake.schemas.events import Event
from edgewake.schemas.stored.mailbox_records import (
    ERASURES_KEY,
    FORWARDED_EVENTS_KEY,
    ROW_DELTAS_KEY,
    decode_forwarded,
    decode_row_deltas,
    encode_forwarded,
    encode_row_deltas,
)
from edgewake.worker.kafka.offsets import Span
from edgewake.worker.models.learner import Learner
from edgewake.worker.observability import metrics

MOST_UNREAD_BYTES = 64 << 20

Learn = Callable[[Sequence[Event]], int]  # returns the steps taken


class Mailboxes:
    """`mailboxes` gives each owned mailbox's position, and its end at the assignment."""

    def __init__(self, mailboxes: Mapping[int, Span]) -> None:
        self.positions = {shard: span.start for shard, span in mailboxes.items()}
        self._inherited = {shard: span.end for shard, span in mailboxes.items()}
        self._forwarded: dict[int, list[Event]] = defaultdict(list)
        self._unread: dict[int, deque[tuple[int, int]]] = defaultdict(deque)
        self._unread_bytes: dict[int, int] = defaultdict(int)

    def holds_input(self) -> bool:
        """Say whether input must wait: for a mailbox that is far behind, or for older messages.

        A `remove` from the input could otherwise overtake the `add` that the last owner forwarded.
        """
        return any(self.positions[shard] < end for shard, end in self._inherited.items()) or any(
            size > MOST_UNREAD_BYTES for size in self._unread_bytes.values()
        )

    def apply(self, messages: list[Message], learner: Learner, learn: Learn) -> None:
        """Take records and ends of partitions from the owned mailboxes."""
        for message in messages:
            shard, offset = message.partition() or 0, message.offset() or 0
            if message.error():
                self.positions[shard] = offset
                continue
            key, value = message.key(), message.value() or b""
            if key == FORWARDED_EVENTS_KEY:
                metrics.FLOOR_STEPS.inc(learn(decode_forwarded(value)))
            elif key == ERASURES_KEY:
                self.route(decode_forwarded(value), learner, learn)
            else:
                learner.state.receive(shard, decode_row_deltas(key, value))
            self.positions[shard] = offset + 1

    def route(self, events: list[Any], learner: Learner, learn: Learn) -> None:
        """Learn the events that are at home here, and keep the others for the next commit."""
        here, elsewhere = learner.route(events)
        for shard, batch in elsewhere.items():
            self._forwarded[shard] += batch
        if here:
            metrics.FLOOR_STEPS.inc(learn(here))

    def collect(self, row_deltas: list[tuple[int, bytes]]) -> Records:
        """Return the records for this commit: the model's row deltas, and the forwarded events."""
        records = Records([], [], [])
        for shard, value in row_deltas:
            records.add(shard, ROW_DELTAS_KEY, encode_row_deltas(value))
        for shard, events in self._forwarded.items():
            for value in encode_forwarded(events):
                records.add(shard, FORWARDED_EVENTS_KEY, value)
        self._forwarded.clear()
        return records

    def note_sent(self, records: Records, ends: Mapping[int, int]) -> None:
        """Remember a commit's messages until their readers have passed `ends`."""
        for shard, value in zip(records.shards, records.values, strict=True):
            if shard in ends and value:
                self._unread[shard].append((ends[shard], len(value)))
                self._unread_bytes[shard] += len(value)

    def note_read(self, shard: int, position: int) -> None:
        """Learn from a shard's manifest how far its owner has read."""
        unread = self._unread[shard]
        while unread and unread[0][0] <= position:
            self._unread_bytes[shard] -= unread.popleft()[1]
