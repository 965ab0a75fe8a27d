"""Produces events at a steady rate or at once, and reads vectors as any consumer would."""

import itertools
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing

import msgspec
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from benchmarks.speed.timed_deployment import Deployment
from edgewake.schemas.vectors import Packed, decode_vector

TICK = 0.002
BATCH = 10_000

Record = tuple[bytes, bytes]


class Click(msgspec.Struct, gc=False):
    src: str
    dst: str
    ts: float


def encode(events: Iterable[tuple[str, str, float]]) -> Iterator[Record]:
    """JSON events, keyed by src."""
    dump = msgspec.json.Encoder().encode
    return ((src.encode(), dump(Click(src, dst, ts))) for src, dst, ts in events)


def pour(deployment: Deployment, records: Iterable[Record]) -> None:
    """Produce records as fast as the broker takes them."""
    producer = _producer(deployment, linger_ms=50)
    produce, topic = producer.produce, deployment.topic
    for count, (key, value) in enumerate(records):
        produce(topic, value, key)
        if not count % 200_000:
            producer.flush()
    producer.flush()


def open_reader(brokers: str, topics: Iterable[str], *, from_start: bool) -> Consumer:
    """Return a consumer that reports the end of each partition, and any record that it missed."""
    consumer = Consumer(
        {
            "bootstrap.servers": brokers,
            "group.id": uuid.uuid4().hex,
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "error",
            "isolation.level": "read_committed",
            "fetch.queue.backoff.ms": 10,
            "fetch.wait.max.ms": 100,
        }
    )
    partitions = [TopicPartition(name, n) for name in topics for n in _partitions(consumer, name)]
    for partition in partitions:
        partition.offset = consumer.get_watermark_offsets(partition, 30)[0 if from_start else 1]
    consumer.assign(partitions)
    return consumer


def read_all(brokers: str, topic: str) -> Iterator[list[Message]]:
    """Yield a topic's committed records in batches."""
    with closing(open_reader(brokers, [topic], from_start=True)) as consumer:
        unread = _partitions(consumer, topic)
        while unread:
            messages = consumer.consume(BATCH, 0.05)
            records = [message for message in messages if message.error() is None]
            if len(records) < len(messages):
                unread -= {ended(message) for message in messages if message.error()}
            yield records


def read_vectors(deployment: Deployment) -> Iterator[Packed]:
    """Yield each key's last record."""
    latest = {}
    for messages in read_all(deployment.brokers, deployment.output):
        latest.update((message.key(), message.value()) for message in messages)
    return (decode_vector("msgpack", value) for value in latest.values() if value)


class Traffic:
    """A producer to a deployment's input, and a reader of its output from now on."""

    def __init__(self, deployment: Deployment, *, from_start: bool = False) -> None:
        self._topic = deployment.topic
        self._producer = _producer(deployment, linger_ms=5)
        self._reader = open_reader(deployment.brokers, [deployment.output], from_start=from_start)
        time.sleep(1)  # a new producer holds its records for half a second, until it has an id

    def pace(self, records: Iterable[Record], rate: float) -> Iterator[tuple[int, list[Message]]]:
        """Produce record n at n / rate seconds from now.

        Every few milliseconds, yield the number produced so far and the vectors read since.
        """
        produce, topic, unsent = self._producer.produce, self._topic, iter(records)
        began, sent = time.monotonic(), 0
        while True:
            due = int((time.monotonic() - began) * rate) + 1
            for key, value in itertools.islice(unsent, due - sent):
                produce(topic, value, key)
                sent += 1
            self._producer.poll(0)
            yield sent, self.read()
            if sent < due:
                return

    def read(self, timeout: float = TICK) -> list[Message]:
        return [one for one in self._reader.consume(BATCH, timeout) if one.error() is None]

    def close(self) -> None:
        self._producer.flush()
        self._reader.close()


def _producer(deployment: Deployment, linger_ms: int) -> Producer:
    producer = Producer(
        {
            "bootstrap.servers": deployment.brokers,
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
            "linger.ms": linger_ms,
            "queue.buffering.max.messages": 0,
            "socket.nagle.disable": True,
        }
    )
    producer.list_topics(deployment.topic, 30)
    return producer


def _partitions(consumer: Consumer, topic: str) -> set[int]:
    found = consumer.list_topics(topic, 30).topics[topic]
    if found.error:
        raise KafkaException(found.error)
    return set(found.partitions)


def ended(message: Message) -> int:
    """Return the partition whose end a message marks. Raises KafkaException for other errors."""
    if message.error().code() != KafkaError._PARTITION_EOF:
        raise KafkaException(message.error())
    return message.partition()
