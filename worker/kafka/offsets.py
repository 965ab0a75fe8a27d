"""Asks Kafka for offsets, and reads partitions up to them."""

import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import structlog
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.worker.kafka.clients import is_refusal, make_consumer

log = structlog.get_logger()

QUERY_TIMEOUT = 5.0
RETRY_PAUSE = 0.05
READ_TIMEOUT = 30.0
READ_BATCH = 10_000

Partition = tuple[str, int]


class Span(NamedTuple):
    """A partition's first offset, and the one after its last."""

    start: int
    end: int


class OffsetReader:
    """Asks for offsets. Each question blocks for some seconds at most, or raises KafkaException.

    By default an end includes open transactions, so reading up to it waits for their outcome.
    """

    def __init__(self, settings: Settings, isolation: str = "read_uncommitted") -> None:
        self._consumer = make_consumer(settings, {"isolation.level": isolation})

    def spans(self, partitions: Iterable[Partition]) -> dict[Partition, Span]:
        self._consumer.poll(0)  # serves logs and errors, which would pile up
        return {partition: self._span(partition) for partition in partitions}

    def committed(self, partitions: Iterable[Partition]) -> list[TopicPartition]:
        """Return the group's offsets, for the partitions that have one."""
        asked = [TopicPartition(*partition) for partition in partitions]
        try:
            answers = self._consumer.committed(asked, QUERY_TIMEOUT) if asked else []
        except KafkaException:
            # If the group is forbidden, the question only times out, and the cause waits here.
            while (message := self._consumer.poll(0)) is not None:
                is_end(message)
            raise
        return [answer for answer in _checked(answers) if answer.offset >= 0]

    def offsets_at(self, partitions: Iterable[Partition], seconds: float) -> dict[Partition, int]:
        """Return the first offset stamped at or after a time, for the partitions that have one."""
        asked = [TopicPartition(*partition, int(seconds * 1000)) for partition in partitions]
        answers = _checked(self._consumer.offsets_for_times(asked, QUERY_TIMEOUT))
        return {(one.topic, one.partition): one.offset for one in answers if one.offset >= 0}

    def close(self) -> None:
        self._consumer.close()

    def _span(self, partition: Partition) -> Span:
        """Ask again while a new partition has no leader yet, or is missing from cached metadata."""
        deadline = time.monotonic() + QUERY_TIMEOUT
        while True:
            try:
                if watermarks := self._consumer.get_watermark_offsets(
                    TopicPartition(*partition), QUERY_TIMEOUT
                ):
                    return Span(*watermarks)
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
            except KafkaException as error:
                if is_refusal(error.args[0]) or time.monotonic() > deadline:
                    raise
            time.sleep(RETRY_PAUSE)
            self._consumer.list_topics(partition[0], QUERY_TIMEOUT)


def _checked(answers: list[TopicPartition]) -> list[TopicPartition]:
    for answer in answers:
        if answer.error:
            raise KafkaException(answer.error)
    return answers


def read_spans(
    settings: Settings, spans: Mapping[Partition, Span], run_on: bool = False
) -> Iterator[tuple[list[Message], dict[Partition, int]]]:
    """Yield the committed records within the spans in batches, each with the offsets reached.

    It yields ten times a second or more, also with nothing to show, until every end is reached.
    With `run_on` it goes past each end until no more is there. Only that shows every key of a
    compacted topic in use, where the cleaner may replace an unread record by one past the end.
    """
    reached = {partition: span.start for partition, span in spans.items()}
    limits = {partition: sys.maxsize if run_on else span.end for partition, span in spans.items()}
    unread = {partition for partition, span in spans.items() if span.start < span.end}
    if not unread:
        return
    consumer = make_consumer(settings, {"fetch.wait.max.ms": 10})
    try:
        consumer.assign([TopicPartition(*partition, reached[partition]) for partition in unread])
        while unread:
            records = []
            for message in consumer.consume(READ_BATCH, 0.05):
                partition = partition_of(message)
                offset = message.offset() or 0
                if message.error() is None:
                    if offset < limits[partition]:
                        records.append(message)
                    reached[partition] = min(offset + 1, limits[partition])
                elif is_end(message):  # the last offsets may be markers, aborted or compacted away
                    if offset >= spans[partition].end:
                        limits[partition] = min(offset, limits[partition])
                    reached[partition] = min(offset, limits[partition])
            done = [partition for partition in unread if reached[partition] == limits[partition]]
            if done:
                consumer.incremental_unassign([TopicPartition(*partition) for partition in done])
                unread.difference_update(done)
            yield records, reached
    finally:
        consumer.close()


def read_records(
    settings: Settings, spans: Mapping[Partition, Span], run_on: bool = False
) -> Iterator[Message]:
    """Yield the spans' committed records. Raises EdgewakeError if the broker stops sending."""
    before, deadline = -1, 0.0
    for messages, reached in read_spans(settings, spans, run_on):
        yield from messages
        if sum(reached.values()) != before:
            before, deadline = sum(reached.values()), time.monotonic() + READ_TIMEOUT
        elif time.monotonic() > deadline:
            raise EdgewakeError(f"Kafka at {settings.brokers} stopped sending records; try again")


def partition_of(message: Message) -> Partition:
    return message.topic() or "", message.partition() or 0


def is_end(message: Message) -> bool:
    """For a message that carries an error: say whether it only marks the end of a partition.

    Raises KafkaException for an error that the consumer will not get over by itself.
    """
    error = message.error()
    if error is None or error.code() == KafkaError._PARTITION_EOF:
        return error is not None
    if error.code() == KafkaError._AUTO_OFFSET_RESET or error.fatal() or is_refusal(error):
        raise KafkaException(error)
    log.warning("Kafka reports trouble", cause=error.str())
    return False


def consume_waiting(consumer: Consumer, most: int, timeout: float) -> list[Message]:
    """Wait for a first message only; `consume` alone would wait for a full batch."""
    if messages := consumer.consume(most, 0):
        return messages
    first = consumer.poll(timeout) if timeout > 0 else None
    return [] if first is None else [first, *consumer.consume(most, 0.001)]
