"""Reads a copy of the state topics: the latest records of the checkpoints, and the journal."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise
from typing import Protocol

import numpy as np

from edgewake.core.native.byte_strings import ByteStrings
from edgewake.core.native.string_table import StringTable
from edgewake.core.native.structs import Array
from edgewake.core.protocol import Model, Ownership
from edgewake.core.records import Block, RecordColumns
from edgewake.schemas.stored.changelog import (
    BLOCK,
    ENTRY,
    decode_entries,
    numbered_key,
    unseal,
)
from edgewake.schemas.stored.manifest import Blocks, Journal, ShardManifest
from edgewake.worker.kafka.offsets import Partition
from edgewake.worker.kafka.topics import Topics

BATCH_BYTES, MOST_BLOCKS = 4 << 20, 64  # the model takes blocks at once up to either

_Batch = dict[int, bytes | None]  # stored blocks, by their numbers

_unpacker = ThreadPoolExecutor(1, "unpack")


class StateCopy(Protocol):
    """The latest value of each key in some state partitions."""

    def read(self, partition: Partition, key: bytes) -> bytes | None: ...

    def scan(self, partition: Partition) -> Iterator[tuple[list[bytes], list[bytes]]]:
        """Yield the records that are in no block, as format 1 stored them."""


class MissingRecord(Exception):
    """A block or an entry that a manifest names is not in the copy, or is damaged."""

    def __init__(self, partition: Partition, kind: bytes, number: int) -> None:
        name = "block" if kind == BLOCK else "journal record"
        where = f"partition {partition[1]} of {partition[0]}"
        super().__init__(f"{name} {number} of the state is missing or damaged in {where}")
        self.partition = partition


def named_blocks(topics: Topics, manifests: Mapping[int, ShardManifest]) -> dict[Partition, Blocks]:
    """Return the blocks that the manifests name in each state partition."""
    private = {(topics.changelog, shard): one.private for shard, one in manifests.items()}
    return private | {(topics.shared, shard): one.shared for shard, one in manifests.items()}


def ownership(
    manifests: Mapping[int, ShardManifest], shards: int, owned: tuple[int, ...]
) -> Ownership:
    """Keep the epoch only if one worker last wrote exactly these shards."""
    own = [manifests[shard] for shard in owned if shard in manifests]
    epoch = max((manifest.epoch for manifest in own), default=0)
    resumed = bool(own) and all(
        (manifest.owned, manifest.epoch) == (owned, epoch) for manifest in own
    )
    return Ownership(shards, owned, epoch if resumed else epoch + 1)


def read_payload(copy: StateCopy, partition: Partition, kind: bytes, number: int) -> memoryview:
    """Raises MissingRecord."""
    return _payload(partition, kind, number, copy.read(partition, numbered_key(kind, number)))


def _payload(partition: Partition, kind: bytes, number: int, value: bytes | None) -> memoryview:
    if (payload := unseal(numbered_key(kind, number), value)) is None:
        raise MissingRecord(partition, kind, number)
    return payload


def latest_records(
    copy: StateCopy, partition: Partition, blocks: Blocks
) -> Iterator[RecordColumns]:
    """Yield the latest record of each key that has one, in batches. Raises MissingRecord."""
    seen, shard = StringTable(), partition[1]
    batches = _read_backwards(copy, partition, blocks)
    unpacking = (_unpacker.submit(_unpack, partition, one, seen) for one in batches)
    for batch, _ in pairwise(chain(unpacking, [None])):  # the next is under way meanwhile
        assert batch
        yield batch.result()
    for keys, values in copy.scan(partition) if blocks.over_format_1 else ():
        records = RecordColumns.of([shard] * len(keys), keys, values)
        yield records.take(seen.find(records.keys) < 0)


def _read_backwards(copy: StateCopy, partition: Partition, blocks: Blocks) -> Iterator[_Batch]:
    batch: _Batch = {}
    size = 0
    for number in reversed(blocks.numbers):
        batch[number] = value = copy.read(partition, numbered_key(BLOCK, number))
        size += len(value or b"")
        if size >= BATCH_BYTES or len(batch) >= MOST_BLOCKS:
            yield batch
            batch, size = {}, 0
    yield batch


def _unpack(partition: Partition, batch: _Batch, seen: StringTable) -> RecordColumns:
    parts = []
    for number, value in batch.items():
        block = Block.read(partition[1], _payload(partition, BLOCK, number, value))
        if len(latest := _unseen(seen, block.keys)):
            parts.append(block.records().take(latest))
    records = RecordColumns.concatenate(parts)
    return records.take(records.values.sizes > 0)


def _unseen(seen: StringTable, keys: ByteStrings) -> Array:
    """Find the last place of each key that is not yet seen. New keys get rising slots."""
    top = seen.top
    slots, _ = seen.admit(keys.take(np.arange(len(keys.sizes))[::-1]))
    highest = np.maximum.accumulate(np.concatenate(([top - 1], slots[:-1])))
    return np.flatnonzero((slots > highest)[::-1])


def run_journal(model: Model, copy: StateCopy, topics: Topics, journal: Journal) -> Iterator[None]:
    """Give the model again all that it was given since the checkpoint. Raises MissingRecord."""
    partition = (topics.changelog, 0)
    payloads = (read_payload(copy, partition, ENTRY, number) for number in journal.numbers)
    for calls in decode_entries(payloads, model.event_type):
        for call in calls:
            if isinstance(call, int):
                model.train(call)
            else:
                model.apply(call)
            yield
        model.assume_published()
