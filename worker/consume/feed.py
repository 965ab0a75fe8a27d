"""Reads all that a task is fed: input, its mailboxes, and the shared rows of other shards."""

import math
import threading
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import structlog
from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from edgewake.schemas.erasures import Erasure, node_hash
from edgewake.schemas.errors import BadRecord, RegistryUnavailable
from edgewake.schemas.events import (
    Decoded,
    EdgeEvent,
    Event,
    Exploded,
    events_of,
    is_erasure,
    nodes_of,
    text_length,
)
from edgewake.schemas.settings import Settings
from edgewake.worker.consume.buffers import (
    ENTRY_BYTES,
    Lag,
    Leaders,
    PartitionBuffer,
    StuckPartitions,
    measure_lag,
    merge,
)
from edgewake.worker.consume.dead_letters import DeadLetter
from edgewake.worker.consume.decoders import MessageDecoder
from edgewake.worker.consume.event_filter import EventFilter
from edgewake.worker.kafka.clients import make_consumer, make_lazy_admin
from edgewake.worker.kafka.offsets import Partition, Span, consume_waiting, is_end
from edgewake.worker.observability import metrics
from edgewake.worker.schedule import Clock

log = structlog.get_logger()

BATCH = 4_000
AHEAD = 8  # batches, so that the merge seldom finds a buffer empty
BATCH_BYTES = 16 << 20
SLICE = 200  # records in hand at once: 100 MiB of the largest, and too few to start Python's GC
GATHER = 0.1  # seconds between batches, unless a commit is due: one costs more than its few events
BUFFER_BYTES = 16 << 20
ALL_BUFFERS_BYTES = 192 << 20
SHORT_IDS = 128  # characters, of src and dst together
BACKLOG = 1_000  # new unread records at which a live partition holds the others back
REGISTRY_RETRY = 1.0
REVIEW_EVERY = 1.0
SEE_CHECK = "`edgewake check` shows the records"

# librdkafka unpacks a whole fetch at once, and zstd can shrink records 5,000 times. A larger
# batch still comes, alone.
SMALL_FETCHES = {"fetch.max.bytes": 65_536}
NO_PRODUCING = {"message.max.bytes": 1_000}  # a producer's limit, which no fetch may be under


class Taken(NamedTuple):
    """Input records whose turn has come."""

    events: list[Event]
    dead_letters: list[DeadLetter]
    skipped: int


