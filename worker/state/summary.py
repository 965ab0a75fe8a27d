"""Sums up a deployment's committed state, for `edgewake inspect`."""

from collections import Counter
from contextlib import closing
from typing import Any, NamedTuple

import msgspec

from edgewake.schemas.settings import Settings
from edgewake.schemas.stored.manifest import RecordCounts, ShardManifest
from edgewake.worker.kafka.offsets import OffsetReader
from edgewake.worker.kafka.topics import Topics


class Summary(NamedTuple):
    """The deployment's facts, its nodes and edges, and each partition's offset, end and lag."""

    facts: dict[str, Any]
    counts: dict[str, int]
    partitions: list[dict[str, int]]
    mailboxes: list[dict[str, int]]


def summarise(settings: Settings, manifests: dict[int, ShardManifest]) -> Summary:
    """Sum up what the manifests say, which includes no digest.

    Blocks while it asks Kafka for the partitions' ends. Raises KafkaException.
    """
    counts: Counter[str] = Counter()
    for manifest in manifests.values():
        counts.update(manifest.counts)
    first = manifests[min(manifests)]
    records = sum((manifest.record_counts for manifest in manifests.values()), RecordCounts())
    facts = {
        "name": settings.name,
        "topic": first.settings["topic"],
        "model": first.settings["model"],
        "shards": first.shards,
        "format": max(manifest.format for manifest in manifests.values()),
        "replay": first.replay and ("finished" if first.replay.finished else "unfinished"),
        **msgspec.structs.asdict(records),
        "digest": None,
    }
    inputs = {number: at for one in manifests.values() for number, at in one.positions.items()}
    mailboxes = {shard: manifest.mailbox_position for shard, manifest in manifests.items()}
    with closing(OffsetReader(settings, "read_committed")) as reader:
        return Summary(
            facts,
            dict(counts),
            _lags(reader, first.settings["topic"], inputs),
            _lags(reader, Topics.of(settings).mailbox, mailboxes),
        )


def _lags(reader: OffsetReader, topic: str, positions: dict[int, int]) -> list[dict[str, int]]:
    spans = reader.spans((topic, number) for number in sorted(positions))
    return [
        {"partition": n, "offset": positions[n], "end": end, "lag": end - positions[n]}
        for (_, n), (_, end) in spans.items()
    ]
