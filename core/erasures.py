"""The erasures that a deployment has applied, as records that are stored beside the model's."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice

import numpy as np
from msgspec.structs import replace

from edgewake.core.records import RecordColumns
from edgewake.schemas.erasures import Erasure, Place, decode_erasure, encode_erasure

KEY_MARK = b"\0"  # which no other key of a model starts with


class ErasureRecords:
    """Holds those of all shards as of the last restore, and since then those of `owned` ones."""

    def __init__(self, owned: Collection[int]) -> None:
        self.topic = "", ""  # the name and id of the input, in which events have their places
        self.nodes: dict[bytes, list[bytes]] = {}  # the records' keys, by the hashes of the erased
        self._owned = owned
        self._records: dict[bytes, tuple[int, Erasure]] = {}
        self._unsaved: dict[bytes, None] = {}
        self._new: list[Erasure] = []
        self._last_offsets: dict[int, int] = {}

    def __iter__(self) -> Iterator[Erasure]:
        return (erasure for _, erasure in self._records.values())

    def add(self, shard: int, erasure: Erasure) -> None:
        """Keep it in an owned shard. Of one that is known, only a later time counts."""
        key = erasure.key()
        if known := self._records.get(key):
            if known[1].time >= erasure.time:
                return
            erasure = replace(known[1], time=erasure.time)
        self._keep(key, shard, erasure)
        self._unsaved[key] = None

    def reach(self, place: Place) -> bool:
        """Say whether the offsets of any can be past a place. That is quicker than `follow`."""
        return place[1] <= self._last_offsets.get(place[0], -1)

    def follow(self, node: bytes, place: Place | None, ts: float) -> bool:
        """Say whether the node with this hash was erased after an event."""
        erasures = self._of(node)
        return any(one.follows(place if one.is_in(*self.topic) else None, ts) for one in erasures)

    def lacking(self, erasures: Iterable[Erasure], positions: Mapping[int, int]) -> list[Erasure]:
        """Pick those that a model with these records, and positions in the input, has not had."""
        return [
            one
            for one in erasures
            if not (one.is_in(*self.topic) and one.is_passed(positions))
            and not any(own.covers(one) for own in self._of(one.node))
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
                self._keep(key[1:], shard, erasure)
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

    def _of(self, node: bytes) -> list[Erasure]:
        return [self._records[key][1] for key in self.nodes.get(node, ())]

    def _keep(self, key: bytes, shard: int, erasure: Erasure) -> None:
        if key not in self._records:
            self.nodes.setdefault(erasure.node, []).append(key)
        self._records[key] = shard, erasure
        for number, offset in erasure.offsets.items():
            self._last_offsets[number] = max(self._last_offsets.get(number, 0), offset)
        if shard in self._owned:
            self._new.append(erasure)

    def _columns(self, keys: Iterable[bytes]) -> list[RecordColumns]:
        found = ((key, *self._records[key]) for key in keys)
        rows = [(shard, KEY_MARK + key, encode_erasure(one)) for key, shard, one in found]
        return RecordColumns.of_rows(rows)
