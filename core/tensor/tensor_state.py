"""The tensor model as a worker sees it: records, and vectors to publish."""

import hashlib
from collections.abc import Collection, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgewake.core.native.byte_strings import encode, join
from edgewake.core.native.string_table import Slots
from edgewake.core.protocol import Changes, Ownership, Records, Vectors
from edgewake.core.tensor import tensor_records as records
from edgewake.core.tensor.nodes import grow
from edgewake.core.tensor.sals import DirtyNodes
from edgewake.core.tensor.tensor_model import TensorModel

SHARD = 0
_SWEEP_BYTES = 1 << 19
_HURRIED_SWEEP_BYTES = 1 << 22
_KEY_BYTES = 64  # an estimate, with a record's framing


class TensorLedger:
    """The `ModelState` of a `TensorModel`, which lives whole in shard 0.

    Learn through `model`. The keywords other than `drift` are the model's. A node is published
    when an event names it, and when a sweep finds that it has moved by `drift` of its length.
    """

    def __init__(
        self, ownership: Ownership, *, drift: float, modes: Sequence[str] = (), **settings: Any
    ) -> None:
        if ownership.shards != 1:
            raise ValueError(f"a tensor model has one shard, not {ownership.shards}")
        self.model = TensorModel(modes, **settings)
        self._drift = drift
        self._sals = self.model._sals
        self._nodes = self._sals.nodes
        self._dirty_nodes = self._sals.dirty_nodes = DirtyNodes()
        self._node_bytes = records.node_layout(self._nodes).itemsize + _KEY_BYTES
        self._published = np.zeros_like(self._nodes.rows)
        self._written = np.zeros(0, np.bool_)  # by slot: it held a node at the last commit
        self._rest: dict[bytes, bytes] = {}  # the records other than nodes, as last written
        self._loaded_names: list[bytes] = []
        self._loaded_values = bytearray()
        self._cursor = 0
        self._unswept = 0

    def load(self, shard: int, keys: Sequence[bytes], values: Sequence[bytes]) -> None:
        for key, value in zip(keys, values, strict=True):
            if key.startswith(records.NODE):
                self._loaded_names.append(key.removeprefix(records.NODE))
                self._loaded_values += value
            else:
                self._rest[key] = value

    def finish_load(self) -> None:
        names, values = self._loaded_names, self._loaded_values
        self._loaded_names, self._loaded_values = [], bytearray()
        if names or self._rest:
            self._published = records.unpack(self._sals, self._rest, names, values)
        grow(self._written, self._nodes.keys.top)
        self._written[self._nodes.keys.in_use()] = True
        self._unswept = self._nodes.keys.top

    def follow(self, shard: int, keys: Sequence[bytes], values: Sequence[bytes | None]) -> None:
        raise ValueError("a tensor model shares no records")

    def receive(self, shard: int, mail: bytes) -> None:
        raise ValueError("a tensor model exchanges no messages")

    def note_backlog(self, shards: Collection[int]) -> None:
        """Do nothing: nodes leave by count, not by time."""

    def train(self, steps: int) -> int:
        """Take no steps: the model keeps no entry to train on again."""
        return 0

    def dirty_bytes(self) -> int:
        dirty_nodes = self._dirty_nodes
        nodes = 2 * len(dirty_nodes.named) + len(
            dirty_nodes.stored
        )  # a named node is published too
        return nodes * self._node_bytes + 2 * len(dirty_nodes.left) * _KEY_BYTES

    def unsettled(self) -> bool:
        return bool(self._dirty_nodes.named or self._unswept)

    def changes(self, hurry: bool = False) -> Changes:
        dirty_nodes, nodes = self._dirty_nodes, self._nodes
        grow(self._published, nodes.keys.top)
        grow(self._written, nodes.keys.top)
        state: dict[bytes, bytes | None] = {}
        if dirty_nodes.named:  # any entry moves every row
            self._unswept = nodes.keys.top
            state = self._changed_rest()
        gone = self._gone()
        due = dirty_nodes.named.union(self._sweep(_HURRIED_SWEEP_BYTES if hurry else _SWEEP_BYTES))
        slots = self._in_use(due)
        self._written[slots] = True
        vectors = [self._publish(mode, slots, gone) for mode in range(len(self.model.modes))]

        dirty = self._in_use(due | dirty_nodes.stored)
        keys = map(records.node_key, nodes.keys.of(dirty).to_text())
        values = records.pack_nodes(nodes, dirty, self._published[dirty])
        state.update(zip(keys, values, strict=True))
        state.update(dict.fromkeys(map(records.node_key, gone)))
        self._dirty_nodes = self._sals.dirty_nodes = DirtyNodes()
        private = Records([SHARD] * len(state), list(state), list(state.values()))
        return Changes(private, Records([], [], []), [], [v for v in vectors if v.ids or v.gone])

    def counts(self) -> dict[str, int]:
        return {name: self._sals.count(mode) for mode, name in enumerate(self.model.modes)}

    def digest(self) -> str:
        nodes, digest = self._nodes, hashlib.sha256()
        slots = nodes.keys.in_use()
        keys = join(nodes.keys.of(slots))
        digest.update(repr(records.pack_rest(self._sals)).encode())
        digest.update(slots.tobytes() + keys.sizes.tobytes() + keys.data.tobytes())
        for array in (nodes.seen, nodes.ts, nodes.eras, nodes.rows):
            digest.update(array[: nodes.keys.top].tobytes())
        return digest.hexdigest()

    def _changed_rest(self) -> dict[bytes, bytes | None]:
        before, self._rest = self._rest, records.pack_rest(self._sals)
        keys = sorted(before.keys() | self._rest.keys())
        return {key: self._rest.get(key) for key in keys if self._rest.get(key) != before.get(key)}

    def _gone(self) -> list[str]:
        """Return the keys that the last commit held and that have left since."""
        left = self._dirty_nodes.left
        keys = [key for slot, key in left.items() if self._written[slot]]
        self._written[list(left)] = False
        return list(compress(keys, self._nodes.keys.find(encode(keys)) < 0))

    def _in_use(self, slots: set[int]) -> Slots:
        return self._nodes.keys.in_use(np.sort(np.fromiter(slots, np.int32, len(slots))))

    def _sweep(self, size: int) -> list[int]:
        """Look at the next nodes, and return the slots of those that have drifted."""
        sals, top = self._sals, self._nodes.keys.top
        count = min(self._unswept, size // self._node_bytes)
        if not count:
            return []
        window = self._nodes.keys.in_use((self._cursor + np.arange(count)) % top)
        self._cursor = (self._cursor + count) % top
        self._unswept -= count
        drifted: list[int] = []
        for mode in range(sals.settings.order):
            slots = sals.in_mode(mode, window)
            rows = sals.read(mode, slots).astype(np.float32).astype(np.float64)
            moved = np.linalg.norm(rows - self._published[slots, sals.column(mode)], axis=1)
            drifted += slots[moved > self._drift * np.linalg.norm(rows, axis=1)].tolist()
        return drifted

    def _publish(self, mode: int, due: Slots, gone: list[str]) -> Vectors:
        sals = self._sals
        slots, prefix = sals.in_mode(mode, due), sals.prefix(mode)
        rows: NDArray[np.float32] = sals.read(mode, slots).astype(np.float32)
        self._published[slots, sals.column(mode)] = rows
        return Vectors(
            role=self.model.modes[mode],
            ids=sals.ids(mode, slots),
            rows=rows,
            ts=self._nodes.ts[slots],
            gone=[key.removeprefix(prefix) for key in gone if key.startswith(prefix)],
        )
