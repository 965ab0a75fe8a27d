"""Follows the shared rows and manifests of the shards that other workers own."""

from confluent_kafka import Message

from edgewake.core.protocol import ModelState, Records
from edgewake.schemas.stored.manifest import MANIFEST_KEY
from edgewake.worker.clock import Clock
from edgewake.worker.kafka.offsets import Partition, partition_of
from edgewake.worker.kafka.topics import Layout
from edgewake.worker.runtime.mailbox import Mailboxes
from edgewake.worker.runtime.manifests import Manifests
from edgewake.worker.state.disk import Disk, StoredOffset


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
        """Take records and ends of partitions. Raises DiskCorrupt or EdgewakeError."""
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
        by_shard = {shard: Records([], [], []) for shard in set(rows.shards)}
        for shard, key, value in zip(*rows, strict=True):
            if key != MANIFEST_KEY:
                by_shard[shard].add(shard, key, value)
            elif value:
                manifest = self._manifests.follow(shard, value)
                self._mailboxes.note_read(shard, manifest.mailbox_position)
        self.note_backlog(model)
        for shard, records in by_shard.items():
            if records.keys:
                model.follow(shard, records.keys, records.values)
