"""Reads a deployment's latest manifests from Kafka, and checks that they still hold."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import structlog
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.settings import OutputSettings, Settings
from edgewake.schemas.stored.manifest import (
    MANIFEST_KEY,
    ShardManifest,
    check_settings,
    decode_manifests,
)
from edgewake.worker.kafka.clients import is_refusal, make_admin, retry
from edgewake.worker.kafka.offsets import OffsetReader, Partition, Span, partition_of, read_records
from edgewake.worker.kafka.topics import Layout, Topics, describe, partitions_of

log = structlog.get_logger()

START_ANEW = "backfill under a new `name`"
FIRST_TAIL = 4  # offsets: a commit ends with its manifest and its marker


def read_deployment(settings: Settings, admin: AdminClient) -> dict[int, ShardManifest]:
    """Return a deployment's manifests. Raises EdgewakeError if it has none."""
    shared = Topics.of(settings).shared
    if not (found := describe(admin, [shared])):
        raise EdgewakeError(f"there is no deployment {settings.name} on {settings.brokers}")
    if not (manifests := read_manifests(settings, len(found[shared].partitions))):
        raise EdgewakeError(f"deployment {settings.name} has committed nothing yet")
    return manifests


def find_manifests(settings: Settings, admin: AdminClient) -> dict[int, ShardManifest]:
    """Return a deployment's manifests, or none if its topic is missing."""
    found = describe(admin, [Topics.of(settings).shared])
    return read_manifests(settings, len(partitions_of(found))) if found else {}


def with_own_output(settings: Settings) -> Settings | None:
    """Fill in the output settings from the deployment's manifest; None if it has yet to write one.

    Settings that were given stay. All stay if the login may not read the manifest, or if there is
    an output topic and no state. Blocks while it reads. Raises EdgewakeError.
    """
    admin, topics = make_admin(settings), Topics.of(settings)
    try:
        if not describe(admin, [topics.shared]):
            return settings if describe(admin, topics.outputs) else None
        if not (manifest := read_manifests(settings, 1).get(0)):
            return None
    except KafkaException as error:
        if not is_refusal(error.args[0]):
            raise
        return settings
    unset = OutputSettings.model_fields.keys() - settings.model_fields_set
    return settings.model_copy(update={one: manifest.settings[one] for one in unset})


def other_deployments(settings: Settings, admin: AdminClient) -> dict[str, ShardManifest]:
    """Return a manifest of each other deployment on the cluster that this login may read."""
    names = set(retry("list the topics", lambda timeout: admin.list_topics(timeout=timeout)).topics)
    others = [name.removesuffix("-shared") for name in names if name.endswith("-shared")]
    others = sorted(one for one in others if one != settings.name and f"{one}-mailbox" in names)

    def read(name: str) -> ShardManifest | None:
        with suppress(KafkaException, EdgewakeError):  # forbidden, or being deleted
            return read_manifests(settings.model_copy(update={"name": name}), 1, patience=0).get(0)
        return None

    with ThreadPoolExecutor(8) as pool:
        return {name: one for name, one in zip(others, pool.map(read, others), strict=True) if one}


def read_manifests(
    settings: Settings, shards: int, patience: float | None = None
) -> dict[int, ShardManifest]:
    """Return the last committed manifest of each shard that has one."""
    shared = Topics.of(settings).shared
    with closing(OffsetReader(settings, "read_committed", patience)) as reader:
        spans = reader.spans((shared, shard) for shard in range(shards))
    return latest_manifests(settings, spans)


def latest_manifests(settings: Settings, spans: dict[Partition, Span]) -> dict[int, ShardManifest]:
    """Look in ever longer tails of partitions of the shared topic, up to their stable ends.

    Blocks while it reads. Raises KafkaException or EdgewakeError.
    """
    values: dict[int, bytes | None] = {}
    tail = FIRST_TAIL
    while spans:
        tails = {one: Span(max(start, end - tail), end) for one, (start, end) in spans.items()}
        for message in read_records(settings, tails, run_on=True):
            if message.key() == MANIFEST_KEY:
                values[partition_of(message)[1]] = message.value()
        spans = {
            one: span for one, span in spans.items() if one[1] not in values and tails[one] != span
        }
        tail *= 16
    return decode_manifests(values)


