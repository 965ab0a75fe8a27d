"""Feeds events to a worker in this process."""

from collections.abc import Callable, Sequence
from functools import partial

from confluent_kafka import Producer

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.events import Event
from edgewake.schemas.settings import Settings
from edgewake.schemas.stored.manifest import RecordCounts
from edgewake.worker.input.sending import encode_event, flat_events
from edgewake.worker.kafka.clients import CONNECT_TIMEOUT, make_producer
from edgewake.worker.kafka.retrying import retry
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
    events, sent = list(flat_events(events)), 0
    while sent < len(events):
        sent += _send_burst(producer, settings, events[sent : sent + BURST_EVENTS])
        while (record_counts := _committed(worker)).events + record_counts.dead_letters < sent:
            worker.step()
        report(sent, len(events))
    worker.flush()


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
