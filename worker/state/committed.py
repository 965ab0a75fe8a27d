"""Reads a deployment's committed state from Kafka, beside its workers and without their disks."""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from confluent_kafka import Message
from confluent_kafka.admin import AdminClient

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import Settings
from edgewake.schemas.stored.manifest import MANIFEST_KEY, ShardManifest, decode_manifest
from edgewake.worker.kafka.offsets import OffsetReader, Partition, Span, partition_of, read_records
from edgewake.worker.kafka.topics import Topics, describe
from edgewake.worker.models.factory import make_learner
from edgewake.worker.models.learner import Learner
from edgewake.worker.state.positions import ownership

QUIET_TIMEOUT = 10.0


class Snapshot(NamedTuple):
    """Each shard's manifest, and all shards as one model; None if no pause between commits came."""

    manifests: dict[int, ShardManifest]
    learner: Learner | None

    def recorded_settings(self, given: Settings) -> Settings:
        """The given settings, with those that the state records laid over them."""
        return given.model_copy(update=self.manifests[min(self.manifests)].settings)


def read_manifests(settings: Settings, shards: int) -> dict[int, ShardManifest]:
    """Return the last committed manifest of each shard that has one."""
    shared = Topics.of(settings).shared
    with closing(OffsetReader(settings, "read_committed")) as reader:
        spans = reader.spans((shared, shard) for shard in range(shards))
    values = {
        partition_of(message)[1]: message.value()
        for message in read_records(settings, spans, run_on=True)
        if message.key() == MANIFEST_KEY
    }
    return {shard: decode_manifest(value) for shard, value in sorted(values.items()) if value}


def read_snapshot(settings: Settings, admin: AdminClient) -> Snapshot:
    """Load the whole state as of one moment, with the model settings that it records.

    Blocks while it reads all state, and for up to QUIET_TIMEOUT more. Raises EdgewakeError.
    """
    topics = Topics.of(settings)
    found = describe(admin, [topics.shared])
    if not found:
        raise EdgewakeError(f"there is no deployment {settings.name} on {settings.brokers}")
    shards = range(len(found[topics.shared].partitions))
    partitions = [(topic, shard) for topic in (topics.changelog, topics.shared) for shard in shards]
    stored_records = _read_state(settings, partitions)
    if stored_records is None:
        return Snapshot(read_manifests(settings, len(shards)), None)

    values = {
        shard: stored_records[topics.shared, shard].pop(MANIFEST_KEY, None) for shard in shards
    }
    manifests = {shard: decode_manifest(value) for shard, value in values.items() if value}
    if not manifests:
        raise EdgewakeError(f"deployment {settings.name} has committed nothing yet")

    stored = Snapshot(manifests, None).recorded_settings(settings)
    learner = make_learner(stored, ownership(manifests, len(shards), tuple(shards)))
    for (_, shard), records in stored_records.items():
        if records:
            learner.state.load(shard, list(records), list(records.values()))
        records.clear()
    learner.state.finish_load()
    return Snapshot(manifests, learner)


def _read_state(
    settings: Settings, partitions: list[Partition]
) -> dict[Partition, dict[bytes, bytes]] | None:
    """Read the bulk first and choose the moment after, so that the cleaner takes no key unread."""
    with closing(OffsetReader(settings, "read_committed")) as reader:
        bulk = reader.spans(partitions)
    state: dict[Partition, dict[bytes, bytes]] = {partition: {} for partition in partitions}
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
    if (ends := _between_commits(settings, partitions)) is None:
        return None
    take(read_records(settings, {one: Span(reached[one], ends[one]) for one in partitions}))
    return state


def _between_commits(
    settings: Settings, partitions: list[Partition]
) -> dict[Partition, int] | None:
    """Find ends that cut no transaction: stable ends that the log has not grown past since."""
    deadline = time.monotonic() + QUIET_TIMEOUT
    with (
        closing(OffsetReader(settings, "read_committed")) as stable_reader,
        closing(OffsetReader(settings)) as reader,
    ):
        while time.monotonic() < deadline:
            if (stable := stable_reader.ends(partitions)) == reader.ends(partitions):
                return stable
            time.sleep(0.01)
    return None
