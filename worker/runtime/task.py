"""A model in memory for one set of shards, and what has happened to it since its last commit."""

import math
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import structlog
from confluent_kafka import Message, TopicPartition

from edgewake.core.protocol import Changes, Ownership, Records, Vectors
from edgewake.schemas.settings import Settings
from edgewake.schemas.stored.manifest import (
    FORWARDED_EVENTS_KEY,
    MANIFEST_KEY,
    RecordCounts,
    Replay,
    ShardManifest,
    decode_forwarded,
    decode_manifest,
    encode_manifest,
    stored_settings,
)
from edgewake.schemas.vectors import encode_vectors, output_topic, vector_key
from edgewake.worker.input.feed import BATCH, Feed
from edgewake.worker.kafka.dead_letters import BadShareGuard, DeadLetter
from edgewake.worker.kafka.offsets import Partition, Span, is_end, partition_of
from edgewake.worker.kafka.topics import Layout
from edgewake.worker.kafka.transaction import CommitBatch, TransactionalProducer
from edgewake.worker.models.learner import Learner
from edgewake.worker.observability import metrics
from edgewake.worker.runtime.mailbox import Mailboxes
from edgewake.worker.state.backfill import REPLAYING
from edgewake.worker.state.disk import Disk, StoredOffset
from edgewake.worker.state.positions import check_manifest

log = structlog.get_logger()

GAP_SLICE = 1_000  # steps: about a millisecond
IDLE_WAIT = 0.1
MOST_DIRTY_BYTES = 256 << 20
# Seconds between commits under a backlog. Rows coalesce, but a group must keep exchanging them.
LONE_BACKLOG_INTERVAL = 10.0
GROUP_BACKLOG_INTERVAL = 0.25
IDLE_INTERVAL = 600.0  # keeps the group's offsets, and the copy on disk, from expiring


class Start(NamedTuple):
    """Where a restore left off. A span runs from a partition's position to its present end."""

    ownership: Ownership
    manifests: dict[int, ShardManifest]
    inputs: dict[int, Span]
    mailboxes: dict[int, Span]
    replay: Replay | None


