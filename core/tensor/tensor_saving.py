"""Writes the tensor model's records that are out of date, a slice at a time."""

from collections.abc import Mapping
from itertools import compress, islice

import numpy as np
from numpy.typing import NDArray

from edgewake.core.native.byte_strings import encode
from edgewake.core.native.string_table import Slots
from edgewake.core.protocol import Saved
from edgewake.core.record_columns import RecordColumns
from edgewake.core.tensor import tensor_records as records
from edgewake.core.tensor.nodes import grow
from edgewake.core.tensor.sals import Sals

SHARD = 0

Published = NDArray[np.float32]  # by slot, the rows as last published


class TensorSaver:
    """`count` is the number of nodes whose records must be written or deleted."""

    def __init__(self, sals: Sals) -> None:
        self.rest: dict[bytes, bytes] = {}  # the records other than nodes, as last written
        self.count = 0
        self._sals, self._keys = sals, sals.nodes.keys
        self._unsaved = np.zeros(0, np.bool_)  # by slot
        self._gone: dict[str, None] = {}
        self._to_rewrite = np.zeros(0, np.int32)

    def note(self, slots: Slots, gone: list[str]) -> int:
        """Take the nodes that changed, and the keys that left. Count those that are new here."""
        grow(self._unsaved, self._keys.top)
        before = len(self._gone)
        self._gone |= dict.fromkeys(gone)
        added = int(np.count_nonzero(~self._unsaved[slots])) + len(self._gone) - before
        self._unsaved[slots] = True
        self.count += added
        return added

    def most_rest_bytes(self) -> int:
        """Bound the records other than nodes: each factor's matrices, and the part-filled step."""
        sals = self._sals
        matrices = sum(len(factor.carries) + 2 for factor in sals.factors)
        matrix, entry = 8 * sals.settings.rank**2 + 64, 4 * sals.settings.order + 9
        return matrices * matrix + sals.settings.step_entries * entry

    def save(self, count: int, published: Published) -> Saved:
        gone = list(islice(self._gone, count))
        for key in gone:
            del self._gone[key]
        slots = np.flatnonzero(self._unsaved)[: count - len(gone)]
        self._unsaved[slots] = False
        self.count -= len(gone) + len(slots)
        absent = compress(gone, self._keys.find(encode(gone)) < 0)
        state = self._node_records(slots, published) | dict.fromkeys(map(records.node_key, absent))
        if not self.count and (len(self._keys) or self.rest):
            state |= self._changed_rest()
        return _saved(state, not self.count)

    def start_rewrite(self) -> None:
        self._unsaved[:], self._gone, self.count = False, {}, 0
        self._to_rewrite, self.rest = self._keys.in_use(), dict.fromkeys(self.rest, b"")

    def rewrite(self, count: int, published: Published) -> Saved:
        slots, self._to_rewrite = self._to_rewrite[:count], self._to_rewrite[count:]
        return _saved(self._node_records(slots, published), not len(self._to_rewrite))

    def _node_records(self, slots: NDArray[np.integer], published: Published) -> dict[bytes, bytes]:
        held = self._keys.in_use(slots)
        keys = map(records.node_key, self._keys.of(held).to_text())
        values = records.pack_nodes(self._sals.nodes, held, published[held])
        return dict(zip(keys, values, strict=True))

    def _changed_rest(self) -> dict[bytes, bytes | None]:
        before, self.rest = self.rest, records.pack_rest(self._sals)
        keys = sorted(before.keys() | self.rest.keys())
        return {key: self.rest.get(key) for key in keys if self.rest.get(key) != before.get(key)}


def _saved(state: Mapping[bytes, bytes | None], done: bool) -> Saved:
    columns = RecordColumns.of([SHARD] * len(state), list(state), list(state.values()))
    return Saved([columns] if state else [], [], done)
