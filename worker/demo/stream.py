"""Feeds events to a worker in this process, and reads its vectors back as they are published."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

from confluent_kafka import OFFSET_BEGINNING, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.events import Event
from edgewake.schemas.settings import Settings
from edgewake.schemas.stored.manifest import RecordCounts
from edgewake.worker.input.sending import encode_event
from edgewake.worker.kafka.clients import CONNECT_TIMEOUT, make_consumer, make_producer
from edgewake.worker.kafka.offsets import OffsetReader, is_end, partition_of, read_leaders
from edgewake.worker.kafka.retrying import retry
from edgewake.worker.output.published import Published
from edgewake.worker.runtime.loop import Worker

# The built-in broker drops all but a partition's last 5 MiB, so the feeder may not run ahead.
BURST_EVENTS = 2_000
BURST_BYTES = 1 << 20


def feed(
    worker: Worker, settings: Settings, events: Sequence[Event], report: Callable[[int, int], None]
) -> None:
    """Send bursts of events, each once the worker has committed the one before."""
    producer = make_producer(settings)
    retry("reach the input topic", partial(producer.list_topics, settings.topic))
    sent = 0
    while sent < len(events):
        sent += _send_burst(producer, settings, events[sent : sent + BURST_EVENTS])
        while (record_counts := _committed(worker)).events + record_counts.dead_letters < sent:
            worker.step()
        report(sent, len(events))
    worker.flush()


@contextmanager
def reading_back(settings: Settings, admin: AdminClient, topic: str) -> Iterator[Published]:
    """Follow the output topic in a thread. On leaving, wait until it has been read to its end."""
    published, finish = Published(settings.output_format), threading.Event()
    numbers = retry("describe the output topic", partial(read_leaders, admin, topic))
    reached = {(topic, number): 0 for number in numbers}

    def follow() -> None:
        with closing(make_consumer(settings)) as consumer:
            consumer.assign([TopicPartition(*one, OFFSET_BEGINNING) for one in reached])
            while not finish.is_set() or any(reached[one] < end for one, end in ends.items()):
                for message in consumer.consume(1_000, 0.05):
                    if message.error() is None:
                        published.add([message])
                    elif is_end(message):
                        reached[partition_of(message)] = message.offset() or 0

    ends = dict(reached)
    with ThreadPoolExecutor(1) as pool:
        follower = pool.submit(follow)
        try:
            yield published
            with closing(OffsetReader(settings)) as reader:
                ends |= reader.ends(ends)
        finally:
            finish.set()
        follower.result()


def _send_burst(producer: Producer, settings: Settings, events: Sequence[Event]) -> int:
    failures = []
    count = size = 0
    while count < len(events) and size < BURST_BYTES:
        key, value = encode_event(events[count], settings)
        producer.produce(settings.topic, value, key, on_delivery=lambda e, _: failures.append(e))
        count, size = count + 1, size + len(value)
    if producer.flush(3 * CONNECT_TIMEOUT) or any(failures):
        raise EdgewakeError(f"Kafka at {settings.brokers} does not take the demo's events")
    return count


def _committed(worker: Worker) -> RecordCounts:
    manifests = worker.task.manifests.latest.values() if worker.task else ()
    return sum((manifest.record_counts for manifest in manifests), RecordCounts())
