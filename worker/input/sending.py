"""Puts events on the input topic, in the flat form that needs no mapping."""

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, takewhile
from typing import Any

import msgspec
from confluent_kafka import KafkaError, Message
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from edgewake.schemas.decoding import CODECS, check_size
from edgewake.schemas.errors import BadRecord, EdgewakeError
from edgewake.schemas.events import EdgeEvent, Event, TupleEvent, first_home, own_fields, tags_apart
from edgewake.schemas.mapping import flat_text_field
from edgewake.schemas.settings import Settings
from edgewake.schemas.values import to_seconds
from edgewake.worker.input.decoders import FLAT_HEADER
from edgewake.worker.input.files.history import History
from edgewake.worker.kafka.clients import make_producer
from edgewake.worker.kafka.topics import create_topics, describe

MAX_UNCONFIRMED = 100_000

_dump = msgspec.json.Encoder().encode
_pack = msgspec.msgpack.Encoder().encode


def flat_events(events: Iterable[Event]) -> Iterator[Event]:
    """Yield the events as flat records can hold them: there, only a `tag` has tags."""
    for event in events:
        yield from tags_apart(event) if isinstance(event, EdgeEvent) else [event]


def encode_event(
    event: Event, settings: Settings | None = None, timed: bool = True
) -> tuple[bytes | None, bytes]:
    """Return the key, by which an event keeps its order among its node's, and the value.

    A tensor's events need `settings`, which name their fields. A value that is not `timed` leaves
    the time to the record's timestamp.
    """
    key = None
    fields: dict[str, Any]
    if isinstance(event, EdgeEvent):
        key = None if event.op == "erase" and not event.src else first_home(event).encode()
        fields = {name: value for name, value in own_fields(event).items() if value != ""}
        if event.op != "add":
            fields["op"] = event.op
    elif settings is None:
        raise TypeError("a tensor's event cannot be encoded without the settings")
    elif isinstance(event, TupleEvent):
        fields = dict(zip(settings.modes, event.ids, strict=True))
    else:
        fields = {flat_text_field(settings.text or ""): event.text}
    if timed:
        fields["ts"] = event.ts
    if event.weight != 1:
        fields["weight"] = event.weight
    return key, _pack(fields) if settings and settings.input_format == "msgpack" else _dump(fields)


def refuse_unwritable_format(settings: Settings) -> None:
    if settings.input_format not in CODECS:
        raise EdgewakeError(
            f"send cannot write {settings.input_format}, and JSON would break the topic's other "
            "readers; send to a topic of its own, with `input_format` json there"
        )


def refuse_unsendable(history: History, settings: Settings) -> None:
    """Raise EdgewakeError unless a worker would take every event."""
    try:
        to_seconds(history.last_ts, "s", time.time())
        for event in chain.from_iterable(history.batches()) if settings.text else ():
            check_size(encode_event(event, settings, history.timed)[1])
    except BadRecord as verdict:
        raise EdgewakeError(f"a worker would refuse an event, as {verdict}") from None


def ensure_input_topic(admin: AdminClient, topic: str, partitions: int) -> bool:
    """Create the topic if it is missing, and say whether it was."""
    if describe(admin, [topic]):
        return False
    create_topics(admin, [NewTopic(topic, partitions)])
    return True


def send_events(history: History, settings: Settings, report: Callable[[int], object]) -> None:
    """Send the events in order, and block until the brokers have confirmed every one.

    `report` gets the count confirmed so far. Raises EdgewakeError once a delivery has failed.
    """
    failures: list[KafkaError] = []

    def on_delivery(error: KafkaError | None, _message: Message) -> None:
        if error is not None:
            failures.append(error)

    producer = make_producer(
        settings, {"on_delivery": on_delivery, "delivery.report.only.error": True}
    )
    headers: Any = [FLAT_HEADER]
    sent = 0
    for events in takewhile(lambda _: not failures, history.batches()):
        for event in flat_events(events):
            key, value = encode_event(event, settings, history.timed)
            producer.produce(settings.topic, value, key, headers=headers)
        sent += len(events)
        producer.poll(0)
        while len(producer) > MAX_UNCONFIRMED:
            producer.poll(0.01)
        report(max(sent - len(producer), 0))
    while producer.flush(0.1):
        pass  # short waits let Ctrl-C through; librdkafka's delivery timeout ends them
    if failures:
        raise EdgewakeError(
            f"Kafka confirmed only {max(sent - len(failures), 0):,} of {history.total:,} events "
            f"for {settings.topic}: {failures[0].str()}; sending the file again would repeat those"
        )
    report(sent)
