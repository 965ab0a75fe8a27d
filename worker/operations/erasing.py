"""Erases nodes through a deployment's mailbox, after the input that waits has been learned."""

import time
from collections.abc import Sequence
from contextlib import closing

import structlog
from confluent_kafka import KafkaError, KafkaException

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.events import EdgeEvent
from edgewake.schemas.settings import Settings
from edgewake.schemas.stored.mailbox_records import ERASURES_KEY, encode_forwarded
from edgewake.schemas.stored.manifest import is_upgrade, recorded_settings
from edgewake.worker.kafka.clients import make_admin, make_producer
from edgewake.worker.kafka.offsets import OffsetReader, Partition
from edgewake.worker.kafka.retrying import PATIENCE, shutdown
from edgewake.worker.kafka.topics import Topics, describe
from edgewake.worker.state.backfill import unfinished_replay
from edgewake.worker.state.latest_manifests import read_deployment

log = structlog.get_logger()

HOPS = 2  # an event is forwarded to its src's home, and from there a message goes to each dst's
POLL_EVERY, LOG_EVERY = 0.1, 5.0


def erase_nodes(settings: Settings, role: str, ids: Sequence[str]) -> None:
    """Block until every worker has committed the erasures, or until `shutdown` is set.

    Raises EdgewakeError, which says whether they were sent.
    """
    admin = make_admin(settings)
    manifests = read_deployment(settings, admin)
    first = manifests[min(manifests)]
    topics = Topics.of(recorded_settings(first, settings))
    if first.settings["model"] != "edge":
        raise EdgewakeError("only the edge model can erase; replay an input without those ids")
    if first.replay and not first.replay.finished:
        raise unfinished_replay(settings.name)
    if is_upgrade(manifests.values()):
        raise EdgewakeError(f"{settings.name} must first be upgraded: start `run` of this release")
    found = describe(admin, [topics.input]).values()
    inputs = [(topics.input, partition.id) for one in found for partition in one.partitions]
    mailboxes = [(topics.mailbox, shard) for shard in range(first.shards)]
    events = [EdgeEvent(*((one, "") if role == "src" else ("", one)), 0, op="erase") for one in ids]
    with closing(OffsetReader(settings, "read_committed")) as reader:
        for partitions in (inputs, *[mailboxes] * HOPS):
            _wait_until_read(reader, partitions, "nothing was erased yet; run the command again")
        sent = _send(settings, topics.mailbox, events)
        pending = "the erasures were sent, and the workers will apply them when they run"
        _wait_until_read(reader, mailboxes[:1], pending, {mailboxes[0]: sent})
        for _ in range(HOPS):
            _wait_until_read(reader, mailboxes, pending)


def _send(settings: Settings, mailbox: str, events: list[EdgeEvent]) -> int:
    """Write to shard 0, whose position a lone worker stores in every commit. Return its end."""
    producer = make_producer(settings)
    outcomes: list[KafkaError | int] = []
    for value in encode_forwarded(events):
        producer.produce(
            mailbox,
            value,
            ERASURES_KEY,
            0,
            on_delivery=lambda error, message: outcomes.append(error or message.offset() or 0),
        )
        if len(producer) >= 100 and producer.flush(PATIENCE):
            break
    if producer.flush(PATIENCE):
        raise EdgewakeError(f"Kafka does not take records for {mailbox}; run the command again")
    for outcome in outcomes:
        if isinstance(outcome, KafkaError):
            raise KafkaException(outcome)
    return max(outcome for outcome in outcomes if isinstance(outcome, int)) + 1


def _wait_until_read(
    reader: OffsetReader,
    partitions: list[Partition],
    if_stopped: str,
    ends: dict[Partition, int] | None = None,
) -> None:
    """Wait until the group has committed all that the partitions hold now, or up to `ends`."""
    spans = reader.spans(partitions)
    ends = ends or {one: span.end for one, span in spans.items()}
    log_at = time.monotonic() + LOG_EVERY
    while True:
        at = {(one.topic, one.partition): one.offset for one in reader.committed(partitions)}
        if not (left := sum(max(ends[one] - at.get(one, spans[one].start), 0) for one in ends)):
            return
        if time.monotonic() >= log_at:
            log_at += LOG_EVERY
            log.info("waiting for the workers to read", topic=partitions[0][0], records=left)
        if shutdown.wait(POLL_EVERY):
            raise EdgewakeError(f"interrupted: {if_stopped}")
