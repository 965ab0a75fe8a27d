"""Reads a deployment's committed state from Kafka, beside its workers and without their disks."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, Message
from confluent_kafka.admin import AdminClient

from edgewake.core.protocol import Model
from edgewake.schemas.settings import Settings
from edgewake.schemas.stored.manifest import (
    MANIFEST_KEY,
    ShardManifest,
    decode_manifests,
    recorded_settings,
)
from edgewake.worker.kafka.offsets import OffsetReader, Partition, Span, partition_of, read_records
from edgewake.worker.kafka.topics import Topics
from edgewake.worker.model import make_model
from edgewake.worker.store.deployments import lost_state, read_deployment
from edgewake.worker.store.loading import (
    MissingRecord,
    latest_records,
    named_blocks,
    ownership,
    run_journal,
)

QUIET_TIMEOUT = 10.0


class CommittedState(NamedTuple):
    """Each shard's manifest, and all shards as one model; None if no pause between commits came.

    `unread` are the mailbox messages that had been sent by then, and not yet applied.
    """

    manifests: dict[int, ShardManifest]
    model: Model | None
    unread: Sequence[Message] = ()


class _Copy(dict[Partition, dict[bytes, bytes]]):
    """A `StateCopy` in memory."""

    def read(self, partition: Partition, key: bytes) -> bytes | None:
        return self[partition].get(key)

    def manifests(self, topics: Topics, shards: range) -> dict[int, ShardManifest]:
        return decode_manifests({k: self.read((topics.shared, k), MANIFEST_KEY) for k in shards})

    def scan(self, partition: Partition) -> Iterator[tuple[list[bytes], list[bytes]]]:
        loose = {key: value for key, value in self[partition].items() if key[:1] != b"\0"}
        yield list(loose), list(loose.values())


def read_committed(
    settings: Settings, admin: AdminClient, patience: float = QUIET_TIMEOUT, mailbox: bool = False
) -> CommittedState:
    """Load the whole state as of one moment, with the model settings that it records.

    Blocks while it reads all state, and for up to `patience` more. Raises EdgewakeError.
    """
    topics, manifests = Topics.of(settings), read_deployment(settings, admin)
    shards = range(manifests[min(manifests)].shards)
    starts = {(topic, shard): 0 for topic in (topics.changelog, topics.shared) for shard in shards}
    starts |= {one: blocks.offset for one, blocks in named_blocks(topics, manifests).items()}
    mailboxes = [(topics.mailbox, shard) for shard in shards if mailbox]
    copy = _Copy({partition: {} for partition in starts})
    for ends in _moments(settings, copy, starts, mailboxes, patience):
        manifests = copy.manifests(topics, shards)
        at = {(topics.mailbox, shard): one.mailbox_position for shard, one in manifests.items()}
        try:
            spans = {one: Span(at.get(one, 0), ends[one]) for one in mailboxes}
            unread = list(read_records(settings, spans))
            break
        except KafkaException as error:  # the owners have read and deleted them since
            if error.args[0].code() != KafkaError._AUTO_OFFSET_RESET:
                raise
    else:
        return CommittedState(manifests, None)

    first = manifests[min(manifests)]
    stored = recorded_settings(first, settings)
    model = make_model(stored, ownership(manifests, len(shards), tuple(shards)))
    model.erasures.topic = stored.topic, first.topic_ids[stored.topic]
    try:
        for partition, blocks in named_blocks(topics, manifests).items():
            for records in latest_records(copy, partition, blocks):
                model.load_records(records)
        model.finish_load()
        if 0 in manifests:
            deque(run_journal(model, copy, topics, manifests[0].journal), maxlen=0)
    except MissingRecord as missing:
        raise lost_state(str(missing)) from None
    return CommittedState(manifests, model, unread)


def _moments(
    settings: Settings,
    state: _Copy,
    starts: dict[Partition, int],
    others: list[Partition],
    patience: float,
) -> Iterator[dict[Partition, int]]:
    """Bring `state` up to one moment after another, and yield the ends of all partitions at each.

    It reads the bulk first and chooses a moment after, so that the cleaner takes no key unread.
    """
    with closing(OffsetReader(settings, "read_committed")) as reader:
        spans = reader.spans(partitions := list(starts))
    bulk = {one: Span(max(span.start, starts[one]), span.end) for one, span in spans.items()}
    reached = {partition: span.start for partition, span in bulk.items()}

    def take(messages: Iterator[Message]) -> None:
        for message in messages:
            partition, key = partition_of(message), message.key() or b""
            reached[partition] = (message.offset() or 0) + 1
            if (value := message.value()) is None:
                state[partition].pop(key, None)
            else:
                state[partition][key] = value

    take(read_records(settings, bulk, run_on=True))
    deadline = time.monotonic() + patience
    while ends := _between_commits(settings, partitions + others, deadline):
        take(read_records(settings, {one: Span(reached[one], ends[one]) for one in partitions}))
        yield ends


def _between_commits(
    settings: Settings, partitions: list[Partition], deadline: float
) -> dict[Partition, int] | None:
    """Find ends that cut no transaction: stable ends that the log has not grown past since."""
    with (
        closing(OffsetReader(settings, "read_committed")) as stable_reader,
        closing(OffsetReader(settings)) as reader,
    ):
        while time.monotonic() < deadline:
            if (stable := stable_reader.ends(partitions)) == reader.ends(partitions):
                return stable
            time.sleep(0.01)
    return None
