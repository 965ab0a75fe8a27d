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
    EVENTS_MAIL_KEY,
    HEAD_KEY,
    Head,
    Replay,
    Tally,
    decode_forwarded,
    decode_head,
    encode_head,
    stored_settings,
)
from edgewake.schemas.vectors import encode_vectors, output_topic, vector_key
from edgewake.worker.input.feed import BATCH, Feed
from edgewake.worker.kafka.dead_letters import BadShareGuard, DeadLetter
from edgewake.worker.kafka.offsets import Partition, Span, is_end, partition_of
from edgewake.worker.kafka.topics import Layout
from edgewake.worker.kafka.transaction import Parcel, Transactor
from edgewake.worker.models.learner import Learner
from edgewake.worker.observability import metrics
from edgewake.worker.runtime.mailbox import Mail
from edgewake.worker.state.backfill import REPLAYING
from edgewake.worker.state.disk import Disk, Mark
from edgewake.worker.state.positions import check_head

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
    heads: dict[int, Head]
    inputs: dict[int, Span]
    mailboxes: dict[int, Span]
    replay: Replay | None


class Tenure:
    """Training changes memory, so after any exception a tenure is closed and another restored."""

    def __init__(
        self, settings: Settings, layout: Layout, disk: Disk, learner: Learner, start: Start
    ) -> None:
        self.learner = learner
        self.owned = start.ownership.owned
        self.heads = start.heads
        self.replay = start.replay
        self._settings, self._layout, self._disk = settings, layout, disk
        self._epoch = start.ownership.epoch
        self._stored_settings = stored_settings(settings)
        self._mail = Mail(start.mailboxes)
        self._guard = BadShareGuard(settings.max_bad_share)
        shared, mailbox = layout.topics.shared, layout.topics.mailbox
        followed = [(shared, shard) for shard in range(layout.shards) if shard not in self.owned]
        others = {partition: disk.marks[partition].offset for partition in followed}
        others |= {(mailbox, shard): at for shard, at in self._mail.positions.items()}
        self.feed = Feed(settings, start.inputs, others, bounded=self.replaying)
        self._backlog_interval = GROUP_BACKLOG_INTERVAL if followed else LONE_BACKLOG_INTERVAL
        self._idle_interval = min(IDLE_INTERVAL, layout.tombstone_life / 8)
        self._busy = False
        self._current_at = time.time()
        self._committed_at = -math.inf  # the first commit is due at once, and claims the shards
        self._committed_positions: object = None
        self._tally = Tally()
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
        self._busy = (not self._mail.holds_input() and self._take_input()) or bool(others)
        return self._busy

    def train_in_gap(self) -> None:
        """Spend a slice of the gap's budget. A replay has no gaps."""
        if not self.replaying:
            steps = self.learner.ledger.train(GAP_SLICE)
            metrics.GAP_STEPS.inc(steps)
            self._busy = steps > 0

    def commit_is_due(self) -> bool:
        waited = time.monotonic() - self._committed_at
        if self.learner.ledger.dirty_bytes() + self._dead_bytes >= MOST_DIRTY_BYTES:
            return True
        if waited < self._settings.commit_interval:
            return False
        if not self.is_unsettled():
            return waited >= self._idle_interval
        return waited >= min(self._backlog_interval, self._idle_interval) or not self._is_behind()

    def is_unsettled(self) -> bool:
        return self._positions() != self._committed_positions or self.learner.ledger.unsettled()

    def is_untouched(self, heads: Mapping[int, Head]) -> bool:
        """Say whether these heads are the ones that this tenure last wrote."""
        return self._committed_positions is not None and all(
            heads.get(shard) == self.heads[shard] for shard in self.owned
        )

    def is_outdated(self) -> bool:
        """Say whether it stood still for so long that tombstones may have been cleaned unread."""
        return time.time() - self._current_at > self._layout.tombstone_life / 2

    def commit(self, transactor: Transactor, generation: Any, hurry: bool = False) -> None:
        """Commit to Kafka, and only then to the disk."""
        began, now = time.monotonic(), time.time()
        topics = self._layout.topics
        changes = self.learner.ledger.changes(hurry)
        heads = self._next_heads()
        for shard, head in heads.items():
            changes.shared.add(shard, HEAD_KEY, encode_head(head))
        state = {topics.changelog: changes.private, topics.shared: changes.shared}
        mail = self._mail.collect(changes.mail)
        vectors = [self._encode(vectors) for vectors in changes.vectors]
        parcel = Parcel(
            state | {topics.mailbox: mail}, vectors, self._dead_letters, self._offsets()
        )

        ends = transactor.commit(parcel, generation)
        own = [(topic, shard) for topic in state for shard in self.owned]
        marks = {one: Mark(ends.get(one, self._disk.marks[one].offset), now) for one in own}
        self._disk.write(state, marks)

        self._mail.note_sent(
            mail, {k: end for (name, k), end in ends.items() if name == topics.mailbox}
        )
        self.heads |= heads
        self._note_backlog()
        self._report(changes, began)
        self._committed_at, self._committed_positions = began, self._positions()
        self._tally, self._dead_letters, self._dead_bytes = Tally(), [], 0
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
        self._tally += Tally(len(events), skipped, len(letters))
        self._dead_letters += letters
        self._dead_bytes += sum(len(letter.message) + 1_000 for letter in letters)
        self._oldest_stamp = self._oldest_stamp or self.feed.stamp
        here, elsewhere = self.learner.route(events)
        self._mail.forward(elsewhere)
        if here:
            metrics.FLOOR_STEPS.inc(self.learner.learn(here))
        return True

    def _take_others(self, messages: list[Message]) -> None:
        rows = Records([], [], [])
        marks: dict[Partition, Mark] = {}
        for message in messages:
            at_end = is_end(message)
            if message.error() and not at_end:
                continue
            topic, shard = partition = partition_of(message)
            reached = (message.offset() or 0) + (not at_end)
            if topic == self._layout.topics.mailbox:
                if not at_end:
                    self._open_mail(shard, message)
                self._mail.positions[shard] = reached
            elif at_end:
                marks[partition] = Mark(reached, time.time())
            else:
                rows.add(shard, message.key() or b"", message.value())
                marks[partition] = Mark(reached, self._disk.marks[partition].caught_up_at)
        if marks:
            self._follow(rows)
            self._disk.write({self._layout.topics.shared: rows}, marks)

    def _open_mail(self, shard: int, message: Message) -> None:
        value = message.value() or b""
        if message.key() == EVENTS_MAIL_KEY:
            metrics.FLOOR_STEPS.inc(self.learner.learn(decode_forwarded(value)))
        else:
            self.learner.ledger.receive(shard, value)

    def _follow(self, rows: Records) -> None:
        by_shard = {shard: Records([], [], []) for shard in set(rows.shards)}
        for shard, key, value in zip(*rows, strict=True):
            if key != HEAD_KEY:
                by_shard[shard].add(shard, key, value)
            elif value:
                self.heads[shard] = head = decode_head(value)
                check_head(head, self._settings, self._layout)
                self._mail.note_read(shard, head.mail_position)
        self._note_backlog()
        for shard, records in by_shard.items():
            if records.keys:
                self.learner.ledger.follow(shard, records.keys, records.values)

    def _note_backlog(self) -> None:
        """A lone worker merges all input by time, and its model must not depend on timing."""
        if len(self.owned) < self._layout.shards:
            behind = [shard for shard, head in self.heads.items() if head.behind]
            self.learner.ledger.note_backlog(behind)

    def _is_behind(self) -> bool:
        return self.feed.lag() > BATCH

    def _positions(self) -> tuple[dict[int, int], dict[int, int]]:
        return self.feed.positions(), dict(self._mail.positions)

    def _next_heads(self) -> dict[int, Head]:
        positions, behind = self.feed.positions(), self._is_behind()
        heads = {}
        for shard in self.owned:
            last = self.heads.get(shard)
            tally = last.tally if last else Tally()
            heads[shard] = Head(
                settings=self._stored_settings,
                shards=self._layout.shards,
                topic_ids=self._layout.topic_ids,
                owned=self.owned,
                epoch=self._epoch,
                commit=last.commit + 1 if last else 1,
                positions=self._inherited_positions(last)
                | {n: positions[n] for n in self._layout.inputs_of(shard) if n in positions},
                mail_position=self._mail.positions[shard],
                behind=behind,
                tally=tally + self._tally if shard == self.owned[0] else tally,
                replay=self.replay,
            )
        return heads

    def _inherited_positions(self, last: Head | None) -> dict[int, int]:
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
        metrics.EVENTS.inc(self._tally.events)
        metrics.SKIPPED.inc(self._tally.skipped)
        metrics.DEAD_LETTERS.inc(self._tally.dead_letters)
        metrics.PUBLISHED.inc(sum(len(one.ids) + len(one.gone) for one in changes.vectors))
        for _, keys, values in (changes.private, changes.shared):
            metrics.STATE_BYTES.inc(sum(map(len, keys)) + sum(map(len, filter(None, values))))
        if self._dead_letters:
            reason = self._dead_letters[-1].reason
            log.warning("dead letters", count=len(self._dead_letters), last_reason=reason)
