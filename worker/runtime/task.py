"""A model in memory for one set of shards: consume, apply, train in the gap, commit."""

from collections.abc import Mapping
from typing import Any

from confluent_kafka import Message, TopicPartition

from edgewake.schemas.settings import Settings
from edgewake.schemas.stored.manifest import MANIFEST_KEY, ShardManifest, encode_manifest
from edgewake.worker.clock import Clock
from edgewake.worker.input.feed import Feed
from edgewake.worker.kafka.dead_letters import BadShareGuard
from edgewake.worker.kafka.offsets import is_end
from edgewake.worker.kafka.topics import Layout
from edgewake.worker.kafka.transaction import CommitBatch, TransactionalProducer
from edgewake.worker.models.learner import Learner
from edgewake.worker.observability import metrics
from edgewake.worker.output.vector_records import vector_records
from edgewake.worker.runtime.commit_schedule import CommitSchedule
from edgewake.worker.runtime.follower import Follower
from edgewake.worker.runtime.mailbox import Mailboxes
from edgewake.worker.runtime.manifests import Manifests
from edgewake.worker.runtime.uncommitted import UncommittedInput
from edgewake.worker.state.backfill import REPLAYING
from edgewake.worker.state.disk import Disk, StoredOffset
from edgewake.worker.state.restore import Start

GAP_SLICE = 1_000  # steps: about a millisecond


