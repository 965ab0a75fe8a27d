"""Reads all that a task is fed: input, its mailboxes, and the shared rows of other shards."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import structlog
from confluent_kafka import Message, TopicPartition

from edgewake.schemas.errors import BadRecord, RegistryUnavailable
from edgewake.schemas.events import Event
from edgewake.schemas.settings import Settings
from edgewake.worker.clock import Clock
from edgewake.worker.input.decoders import open_decoder
from edgewake.worker.input.lag import Lag, measure_lag
from edgewake.worker.input.partition_buffers import PartitionBuffer, merge
from edgewake.worker.kafka.clients import make_consumer
from edgewake.worker.kafka.dead_letters import DeadLetter
from edgewake.worker.kafka.offsets import Partition, Span, consume_waiting, is_end

log = structlog.get_logger()

BATCH = 4_000
BUFFER_CAPACITY = 60_000
BACKLOG = 1_000  # new unread records at which a live partition holds the others back
REGISTRY_RETRY = 1.0


class Taken(NamedTuple):
    """Input records whose turn has come."""

    events: list[Event]
    dead_letters: list[DeadLetter]
    skipped: int


class Feed:
    """One consumer for it all, so that an idle worker blocks in one place.

    `inputs` gives each input partition's position and present end. If `bounded`, as in a replay,
    the feed stops at those ends and its order is the same on every run.
    """

    def __init__(
        self,
        settings: Settings,
        inputs: Mapping[int, Span],
        others: Mapping[Partition, int],
        bounded: bool,
        clock: Clock,
    ) -> None:
        self.timestamp = 0.0  # of the last batch's first record, in seconds
        self._topic = settings.topic
        self._decode = open_decoder(settings)
        self._bounded = bounded
        self._clock = clock
        self._buffers = {number: PartitionBuffer(*inputs[number]) for number in sorted(inputs)}
        self._first_ends = {number: span.end for number, span in inputs.items()}
        self._fetching: set[int] = set()
        self._retry_at = 0.0
        self._consumer = make_consumer(settings)
        self._consumer.incremental_assign([TopicPartition(*key, at) for key, at in others.items()])
        self._review_buffers()

    def read(self, timeout: float) -> list[Message]:
        """Decode arriving input into its buffers, and return the messages of other topics.

        Blocks for up to `timeout` if nothing has arrived. Raises KafkaException.
        """
        messages = consume_waiting(self._consumer, BATCH, timeout)
        topic = self._topic
        inputs = [message for message in messages if message.topic() == topic]
        others = []
        if len(inputs) < len(messages):
            others = [message for message in messages if message.topic() != topic]
        try:
            self._decode_all(inputs)
        except RegistryUnavailable as outage:  # each buffer is fetched again from where it stands
            log.warning("the schema registry does not answer; retrying", cause=str(outage))
            self._retry_at = self._clock.monotonic() + REGISTRY_RETRY
        self._review_buffers()
        return others

    def take(self) -> Taken:
        """Take the next events in time order, and the other records that lay among them."""
        buffers = list(self._buffers.values())
        events = merge(buffers, 2 * BATCH)
        rejects = [
            reject for buffer in buffers if buffer.rejects for reject in buffer.take_rejects()
        ]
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
        self._refresh_ends()
        return measure_lag(self._buffers.values(), self.timestamp, self._clock)

    def is_behind(self) -> bool:
        """Say whether more than one batch waits."""
        return self.lag().records > BATCH

    def close(self) -> None:
        self._consumer.close()

    def _decode_all(self, messages: list[Any]) -> None:
        buffers, decode, bounded = self._buffers, self._decode, self._bounded
        if messages and messages[0].error() is None:
            self.timestamp = messages[0].timestamp()[1] / 1000
        for message in messages:
            if message.error() is not None:
                if is_end(message):
                    self._reach_end(message.partition(), message.offset())
                continue
            number, offset = message.partition(), message.offset()
            buffer = buffers[number]
            if bounded and offset >= buffer.end:
                buffer.read_to = buffer.end
                continue
            try:
                event = decode(message)
            except BadRecord as bad:
                buffer.rejects.append((offset, DeadLetter(message, bad.reason, bad.setting)))
            else:
                if event is None:
                    buffer.rejects.append((offset, None))
                else:
                    buffer.events.append(event)
                    buffer.offsets.append(offset)
            buffer.read_to = offset + 1
            buffer.at_end = False

    def _reach_end(self, number: int, offset: int) -> None:
        """Step over the transaction markers and aborted records at a partition's end."""
        buffer = self._buffers[number]
        buffer.read_to = max(buffer.read_to, min(offset, buffer.end) if self._bounded else offset)
        buffer.at_end = not self._bounded

    def _refresh_ends(self) -> None:
        """Take the ends that the last fetches reported, which asks no broker."""
        for number, buffer in self._buffers.items():
            if not (self._bounded or buffer.at_end):
                partition = TopicPartition(self._topic, number)
                _, end = self._consumer.get_watermark_offsets(partition, cached=True) or (0, 0)
                buffer.end = max(buffer.end, end)

    def _review_buffers(self) -> None:
        """Note which buffers have more to come, and fetch for those that are not full."""
        backing_off = self._clock.monotonic() < self._retry_at
        self._refresh_ends()
        for number, buffer in self._buffers.items():
            inherited = buffer.read_to < self._first_ends[number]
            buffer.more = buffer.unread > (0 if inherited else BACKLOG)
            capacity = BUFFER_CAPACITY if number in self._fetching else BUFFER_CAPACITY // 4
            wanted = buffer.waiting < capacity and (buffer.more or not self._bounded)
            self._set_fetching(number, wanted and not backing_off)

    def _set_fetching(self, number: int, wanted: bool) -> None:
        if wanted == (number in self._fetching):
            return
        # Unlike pause and resume, this names the offset to go on from.
        partition = TopicPartition(self._topic, number, self._buffers[number].read_to)
        if wanted:
            self._consumer.incremental_assign([partition])
            self._fetching.add(number)
        else:
            self._consumer.incremental_unassign([partition])
            self._fetching.remove(number)
            self._buffers[number].at_end = False
