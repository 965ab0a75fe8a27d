"""State records in bulk, with no Python object for each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgewake.core.native.byte_strings import ByteStrings, join
from edgewake.core.native.structs import Array


class RecordColumns(NamedTuple):
    """An empty value deletes its key. If a key repeats, its last record holds."""

    shards: Array
    keys: ByteStrings
    values: ByteStrings

    @classmethod
    def of(
        cls, shards: Sequence[int], keys: Sequence[bytes], values: Sequence[bytes | None]
    ) -> "RecordColumns":
        strings = ByteStrings.of_bytes([value or b"" for value in values])
        return cls(np.array(shards, np.int32), ByteStrings.of_bytes(keys), strings)

    @classmethod
    def deleting(cls, shards: Array, keys: ByteStrings) -> "RecordColumns":
        return cls(shards, keys, ByteStrings.packed(keys.data[:0], np.zeros(len(shards))))

    @classmethod
    def concatenate(cls, parts: Sequence["RecordColumns"]) -> "RecordColumns":
        if len(parts) <= 1:
            return parts[0] if parts else cls.of([], [], [])
        shards, keys, values = zip(*parts, strict=True)
        return cls(np.concatenate(shards), *map(ByteStrings.concatenate, (keys, values)))

    def take(self, which: Array | slice) -> "RecordColumns":
        return RecordColumns(self.shards[which], self.keys.take(which), self.values.take(which))

    def to_lists(self) -> tuple[list[int], list[bytes], list[bytes | None]]:
        values = [value or None for value in join(self.values).to_bytes()]
        return self.shards.tolist(), join(self.keys).to_bytes(), values