class Task:
    """Training changes memory, so after any exception a task is closed and another restored."""

    def __init__(
        self, settings: Settings, layout: Layout, disk: Disk, learner: Learner, start: Start
    ) -> None:
        self.learner = learner
        self.owned = start.ownership.owned
        self.manifests = start.manifests
        self.replay = start.replay
        self._settings, self._layout, self._disk = settings, layout, disk
        self._epoch = start.ownership.epoch
        self._stored_settings = stored_settings(settings)
        self._mailboxes = Mailboxes(start.mailboxes)
        self._guard = BadShareGuard(settings.max_bad_share)
        shared, mailbox = layout.topics.shared, layout.topics.mailbox
        followed = [(shared, shard) for shard in range(layout.shards) if shard not in self.owned]
        others = {partition: disk.stored_offsets[partition].offset for partition in followed}
        others |= {(mailbox, shard): at for shard, at in self._mailboxes.positions.items()}
        self.feed = Feed(settings, start.inputs, others, bounded=self.replaying)
        self._backlog_interval = GROUP_BACKLOG_INTERVAL if followed else LONE_BACKLOG_INTERVAL
        self._idle_interval = min(IDLE_INTERVAL, layout.tombstone_retention / 8)
        self._busy = False
        self._current_at = time.time()
        self._committed_at = -math.inf  # the first commit is due at once, and claims the shards
        self._committed_positions: object = None
        self._record_counts = RecordCounts()
        self._dead_letters: list[DeadLetter] = []
        self._dead_bytes = 0
        self._oldest_stamp = 0.0
        self._note_backlog()

    @property
    def replaying(self) -> bool:
        return self.replay is not None and not self.replay.finished

    def consume(self) -> bool:
        """Apply what has arrived, waiting only if there was no work last time. Say if any came."""
        others = self.feed.read(0 if self._busy else self._wait())
        self._take_others(others)
        self._busy = (not self._mailboxes.holds_input() and self._take_input()) or bool(others)
        return self._busy

    def train_in_gap(self) -> None:
        """Spend a slice of the gap's budget. A replay has no gaps."""
        if not self.replaying:
            steps = self.learner.state.train(GAP_SLICE)
            metrics.GAP_STEPS.inc(steps)
            self._busy = steps > 0

    def commit_is_due(self) -> bool:
        waited = time.monotonic() - self._committed_at
        if self.learner.state.dirty_bytes() + self._dead_bytes >= MOST_DIRTY_BYTES:
            return True
        if waited < self._settings.commit_interval:
            return False
        if not self.has_uncommitted_work():
            return waited >= self._idle_interval
        return waited >= min(self._backlog_interval, self._idle_interval) or not self._is_behind()

    def has_uncommitted_work(self) -> bool:
        return self._positions() != self._committed_positions or self.learner.state.unsettled()

    def is_untouched(self, manifests: Mapping[int, ShardManifest]) -> bool:
        """Say whether these manifests are the ones that this task last wrote."""
        return self._committed_positions is not None and all(
            manifests.get(shard) == self.manifests[shard] for shard in self.owned
        )

    def is_outdated(self) -> bool:
        """Say whether it stood still for so long that tombstones may have been cleaned unread."""
        return time.time() - self._current_at > self._layout.tombstone_retention / 2

    def commit(self, producer: TransactionalProducer, generation: Any, hurry: bool = False) -> None:
        """Commit to Kafka, and only then to the disk."""
        began, now = time.monotonic(), time.time()
        topics = self._layout.topics
        changes = self.learner.state.changes(hurry)
        manifests = self._next_manifests()
        for shard, manifest in manifests.items():
            changes.shared.add(shard, MANIFEST_KEY, encode_manifest(manifest))
        state = {topics.changelog: changes.private, topics.shared: changes.shared}
        mail = self._mailboxes.collect(changes.mail)
        vectors = [self._encode(vectors) for vectors in changes.vectors]
        batch = CommitBatch(
            state | {topics.mailbox: mail}, vectors, self._dead_letters, self._offsets()
        )

        ends = producer.commit(batch, generation)
        own = [(topic, shard) for topic in state for shard in self.owned]
        stored_offsets = {
            one: StoredOffset(ends.get(one, self._disk.stored_offsets[one].offset), now)
            for one in own
        }
        self._disk.write(state, stored_offsets)

        self._mailboxes.note_sent(
            mail, {k: end for (name, k), end in ends.items() if name == topics.mailbox}
        )
        self.manifests |= manifests
        self._note_backlog()
        self._report(changes, began)
        self._committed_at, self._committed_positions = began, self._positions()
        self._record_counts, self._dead_letters, self._dead_bytes = RecordCounts(), [], 0
        self._oldest_stamp, self._current_at = 0.0, now

    def finish_replay(self) -> None:
        """Let the next commit hand the state over to live workers."""
        if self.replay:
            self.replay = msgspec.structs.replace(self.replay, finished=True)

    def close(self) -> None:
        """Let go of the consumer and the model's memory."""
        if hasattr(self, "learner"):
            self.feed.close()
            self._committed_positions = None
            del self.learner

    def _wait(self) -> float:
        until_due = self._committed_at + self._settings.commit_interval - time.monotonic()
        return min(until_due, IDLE_WAIT) if until_due > 0 else IDLE_WAIT

    def _take_input(self) -> bool:
        events, letters, skipped = self.feed.take()
        if not (events or letters or skipped):
            return False
        self._guard.count(len(events), letters)
        self._record_counts += RecordCounts(len(events), skipped, len(letters))
        self._dead_letters += letters
        self._dead_bytes += sum(len(letter.message) + 1_000 for letter in letters)
        self._oldest_stamp = self._oldest_stamp or self.feed.stamp
        here, elsewhere = self.learner.route(events)
        self._mailboxes.forward(elsewhere)
        if here:
            metrics.FLOOR_STEPS.inc(self.learner.learn(here))
        return True

    def _take_others(self, messages: list[Message]) -> None:
        rows = Records([], [], [])
        stored_offsets: dict[Partition, StoredOffset] = {}
        for message in messages:
            at_end = is_end(message)
            if message.error() and not at_end:
                continue
            topic, shard = partition = partition_of(message)
            reached = (message.offset() or 0) + (not at_end)
            if topic == self._layout.topics.mailbox:
                if not at_end:
                    self._open_mail(shard, message)
                self._mailboxes.positions[shard] = reached
            elif at_end:
                stored_offsets[partition] = StoredOffset(reached, time.time())
            else:
                rows.add(shard, message.key() or b"", message.value())
                stored_offsets[partition] = StoredOffset(
                    reached, self._disk.stored_offsets[partition].caught_up_at
                )
        if stored_offsets:
            self._follow(rows)
            self._disk.write({self._layout.topics.shared: rows}, stored_offsets)

    def _open_mail(self, shard: int, message: Message) -> None:
        value = message.value() or b""
        if message.key() == FORWARDED_EVENTS_KEY:
            metrics.FLOOR_STEPS.inc(self.learner.learn(decode_forwarded(value)))
        else:
            self.learner.state.receive(shard, value)

    def _follow(self, rows: Records) -> None:
        by_shard = {shard: Records([], [], []) for shard in set(rows.shards)}
        for shard, key, value in zip(*rows, strict=True):
            if key != MANIFEST_KEY:
                by_shard[shard].add(shard, key, value)
            elif value:
                self.manifests[shard] = manifest = decode_manifest(value)
                check_manifest(manifest, self._settings, self._layout)
                self._mailboxes.note_read(shard, manifest.mailbox_position)
        self._note_backlog()
        for shard, records in by_shard.items():
            if records.keys:
                self.learner.state.follow(shard, records.keys, records.values)

    def _note_backlog(self) -> None:
        """A lone worker merges all input by time, and its model must not depend on timing."""
        if len(self.owned) < self._layout.shards:
            behind = [shard for shard, manifest in self.manifests.items() if manifest.behind]
            self.learner.state.note_backlog(behind)

    def _is_behind(self) -> bool:
        return self.feed.lag() > BATCH

    def _positions(self) -> tuple[dict[int, int], dict[int, int]]:
        return self.feed.positions(), dict(self._mailboxes.positions)

    def _next_manifests(self) -> dict[int, ShardManifest]:
        positions, behind = self.feed.positions(), self._is_behind()
        manifests = {}
        for shard in self.owned:
            last = self.manifests.get(shard)
            record_counts = last.record_counts if last else RecordCounts()
            manifests[shard] = ShardManifest(
                settings=self._stored_settings,
                shards=self._layout.shards,
                topic_ids=self._layout.topic_ids,
                owned=self.owned,
                epoch=self._epoch,
                commit=last.commit + 1 if last else 1,
                positions=self._inherited_positions(last)
                | {n: positions[n] for n in self._layout.inputs_of(shard) if n in positions},
                mailbox_position=self._mailboxes.positions[shard],
                behind=behind,
                record_counts=record_counts + self._record_counts
                if shard == self.owned[0]
                else record_counts,
                replay=self.replay,
            )
        return manifests

    def _inherited_positions(self, last: ShardManifest | None) -> dict[int, int]:
        """A shard's last owner may have read a new partition that this worker has yet to see."""
        topic = self._layout.topics.input
        same_input = last and last.topic_ids[topic] == self._layout.topic_ids[topic]
        return last.positions if last and same_input else {}

    def _offsets(self) -> list[TopicPartition]:
        """Every position, moved or not: a commit with no offsets would not be fenced."""
        topics = self._layout.topics
        note = REPLAYING if self.replaying else ""
        return [
            TopicPartition(topic, number, offset, note)
            for topic, offsets in zip(
                (topics.input, topics.mailbox), self._positions(), strict=True
            )
            for number, offset in offsets.items()
        ]

    def _encode(self, vectors: Vectors) -> tuple[str, list[bytes], list[bytes | None]]:
        role, ids, rows, ts, gone = vectors
        keys = [vector_key(role, node) for node in ids + gone]
        values = encode_vectors(self._settings.output_format, role, ids, rows, ts)
        return output_topic(self._settings, role), keys, [*values, *[None] * len(gone)]

    def _report(self, changes: Changes, began: float) -> None:
        metrics.COMMIT_SECONDS.observe(time.monotonic() - began)
        if self._oldest_stamp:
            metrics.PUBLISH_DELAY.observe(max(time.time() - self._oldest_stamp, 0))
        metrics.EVENTS.inc(self._record_counts.events)
        metrics.SKIPPED.inc(self._record_counts.skipped)
        metrics.DEAD_LETTERS.inc(self._record_counts.dead_letters)
        metrics.PUBLISHED.inc(sum(len(one.ids) + len(one.gone) for one in changes.vectors))
        for _, keys, values in (changes.private, changes.shared):
            metrics.STATE_BYTES.inc(sum(map(len, keys)) + sum(map(len, filter(None, values))))
        if self._dead_letters:
            reason = self._dead_letters[-1].reason
            log.warning("dead letters", count=len(self._dead_letters), last_reason=reason)