def check_manifest(manifest: ShardManifest, settings: Settings, layout: Layout) -> None:
    """Raise EdgewakeError unless the manifest fits these settings and these very topics."""
    check_settings(manifest, settings)
    if manifest.shards != layout.shards:
        raise EdgewakeError(
            f"deployment {settings.name} was made with {manifest.shards} shards, "
            f"not {layout.shards}; {START_ANEW}"
        )
    for topic in layout.topics.sharded:
        if not layout.has(topic, manifest.topic_ids[topic]):
            raise EdgewakeError(f"topic {topic} was recreated, and its records lost; {START_ANEW}")
    if (lost := lost_outputs([manifest], layout)) and not settings.republish:
        raise EdgewakeError(
            f"topic {min(lost)} was recreated, and its records lost; start once with --republish "
            f"to publish every vector again, or {START_ANEW}"
        )
    for topic, output in manifest.outputs.items():
        if (
            layout.has(topic, output.topic_id)
            and output.partitions != layout.output_partitions[topic]
        ):
            raise EdgewakeError(f"{topic} gained partitions while workers started; start again")


def lost_outputs(manifests: Iterable[ShardManifest | None], layout: Layout) -> dict[str, str]:
    """Return the ids of output topics that were deleted since the shards last published in full."""
    return {
        topic: manifest.topic_ids[topic]
        for manifest in filter(None, manifests)
        for topic in layout.topics.outputs
        if not layout.has(topic, manifest.topic_ids[topic])
    }


def publishes_lists(
    manifests: Mapping[int, ShardManifest], owned: tuple[int, ...], settings: Settings
) -> bool:
    """Go by the setting if it is given, or else as the deployment has so far."""
    if settings.model != "edge" or settings.preset == "paper":
        return False
    if settings.publish_lists is not None:
        return settings.publish_lists
    known = [manifests[shard] for shard in owned if shard in manifests] or manifests.values()
    return any(one.publish_lists for one in known) if known else settings.output_format != "connect"


def fields_have_changed(manifests: Iterable[ShardManifest | None], seen: int, lists: bool) -> bool:
    """Say whether some nodes of the shards were published with other fields than these."""
    known = filter(None, manifests)
    return any((one.published_seen, one.publish_lists) != (seen, lists) for one in known)


def lost_state(cause: str) -> EdgewakeError:
    return EdgewakeError(
        f"{cause}; start a worker whose state folder still has it, which writes it to Kafka "
        f"again, or {START_ANEW}"
    )


def resume_input(
    settings: Settings,
    layout: Layout,
    partition: int,
    manifest: ShardManifest | None,
    committed: Mapping[int, int],
    span: Span,
) -> int:
    """Return the offset to read from. The manifest is the truth; the group's offset must agree."""
    topic = settings.topic
    where = f"partition {partition} of {topic}"
    if manifest and not layout.has(topic, manifest.topic_ids[topic]):
        _gap(settings, f"the input topic {topic} was recreated", "read it from its start")
        return span.start
    position = manifest.positions.get(partition) if manifest else None
    if manifest is None and partition in committed:
        _refuse_stateless_group(settings, committed[partition], where)
    if committed.get(partition, position) != position:
        stored = "holds nothing of it" if position is None else f"is at {position}"
        _gap(
            settings,
            f"group {settings.name} has offset {committed[partition]} for {where} but the state "
            f"{stored}: the offsets were reset from outside",
            "go on from the group's offset (or put that offset back)",
        )
        position = committed[partition]
    if position is None:
        return span.start
    return within(settings, where, position, span)


def within(settings: Settings, where: str, position: int, span: Span) -> int:
    """Return the position if the partition still has it."""
    if position < span.start:
        lost = f"offsets {position} to {span.start - 1} of {where} were deleted before being read"
        _gap(settings, f"{lost}, most likely by retention", "skip them")
    elif position > span.end:
        _gap(
            settings, f"{where} ends at {span.end}, before offset {position}", "go on from its end"
        )
    return min(max(position, span.start), span.end)


def _refuse_stateless_group(settings: Settings, offset: int, where: str) -> None:
    if not settings.accept_gap:
        raise EdgewakeError(
            f"group {settings.name} has offset {offset} for {where} but no state, as when its "
            "topics were deleted; run `edgewake delete` and start again to learn from the start. "
            "With --accept-gap, an empty model would go on from that offset"
        )


def _gap(settings: Settings, cause: str, way_on: str) -> None:
    if not settings.accept_gap:
        raise EdgewakeError(f"{cause}; start once with --accept-gap to {way_on}, or {START_ANEW}")
    log.warning("accepting a gap", cause=cause)
