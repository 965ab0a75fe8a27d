"""Reads a deployment's committed state from Kafka, beside its workers and without their disks."""

import time
from contextlib import closing
from typing import NamedTuple

from confluent_kafka import IsolationLevel, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.schemas.state import HEAD_KEY, Head, decode_head
from edgewake.worker.clients import CONNECT_TIMEOUT
from edgewake.worker.learner import Learner
from edgewake.worker.models import make_learner
from edgewake.worker.offsets import Partition, Probe, Span, partition_of, read_patiently
from edgewake.worker.positions import ownership
from edgewake.worker.topics import Topics, describe

QUIET_PATIENCE = 10.0


class Snapshot(NamedTuple):
    """Each shard's head, and all shards as one model; None if no pause between commits came."""

    heads: dict[int, Head]
    learner: Learner | None


def read_heads(settings: Settings, shards: int) -> dict[int, Head]:
    """Return the last committed head of each shard that has one."""
    shared = Topics.of(settings).shared
    with closing(Probe(settings, "read_committed")) as probe:
        spans = probe.spans((shared, shard) for shard in range(shards))
    values = {
        partition_of(message)[1]: message.value()
        for message in read_patiently(settings, spans)
        if message.key() == HEAD_KEY
    }
    return {shard: decode_head(value) for shard, value in sorted(values.items()) if value}


def read_snapshot(settings: Settings, admin: AdminClient) -> Snapshot:
    """Load the whole state as of one moment, with the model settings that it records."""
    topics = Topics.of(settings)
    found = describe(admin, [topics.shared])
    if not found:
        raise EdgewakeError(f"there is no deployment {settings.name} on {settings.brokers}")
    shards = range(len(found[topics.shared].partitions))
    partitions = [(topic, shard) for topic in (topics.changelog, topics.shared) for shard in shards]
    spans = _between_commits(admin, partitions)
    if spans is None:
        return Snapshot(read_heads(settings, len(shards)), None)

    state: dict[Partition, dict[bytes, bytes]] = {partition: {} for partition in partitions}
    for message in read_patiently(settings, spans):
        records, key, value = state[partition_of(message)], message.key() or b"", message.value()
        if value is None:
            records.pop(key, None)
        else:
            records[key] = value
    values = {shard: state[topics.shared, shard].pop(HEAD_KEY, None) for shard in shards}
    heads = {shard: decode_head(value) for shard, value in values.items() if value}
    if not heads:
        raise EdgewakeError(f"deployment {settings.name} has committed nothing yet")

    stored = settings.model_copy(update=heads[min(heads)].settings)
    learner = make_learner(stored, ownership(heads, len(shards), tuple(shards)))
    for (_, shard), records in state.items():
        if records:
            learner.ledger.load(shard, list(records), list(records.values()))
        records.clear()
    learner.ledger.finish_load()
    return Snapshot(heads, learner)


def _between_commits(
    admin: AdminClient, partitions: list[Partition]
) -> dict[Partition, Span] | None:
    """Find ends that cut no transaction: stable ends that the log has not grown past since."""

    def ask(spec: OffsetSpec, isolation: IsolationLevel) -> dict[Partition, int]:
        asked = {TopicPartition(*partition): spec for partition in partitions}
        answers = admin.list_offsets(
            asked, isolation_level=isolation, request_timeout=CONNECT_TIMEOUT
        )
        return {(one.topic, one.partition): answers[one].result().offset for one in answers}

    starts = ask(OffsetSpec.earliest(), IsolationLevel.READ_UNCOMMITTED)
    deadline = time.monotonic() + QUIET_PATIENCE
    while time.monotonic() < deadline:
        stable = ask(OffsetSpec.latest(), IsolationLevel.READ_COMMITTED)
        if stable == ask(OffsetSpec.latest(), IsolationLevel.READ_UNCOMMITTED):
            return {partition: Span(starts[partition], end) for partition, end in stable.items()}
        time.sleep(0.01)
    return None
