"""The tensor model as a worker runs it: with what changed since the last commit."""

import hashlib
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgewake.core.erasures import ErasureRecords
from edgewake.core.native.byte_strings import encode, join
from edgewake.core.native.string_table import Slots
from edgewake.core.protocol import OWED, Dirty, Publication, Saved, Vectors
from edgewake.core.records import RecordColumns
from edgewake.core.tensor import records
from edgewake.core.tensor.factors import grow
from edgewake.core.tensor.model import TensorModel
from edgewake.core.tensor.records import TensorSaver
from edgewake.core.tensor.sals import DirtyNodes
from edgewake.schemas.events import Event, TextEvent, TupleEvent

_SWEEP_BYTES = 1 << 19
_HURRIED_SWEEP_BYTES = 1 << 22
_KEY_BYTES, _USUAL_KEY_BYTES = 520, 64  # the longest id with its mode, and a record's overhead


class WorkerTensorModel(TensorModel):
    """A `Model` that lives whole in shard 0, whose owner reads all input while the others stand by.

    A node is published when an event names it, and when a sweep finds that it has moved by `drift`
    of its length.
    """

    replica = None

    def __init__(self, *, drift: float, modes: Sequence[str] = (), **settings: Any) -> None:
        super().__init__(modes, **settings)
        self.event_type: type[Event] = TupleEvent if modes else TextEvent
        self.erasures = ErasureRecords(())
        self._drift = drift
        self._nodes = self._sals.nodes
        self._dirty_nodes = self._sals.dirty_nodes = DirtyNodes()
        self._node_bytes = records.node_layout(self._nodes).itemsize
        self._published = np.zeros_like(self._nodes.rows)
        self._written = np.zeros(0, np.bool_)  # by slot: it held a node at the last commit
        self._saver = TensorSaver(self._sals)
        self._all_owed = False
        self._loader = records.Loader()
        self._cursor = 0
        self._unswept = 0
        self._republishing = False

    def load_records(self, records: RecordColumns) -> None:
        self._loader.add(self.erasures.load(records))

    def finish_load(self) -> bool:
        loader, self._loader = self._loader, records.Loader()
        self._published, self._saver.rest = loader.fill(self._sals), loader.rest
        grow(self._written, self._nodes.keys.top)
        self._written[self._nodes.keys.in_use()] = True
        self._unswept = self._nodes.keys.top
        return False

    def train(self, steps: int) -> int:
        """Take no steps: the model keeps no entry to train on again."""
        return 0

    def erase_hashed(self, nodes: Collection[bytes]) -> set[bytes]:
        """An erasure names a src or a dst, and a tensor has neither."""
        return set()

    def dirty(self) -> Dirty:
        dirty, nodes = self._dirty_nodes, self._nodes
        vectors = (len(dirty.named) + len(dirty.left)) * nodes.rows.shape[1]
        size = (vectors + len(dirty.stored) + self._saver.count) * (self._node_bytes + _KEY_BYTES)
        size += vectors * (_KEY_BYTES + 4 * self._sals.settings.rank + 8)
        to_republish = nodes.keys.top - self._cursor if self._republishing else 0
        return Dirty(size and size + self._saver.most_rest_bytes(), vectors, to_republish)

    def unsettled(self) -> bool:
        return bool(self._dirty_nodes.named or self._unswept)

    def publish(
        self, hurry: bool = False, now: float = 0.0, interval: float = 0.0, full: bool = True
    ) -> Publication:
        gone = self._start_commit()
        swept = self._sweep(_HURRIED_SWEEP_BYTES if hurry else _SWEEP_BYTES)
        slots = self._in_use(self._dirty_nodes.named.union(swept))
        vectors = [self._publish(mode, slots, gone) for mode in range(len(self.modes))]
        self._all_owed = False
        evicted = {"max_nodes": self._dirty_nodes.evicted}
        outdated = self._end_commit(slots, gone)
        vectors = [one for one in vectors if one.ids or one.gone]
        return Publication(vectors, outdated, evicted)

    def hold_vectors(self, holding: bool) -> None:
        """It publishes all the same."""

    def republish(self) -> None:
        self._published[:] = OWED
        self._cursor, self._unswept, self._republishing = 0, self._nodes.keys.top, True

    def assume_published(self) -> None:
        gone, slots = self._start_commit(), self._in_use(self._dirty_nodes.named)
        if len(slots) and not self._all_owed:
            slots, self._all_owed = self._nodes.keys.in_use(), True
        self._published[slots] = OWED
        self._end_commit(slots, gone)

    def _start_commit(self) -> list[str]:
        top = self._nodes.keys.top
        grow(self._published, top)
        grow(self._written, top)
        if self._dirty_nodes.named:  # any entry moves every row
            self._unswept = top
        return self._gone()

    def _end_commit(self, published: Slots, gone: list[str]) -> int:
        self._written[published] = True
        changed = np.union1d(published, self._in_use(self._dirty_nodes.stored))
        self._dirty_nodes = self._sals.dirty_nodes = DirtyNodes()
        return self._saver.note(changed, gone)

    def save_records(self, count: int) -> Saved:
        return self._saver.save(count, self._published)

    def outdated_share(self) -> float:
        return self._saver.count / max(len(self._nodes.keys), 1)

    def rewrite(self) -> Callable[[int], Saved]:
        self._saver.start_rewrite()
        return partial(self._saver.rewrite, published=self._published)

    def counts(self) -> dict[str, int]:
        return {name: self._sals.count(mode) for mode, name in enumerate(self.modes)}

    def digest(self) -> str:
        nodes, digest = self._nodes, hashlib.sha256()
        slots = nodes.keys.in_use()
        keys = join(nodes.keys.of(slots))
        digest.update(repr(records.pack_rest(self._sals)).encode())
        digest.update(slots.tobytes() + keys.sizes.tobytes() + keys.data.tobytes())
        for array in (nodes.seen, nodes.ts, nodes.eras, nodes.rows):
            digest.update(array[: nodes.keys.top].tobytes())
        return digest.hexdigest()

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
        count = min(self._unswept, size // (self._node_bytes + _USUAL_KEY_BYTES))
        if not count:
            return []
        window = self._nodes.keys.in_use((self._cursor + np.arange(count)) % top)
        self._republishing &= self._cursor + count < top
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
            role=self.modes[mode],
            ids=sals.ids(mode, slots),
            rows=rows,
            ts=self._nodes.ts[slots],
            gone=[key.removeprefix(prefix) for key in gone if key.startswith(prefix)],
        )
