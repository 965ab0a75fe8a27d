"""Packs a model's records into blocks, and back.

    block = records u4 | sizes of the keys u2 | keys | zstd(sizes of the values u4 | values)

Keys are not compressed, so that a restore can pass over a block that later ones have replaced.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import zstandard

from edgewake.core.native.byte_strings import ByteStrings, join
from edgewake.core.record_columns import RecordColumns

BLOCK_BYTES = 400 << 10  # and one more record, which stays under 512 KiB
RECORD_OVERHEAD = 6


def pack_blocks(parts: list[RecordColumns]) -> Iterator[tuple[int, bytes]]:
    """Yield each block with its shard. The records of a shard keep their order."""
    records = RecordColumns.concatenate(parts)
    if not len(records.shards):
        return
    records = records.take(np.argsort(records.shards, kind="stable"))
    filled = np.cumsum(records.keys.sizes + records.values.sizes + RECORD_OVERHEAD) // BLOCK_BYTES
    cuts = np.flatnonzero(np.diff(records.shards) | np.diff(filled)) + 1
    compressor = zstandard.ZstdCompressor(level=1)
    for start, end in pairwise([0, *cuts.tolist(), len(filled)]):
        shards, keys, values = records.take(slice(start, end))
        body = values.sizes.astype("<u4").tobytes() + join(values).data.data
        header = (end - start).to_bytes(4, "little") + keys.sizes.astype("<u2").tobytes()
        yield int(shards[0]), b"".join((header, join(keys).data.data, compressor.compress(body)))


class Block(NamedTuple):
    """A block whose keys have been read."""

    shard: int
    keys: ByteStrings
    body: memoryview

    @classmethod
    def read(cls, shard: int, payload: memoryview) -> "Block":
        count = int.from_bytes(payload[:4], "little")
        sizes = np.frombuffer(payload, "<u2", count, 4)
        start = 4 + sizes.nbytes
        text = np.frombuffer(payload, np.uint8, int(sizes.sum()), start).copy()
        return cls(shard, ByteStrings.packed(text, sizes), payload[start + len(text) :])

    def records(self) -> RecordColumns:
        count, body = len(self.keys.sizes), zstandard.decompress(self.body)
        sizes = np.frombuffer(body, "<u4", count)
        data = np.frombuffer(body, np.uint8, offset=sizes.nbytes).copy()
        shards = np.full(count, self.shard, np.int32)
        return RecordColumns(shards, self.keys, ByteStrings.packed(data, sizes))
