"""Follows the shared rows and manifests of the shards that other workers own."""

from collections import defaultdict

from confluent_kafka import Message

from edgewake.core.blocks import Block
from edgewake.core.protocol import ModelState, Records
from edgewake.core.record_columns import RecordColumns
from edgewake.schemas.stored.manifest import MANIFEST_KEY
from edgewake.schemas.stored.state_records import BLOCK, numbered_key, unseal
from edgewake.worker.clock import Clock
from edgewake.worker.kafka.offsets import Partition, partition_of
from edgewake.worker.kafka.topics import Layout
from edgewake.worker.runtime.mailbox import Mailboxes
from edgewake.worker.runtime.manifests import Manifests
from edgewake.worker.state.disk import Disk, StoredOffset
from edgewake.worker.state.restoring import OutOfStep


class Follower:
    """Copies `partitions` of the shared topic to the model and the disk. A lone worker has none."""

    def __init__(
        self,
        layout: Layout,
        owned: tuple[int, ...],
        disk: Disk,
        manifests: Manifests,
        mailboxes: Mailboxes,
        clock: Clock,
    ) -> None:
        self._topic = layout.topics.shared
        self.partitions = [(self._topic, k) for k in range(layout.shards) if k not in owned]
        self._disk, self._manifests, self._mailboxes = disk, manifests, mailboxes
        self._clock = clock

    def apply(self, messages: list[Message], model: ModelState) -> None:
        """Take records and ends of partitions. Raises DiskCorrupt, OutOfStep or EdgewakeError."""
        rows = Records([], [], [])
        reached: dict[Partition, StoredOffset] = {}
        for message in messages:
            partition, offset = partition_of(message), message.offset() or 0
            if message.error():
                reached[partition] = StoredOffset(offset, self._clock.time())
            else:
                rows.add(partition[1], message.key() or b"", message.value())
                caught_up_at = self._disk.stored_offsets[partition].caught_up_at
                reached[partition] = StoredOffset(offset + 1, caught_up_at)
        if reached:
            self._apply_rows(rows, model)
            self._disk.write({self._topic: rows}, reached)

    def note_backlog(self, model: ModelState) -> None:
        """Tell the model which shards are behind, as shared rows expire by the slowest.

        A lone worker does not: it merges all input by time, and timing must not change its model.
        """
        if self.partitions:
            model.note_backlog(self._manifests.shards_behind())

    def _apply_rows(self, rows: Records, model: ModelState) -> None:
        """Take blocks once a manifest names them."""
        arrived: dict[tuple[int, bytes], bytes] = {}
        by_shard: dict[int, list[RecordColumns]] = defaultdict(list)
        for shard, key, value in zip(*rows, strict=True):
            if value and key != MANIFEST_KEY:
                arrived[shard, key] = value
            elif value:
                last = self._manifests.latest.get(shard)
                manifest = self._manifests.follow(shard, value)
                self._mailboxes.note_read(shard, manifest.mailbox_position)
                new = range(last.shared.end if last else 1, manifest.shared.end)
                by_shard[shard] += (self._block(shard, number, arrived) for number in new)
        self.note_backlog(model)
        for shard, parts in by_shard.items():
            if parts:
                model.follow(shard, *RecordColumns.concatenate(parts).to_lists()[1:])

    def _block(
        self, shard: int, number: int, arrived: dict[tuple[int, bytes], bytes]
    ) -> RecordColumns:
        key = numbered_key(BLOCK, number)
        value = arrived.get((shard, key)) or self._disk.read((self._topic, shard), key)
        if (payload := unseal(key, value)) is None:
            raise OutOfStep(f"block {number} of shard {shard} was replaced before it was read")
        return Block.read(shard, payload).records()
