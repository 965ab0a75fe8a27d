"""One task's commits: what each carries, sending it, and the outcome of one that failed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import structlog
from confluent_kafka import TopicPartition

from edgewake.core.protocol import Model
from edgewake.schemas.settings import Settings
from edgewake.schemas.stored.changelog import Records
from edgewake.schemas.stored.manifest import (
    MANIFEST_KEY,
    RecordCounts,
    ShardManifest,
    encode_manifest,
)
from edgewake.worker.consume.dead_letters import DeadLetter
from edgewake.worker.consume.feed import SEE_CHECK, Taken
from edgewake.worker.group.peers import Mailboxes
from edgewake.worker.kafka.groups import LIVE, REPLAYING
from edgewake.worker.kafka.offsets import Partition
from edgewake.worker.kafka.topics import Topics
from edgewake.worker.observability import metrics
from edgewake.worker.observability.metrics import EvictionReport
from edgewake.worker.publish.transaction import CommitBatch, TransactionalProducer
from edgewake.worker.publish.vectors import vector_records
from edgewake.worker.schedule import Clock
from edgewake.worker.store.checkpoints import Checkpoints, Stored
from edgewake.worker.store.disk import Disk, StoredOffset
from edgewake.worker.store.manifests import Manifests, Progress

log = structlog.get_logger()


@dataclass
class UncommittedInput:
    """Metrics count these records only once they are committed, as a restore reads them again."""

    counts: RecordCounts = field(default_factory=RecordCounts)
    dead_letters: list[DeadLetter] = field(default_factory=list)
    dead_letter_bytes: int = 0
    oldest_timestamp: float = 0.0

    def add(self, taken: Taken, timestamp: float) -> None:
        events, letters, skipped = taken
        self.counts += RecordCounts(len(events), skipped, len(letters))
        self.dead_letters += letters
        self.dead_letter_bytes += 2 * sum(one.size() for one in letters)  # the producer copies them
        self.oldest_timestamp = min(filter(None, (self.oldest_timestamp, timestamp)), default=0)

    def report_commit(self, batch: CommitBatch, seconds: float, now: float) -> None:
        """Count a commit of these records in `batch`, which took `seconds` and ended `now`."""
        metrics.COMMIT_SECONDS.observe(seconds)
        if self.oldest_timestamp:
            metrics.PUBLISH_DELAY.observe(max(now - self.oldest_timestamp, 0))
        metrics.EVENTS.inc(self.counts.events)
        metrics.SKIPPED.inc(self.counts.skipped)
        metrics.DEAD_LETTERS.inc(self.counts.dead_letters)
        metrics.PUBLISHED.inc(sum(len(keys) for _, keys, *_ in batch.vectors))
        if self.dead_letters:
            last = self.dead_letters[-1].summary()._asdict()
            log.warning("dead letters", count=len(self.dead_letters), **last, hint=SEE_CHECK)


class GroupOffsets:
    """Commits the positions that moved, and every `interval` seconds all, so that none expires."""

    def __init__(self, topics: Topics, interval: float, clock: Clock) -> None:
        self._topics, self._interval, self._clock = topics, interval, clock
        self._committed: dict[Partition, int] = {}
        self._refreshed_at = -math.inf

    def refresh_is_due(self) -> bool:
        return self._clock.monotonic() - self._refreshed_at >= self._interval / 2

    def to_commit(self, progress: Progress, replaying: bool, refresh: bool) -> list[TopicPartition]:
        """Always include one mailbox's: a commit with no offsets would not be fenced."""
        topics, before = self._topics, self._committed
        inputs, mailboxes = progress.positions, progress.mailbox_positions
        self._committed = {(topics.input, number): at for number, at in inputs.items()}
        self._committed |= {(topics.mailbox, shard): at for shard, at in mailboxes.items()}
        fence = (topics.mailbox, min(mailboxes))
        if refresh:
            self._refreshed_at = self._clock.monotonic()
        return [
            TopicPartition(*partition, at, REPLAYING if replaying else LIVE)
            for partition, at in self._committed.items()
            if refresh or partition == fence or before.get(partition) != at
        ]


