"""A model in memory for one set of shards: consume, apply, train in the gap, commit."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from confluent_kafka import Message

from edgewake.core import EdgeModel, TensorModel
from edgewake.core.protocol import BeforeKernel, Model
from edgewake.schemas.events import Event
from edgewake.schemas.settings import Settings
from edgewake.schemas.stored.mailbox import ERASURES_KEY
from edgewake.schemas.stored.manifest import RecordCounts
from edgewake.worker.backfill import HistoryFeed
from edgewake.worker.commit import Commits, GroupOffsets, Purpose, UncommittedInput
from edgewake.worker.consume.dead_letters import BadShareGuard
from edgewake.worker.consume.event_filter import EventFilter, time_range
from edgewake.worker.consume.feed import Feed
from edgewake.worker.group.peers import Follower, Mailboxes
from edgewake.worker.kafka.offsets import Partition, is_end
from edgewake.worker.kafka.topics import Layout
from edgewake.worker.observability import metrics
from edgewake.worker.observability.fit import LiveFit
from edgewake.worker.observability.quality import LiveQuality, Quality
from edgewake.worker.publish.transaction import TransactionalProducer
from edgewake.worker.publish.vectors import most_record_bytes
from edgewake.worker.schedule import Clock, CommitSchedule, CommitSize
from edgewake.worker.store.checkpoints import Checkpoints
from edgewake.worker.store.disk import Disk
from edgewake.worker.store.manifests import Manifests, Progress
from edgewake.worker.store.restore import Start

GAP_SLICE = 1_000  # steps: about a millisecond
LARGE_BATCH = 1_000  # events, which take long enough to be worth a second thread

_reader = ThreadPoolExecutor(1, "read-ahead")


class Task:
    """Training changes memory, so after an exception a task is closed and another restored.

    Only a commit that fails can be tried again, through `commits`.
    """

    def __init__(
        self,
        settings: Settings,
        layout: Layout,
        disk: Disk,
        model: Model,
        start: Start,
        size: CommitSize,
        clock: Clock,
    ) -> None:
        self.model, self.owned = model, start.ownership.owned
        self.manifests = manifests = Manifests(settings, layout, start)
        self.checkpoints = checkpoints = Checkpoints(layout, disk, start, model)
        self.journal = checkpoints.journal
        self.current_at = clock.time()  # when the model was last known to match Kafka
        self._mailbox, self._clock = layout.topics.mailbox, clock
        self._size, self._vector_bytes = size, most_record_bytes(settings, start.lists)
        self._mailboxes = mailboxes = Mailboxes(start.mailboxes, model.replica)
        self._follower = Follower(layout, disk, manifests, mailboxes)
        followed = self._follower.partitions
        others = {partition: disk.stored_offsets[partition].offset for partition in followed}
        others |= {(self._mailbox, shard): at for shard, at in mailboxes.positions.items()}
        self.feed = self._open_feed(settings, layout, start, others)
        self._schedule = CommitSchedule(
            settings.commit_interval, bool(followed), layout.tombstone_retention, clock
        )
        offsets = GroupOffsets(layout.topics, self._schedule.idle_interval, clock)
        parts = model, checkpoints, manifests, mailboxes, offsets, disk
        self.commits = Commits(settings, layout.topics, *parts, clock)
        self._guard = BadShareGuard(settings, start.manifests.values())
        self._uncommitted = UncommittedInput()
        self._committed_positions: object = None
        self._busy = self._budget_spent = False
        self._routes = bool(followed) or settings.undirected
        self._quality: LiveQuality | LiveFit | None = None
        if isinstance(model, EdgeModel):
            self._quality = LiveQuality(settings.seed, model)
        elif isinstance(model, TensorModel):
            self._quality = LiveFit(model, clock.monotonic)
        self._read_ahead: list[Message] | None = None
        self._follower.note_backlog()
        if start.unpublished:
            model.republish()

    def _open_feed(
        self, settings: Settings, layout: Layout, start: Start, others: dict[Partition, int]
    ) -> Feed:
        topic_id, clock = layout.topic_ids[settings.topic], self._clock
        passing = EventFilter(settings, topic_id, start.erasures, time_range(start.replay))
        if start.history and start.replay:
            counts = [manifest.record_counts for manifest in start.manifests.values()]
            done = sum(counts, -start.replay.inherited) if counts else RecordCounts()
            return HistoryFeed(settings, start.history, done, others, clock, passing)
        where = start.inputs, others, self.replaying
        in_group = bool(self._follower.partitions)
        return Feed(settings, *where, clock, start.leaderless, passing, topic_id, in_group)

    @property
    def replaying(self) -> bool:
        return self.manifests.replaying

    def consume(self) -> list[Message]:
        """Buffer the input that has arrived, and return the mailbox's and shared topic's messages.

        Blocks for up to a tenth of a second if the last turn had no work. Raises KafkaException.
        """
        if (messages := self._read_ahead) is not None:
            self._read_ahead = None
            return messages
        return self.feed.read(0 if self._busy else self._schedule.longest_wait())

    def apply(self, messages: list[Message]) -> bool:
        """Apply what `consume` returned, then the buffered input. Say if there was any of either.

        Raises EdgewakeError if nearly all input is bad, and DiskCorrupt or KafkaException.
        """
        if messages:
            self._apply_from_group(messages)
        self._busy = (not self._mailboxes.holds_input() and self._apply_input()) or bool(messages)
        if self.replaying:
            self.model.hold_vectors(self.feed.lag().records > 0)
        return self._busy

    def train_in_gap(self) -> None:
        """Spend a slice of the gap's budget. A replay has no gaps, and a checkpoint uses them."""
        if self.replaying:
            return
        if self.checkpoints.is_copying:
            if self._positions() == self._committed_positions:  # the model is as it was committed
                self.checkpoints.copy_ahead()
            return
        steps = 0
        if not self._budget_spent:
            with self.journal.recording(GAP_SLICE):  # even one that takes no step may draw a number
                steps = self.model.train(GAP_SLICE)
        self._busy, self._budget_spent = steps > 0, steps < GAP_SLICE
        metrics.GAP_STEPS.inc(steps)

    def commit(self, producer: TransactionalProducer, generation: Any, purpose: Purpose) -> None:
        """Store the state and publish the vectors, or send again a commit that did not land.

        Blocks until Kafka answers. Raises KafkaException or DiskCorrupt.
        """
        began, now, size = self._clock.monotonic(), self._clock.time(), self._uncommitted_bytes()
        if not self.commits.attempts:
            positions, records = self._positions(), self._uncommitted
            must = purpose is not Purpose.ROUTINE or self._must_be_full(positions)
            full = self._schedule.next_is_full(records.counts.events, must)
            self._committed_positions, self._uncommitted = positions, UncommittedInput()
            counts = records.counts, self.model.counts()
            progress = Progress(*positions, self.is_behind(), *counts, self._guard.proven)
            self.commits.draft(progress, records, purpose, full)
        self.commits.send(producer, generation)
        self.current_at = now
        self._follower.note_backlog()
        self._schedule.note_commit(began)
        if size:
            self._size.note_commit(size, self._clock.monotonic() - began)

    def commit_is_due(self) -> bool:
        return self._schedule.is_due(self)

    def is_at_limit(self) -> bool:
        """Say whether the next commit has all that it may carry."""
        return self._uncommitted_bytes() >= self._size.most_bytes

    def has_uncommitted_work(self) -> bool:
        return self._is_unsettled() or self.checkpoints.has_work(self._clock.time())

    def can_stop(self) -> bool:
        """Say whether nothing is left that should not wait for the next start."""
        return not self._is_unsettled() and self.checkpoints.can_stop()

    def left_to_publish(self) -> int:
        """Count the nodes that a new or deleted output topic has yet to get."""
        return self.model.dirty().to_republish

    def quality(self) -> Quality:
        return self._quality.read() if self._quality else Quality()

    def has_read_all(self) -> bool:
        """Say whether no input waits, and nothing in the mailboxes that was there at the start."""
        return not (self.feed.lag().records or self._mailboxes.holds_input())

    def is_behind(self) -> bool:
        return self.feed.is_behind()

    def close(self) -> None:
        """Let go of the consumer and the model's memory."""
        if not self.is_closed:
            self.feed.close()
            del self.model, self.checkpoints, self.commits
            del self._mailboxes, self._follower, self._quality

    @property
    def is_closed(self) -> bool:
        return not hasattr(self, "model")

    def _apply_input(self) -> bool:
        taken = self.feed.take(self.manifests.positions)
        if not any(taken):
            return False
        if not isinstance(self.feed, HistoryFeed):  # whose records were judged as they were copied
            self._guard.count(len(taken.events), taken.dead_letters, self.feed.premapped)
        self._uncommitted.add(taken, self.feed.timestamp)
        events = self._mailboxes.forward(taken.events) if self._routes else taken.events
        with self._reading_ahead(len(events) >= LARGE_BATCH) as start_reading:
            self._apply(events, start_reading)
        return True

    def _apply(self, events: list[Event], before_kernel: BeforeKernel = None) -> None:
        if not events:
            return
        if self._quality:
            self._quality.observe(events)
        self._budget_spent = False
        with self.journal.recording(events):
            metrics.FLOOR_STEPS.inc(self.model.apply(events, before_kernel))

    @contextmanager
    def _reading_ahead(self, wanted: bool) -> Iterator[BeforeKernel]:
        """Yield a call that starts to decode the next batch, for while kernels release the GIL."""
        reading: list[Future[list[Message]]] = []
        applied = threading.Event()

        def start() -> None:
            if wanted and not reading:
                reading.append(_reader.submit(self.feed.read_ahead, applied))

        try:
            yield start
        finally:
            applied.set()
            self._read_ahead = reading[0].result() if reading else None

    def _apply_from_group(self, messages: list[Message]) -> None:
        mailbox: list[Message] = []
        shared: list[Message] = []
        for message in messages:
            if message.error() is None or is_end(message):
                (mailbox if message.topic() == self._mailbox else shared).append(message)
        if shared or any(one.error() is None and one.key() != ERASURES_KEY for one in mailbox):
            self.journal.is_whole = self._budget_spent = False
        self._mailboxes.read(mailbox, self._apply)
        self._follower.apply(shared, self._clock.time())

    def _positions(self) -> tuple[dict[int, int], dict[int, int], bool]:
        inputs = self.feed.positions() | self.manifests.handed_over
        return inputs, dict(self._mailboxes.positions), self.left_to_publish() > 0

    def _must_be_full(self, positions: object) -> bool:
        """SGD steps wait for a later commit only while more input keeps coming."""
        is_idle = positions == self._committed_positions
        return is_idle or self.replaying or self.is_at_limit() or self.checkpoints.needs_steps

    def _is_unsettled(self) -> bool:
        return self._positions() != self._committed_positions or self.model.unsettled()

    def _uncommitted_bytes(self) -> int:
        dirty, journal = self.model.dirty(), self.journal
        stored = journal.pending_bytes if journal.is_whole else dirty.record_bytes
        return stored + dirty.vectors * self._vector_bytes + self._uncommitted.dead_letter_bytes
