"""What passes between the workers of a group: messages in mailboxes, and shared rows."""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from confluent_kafka import Message

from edgewake.core.protocol import Replica
from edgewake.core.records import Block, RecordColumns
from edgewake.schemas.events import Event, erases_dst
from edgewake.schemas.stored import mailbox
from edgewake.schemas.stored.changelog import BLOCK, Records, numbered_key, unseal
from edgewake.schemas.stored.manifest import MANIFEST_KEY
from edgewake.worker.kafka.offsets import Partition, Span, partition_of
from edgewake.worker.kafka.topics import Layout
from edgewake.worker.store.disk import Disk, StoredOffset
from edgewake.worker.store.manifests import Manifests
from edgewake.worker.store.restore import OutOfStep

MOST_UNREAD_BYTES = 64 << 20


class Mailboxes:
    """`mailboxes` gives each owned mailbox's position, and its end at the assignment."""

    def __init__(self, mailboxes: Mapping[int, Span], replica: Replica | None) -> None:
        self.replica = replica
        self.positions = {shard: span.start for shard, span in mailboxes.items()}
        self._inherited = {shard: span.end for shard, span in mailboxes.items()}
        self._ahead: dict[int, list[Event]] = defaultdict(list)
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

    def read(self, messages: Sequence[Message], apply: Callable[[list[Any]], object]) -> None:
        """Take records and ends of partitions from the owned mailboxes, and `apply` any events."""
        for message in messages:
            shard, offset = message.partition() or 0, message.offset() or 0
            if message.error():
                self.positions[shard] = offset
                continue
            key, value = message.key(), message.value() or b""
            if key == mailbox.ERASURES_KEY:
                apply(self.forward(mailbox.decode_forwarded(value)))
            elif self.replica and key == mailbox.FORWARDED_EVENTS_KEY:
                self.replica.take_forwarded(mailbox.decode_forwarded(value), apply)
            elif self.replica:
                self.replica.receive(shard, mailbox.decode_message(key, value))
            self.positions[shard] = offset + 1

    def forward(self, events: list[Any]) -> list[Any]:
        """Keep the events that are at home elsewhere for the next commit, and return the others."""
        here, elsewhere = self.replica.route(events) if self.replica else (events, {})
        for shard, batch in elsewhere.items():
            for event in batch:
                (self._ahead if erases_dst(event) else self._forwarded)[shard].append(event)
        return here

    def collect(self, mail: Sequence[tuple[int, bytes]]) -> Records:
        """Return the records for this commit: the model's mail, and the forwarded events.

        The erasures of dst go first, as a home would take any later edge that it got before them.
        """
        records = Records([], [], [])
        self._move(self._ahead, records)
        for shard, value in mail:
            records.add(shard, mailbox.MODEL_KEY, mailbox.encode_message(value))
        self._move(self._forwarded, records)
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

    def _move(self, forwarded: dict[int, list[Event]], records: Records) -> None:
        for shard, events in forwarded.items():
            assert self.replica
            for value in mailbox.encode_forwarded(self.replica.unerased(events)):
                records.add(shard, mailbox.FORWARDED_EVENTS_KEY, value)
        forwarded.clear()


class Follower:
    """Copies `partitions` of the shared topic to the model and the disk. A lone worker has none."""

    def __init__(
        self, layout: Layout, disk: Disk, manifests: Manifests, mailboxes: Mailboxes
    ) -> None:
        self._topic, owned = layout.topics.shared, mailboxes.positions
        self.partitions = [(self._topic, k) for k in range(layout.shards) if k not in owned]
        self._disk, self._manifests, self._mailboxes = disk, manifests, mailboxes
        # A lone worker merges all input by time, and timing must not change its model.
        self._replica = mailboxes.replica if self.partitions else None

    def apply(self, messages: list[Message], now: float) -> None:
        """Take records and ends of partitions. Raises DiskCorrupt, OutOfStep or EdgewakeError."""
        rows = Records([], [], [])
        reached: dict[Partition, StoredOffset] = {}
        for message in messages:
            partition, offset = partition_of(message), message.offset() or 0
            if message.error():
                reached[partition] = StoredOffset(offset, now)
            else:
                rows.add(partition[1], message.key() or b"", message.value())
                caught_up_at = self._disk.stored_offsets[partition].caught_up_at
                reached[partition] = StoredOffset(offset + 1, caught_up_at)
        if reached:
            self._apply_rows(rows)
            self._disk.write({self._topic: rows}, reached)

    def note_backlog(self) -> None:
        """Tell the model which shards are behind, as shared rows expire by the slowest."""
        if self._replica:
            self._replica.note_backlog(self._manifests.shards_behind())

    def _apply_rows(self, rows: Records) -> None:
        """Take blocks once a manifest names them."""
        arrived: dict[tuple[int, bytes], bytes] = {}
        parts: list[RecordColumns] = []
        for shard, key, value in zip(*rows, strict=True):
            if value and key != MANIFEST_KEY:
                arrived[shard, key] = value
            elif value:
                last = self._manifests.latest.get(shard)
                manifest = self._manifests.follow(shard, value)
                self._mailboxes.note_read(shard, manifest.mailbox_position)
                new = range(last.shared.end if last else 1, manifest.shared.end)
                parts += (self._block(shard, number, arrived) for number in new)
        self.note_backlog()
        if parts and self._replica:
            self._replica.follow(RecordColumns.concatenate(parts))

    def _block(
        self, shard: int, number: int, arrived: dict[tuple[int, bytes], bytes]
    ) -> RecordColumns:
        key = numbered_key(BLOCK, number)
        value = arrived.get((shard, key)) or self._disk.read((self._topic, shard), key)
        if (payload := unseal(key, value)) is None:
            raise OutOfStep(f"block {number} of shard {shard} was replaced before it was read")
        return Block.read(shard, payload).records()
