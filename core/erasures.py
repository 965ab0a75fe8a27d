"""The erasures that a deployment has applied, as records that are stored beside the model's."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice

import numpy as np
from msgspec.structs import replace

from edgewake.core.records import RecordColumns
from edgewake.schemas.erasures import Erasure, decode_erasure, encode_erasure

KEY_MARK = b"\0"  # which no other key of a model starts with


class ErasureRecords:
    """Holds those of all shards as of the last restore, and since then those of `owned` ones."""

    def __init__(self, owned: Collection[int]) -> None:
        self.nodes: set[bytes] = set()  # the hashes of the erased
        self._owned = owned
        self._records: dict[bytes, tuple[int, Erasure]] = {}
        self._unsaved: dict[bytes, None] = {}
        self._new: list[Erasure] = []

    def __iter__(self) -> Iterator[Erasure]:
        return (erasure for _, erasure in self._records.values())

    def add(self, shard: int, erasure: Erasure) -> None:
        """Keep it in an owned shard. Of one that is known, only a later time counts."""
        key = erasure.key()
        if known := self._records.get(key):
            if known[1].time >= erasure.time:
                return
            erasure = replace(known[1], time=erasure.time)
        self._records[key], self._unsaved[key] = (shard, erasure), None
        self._new.append(erasure)
        self.nodes.add(erasure.node)

    def of(self, node: bytes) -> list[Erasure]:
        """List those of the node with this hash."""
        return [one for one in self if one.node == node] if node in self.nodes else []

    def lacking(
        self, erasures: Iterable[Erasure], topic: str, topic_id: str, positions: Mapping[int, int]
    ) -> list[Erasure]:
        """Pick those that a model with these records, and positions in a topic, has not had."""
        by_node = defaultdict(list)
        for own in self:
            by_node[own.node].append(own)
        return [
            one
            for one in erasures
            if not (one.is_in(topic, topic_id) and one.is_passed(positions))
            and not any(own.covers(one) for own in by_node.get(one.node, ()))
        ]

    def take_new(self) -> list[Erasure]:
        """Return those of the owned shards that were loaded or added since the last call."""
        new, self._new = self._new, []
        return new

    def load(self, records: RecordColumns) -> RecordColumns:
        """Take the records that are erasures, and return the others."""
        if not len(own := records.keys.starting(KEY_MARK)):
            return records
        for shard, key, value in zip(*records.take(own).to_lists(), strict=True):
            erasure, known = decode_erasure(value or b""), self._records.get(key[1:])
            if not known or known[1].time < erasure.time:
                self._records[key[1:]] = shard, erasure
                self.nodes.add(erasure.node)
                self._new += [erasure] if shard in self._owned else []
        return records.take(np.delete(np.arange(len(records.shards)), own))

    def start_rewrite(self) -> None:
        own = (key for key, (shard, _) in self._records.items() if shard in self._owned)
        self._unsaved = dict.fromkeys(own)

    def save(self, count: int) -> tuple[list[RecordColumns], bool]:
        """Return up to `count` of the records that are out of date, and whether none is left."""
        keys = list(islice(self._unsaved, count))
        for key in keys:
            del self._unsaved[key]
        return self._columns(keys), not self._unsaved

    def all_records(self) -> list[RecordColumns]:
        return self._columns(self._records)

    def _columns(self, keys: Iterable[bytes]) -> list[RecordColumns]:
        found = ((key, *self._records[key]) for key in keys)
        rows = [(shard, KEY_MARK + key, encode_erasure(one)) for key, shard, one in found]
        return RecordColumns.of_rows(rows)