class Purpose(Enum):
    """Why a commit is made. All but a routine one work to close the journal."""

    ROUTINE = auto()
    HAND_OVER = auto()  # other workers may get the shards
    SHUTDOWN = auto()  # which also finishes the sweep


class _Draft(NamedTuple):
    """A commit that the model has given up its changes for."""

    batch: CommitBatch
    stored: Stored
    messages: Records
    manifests: dict[int, ShardManifest]
    records: UncommittedInput
    evicted: Mapping[str, int]
    refreshes: bool  # whether it speaks for every partition, changed or not
    began: float
    now: float


@dataclass
class Commits:
    """Call `draft`, then `send`. If that fails, the draft is in doubt until `resolve`."""

    settings: Settings
    topics: Topics
    model: Model
    checkpoints: Checkpoints
    manifests: Manifests
    mailboxes: Mailboxes
    offsets: GroupOffsets
    disk: Disk
    clock: Clock
    attempts: int = 0  # to send the draft; 0 if there is none
    evictions: EvictionReport = field(default_factory=EvictionReport)

    def draft(
        self, progress: Progress, records: UncommittedInput, purpose: Purpose, full: bool
    ) -> None:
        began, now, shared = self.clock.monotonic(), self.clock.time(), self.topics.shared
        last, routine = purpose is Purpose.SHUTDOWN, purpose is Purpose.ROUTINE
        interval = 0 if last else self.settings.publish_interval
        publication = self.model.publish(last, began, interval, full)
        stored = self.checkpoints.store(publication, now, closing=not routine, full=full)
        manifests = self.manifests.draft(progress, self.checkpoints, bool(stored.checkpoint))
        for shard, manifest in manifests.items():
            stored.records[shared].add(shard, MANIFEST_KEY, encode_manifest(manifest))
        messages = self.mailboxes.collect(publication.mail)
        refreshes = bool(stored.checkpoint) or self.offsets.refresh_is_due()
        batch = CommitBatch(
            stored.records | {self.topics.mailbox: messages},
            [vector_records(self.settings, one) for one in publication.vectors],
            records.dead_letters,
            self.offsets.to_commit(progress, self.manifests.replaying, refreshes),
        )
        self._draft = _Draft(
            batch, stored, messages, manifests, records, publication.evicted, refreshes, began, now
        )

    def send(self, producer: TransactionalProducer, generation: Any) -> None:
        """Commit the draft in one transaction, and then write the disk.

        Blocks until Kafka answers. Raises KafkaException or DiskCorrupt.
        """
        self.attempts += 1
        draft, mailbox = self._draft, self.topics.mailbox
        ends = producer.commit(draft.batch, generation)
        self._write_disk(ends)
        mailbox_ends = {shard: end for (topic, shard), end in ends.items() if topic == mailbox}
        self.mailboxes.note_sent(draft.messages, mailbox_ends)
        self._finish()

    def resolve(self, stored: Mapping[int, ShardManifest]) -> bool:
        """Say whether nobody else has written, given the manifests that Kafka now holds.

        A draft that turns out to have landed is done with. Any other is still to be sent.
        """
        if self.attempts and self.manifests.match(stored, self._draft.manifests):
            self._finish()
        return self.manifests.match(stored, {})

    def _write_disk(self, ends: Mapping[Partition, int]) -> None:
        records, now = self._draft.stored.records, self._draft.now
        reached = {one: StoredOffset(end, now) for one, end in ends.items() if one[0] in records}
        for partition in self.checkpoints.named if self._draft.refreshes else ():
            before = self.disk.stored_offsets[partition]
            reached.setdefault(partition, StoredOffset(before.offset, now))
        self.disk.write(records, reached)

    def _finish(self) -> None:
        draft, self.attempts = self._draft, 0
        del self._draft
        self.manifests.latest |= draft.manifests
        seconds = self.clock.monotonic() - draft.began
        draft.records.report_commit(draft.batch, seconds, self.clock.time())
        draft.stored.report()
        self.evictions.report(draft.evicted, self.clock.monotonic())