class Task:
    """Training changes memory, so after any exception a task is closed and another restored."""

    def __init__(
        self,
        settings: Settings,
        layout: Layout,
        disk: Disk,
        learner: Learner,
        start: Start,
        clock: Clock,
    ) -> None:
        self.learner = learner
        self.owned = start.ownership.owned
        self.manifests = Manifests(settings, layout, start)
        self.current_at = clock.time()  # when the model was last known to match Kafka
        self._settings, self._topics, self._disk, self._clock = settings, layout.topics, disk, clock
        self._mailboxes = Mailboxes(start.mailboxes)
        self._follower = Follower(layout, self.owned, disk, self.manifests, self._mailboxes, clock)
        followed = self._follower.partitions
        others = {partition: disk.stored_offsets[partition].offset for partition in followed}
        others |= {(self._topics.mailbox, k): at for k, at in self._mailboxes.positions.items()}
        self.feed = Feed(settings, start.inputs, others, self.replaying, clock, start.leaderless)
        self._schedule = CommitSchedule(
            settings.commit_interval, bool(followed), layout.tombstone_retention, clock
        )
        self._guard = BadShareGuard(settings, start.manifests.values())
        self.manifests.proven_mapping = self._guard.proven
        self._uncommitted = UncommittedInput()
        self._committed_positions: object = None
        self._busy = False
        self._follower.note_backlog(learner.state)

    @property
    def replaying(self) -> bool:
        return self.manifests.replay is not None and not self.manifests.replay.finished

    def consume(self) -> list[Message]:
        """Buffer the input that has arrived, and return the mailbox's and shared topic's messages.

        Blocks for up to a tenth of a second if the last turn had no work. Raises KafkaException.
        """
        return self.feed.read(0 if self._busy else self._schedule.longest_wait())

    def apply(self, messages: list[Message]) -> bool:
        """Apply what `consume` returned, then the buffered input. Say if there was any of either.

        Raises EdgewakeError if nearly all input is bad, and DiskCorrupt or KafkaException.
        """
        if messages:
            self._apply_from_group(messages)
        self._busy = (not self._mailboxes.holds_input() and self._apply_input()) or bool(messages)
        return self._busy

    def train_in_gap(self) -> None:
        """Spend a slice of the gap's budget. A replay has no gaps."""
        if not self.replaying:
            steps = self.learner.state.train(GAP_SLICE)
            metrics.GAP_STEPS.inc(steps)
            self._busy = steps > 0

    def commit(self, producer: TransactionalProducer, generation: Any, hurry: bool = False) -> None:
        """Checkpoint the state and publish the vectors in one transaction; then write the disk.

        Blocks until Kafka answers. Raises KafkaException or DiskCorrupt.
        """
        began, now, topics = self._clock.monotonic(), self._clock.time(), self._topics
        uncommitted = self._uncommitted
        changes = self.learner.state.changes(hurry)
        manifests = self.manifests.draft(*self._positions(), self.is_behind(), uncommitted.counts)
        for shard, manifest in manifests.items():
            changes.shared.add(shard, MANIFEST_KEY, encode_manifest(manifest))
        checkpoint = {topics.changelog: changes.private, topics.shared: changes.shared}
        outgoing = self._mailboxes.collect(changes.mail)
        vectors = [vector_records(self._settings, one) for one in changes.vectors]
        sharded = checkpoint | {topics.mailbox: outgoing}
        batch = CommitBatch(sharded, vectors, uncommitted.dead_letters, self._group_offsets())

        ends = producer.commit(batch, generation)

        own = [(topic, shard) for topic in checkpoint for shard in self.owned]
        before = self._disk.stored_offsets
        reached = {one: StoredOffset(ends.get(one, before[one].offset), now) for one in own}
        self._disk.write(checkpoint, reached)

        mailbox_ends = {k: end for (topic, k), end in ends.items() if topic == topics.mailbox}
        self._mailboxes.note_sent(outgoing, mailbox_ends)
        self.manifests.latest |= manifests
        self._follower.note_backlog(self.learner.state)
        self._schedule.note_commit(began)
        self._committed_positions, self.current_at = self._positions(), now
        self._uncommitted = UncommittedInput()
        uncommitted.report_commit(changes, self._clock.monotonic() - began, self._clock.time())

    def commit_is_due(self) -> bool:
        return self._schedule.is_due(self)

    def dirty_bytes(self) -> int:
        return self.learner.state.dirty_bytes() + self._uncommitted.dead_letter_bytes

    def has_uncommitted_work(self) -> bool:
        return self._positions() != self._committed_positions or self.learner.state.unsettled()

    def is_behind(self) -> bool:
        return self.feed.is_behind()

    def is_untouched(self, manifests: Mapping[int, ShardManifest]) -> bool:
        """Say whether these manifests are the ones that this task last wrote."""
        return self._committed_positions is not None and all(
            manifests.get(shard) == self.manifests.latest[shard] for shard in self.owned
        )

    def close(self) -> None:
        """Let go of the consumer and the model's memory."""
        if hasattr(self, "learner"):
            self.feed.close()
            self._committed_positions = None
            del self.learner

    def _apply_input(self) -> bool:
        taken = self.feed.take()
        if not any(taken):
            return False
        self._guard.count(len(taken.events), taken.dead_letters, self.feed.premapped)
        self.manifests.proven_mapping = self._guard.proven
        self._uncommitted.add(taken, self.feed.timestamp)
        here, elsewhere = self.learner.route(taken.events)
        self._mailboxes.forward(elsewhere)
        if here:
            metrics.FLOOR_STEPS.inc(self.learner.learn(here))
        return True

    def _apply_from_group(self, messages: list[Message]) -> None:
        mailbox: list[Message] = []
        shared: list[Message] = []
        for message in messages:
            if message.error() is None or is_end(message):
                (mailbox if message.topic() == self._topics.mailbox else shared).append(message)
        self._mailboxes.apply(mailbox, self.learner)
        self._follower.apply(shared, self.learner.state)

    def _positions(self) -> tuple[dict[int, int], dict[int, int]]:
        return self.feed.positions(), dict(self._mailboxes.positions)

    def _group_offsets(self) -> list[TopicPartition]:
        """Every position, moved or not: a commit with no offsets would not be fenced."""
        topics = (self._topics.input, self._topics.mailbox)
        note = REPLAYING if self.replaying else ""
        return [
            TopicPartition(topic, number, offset, note)
            for topic, offsets in zip(topics, self._positions(), strict=True)
            for number, offset in offsets.items()
        ]
