"""`edgewake send`: puts events on the input topic, in the flat form that needs no mapping."""

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import click
import structlog
from confluent_kafka import KafkaError
from confluent_kafka.cimpl import NewTopic

from edgewake.schemas.decoding import CODECS, check_size
from edgewake.schemas.errors import BadRecord, EdgewakeError
from edgewake.schemas.events import EdgeEvent, Event, TupleEvent, first_home, own_fields, tags_apart
from edgewake.schemas.mapping import flat_text_field
from edgewake.schemas.settings import DeploymentSettings, InputSettings, ModelSettings, Settings
from edgewake.schemas.values import to_seconds
from edgewake.worker.consume.decoders import FLAT_HEADER
from edgewake.worker.kafka.clients import make_admin, make_producer
from edgewake.worker.kafka.topics import create_topics, describe
from edgewake.worker.tools.cli.options import EVENT_FILES, FILES_HELP, with_settings
from edgewake.worker.tools.files.history import FileHistory, read_history
from edgewake.worker.tools.terminal import show_progress

log = structlog.get_logger()


MAX_UNCONFIRMED = 100_000


@click.command(epilog=FILES_HELP)
@click.argument("file", nargs=-1, required=True, type=EVENT_FILES)
@click.option(
    "--partitions",
    type=click.IntRange(1, 1024),
    default=1,
    show_default=True,
    help="The partition count, if the input topic has to be created.",
)
@with_settings(DeploymentSettings, InputSettings, ModelSettings)
def send(settings: Settings, file: tuple[Path, ...], partitions: int) -> None:
    """Put the events of FILE on the input topic, in time order, or none if any row is bad."""
    if settings.input_format not in CODECS:
        raise EdgewakeError(
            f"send cannot write {settings.input_format}, and JSON would break the topic's other "
            "readers; send to a topic of its own, with `input_format` json there"
        )
    with read_history(file, settings) as history:
        refuse_unsendable(history, settings)
        if not describe(admin := make_admin(settings), [settings.topic]):
            create_topics(admin, [NewTopic(settings.topic, partitions)])
            log.info("created the input topic", topic=settings.topic, partitions=partitions)
        with show_progress("sending") as report:
            send_events(history, settings, report)
    click.echo(f"Sent {history.total:,} events to {settings.topic}.")


def flat_events(events: Iterable[Event]) -> Iterator[Event]:
    """Yield the events as flat records can hold them: there, only a `tag` has tags."""
    for event in events:
        yield from tags_apart(event) if isinstance(event, EdgeEvent) else [event]


def encode_event(
    event: Event, settings: Settings, timed: bool = True
) -> tuple[bytes | None, bytes]:
    """Return the key, by which an event keeps its order among its node's, and the value.

    A value that is not `timed` leaves the time to the record's timestamp.
    """
    key = None
    fields: dict[str, Any]
    if isinstance(event, EdgeEvent):
        key = None if event.op == "erase" and not event.src else first_home(event).encode()
        fields = {name: value for name, value in own_fields(event).items() if value != ""}
        if event.op != "add":
            fields["op"] = event.op
    elif isinstance(event, TupleEvent):
        fields = dict(zip(settings.modes, event.ids, strict=True))
        if event.erases:
            fields = {"op": "erase", event.erases: fields[event.erases]}
    else:
        fields = {flat_text_field(settings.text or ""): event.text}
    if timed:
        fields["ts"] = event.ts
    if event.weight != 1:
        fields["weight"] = event.weight
    return key, CODECS[settings.input_format].encode(fields)


def refuse_unsendable(history: FileHistory, settings: Settings) -> None:
    """Raise EdgewakeError unless a worker would take every event."""
    try:
        to_seconds(history.last_ts, "s", time.time())
        for event in chain.from_iterable(history.batches()) if settings.text else ():
            check_size(encode_event(event, settings, history.timed)[1])
    except BadRecord as verdict:
        raise EdgewakeError(f"a worker would refuse an event, as {verdict}") from None


def send_events(
    history: FileHistory, settings: Settings, report: Callable[[int, int], None]
) -> None:
    """Send the events in order, and block until the brokers have confirmed every one.

    `report` gets the count confirmed so far. Raises EdgewakeError once a delivery has failed.
    """
    failures: list[KafkaError] = []
    fixed = {"on_delivery": lambda e, _: failures.append(e), "delivery.report.only.error": True}
    producer = make_producer(settings, fixed)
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
        report(max(sent - len(producer), 0), history.total)
    while producer.flush(0.1):
        pass  # short waits let Ctrl-C through; librdkafka's delivery timeout ends them
    if failures:
        raise EdgewakeError(
            f"Kafka confirmed only {max(sent - len(failures), 0):,} of {history.total:,} events "
            f"for {settings.topic}: {failures[0].str()}; sending the file again would repeat those"
        )
    report(sent, history.total)