class Feed:
    """One consumer for it all, so that an idle worker blocks in one place.

    `inputs` gives each input partition's position and present end. If `bounded`, as in a replay,
    the feed stops at those ends and its order is the same on every run. `leaderless` names further
    partitions, whose positions could not be checked: they are reported, and not read.
    """

    def __init__(
        self,
        settings: Settings,
        inputs: Mapping[int, Span],
        others: Mapping[Partition, int],
        bounded: bool,
        clock: Clock,
        leaderless: Collection[int] = (),
        event_filter: EventFilter | None = None,
        topic_id: str = "",
        in_group: bool = False,
    ) -> None:
        self.timestamp = 0.0  # of the oldest record that was last taken, in seconds
        self._topic, self._topic_id, self._in_group = settings.topic, topic_id, in_group
        self._decoder = MessageDecoder(settings)
        self._explodes = bool(settings.explode)
        positions = {number: span.start for number, span in inputs.items()}
        idle = event_filter is None or event_filter.keeps_all_from(positions)
        self._bounded, self._filter = bounded, None if idle else event_filter
        self._clock = clock
        self._buffers = {number: PartitionBuffer(*inputs[number]) for number in sorted(inputs)}
        self._unopened = {number: PartitionBuffer(0) for number in leaderless}
        self._first_ends = {number: span.end for number, span in inputs.items()}
        self._capacity = min(BUFFER_BYTES, ALL_BUFFERS_BYTES // max(len(inputs), 1))
        self._fetching: dict[int, PartitionBuffer] = {}
        self._retry_at = self._gather_until = self._review_at = -math.inf
        self._erasures_waiting: set[int] = set()  # the `id` of each buffered event that has one
        self._leaders = Leaders(make_lazy_admin(settings), self._topic, leaderless)
        self._stuck = StuckPartitions(self._topic, clock)
        self._consumer = make_consumer(settings, NO_PRODUCING, SMALL_FETCHES)
        self._consumer.incremental_assign([TopicPartition(*key, at) for key, at in others.items()])
        self._steer_fetching()

    @property
    def premapped(self) -> int:
        """Count the records so far that `send` had mapped, where the settings map the others."""
        return self._decoder.premapped

    def read(self, timeout: float) -> list[Message]:
        """Decode arriving input into its buffers, and return the messages of other topics.

        Blocks for up to `timeout`: if nothing has arrived, or to let a few more records gather.
        Raises KafkaException.
        """
        if (early := self._gather_until - self._clock.monotonic()) > 0:
            if timeout <= 0:
                return []
            time.sleep(min(early, timeout))
            timeout -= early
        others: list[Message] = []
        try:
            self._read_batch(timeout, others)
        except RegistryUnavailable as outage:  # each buffer is fetched again from where it stands
            log.warning("the schema registry does not answer; retrying", cause=str(outage))
            self._retry_at = self._clock.monotonic() + REGISTRY_RETRY
            for number in list(self._fetching):
                self._stop_fetching(number)
        if self._clock.monotonic() >= self._review_at:
            self._review()
        self._steer_fetching()
        return others

    def read_ahead(self, enough: threading.Event) -> list[Message]:
        """`read` a few batches without waiting for any, unless `enough` is set first."""
        others = self.read(0)
        for _ in range(AHEAD):
            fewest = min((one.waiting for one in self._fetching.values()), default=0)
            if enough.is_set() or fewest * len(self._fetching) > AHEAD * BATCH:
                break
            others += self.read(0)
        return others

    def take(self, elsewhere: Callable[[], Mapping[int, int]] = dict) -> Taken:
        """Take the next events in time order, and the other records that lay among them.

        `elsewhere` gives the positions of other workers, which an erasure's record needs.
        """
        buffers = [one for one in self._buffers.values() if one.more or one.events or one.rejects]
        heads = self._heads() if self._erasures_waiting else {}
        events: list[Any] = merge(buffers, 2 * BATCH)
        if heads:
            self._record_erasures(events, heads, elsewhere)
        if self._explodes:
            events = [e for one in events for e in (one.events if type(one) is Exploded else [one])]
        rejects: list[DeadLetter | None] = []
        timestamps: list[float] = []
        for buffer in buffers:
            passed, stamps = buffer.release()
            rejects += passed
            timestamps += stamps
        if timestamps:
            self.timestamp = max(min(timestamps), 0)
        letters = [reject for reject in rejects if reject is not None]
        return Taken(events, letters, len(rejects) - len(letters))

    def positions(self) -> dict[int, int]:
        """The offset in each input partition below which every record has been taken."""
        return {
            number: min(buffer.position, buffer.rejects[0][0])
            if buffer.rejects
            else buffer.position
            for number, buffer in self._buffers.items()
        }

    def lag(self) -> Lag:
        records, seconds = measure_lag(self._buffers.values(), self.timestamp, self._clock)
        return Lag(records, max(seconds, self._stuck.longest_wait()))

    def is_behind(self) -> bool:
        """Say whether more than one batch waits, and can be read."""
        return sum(buffer.waiting + buffer.readable for buffer in self._buffers.values()) > BATCH

    def close(self) -> None:
        metrics.STUCK_PARTITIONS.set(0)
        self._consumer.close()

    def _heads(self) -> dict[int, tuple[list[Decoded], list[int]]]:
        """Copy each buffer's events, with their offsets and the one after them."""
        buffers = self._buffers.items()
        return {number: (list(one.events), [*one.offsets, one.read_to]) for number, one in buffers}

    def _record_erasures(
        self,
        taken: list[Decoded],
        heads: dict[int, tuple[list[Decoded], list[int]]],
        elsewhere: Callable[[], Mapping[int, int]],
    ) -> None:
        """Give each erasure the offsets below which events come before it."""
        if not any(id(one) in self._erasures_waiting for one in taken):
            return
        partition_of = {
            id(one): number
            for number, (events, _) in heads.items()
            for one in events[: len(events) - len(self._buffers[number].events)]
        }
        done = dict.fromkeys(heads, 0)
        for one in taken:
            number = partition_of[id(one)]
            if id(one) in self._erasures_waiting:
                self._erasures_waiting.remove(id(one))
                offsets = {**elsewhere(), **{n: heads[n][1][at] for n, at in done.items()}}
                for event in events_of(one):
                    if is_erasure(event):
                        where = self._topic, self._topic_id, offsets
                        event.erasure = Erasure(
                            node_hash(*nodes_of(event)[0]), *where, event.ts, number
                        )
            done[number] += 1

    def _read_batch(self, timeout: float, others: list[Message]) -> None:
        count = size = 0
        while count < BATCH and size < BATCH_BYTES:
            most = min(SLICE, BATCH - count)
            messages = consume_waiting(self._consumer, most, 0 if count else timeout)
            count += len(messages)
            size += sum(map(len, messages))
            inputs = [message for message in messages if message.topic() == self._topic]
            if len(inputs) < len(messages):
                others += [message for message in messages if message.topic() != self._topic]
            self._buffer_all(inputs)
            if len(messages) < most:
                if count:
                    self._gather_until = self._clock.monotonic() + GATHER
                return

    def _buffer_all(self, messages: list[Any]) -> None:
        """One flat loop, as a call for each record would cost a tenth of its time."""
        fetching, decode, bounded = self._fetching, self._decoder.decode, self._bounded
        passing, in_group = self._filter, self._in_group
        for message in messages:
            number, offset = message.partition(), message.offset()
            buffer = fetching.get(number)
            if message.error() is not None:
                if is_end(message) and buffer:
                    self._reach_end(buffer, offset)
                continue
            if buffer is None:
                continue
            if bounded and offset >= buffer.end:
                buffer.read_to = buffer.end
                continue
            timestamp = message.timestamp()[1] / 1000
            try:
                event = decode(message, timestamp)
            except BadRecord as bad:
                letter = DeadLetter(message, bad.reason, bad.setting)
                buffer.rejects.append((offset, timestamp, letter))
                self._note_large(number, offset, letter.size())
            else:
                if passing and event:
                    event = passing.apply(event, number, offset)
                if event is None:
                    buffer.rejects.append((offset, timestamp, None))
                else:
                    buffer.events.append(event)
                    buffer.offsets.append(offset)
                    buffer.timestamps.append(timestamp)
                    if (
                        type(event) is not EdgeEvent
                        or event.tags
                        or event.title
                        or len(event.src) + len(event.dst) > SHORT_IDS
                    ):
                        self._note_large(number, offset, _size(event))
                    if type(event) is not EdgeEvent or event.op != "add":
                        self._note_place(event, number, offset)
                    elif in_group:
                        event.place = number, offset
            buffer.read_to = offset + 1

    def _note_place(self, decoded: Decoded, number: int, offset: int) -> None:
        for event in events_of(decoded):
            if is_erasure(event):
                self._erasures_waiting.add(id(decoded))
            elif isinstance(event, EdgeEvent) and (self._in_group or event.op == "merge"):
                event.place = number, offset

    def _note_large(self, number: int, offset: int, size: int) -> None:
        """Stop at once when the buffer is full: its further records will be fetched again."""
        buffer = self._buffers[number]
        buffer.note_large(offset, size)
        if buffer.size >= self._capacity:
            self._stop_fetching(number)

    def _reach_end(self, buffer: PartitionBuffer, offset: int) -> None:
        """Step over the transaction markers and aborted records at a partition's end."""
        buffer.read_to = max(buffer.read_to, min(offset, buffer.end) if self._bounded else offset)
        buffer.stable_end = buffer.read_to

    def _refresh_end(self, number: int) -> None:
        """Take the end that the last fetch reported, which asks no broker."""
        if not self._bounded:
            buffer, partition = self._buffers[number], TopicPartition(self._topic, number)
            _, end = self._consumer.get_watermark_offsets(partition, cached=True) or (0, 0)
            buffer.end = max(buffer.end, end)

    def _review(self) -> None:
        """Look for stuck partitions. Raises KafkaException, for a restore, to open a new one."""
        self._review_at = self._clock.monotonic() + REVIEW_EVERY
        self._leaders.refresh()
        if returned := sorted(self._unopened.keys() - self._leaders.missing):
            cause = f"partitions {returned} of {self._topic} have a leader again"
            raise KafkaException(KafkaError(KafkaError._STATE, cause))
        for number in self._buffers:
            self._refresh_end(number)
        self._stuck.review(self._fetching | self._unopened, self._leaders.missing)

    def _steer_fetching(self) -> None:
        """Note which buffers have more to come, and fetch for those that are not full."""
        backing_off = self._clock.monotonic() < self._retry_at
        for number, buffer in self._buffers.items():
            if self._bounded:
                buffer.more = buffer.unread > 0
            elif buffer.at_end:
                buffer.more = False
            else:
                self._refresh_end(number)
                inherited = buffer.read_to < self._first_ends[number]
                buffer.more = buffer.readable > (0 if inherited else BACKLOG)
            done = self._bounded and not buffer.more
            if number in self._fetching:
                if done or buffer.size >= self._capacity:
                    self._stop_fetching(number)
            elif buffer.size < self._capacity // 4 and not (done or backing_off):
                self._start_fetching(number)

    def _start_fetching(self, number: int) -> None:
        """Unlike `resume`, an assignment names the offset to go on from."""
        self._fetching[number] = buffer = self._buffers[number]
        self._consumer.incremental_assign([TopicPartition(self._topic, number, buffer.read_to)])

    def _stop_fetching(self, number: int) -> None:
        self._consumer.incremental_unassign([TopicPartition(self._topic, number)])
        self._fetching.pop(number).stable_end = -1


def _size(decoded: Decoded) -> int:
    if isinstance(decoded, Exploded):
        return sum(ENTRY_BYTES + text_length(event) for event in decoded.events)
    return text_length(decoded)
